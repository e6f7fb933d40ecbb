"""Node embeddings, recommended links and classes for PyTorch Geometric."""

from pyg_danrl import distributed, evaluation, nn, plots, transforms
from pyg_danrl.nn import DANRLANE, MMDW, LinkPredictor
from pyg_danrl.transforms import AttributeEnhancedAdjacency, EnhancedAdjacency
from pyg_danrl.tuning import tune

__version__ = "0.4.0"
__all__ = [
    "DANRLANE",
    "MMDW",
    "AttributeEnhancedAdjacency",
    "EnhancedAdjacency",
    "LinkPredictor",
    "distributed",
    "evaluation",
    "nn",
    "plots",
    "transforms",
    "tune",
]
