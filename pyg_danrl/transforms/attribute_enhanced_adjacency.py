"""The transform that marks a graph as attribute-enhanced."""

from torch_geometric.data import Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from pyg_danrl.data.enhancement import ENHANCEMENT_KEY, encode_enhancement
from pyg_danrl.data.graph import Enhancement
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.reader import read_graph, require_features


@functional_transform("attribute_enhanced_adjacency")
class AttributeEnhancedAdjacency(BaseTransform):
    """Gives a graph the matrix ``R = eta * A + psi * cosine(x)`` of Li et al., equation 2.

    The transform checks the graph and stores only its three settings, in ``data.enhancement``
    (in a ``HeteroData``, on each node type). The models and ``EnhancedAdjacency.from_data`` read
    the edges when they use R, so R holds no edge that a later split removes. Its functional name
    is ``attribute_enhanced_adjacency``.

    Args:
        eta: The weight of the edges.
        psi: The weight of the attribute similarities.
        top_k: If set, keep only each node's ``top_k`` nearest attribute neighbours.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_danrl.transforms import EnhancedAdjacency
        >>> data = KarateClub(transform=AttributeEnhancedAdjacency(psi=0.5))[0]
        >>> EnhancedAdjacency.from_data(data)
        EnhancedAdjacency(34, eta=1.0, psi=0.5, top_k=None)
    """

    def __init__(self, eta: float = 1.0, psi: float = 1.0, top_k: int | None = None) -> None:
        self.settings = Enhancement(eta, psi, top_k)

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        stores = [store for store in getattr(data, "node_stores", ()) if len(store)]
        for store in stores:
            store.pop(ENHANCEMENT_KEY, None)
        graph = read_graph(data)
        require_features(graph)
        for store in stores:
            count = Ids(graph, store._key if graph.hetero else None).count
            store[ENHANCEMENT_KEY] = encode_enhancement(self.settings, count, graph.device)
        return data

    def __repr__(self) -> str:
        s = self.settings
        return f"{type(self).__name__}(eta={s.eta}, psi={s.psi}, top_k={s.top_k})"
