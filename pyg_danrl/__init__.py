"""Node embeddings, recommended links and classes for PyTorch Geometric."""

__version__ = "0.3.0"
