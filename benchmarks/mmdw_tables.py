"""Tables 1–3 of the MMDW paper, or with --plot its convergence and its sensitivity to eta."""

import time

import matplotlib.pyplot as plt
import numpy as np
import torch
from common import FIRST_SEED, ROOT, arguments, header, load, percent, row, with_mask
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_danrl import MMDW, AttributeEnhancedAdjacency

RATIOS = np.arange(1, 10) / 10
PAPER = {  # MMDW at eta = 0.01, from one split.
    "Cora": [74.9, 80.8, 82.8, 83.7, 84.7, 85.5, 87.0, 87.3, 88.2],
    "CiteSeer": [55.6, 61.0, 63.2, 65.1, 66.9, 69.5, 70.5, 70.9, 71.0],
    "Wiki": [57.8, 62.3, 65.8, 67.3, 67.3, 69.0, 70.1, 72.8, 74.3],
}


def load_authors_copy(name: str) -> Data:
    folder, name = ROOT / "mmdw", name.capitalize()
    edges = torch.tensor(np.loadtxt(folder / f"Edgelist/{name}_edgelist.txt", dtype=np.int64))
    nodes, y = torch.tensor(np.loadtxt(folder / f"Category/{name}_category.txt", dtype=np.int64)).T
    edge_index = to_undirected(remove_self_loops(edges.T)[0])
    return Data(edge_index=edge_index, y=y[nodes.argsort()], num_nodes=len(y))


def mmdw(make=MMDW, rounds=3, **options):
    return lambda data: make(data, **options).fit(rounds, progress=False).predict()


def label_propagation(data: Data) -> torch.Tensor:
    spread = LabelPropagation(num_layers=50, alpha=0.9)
    return spread(data.y.clamp(min=0), data.edge_index, data.train_mask).argmax(dim=1)


def accuracies(predict, data: Data, ratio: float, seeds: int) -> list[float]:
    scores = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        seed_everything(seed)
        train = with_mask(data, ratio)
        scores.append((predict(train) == data.y)[~train.train_mask].float().mean().item())
    return scores


def print_table(name: str, seeds: int) -> None:
    graph, attributed = load_authors_copy(name), AttributeEnhancedAdjacency()(load(name))
    header(name, *(f"{ratio:.0%}" for ratio in RATIOS), "Seconds")
    row("The paper's table", *PAPER[name], "")
    for method, predict, data in [
        ("MMDW", mmdw(), graph),
        ("MFDW (`eta=0`)", mmdw(eta=0), graph),
        ("`MMDW.paper`", mmdw(MMDW.paper), graph),
        ("Label propagation", label_propagation, graph),
        ("MMDW with attributes", mmdw(), attributed),
    ]:
        start = time.perf_counter()
        cells = [percent(accuracies(predict, data, ratio, seeds)) for ratio in RATIOS]
        row(method, *cells, f"{(time.perf_counter() - start) / len(RATIOS) / seeds:.2f}")


def plot(names: list[str], seeds: int, path: str) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    rounds, etas = [1, 2, 3, 5, 8], [0, 0.1, 0.3, 1, 3, 10, 30]
    for name in names:
        data = load_authors_copy(name)
        for axes, option, values in ((left, "rounds", rounds), (right, "eta", etas)):
            runs = [accuracies(mmdw(**{option: value}), data, 0.5, seeds) for value in values]
            axes.plot(list(map(str, values)), 100 * np.mean(runs, axis=1), "o-", label=name)
            axes.set_xlabel(option)
    left.set_ylabel("accuracy at 50% labels")
    left.legend()
    figure.savefig(path, dpi=100)


parser = arguments(__doc__, list(PAPER), seeds=5)
parser.add_argument("--plot", metavar="PNG")
args = parser.parse_args()
if args.plot:
    plot(args.datasets, args.seeds, args.plot)
else:
    for name in args.datasets:
        print_table(name, args.seeds)
