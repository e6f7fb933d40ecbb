"""DANRLANE in one process, beside own_embeddings() on ranks that divide the raw features.

The graph is generated, with wide features, and each rank makes only its own rows. A rank has one
thread. Seconds run from the graph to the embeddings, and the peak includes Python, the edges and
the features. Both are those of the rank that needs most. The accuracy is a ridge classifier's, from
30% of the labels. Edges are random, so it is at chance (20%) unless the features are read.
"""

import os
import socket
import tempfile

import numpy as np
import torch
import torch.distributed as dist
from common import (
    arguments,
    each_seed,
    embed,
    figure,
    header,
    peak_gb,
    percent,
    row,
    timed,
    warm_up,
)
from sklearn.linear_model import RidgeClassifier
from torch_geometric.data import Data

from pyg_danrl import DANRLANE
from pyg_danrl.distributed import own_embeddings, own_rows
from pyg_danrl.synthetic import planted_graph

CLASSES = 5


def work(rank, count, args, seed, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback interface.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    warm_up(args.device, [DANRLANE])
    torch.manual_seed(seed)
    data = planted_graph(args.nodes, num_classes=CLASSES, homophily=1 / CLASSES, num_features=1)
    y, centres = data.y[own_rows(args.nodes)], 0.1 * torch.randn(CLASSES, args.features)
    x = centres[y]
    torch.manual_seed(seed + rank)
    for block in x.split(10_000):  # All the noise at once would set the peak.
        block += torch.randn_like(block)

    dist.barrier()
    if count == 1:
        z, seconds = timed(embed, Data(x, data.edge_index), args.device)
    else:
        options = {"device": args.device, "progress": False}
        z, seconds = timed(own_embeddings, data.edge_index, x, args.nodes, **options)
    sample = slice(20_000 // count)
    result = torch.tensor([seconds, peak_gb()]), z[sample].cpu().clone(), y[sample].clone()
    torch.save(result, f"{folder}/{rank}")
    dist.destroy_process_group()


def measure(count, args, seed):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (count, args, seed, folder), nprocs=count)
        costs, z, y = zip(*(torch.load(f"{folder}/{rank}") for rank in range(count)), strict=True)
    z, y = torch.cat(z).double(), torch.cat(y)
    train = torch.arange(len(y)) < 0.3 * len(y)  # The first rank's, so all must share one space.
    accuracy = RidgeClassifier(0.1).fit(z[train], y[train]).score(z[~train], y[~train])
    return *torch.stack(costs).amax(dim=0).tolist(), accuracy


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=1)
    parser.add_argument("--nodes", type=int, default=300_000)
    parser.add_argument("--features", type=int, default=1024)
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    header("Ranks", "Seconds", "Peak GB a rank", "Accuracy, %")
    for count in args.ranks:
        seconds, peak, accuracy = np.transpose([measure(count, args, s) for s in each_seed(args)])
        row(count, figure(seconds), figure(peak), percent(accuracy))
