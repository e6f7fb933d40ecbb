"""DANRL-ANE and max-margin DeepWalk node embeddings for PyTorch Geometric."""

from pyg_danrl import evaluation, nn, plots, transforms
from pyg_danrl.adjacency import EnhancedAdjacency
from pyg_danrl.nn import DANRLANE, MMDW
from pyg_danrl.transforms import AttributeEnhancedAdjacency
from pyg_danrl.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "DANRLANE",
    "MMDW",
    "AttributeEnhancedAdjacency",
    "EnhancedAdjacency",
    "evaluation",
    "nn",
    "plots",
    "transforms",
    "tune",
]
