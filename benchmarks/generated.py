"""The defaults on graphs unlike the real ones. Each cell is AUC / micro-F1."""

from functools import partial

import torch
import torch_geometric.transforms as T
from common import CLASSES, LINKS, arguments, header, load, ours, row, run
from peer_models import untrained

from pyg_danrl import AttributeEnhancedAdjacency
from pyg_danrl.synthetic import planted_graph

planted = partial(planted_graph, 3000)
GRAPHS = {
    "Dense features": lambda: planted(signal=0.15),
    "Bags of words": lambda: planted(sparse_features=True, num_features=2000),
    "Heavy-tailed degrees": lambda: planted(signal=0.15, heavy_tailed=True),
    "Heterophily": lambda: planted(homophily=0.02),
    "Noise features": lambda: planted(signal=0),
    "Random edges": lambda: planted(homophily=0.2),
    "Cora": lambda: load("Cora"),
    "Cora, noise features": lambda: load("Cora").update({"x": torch.randn(2708, 200)}),
    "Cora, random edges": lambda: load("Cora").update(
        {"edge_index": torch.randint(2708, (2, 5278))}
    ),
}
METHODS = {
    "Defaults": ours,
    "After `NormalizeFeatures`": lambda d: ours(
        T.NormalizeFeatures()(d.update({"x": d.x.to_dense()}))
    ),
    "Edges alone": lambda data: ours(AttributeEnhancedAdjacency(psi=0)(data)),
    "Features alone": lambda data: ours(AttributeEnhancedAdjacency(eta=0)(data)),
    "Untrained": untrained,
}

args = arguments(__doc__, list(GRAPHS), seeds=2).parse_args()
header("Graph", *METHODS)
for name in args.datasets:
    torch.manual_seed(0)
    data = GRAPHS[name]()
    means = (
        [100 * run(method, data, task, args.seeds)[:, 0].mean() for task in (LINKS, CLASSES)]
        for method in METHODS.values()
    )
    row(name, *(f"{auc:.1f} / {f1:.1f}" for auc, f1 in means))
