"""MMDW beside a GCN, label propagation and the published scores of GNNs tuned for each graph.

The splits are the official ones: on Planetoid, 20 labels a class. Where a graph has ten, each seed
takes another, while the published figure is the mean of all. MMDW has its defaults and reads no
validation label. The two-layer GCN trains for 200 epochs, and is scored at the best of every fifth
on the validation labels. On Planetoid it is that of PyG's example. Elsewhere it has 64 channels,
raw features and no weight decay. Neither it nor label propagation reads a graph with types.

Seconds run from the graph to the predictions, without the GCN's validation.
"""

from collections import defaultdict

import numpy as np
import torch
from common import (
    arguments,
    class_metric,
    class_score,
    each_seed,
    figure,
    fit,
    header,
    percent,
    row,
    timed,
    warm_up,
)
from graphs import PLANETOID, labelled_nodes, load, official_masks, title, with_labels
from torch.nn.functional import cross_entropy, normalize
from torch_geometric.data import Data
from torch_geometric.nn import GCN, LabelPropagation

from pyg_danrl import MMDW

GRAPHS = [*PLANETOID, "computers", "chameleon_filtered", "minesweeper", "tolokers", "dblp", "imdb"]
# The tuned GCN of Luo, Shi and Wu (2024). The other graphs' files hold their own figures.
PUBLISHED = {"Cora": 0.851, "CiteSeer": 0.731, "PubMed": 0.811}


def mmdw(data, device):
    return fit(MMDW, data, device).predict_proba()


def label_propagation(data):
    votes = LabelPropagation(50, 0.9)(data.y, data.edge_index, data.train_mask)
    return normalize(votes, p=1)


def gcn(data, device, is_planetoid, validate):
    """The best epoch's probabilities, the seconds up to that epoch, and those of all 200."""
    data = data.clone().to(device)
    x = normalize(data.x, p=1) if is_planetoid else data.x
    width, decay = (16, 5e-4) if is_planetoid else (64, 0)
    model = GCN(x.size(1), width, 2, int(data.y.max()) + 1, dropout=0.5, cached=True).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=decay)

    def train(epochs):
        for _ in range(epochs):
            optimizer.zero_grad()
            logits = model.train()(x, data.edge_index)
            cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
            optimizer.step()

    seconds, stops = 0, []
    for _ in range(40):
        seconds += timed(train, 5)[1]
        with torch.no_grad():
            stops.append((model.eval()(x, data.edge_index).softmax(dim=1), seconds))
    return *max(stops, key=lambda stop: validate(stop[0])), seconds


def measure(data, seed, device, is_planetoid, with_gcn):
    """Scores and seconds, each by method."""
    (mask, validation, test), y = official_masks(data, seed), labelled_nodes(data).y
    train, answers, seconds = with_labels(data, mask), {}, {}
    answers["MMDW"], seconds["MMDW"] = timed(mmdw, train, device)
    if isinstance(data, Data):
        answers["Label propagation"] = label_propagation(train)
    if isinstance(data, Data) and with_gcn:
        answers["GCN"], seconds["GCN, to its best epoch"], seconds["GCN, 200 epochs"] = gcn(
            train, device, is_planetoid, lambda given: class_score(given, y, validation)
        )
    return {method: class_score(given, y, test) for method, given in answers.items()}, seconds


def main():
    parser = arguments(__doc__)
    parser.add_argument("--without-gcn", action="store_true", help="it is slow on dense graphs")
    args = parser.parse_args()
    warm_up(args.device, [MMDW])
    methods, gaps, timings = ["MMDW", "GCN", "Label propagation"], [], {}
    header("Graph", "Score, %", *methods, "Tuned GNN, published")
    for name in args.datasets or GRAPHS:
        data, runs = load(args.root, name, "field/labels"), defaultdict(list)
        published = data.pop("published", PUBLISHED.get(name, np.nan))
        timings[title(name)] = defaultdict(list)
        for seed in each_seed(args, data.num_nodes):
            scores, seconds = measure(
                data, seed, args.device, name in PLANETOID, not args.without_gcn
            )
            for results, new in ((runs, scores), (timings[title(name)], seconds)):
                for method, value in new.items():
                    results[method].append(value)
        cells = [percent(runs[method]) if method in runs else "–" for method in methods]
        row(title(name), class_metric(labelled_nodes(data).y), *cells, percent(published))
        gaps.append(100 * (np.mean(runs["MMDW"]) - published))
    print(f"\nMMDW less the published: {np.mean(gaps):+.1f} on average, {min(gaps):+.1f} at worst.")

    columns = ["MMDW", "GCN, to its best epoch", "GCN, 200 epochs"]
    header("Seconds", *columns)
    for name, seconds in timings.items():
        row(name, *(figure(seconds[column]) if column in seconds else "–" for column in columns))


if __name__ == "__main__":
    main()
