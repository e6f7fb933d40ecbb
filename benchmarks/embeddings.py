"""DANRLANE beside other embeddings of 128 dimensions: link AUC, class micro-F1 and seconds.

Links: half of the edges are held out with as many non-edges, and ranked by cosine. A tenth of those
pairs validate, and the rest test. Classes: a linear SVM learns from 30% of the labels, 10% validate
and 60% test. The embeddings see no label.

Only the rivals use the validation data. It chooses the epoch of each trained one, GAE's learning
rate and FastRP's steps. Their seconds are those of the chosen setting up to the chosen epoch, so
the search costs them nothing. All seconds include set-up. The GNNs get raw features, which scored
better than normalised ones on Cora. Rivals that search over epochs have one seed by default.

FastRP comes with the `benchmark` extra. DeepWalk runs only with `--methods deepwalk`, and needs
gensim. PyPI has no wheel of its release 4.4 for Python 3.14, so install this package beside
conda-forge's: `micromamba create -n deepwalk -c conda-forge python=3.14 gensim`.
"""

from functools import partial
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from common import (
    arguments,
    each_seed,
    embed,
    figure,
    header,
    percent,
    random_seed,
    row,
    shuffled,
    timed,
)
from graphs import PLANETOID, adjacency, load, title, unlabelled
from heuristics import components, smoothed_features
from sklearn.linear_model import RidgeClassifier
from torch.nn.functional import normalize
from torch_geometric import seed_everything
from torch_geometric.nn import GAE, GCN, DeepGraphInfomax, GCNConv

from pyg_danrl.evaluation import class_scores, link_scores, split_edges
from pyg_danrl.synthetic import planted_graph

# A method yields (epoch, embeddings) wherever it could stop.
PATIENCE = 30  # Epochs without a better validation score.


def danrlane(data, device):
    yield 0, embed(data, device)


def smoothed(data, _):
    yield 0, smoothed_features(data.x, adjacency(data.edge_index, data.num_nodes))


def fastrp(data, _, **options):
    """On the same components that the smoothed features start from."""
    from fastrp import FastRP

    options |= {"node_features": components(data.x).numpy(), "seed": random_seed()}
    a = adjacency(data.edge_index, data.num_nodes)
    yield 0, torch.tensor(FastRP(128, undirected=False, **options).fit_transform(a)).float()


def trained(model, forward, lr, first, last):
    """``forward()`` gives the embeddings, and a function that gives their loss."""
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for epoch in range(last + 1):
        z, loss = forward()
        if epoch >= first and (epoch < 10 or epoch % 5 == 0):
            yield epoch, z.detach()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def gae(data, device, lr, epochs=100, first=1):
    """A GCN of 256 and 128 channels."""
    x, edge_index = data.x.to_dense().to(device), data.edge_index.to(device)
    model = GAE(GCN(x.size(1), 256, 2, out_channels=128, cached=True)).to(device)

    def forward():
        z = model.encode(x, edge_index)
        return z, partial(model.recon_loss, z, edge_index)

    yield from trained(model, forward, lr, first, epochs)


