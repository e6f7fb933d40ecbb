"""DANRL-ANE with the features and embeddings divided among several processes. Run it as

torchrun --nproc_per_node 2 --master_addr 127.0.0.1 examples/distributed.py
"""

import os

import torch
import torch.distributed as dist

from pyg_danrl.distributed import own_embeddings, own_rows
from pyg_danrl.evaluation import class_scores
from pyg_danrl.synthetic import planted_graph

on_gpus = dist.is_nccl_available() and torch.cuda.is_available()
dist.init_process_group("nccl" if on_gpus else "gloo")
if on_gpus:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))

torch.manual_seed(0)  # Every rank needs the same edges.
data = planted_graph(2000, homophily=0.4)  # Its classes show little in the edges alone.
rows = own_rows(data.num_nodes)
x = data.x[rows]  # From a file, read these rows alone: numpy.load(path, mmap_mode="r")[rows]
z = own_embeddings(data.edge_index, x, data.num_nodes, device="cuda" if on_gpus else "cpu")

score = class_scores(z, data.y[rows], repeats=1, labels_used=False).micro_f1
print(f"Nodes {rows.start} to {rows.stop - 1} of a generated graph: micro-F1 {score:.4f}")
dist.destroy_process_group()
