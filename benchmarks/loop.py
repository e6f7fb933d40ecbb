"""Seconds for an epoch of the batch-128 loop, beside Node2Vec at the same walk settings."""

import time

import torch
from common import PLANETOID, arguments, header, load, row
from peer_models import NODE2VEC_WALKS, loop
from torch_geometric.nn import Node2Vec

from pyg_danrl import DANRLANE, MMDW

MODELS = {
    "Node2Vec": lambda data: Node2Vec(data.edge_index, 128, **NODE2VEC_WALKS),
    "DANRLANE": lambda data: DANRLANE(data, **NODE2VEC_WALKS),
    "MMDW": lambda data: MMDW(data, t=19, walks_per_node=10),
}

args = arguments(__doc__, PLANETOID, seeds=1).parse_args()
header("Graph", *MODELS)
for name in args.datasets:
    data, seconds = load(name), []
    data.train_mask = torch.rand(data.num_nodes) < 0.3
    for make in MODELS.values():
        model = make(data)
        optimizer, start = torch.optim.Adam(model.parameters(), lr=0.01), time.perf_counter()
        for _ in range(args.seeds):
            loop(model, optimizer, model.loader(batch_size=128, shuffle=True))
        seconds.append((time.perf_counter() - start) / args.seeds)
    row(name, f"{seconds[0]:.1f}", *(f"{s:.2f} ({seconds[0] / s:.0f}×)" for s in seconds[1:]))
