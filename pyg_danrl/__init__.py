"""Node embeddings, recommended links and classes for PyTorch Geometric."""

from pyg_danrl.nn import DANRLANE, LinkPredictor

__version__ = "0.3.0"
