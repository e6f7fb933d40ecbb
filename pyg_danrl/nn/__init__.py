"""The models."""

from pyg_danrl.nn.danrlane.model import DANRLANE
from pyg_danrl.nn.danrlane.paper import PaperDANRLANE
from pyg_danrl.nn.links.model import LinkPredictor
from pyg_danrl.nn.mmdw.model import MMDW
from pyg_danrl.nn.mmdw.paper import PaperMMDW

__all__ = ["DANRLANE", "MMDW", "LinkPredictor", "PaperDANRLANE", "PaperMMDW"]
