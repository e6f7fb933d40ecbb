"""LinkPredictor on users and items, beside ALS and item neighbours from `implicit`.

users: LightGCN's protocol on its fixed split. Every user ranks all items, and recall@20 divides the
    hits by all the user's test items. Seconds are those of fitting and of answering all users.
visitors: up to 500 users with at least 15 training items are taken out of the graph. Each returns
    with 1, 3 or 10 of them, and the rest are to be found. Milliseconds are those of one visitor.

The rivals run on the CPU, with settings chosen on a tenth of Gowalla's training pairs: the best of
five for ALS, and TF-IDF over cosine and BM25 for item neighbours. Keeping 3,000 neighbours in place
of 1,000 added 0.3 points there. `implicit` comes with the `benchmark` extra. Where pip has to
compile it, set IMPLICIT_DISABLE_CUDA=1.
"""

import numpy as np
import scipy.sparse as sp
import torch
from common import (
    arguments,
    each_seed,
    figure,
    fit,
    header,
    hits,
    percent,
    random_seed,
    recalls,
    row,
    shuffled,
    timed,
    warm_up,
)
from graphs import arrays, matrix, title
from threadpoolctl import threadpool_limits
from torch_geometric.data import HeteroData

from pyg_danrl import LinkPredictor

CLICKS = 1, 3, 10

# A method fits a matrix of users and items. It returns a function that gives the first k items for
# all those users, or for the rows of a matrix of visitors.


def link_predictor(a, device):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = a.shape
    data["user", "likes", "item"].edge_index = torch.tensor(np.stack(a.nonzero())).long()
    links = fit(LinkPredictor, data, device)

    def recommend(k, visitors=None):
        if visitors is None:
            return links.recommend(k=k, progress=False)[1]
        users, items = torch.tensor(np.stack(visitors.nonzero())).long()
        return links.recommend_unseen(None, torch.stack([users + a.shape[0], items]), k)[1]

    return recommend


def from_implicit(model, a):
    threads = {"blas": 1}  # It asks for this, since it has threads of its own.
    with threadpool_limits(threads):
        model.fit(sp.csr_matrix(a), show_progress=False)

    def recommend(k, visitors=None):
        rows, is_new = sp.csr_matrix(a if visitors is None else visitors), visitors is not None
        return model.recommend(np.arange(rows.shape[0]), rows, k, recalculate_user=is_new)[0]

    return recommend


def als(a, _):
    from implicit.cpu.als import AlternatingLeastSquares

    seed = random_seed()
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(128, regularization=60, alpha=50, random_state=seed)
    return from_implicit(model, a)


def item_neighbors(a, _):
    from implicit.nearest_neighbours import TFIDFRecommender

    return from_implicit(TFIDFRecommender(K=1000), a.astype(np.float64))


def popularity(a, _):
    order = np.argsort(-a.sum(axis=0))

    def recommend(k, visitors=None):
        rows = a if visitors is None else visitors
        known = np.split(rows.indices, rows.indptr[1:-1])
        return np.array([np.setdiff1d(order[: k + len(s)], s, True)[:k] for s in known])

    return recommend


METHODS = {
    "LinkPredictor": link_predictor,
    "ALS": als,
    "Item neighbours": item_neighbors,
    "Popularity": popularity,
}


def users(args, name, file):
    train, test = (matrix(file[part], file["shape"]) for part in ("train", "test"))
    counts = test.sum(axis=1)
    header(title(name), "Recall@20, %", "Seconds to fit", "Seconds to answer")
    for method, build in METHODS.items():
        runs = []
        for _ in each_seed(args):
            recommend, fitting = timed(build, train, args.device)
            found, answering = timed(recommend, 20)
            recall = np.mean(hits(found, test)[counts > 0] / counts[counts > 0])
            runs.append((recall, fitting, answering))
        recall, *seconds = np.transpose(runs)
        row(method, percent(recall, ".2f"), *map(figure, seconds))
    for method, recall in zip(("LightGCN", "The record"), file.get("published", ()), strict=False):
        row(f"{method}, published", percent(recall, ".2f"), "–", "–")


def visit(build, a, device):
    """The recall after each number of clicks, and the milliseconds of one visitor."""
    chosen = shuffled(np.flatnonzero(a.sum(axis=1) >= 15))[: min(500, a.shape[0] // 5)]
    theirs = a[chosen]
    items = [shuffled(s) for s in np.split(theirs.indices, theirs.indptr[1:-1])]
    recommend, results = build(a[np.setdiff1d(np.arange(a.shape[0]), chosen)], device), []
    for count in CLICKS:
        pairs = np.arange(len(chosen)).repeat(count), np.concatenate([s[:count] for s in items])
        clicks = matrix(pairs, theirs.shape)
        results.append(recalls(recommend(10, clicks), theirs - clicks).mean())
    return *results, 1e3 * np.median([timed(recommend, 10, clicks[[i]])[1] for i in range(10)])


def visitors(args, name, file):
    a = matrix(file["train"], file["shape"])
    columns = [f"Clicks: {count}" for count in CLICKS]
    header(f"Visitors of {title(name)}: recall@10, %", *columns, "Milliseconds")
    for method, build in METHODS.items():
        *scores, ms = np.transpose([visit(build, a, args.device) for _ in each_seed(args)])
        row(method, *map(percent, scores), figure(ms))


PARTS = {"users": users, "visitors": visitors}

if __name__ == "__main__":
    args = arguments(__doc__, PARTS, seeds=1).parse_args()
    warm_up(args.device, [LinkPredictor])
    for name in args.datasets or ["gowalla"]:
        for part in args.parts:
            PARTS[part](args, name, arrays(args.root, "field/items", name))
