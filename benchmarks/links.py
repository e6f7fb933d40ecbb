"""LinkPredictor beside the best heuristic of each graph, and beside HeaRT's records.

undirected, directed: a tenth of the edges is held out, and up to 1,000 of their sources rank all
    other nodes. On a graph of users and items, users rank items. The heuristics are those of
    heuristics.py, and the cosine of smoothed features. The best is chosen on the test edges, which
    favours it. Seconds run from the graph to the answers.
heart: the mean reciprocal rank of each test edge among 500 hard non-edges, on HeaRT's fixed split.
"""

from functools import partial

import heuristics
import numpy as np
import torch
from common import (
    arguments,
    each_seed,
    figure,
    fit,
    header,
    percent,
    recalls,
    row,
    shuffled,
    timed,
    warm_up,
)
from graphs import ATTRIBUTED, PLANETOID, adjacency, arrays, load, title, unlabelled
from torch_geometric.utils import to_undirected

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import split_edges

RECORDS = {"CiteSeer": "28.65 (NCN)", "PubMed": "9.99 (LPFormer)"}


def measure(data, directed, device):
    """LinkPredictor's recall and seconds, and each heuristic's recall."""
    train, positive, _ = split_edges(unlabelled(data), 0.1, directed=directed)
    a, truth = (adjacency(e, data.num_nodes, directed) for e in (train.edge_index, positive))
    is_source, is_barred = truth.sum(axis=1) > 0, False
    if "node_type" in data:
        is_barred = (data.node_type == 0).numpy()
        is_source &= is_barred
    sources = shuffled(np.flatnonzero(is_source))[:1000]
    barred = heuristics.known(a, sources) | is_barred

    def recall(found):
        return recalls(found, truth[sources]).mean()

    def recommend():
        links = fit(LinkPredictor, train, device, directed=directed)
        return links.recommend(sources, progress=False)[1]

    found, seconds = timed(recommend)
    rivals = heuristics.DIRECTED if directed else heuristics.UNDIRECTED
    if data.x is not None:
        z = heuristics.smoothed_features(data.x, a)
        rivals = rivals | {"smoothed features": lambda _, sources: z[sources] @ z.T}
    theirs = {key: recall(heuristics.first(f(a, sources), barred)) for key, f in rivals.items()}
    return recall(found), seconds, theirs


def recommendations(args, names, folder, directed):
    ratios = []
    header("Recall@10, %", "LinkPredictor", "Best heuristic", "Which", "Ratio", "Seconds")
    for name in args.datasets or names:
        data = load(args.root, name, folder, directed)
        runs = [measure(data, directed, args.device) for _ in each_seed(args, data.num_nodes)]
        ours, seconds, rivals = zip(*runs, strict=True)
        best = max(rivals[0], key=lambda key: sum(run[key] for run in rivals))
        theirs = [run[best] for run in rivals]
        ratios.append(np.mean(ours) / np.mean(theirs))
        row(title(name), percent(ours), percent(theirs), best, f"{ratios[-1]:.2f}", figure(seconds))
    print(f"\nThe ratio is {np.mean(ratios):.2f} on average, and {min(ratios):.2f} at worst.")


def heart(args):
    header("HeaRT's MRR, %", "LinkPredictor", "Smoothed features", "Record, published")
    for name in args.datasets or RECORDS:
        split = {k: torch.tensor(v).long() for k, v in arrays(args.root, "heart", name).items()}
        train = unlabelled(load(args.root, title(name)))
        train.edge_index, runs = to_undirected(split["train"].T), []
        pairs = [split["test"].T, split["test_negatives"].reshape(-1, 2).T]
        for _ in each_seed(args, train.num_nodes):
            links = fit(LinkPredictor, train, args.device)
            z = heuristics.smoothed_features(train.x, adjacency(train.edge_index, train.num_nodes))
            scorers = links.predict_link, partial(cosines, z)
            runs.append([mean_reciprocal_rank(*map(score, pairs)) for score in scorers])
        row(title(name), *map(percent, np.transpose(runs)), RECORDS.get(title(name), "–"))


def cosines(z, pairs):
    return torch.cat([torch.linalg.vecdot(z[a], z[b]) for a, b in pairs.split(10_000, dim=1)])


def mean_reciprocal_rank(own, others):
    own, others = own[:, None], others.view(len(own), -1)
    ahead = (others > own).sum(dim=1) + (others == own).sum(dim=1) / 2  # A tie counts half.
    return float((ahead + 1).reciprocal().mean())


GRAPHS = [*PLANETOID, *ATTRIBUTED, "chameleon", "ppi", "lastfm"]
PARTS = {
    "undirected": lambda args: recommendations(args, GRAPHS, "other", directed=False),
    "directed": lambda args: recommendations(args, ["cora", "wiki_vote"], "field/arcs", True),
    "heart": heart,
}

if __name__ == "__main__":
    args = arguments(__doc__, PARTS).parse_args()
    warm_up(args.device, [LinkPredictor])
    for part in args.parts:
        PARTS[part](args)
