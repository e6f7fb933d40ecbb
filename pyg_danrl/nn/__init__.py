"""The models."""

from pyg_danrl.nn.danrlane.model import DANRLANE
from pyg_danrl.nn.links.model import LinkPredictor

__all__ = ["DANRLANE", "LinkPredictor"]
