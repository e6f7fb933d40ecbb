"""Node-embedding models in the style of PyG's ``Node2Vec``."""

from pyg_danrl.nn.danrlane import DANRLANE
from pyg_danrl.nn.mmdw import MMDW
from pyg_danrl.nn.options import DANRLANEOptions, MMDWOptions

__all__ = ["DANRLANE", "MMDW", "DANRLANEOptions", "MMDWOptions"]
