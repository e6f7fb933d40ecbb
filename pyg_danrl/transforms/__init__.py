"""Transforms for ``torch_geometric.transforms.Compose`` and data sets."""

from pyg_danrl.transforms.attribute_enhanced_adjacency import AttributeEnhancedAdjacency

__all__ = ["AttributeEnhancedAdjacency"]
