"""How many of the ten nearest neighbours the approximate search finds, for 1,000 queries."""

import numpy as np
import torch
from common import header, load, row

from pyg_danrl import DANRLANE, neighbors
from pyg_danrl.graph import read_graph
from pyg_danrl.linalg import unit_rows
from pyg_danrl.synthetic import planted_graph

torch.manual_seed(0)
GRAPHS = {
    "PubMed": load("PubMed"),
    "dense-1e5": planted_graph(10**5, num_classes=10),
    "sparse-1e5": planted_graph(10**5, num_classes=10, sparse_features=True, num_features=10**4),
}
neighbors.MAX_EXACT_WORK = 0

header("Graph", "Rows searched", "Recall", "Mean cosine found", "Mean cosine, exact")
for name, data in GRAPHS.items():
    components = DANRLANE(data, num_neighbors=0).rows.components.contiguous().numpy()
    for rows, x in (("components", components), ("features", unit_rows(read_graph(data).x))):
        found = neighbors.nearest_neighbors(x, 10)[:1000]
        exact = neighbors.nearest_keys(x[:1000], x, 10, skip_self=True)
        values = (found * exact).nnz / exact.nnz, np.mean(found.data), np.mean(exact.data)
        row(name, rows, *(f"{value:.2f}" for value in values))
