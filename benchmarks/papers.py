"""Both papers' tables: the published figure, beside paper() and the default model.

danrlane: Tables IV and V. Links: half of the edges are held out at random with as many non-edges,
    and ranked by cosine. The paper's split also keeps the graph connected. Classes: a linear SVM
    learns from 30% of the labels. It fails if paper() has an AUC under 80 on any graph.
mmdw: Tables 1 to 3, on the authors' copies of the graphs, which have no features. Accuracy is that
    of all nodes outside a random training set.
"""

import sys
from functools import partial

import numpy as np
import torch
from common import arguments, each_seed, embed, header, percent, row
from graphs import load, random_mask, title, unlabelled, with_labels
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import class_scores, link_scores, split_edges

LINKS, CLASSES = ("Link AUC",), ("Micro-F1", "Macro-F1")
LOWEST_AUC = 0.8

# DANRL-ANE's Tables IV and V.
AUC = {"Cora": 92.79, "CiteSeer": 95.73, "PubMed": 94.39, "Facebook": 95.77, "Flickr": 93.71}
F1 = {
    "Cora": (82.91, 81.66),
    "CiteSeer": (72.48, 67.44),
    "PubMed": (87.45, 87.28),
    "Flickr": (90.59, 90.46),
}
# For --tuned. The widths are those of its Table III, and the rest was chosen on other seeds.
LONG_ROWS = {"first_layer_speed": 0.2, "later_layer_speed": 0.01, "max_edges": 2048, "steps": 60}
SETTINGS = {
    ("Cora", CLASSES): {"hidden_channels": (256,)},
    ("CiteSeer", LINKS): {"weigh_words": True},
    ("CiteSeer", CLASSES): {"weigh_words": True},
    ("PubMed", LINKS): LONG_ROWS | {"eta": 3.0, "module_speeds": (2, 0.3, 1)},
    ("PubMed", CLASSES): LONG_ROWS | {"eta": 6.0, "module_speeds": (2, 1, 1)},
    ("Facebook", LINKS): {"first_layer_speed": 0.3},
    ("Flickr", LINKS): {
        "hidden_channels": (256,),
        "psi": 0.003,
        "activation": "softsign",
        "module_speeds": (3, 0.1, 0.1),
        "first_layer_gain": 10,
        "context_std": 0.02,
        "damping": 0,
        "max_edges": 2048,
        "steps": 24,
    },
    ("Flickr", CLASSES): {
        "hidden_channels": (500,),
        "eta": 0.2,
        "weigh_words": True,
        "module_speeds": (0.05, 1, 0.05),
        "steps": 150,
    },
}

# MMDW's Tables 1 to 3, each from one split: eta = 0.01, with 10% to 90% of the labels.
MMDW_ACCURACY = {
    "Cora": [74.94, 80.83, 82.83, 83.68, 84.71, 85.51, 87.01, 87.27, 88.19],
    "CiteSeer": [55.6, 60.97, 63.18, 65.08, 66.93, 69.52, 70.47, 70.87, 70.95],
    "Wiki": [57.76, 62.34, 65.76, 67.31, 67.33, 68.97, 70.12, 72.82, 74.29],
}


def tf_idf(x):
    """The weighting of words that the paper's section III-A mentions."""
    x = x.to_dense()
    return x * (((1 + len(x)) / (1 + (x != 0).sum(dim=0))).log() + 1)


def paper(data, device, steps=None, eta=1.0, psi=1.0, weigh_words=False, **options):
    data = Data(x=tf_idf(data.x) if weigh_words else data.x, edge_index=data.edge_index)
    model = DANRLANE.paper(AttributeEnhancedAdjacency(eta, psi)(data), device=device, **options)
    return model.fit(steps, progress=False).embeddings()


def measure(method, data, task, device):
    if task == LINKS:
        train, positive, negative = split_edges(unlabelled(data))
        return [link_scores(method(train, device), positive, negative).auc]
    mask = random_mask(data, 0.3)
    return class_scores(method(unlabelled(data), device), data.y, train_mask=mask)


def danrlane(args):
    tuned = ["`paper()`, with the graph's settings"] if args.tuned else []
    header("Graph", "Score, %", "Published", "`paper()`", "Defaults", *tuned)
    failed = []
    for name in args.datasets or AUC:
        data = load(args.root, name)
        published = {LINKS: [AUC.get(name, "–")]} | ({CLASSES: F1[name]} if name in F1 else {})
        for task, figures in published.items():
            methods, results = [paper, embed], []
            if args.tuned:
                methods.append(partial(paper, **SETTINGS.get((name, task), {})))
            for method in methods:
                seeds = each_seed(args, data.num_nodes)
                results.append(np.array([measure(method, data, task, args.device) for _ in seeds]))
            for i, score in enumerate(task):
                row(title(name), score, figures[i], *(percent(runs[:, i]) for runs in results))
            if task == LINKS and results[0].mean() < LOWEST_AUC:
                failed.append(name)
    return failed and f"DANRLANE.paper has a link AUC under {LOWEST_AUC} on {', '.join(failed)}"


def authors_copy(root, name):
    edges, labels = (
        torch.tensor(
            np.loadtxt(root / f"mmdw/{kind}/{name.capitalize()}_{kind.lower()}.txt")
        ).long()
        for kind in ("Edgelist", "Category")
    )
    y = labels[labels[:, 0].argsort(), 1]
    return Data(edge_index=to_undirected(remove_self_loops(edges.T)[0]), y=y, num_nodes=len(y))


def accuracy(build, data, ratio, device):
    mask = random_mask(data, ratio)
    model = build(with_labels(data, mask), device=device).fit(progress=False)
    return float((model.predict().cpu() == data.y)[~mask].float().mean())


def mmdw(args):
    header("Accuracy, %", "Labels", "Published", "`paper()`", "Defaults")
    for name, published in MMDW_ACCURACY.items():
        if args.datasets and name not in args.datasets:
            continue
        data = authors_copy(args.root, name)
        for share in args.labels:
            runs = (
                [accuracy(build, data, share / 100, args.device) for _ in each_seed(args)]
                for build in (MMDW.paper, MMDW)
            )
            row(name, f"{share}%", published[share // 10 - 1], *map(percent, runs))


PARTS = {"danrlane": danrlane, "mmdw": mmdw}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--tuned", action="store_true", help="add settings for each graph")
    shares = {"type": int, "choices": range(10, 100, 10), "default": [10, 50, 90]}
    parser.add_argument("--labels", nargs="+", help="MMDW's shares of labels, in %%", **shares)
    args = parser.parse_args()
    errors = [PARTS[part](args) for part in args.parts]
    sys.exit(next(filter(None, errors), 0))
