"""Small graphs and rules of thumb for the tests of ``LinkPredictor``."""

import torch
from helpers import dense_adjacency, seeded
from torch.testing import assert_close
from torch_geometric.data import HeteroData

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import ranking_scores
from pyg_danrl.synthetic import planted_graph

PAIRS = torch.combinations(torch.arange(30)).T
BUYS = ("user", "buys", "item")


def fit(data, **options):
    return seeded(LinkPredictor, data, 16, **options).fit(progress=False)


def clustered(num_nodes=400, size=20, **options):
    """Groups so small that ten recommendations can find the missing edges."""
    usual = {"homophily": 0.9, "mean_degree": 6, "num_features": 16, "signal": 1.0}
    return seeded(planted_graph, num_nodes, num_classes=num_nodes // size, **usual | options)


def purchases(users, num_items=150):
    """An item for each of ``users``: mostly of its genre, ``id % 10``, and early ones more."""
    genre = (users % 10).where(torch.rand(len(users)) < 0.9, torch.randint_like(users, 10))
    place = (torch.rand(len(users)) ** 1.5 * (num_items // 10)).long()
    return torch.stack([users, 10 * place + genre])


def shop(num_users=200, num_items=150, num_edges=1400):
    """Users and items of ten genres, with one relation and no features."""
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = num_users, num_items
    edges = purchases(torch.randint(num_users, (num_edges,)), num_items)
    data[BUYS].edge_index = edges.unique(dim=1)
    return data


def dense(pairs, shape):
    return torch.zeros(shape).index_put_(tuple(pairs), torch.tensor(1.0))


def recall(model, split, **options):
    return ranking_scores(model, split.positive, **options).recall


def recall_of(found, truth):
    """The recall of each row of ``found``, against a dense matrix of held-out edges."""
    hits = (truth.gather(1, found.clamp(min=0)) * (found >= 0)).sum(dim=1)
    return float((hits / truth.sum(dim=1).clamp(max=found.size(1))).nanmean())


def first_ten(scores, barred):
    """With ties broken at random."""
    return (scores + 1e-6 * torch.rand_like(scores)).masked_fill(barred > 0, -1).topk(10).indices


def resource_allocation(split):
    a = dense_adjacency(split.train)
    truth = dense(split.positive, a.shape)
    scores = a / a.sum(dim=1).clamp(min=1) @ a
    return recall_of(first_ten(scores, a + torch.eye(len(a))), truth + truth.T)


def pairs_of(found):
    """The recommendations for all sources, as an ``edge_index``."""
    return torch.stack([torch.arange(len(found)).repeat_interleave(found.size(1)), found.flatten()])


def assert_same(model, other):
    assert_close(model.predict_link(PAIRS), other.predict_link(PAIRS), rtol=1e-3, atol=1e-6)


def assert_recommends_all_it_can(model, data, k=10):
    probabilities, nodes = model.recommend(k=k)
    free = (dense_adjacency(data) == 0).fill_diagonal_(False)
    assert torch.equal(nodes >= 0, torch.arange(k) < free.sum(dim=1, keepdim=True))
    assert free.gather(1, nodes.clamp(min=0))[nodes >= 0].all()
    assert all(len(row[row >= 0].unique()) == (row >= 0).sum() for row in nodes)
    assert ((probabilities >= 0) & (probabilities <= 1))[nodes >= 0].all()
    assert (probabilities[nodes < 0] == -torch.inf).all()
    assert (probabilities[:, :-1] >= probabilities[:, 1:]).all()