class InfomaxEncoder(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.conv, self.activation = GCNConv(in_channels, 128, cached=True), torch.nn.PReLU(128)

    def forward(self, x, edge_index):
        return self.activation(self.conv(x, edge_index))


def deep_graph_infomax(data, device):
    """One GCN layer, as in PyG's example."""
    x, edge_index = data.x.to_dense().to(device), data.edge_index.to(device)
    model = DeepGraphInfomax(
        128,
        InfomaxEncoder(x.size(1)),
        summary=lambda z, *_: z.mean(dim=0).sigmoid(),
        corruption=lambda x, edges: (x[torch.randperm(len(x))], edges),
    ).to(device)

    def forward():
        outputs = model(x, edge_index)
        return outputs[0], partial(model.loss, *outputs)

    yield from trained(model, forward, 0.001, 1, 200)


def deepwalk(data, _):
    """gensim's skip-gram with a window of 10. An epoch has a walk of 40 nodes from each node."""
    from gensim.models import Word2Vec

    a, n = adjacency(data.edge_index, data.num_nodes), data.num_nodes
    a = (a + sp.diags_array(1.0 * (a.sum(axis=1) == 0))).tocsr()  # A lone node's walk stays put.
    degrees, threads = np.diff(a.indptr), torch.get_num_threads()
    model = Word2Vec(vector_size=128, window=10, min_count=1, sg=1, sample=0, workers=threads)
    model.build_vocab_from_freq(dict(enumerate(degrees.tolist())))
    rates, generator = np.linspace(0.025, 1e-4, 11), np.random.default_rng(random_seed())
    for epoch in range(10):
        steps = [shuffled(np.arange(n))]
        for _ in range(39):
            steps.append(a.indices[a.indptr[steps[-1]] + generator.integers(degrees[steps[-1]])])
        walks, (start, end) = np.transpose(steps).tolist(), rates[epoch : epoch + 2]
        model.train(walks, total_examples=len(walks), epochs=1, start_alpha=start, end_alpha=end)
        yield (
            epoch + 1,
            torch.tensor(model.wv.vectors[[model.wv.key_to_index[i] for i in range(n)]]),
        )


FASTRP_WEIGHTS = [0, 1, 1], [1] * 3, [1] * 5, [1] * 7  # Its default, and then of more steps.
METHODS = {  # A title, and the settings to choose from.
    "danrlane": ("DANRLANE", [danrlane]),
    "smoothed": ("Smoothed features, untrained", [smoothed]),
    "fastrp": ("FastRP", [partial(fastrp, weights=w, feature_weight=100) for w in FASTRP_WEIGHTS]),
    "gae10": ("GAE, ten epochs", [partial(gae, lr=0.01, epochs=10, first=10)]),
    "gae": ("GAE", [partial(gae, lr=lr) for lr in (0.01, 0.001)]),
    "infomax": ("DeepGraphInfomax", [deep_graph_infomax]),
    "deepwalk": ("DeepWalk", [deepwalk]),
}
SLOW = "GAE", "DeepGraphInfomax", "DeepWalk"


def link_task(data):
    """The training graph, and the validation and test scores as functions of the embeddings."""
    train, positive, negative = split_edges(unlabelled(data))

    def auc(part, z):
        return link_scores(z, positive[:, part], negative[:, part]).auc

    cut = positive.size(1) // 10
    return train, partial(auc, slice(cut)), partial(auc, slice(cut, None))


def class_task(data):
    place, y = torch.randperm(data.num_nodes) / data.num_nodes, data.y
    train, validation = place < 0.3, place >= 0.9

    def validate(z):  # Far quicker than the SVM.
        z = normalize(z).double()
        return RidgeClassifier(0.1).fit(z[train], y[train]).score(z[validation], y[validation])

    def test(z):
        return class_scores(z, y.where(~validation, -1), train_mask=train).micro_f1

    return unlabelled(data), validate, test


def follow(training, validate):
    """The validation score, embeddings, seconds so far and epoch at each stop of one training."""
    total, epoch, best, best_epoch = 0, 0, -np.inf, 0
    while epoch < best_epoch + PATIENCE:
        stop, seconds = timed(next, training, None)
        if stop is None:
            return
        epoch, z, total = stop[0], stop[1].cpu(), total + seconds
        score = validate(z)
        if score > best:
            best, best_epoch = score, epoch
        yield score, z, total, epoch


def measure(settings, data, task, seed, device):
    seed_everything(seed)
    train, validate, test = task(data)
    options = (stop for setting in settings for stop in follow(setting(train, device), validate))
    _, z, seconds, epoch = max(options, key=lambda stop: stop[0])
    return test(z), seconds, epoch


def main():
    parser, usual = arguments(__doc__), [key for key in METHODS if key != "deepwalk"]
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=usual)
    args = parser.parse_args()
    methods = dict(METHODS[key] for key in args.methods)
    for settings in methods.values():  # Imports and first calls are not a method's cost.
        list(islice(settings[0](planted_graph(200), args.device), 1))

    for name in args.datasets or PLANETOID:
        data = load(args.root, name)
        header(title(name), "Link AUC, %", "Seconds", "Class micro-F1, %", "Seconds")
        for method, settings in methods.items():
            cells = []
            for task in (link_task, class_task):
                seeds = each_seed(args, data.num_nodes, method in SLOW)
                runs = [measure(settings, data, task, seed, args.device) for seed in seeds]
                scores, seconds, epochs = np.transpose(runs)
                note = f" (epoch {figure(epochs)})" if epochs.any() else ""
                cells += [percent(scores), figure(seconds) + note]
            row(method, *cells)


if __name__ == "__main__":
    main()
