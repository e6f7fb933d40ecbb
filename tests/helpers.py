"""Dense references and small tools that several test files use."""

import importlib
import os

import pytest
import torch
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch_geometric.data import Data, HeteroData, TemporalData

from pyg_danrl.data.reader import read_graph
from pyg_danrl.evaluation import class_scores

BUYS, FOLLOWS = ("user", "buys", "item"), ("user", "follows", "user")


def extension(name):
    """Import torch-cluster or torch-sparse. Where CI has installed them, a skip is a failure."""
    if os.environ.get("PYG_DANRL_REQUIRE_EXTENSIONS"):
        return importlib.import_module(name)
    return pytest.importorskip(name)


def dense_adjacency(data):
    a = torch.zeros(data.num_nodes, data.num_nodes, dtype=torch.float64)
    weights = torch.ones(data.num_edges) if data.edge_weight is None else data.edge_weight
    for (i, j), weight in zip(data.edge_index.T.tolist(), weights.tolist(), strict=True):
        a[i, j] += weight
    return a.maximum(a.T).fill_diagonal_(0)


def read_adjacency(data):
    return read_graph(data, attributes=False).adjacency.to_dense().double()


def users_and_films(num_users=40, num_films=25, num_edges=200):
    """A ``HeteroData`` with one relation and no features."""
    data = HeteroData()
    data["user"].num_nodes, data["film"].num_nodes = num_users, num_films
    keys = torch.randperm(num_users * num_films)[:num_edges]
    data["user", "likes", "film"].edge_index = torch.stack([keys // num_films, keys % num_films])
    return data


def shop(num_users=150, num_items=60):
    """Users buy items of their own class, and follow each other at random. Only items have
    features, and only users labels. Node i of either type has class ``i % 3``."""
    data, users, items = HeteroData(), torch.arange(num_users), torch.arange(num_items)
    data["user"].update({"num_nodes": num_users, "y": users % 3, "train_mask": users < 45})
    data["item"].x = torch.randn(num_items, 6) + 2 * torch.eye(3, 6)[items % 3]
    buyers = users.repeat(4)
    bought = 3 * torch.randint(num_items // 3, buyers.shape) + buyers % 3
    data[BUYS].edge_index = torch.stack([buyers, bought])
    data[FOLLOWS].edge_index = torch.randint(num_users, (2, num_users))
    return data


def as_events(data):
    """The edges as a log in a random order, with the nodes' labels."""
    edges = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    src, dst = edges[:, torch.randperm(edges.size(1))]
    labels = {"y": data.y, "train_mask": data.train_mask}
    return TemporalData(src=src, dst=dst, t=torch.arange(len(src)), **labels)


def first(data, count):
    return data.subgraph(torch.arange(count))


class StubModel:
    """Given embeddings, as if trained on ``data`` and on the labels of ``labelled``."""

    def __init__(self, data, z, labelled=()):
        self.graph, self.z = read_graph(data), z
        self.labelled = torch.as_tensor(labelled, dtype=torch.long)

    def embeddings(self):
        return self.z


def dense_r(data, eta=1.0, psi=1.0):
    x = normalize(data.x.to_dense().double())
    return eta * dense_adjacency(data) + psi * x @ x.T


def dense_m(data, t):
    p = normalize(dense_adjacency(data), p=1)
    return sum(p.matrix_power(power) for power in range(1, t + 1)) / t


@st.composite
def messy_graphs(draw):
    """Small graphs with loops, repeats, one-way edges, weights, and zero or signed features."""
    n, width = draw(st.integers(3, 9)), draw(st.integers(1, 4))
    node = st.integers(0, n - 1)
    edges = draw(st.lists(st.tuples(node, node, st.sampled_from([0, 0.5, 1, 3])), max_size=20))
    edges = torch.tensor(edges).reshape(-1, 3)
    values = st.lists(st.sampled_from([0, 0, 0, 1, 2, -3]), min_size=n * width, max_size=n * width)
    return Data(
        x=torch.tensor(draw(values), dtype=torch.float64).view(n, width),
        edge_index=edges[:, :2].T.long(),
        edge_weight=edges[:, 2].float() if draw(st.booleans()) else None,
        y=torch.arange(n) % 2,
        train_mask=torch.arange(n) < 2,
    )


def fitted(build, data, steps=3, **options):
    torch.manual_seed(0)
    return build(data, **options).fit(steps)


def micro_f1(z, y):
    torch.manual_seed(7)
    return class_scores(z, y, repeats=1, labels_used=False).micro_f1


def accuracy(model, data):
    return (model.predict() == data.y)[~data.train_mask].float().mean().item()


def run_loop(model, optimizer, epochs=10, **loader_options):
    """Node2Vec's training loop. Returns each epoch's mean loss."""
    device, losses = next(model.parameters()).device, []
    loader = model.loader(batch_size=128, shuffle=True, **loader_options)
    for _ in range(epochs):
        total = 0
        for pos_rw, neg_rw in loader:
            optimizer.zero_grad()
            loss = model.loss(pos_rw.to(device), neg_rw.to(device))
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total / len(loader))
    return losses


def assert_same_gradients(ours, reference, parameters):
    parameters = list(parameters)
    torch.testing.assert_close(ours, reference, rtol=1e-9, atol=1e-9)
    options = {"retain_graph": True, "materialize_grads": True}
    gradients = [torch.autograd.grad(v, parameters, **options) for v in (ours, reference)]
    assert any(gradient.any() for gradient in gradients[1])
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-9)


def assert_unbiased(samples, expected):
    samples = torch.stack(samples).detach()
    error = samples.std() / len(samples) ** 0.5
    assert 0 < error < 0.03 * abs(expected), "too noisy to tell, or not sampled at all"
    assert abs(samples.mean() - expected) < 4 * error


def probe(z, y, every=3):
    """The accuracy of a ridge classifier that is trained on a random share of the unit rows."""
    z = torch.nn.functional.pad(normalize(z.detach().double()), (0, 1), value=1)
    train = torch.randperm(len(y), generator=torch.Generator().manual_seed(0)) % every == 0
    gram = z[train].T @ z[train] + 0.1 * torch.eye(z.size(1))
    weight = torch.linalg.solve(gram, z[train].T @ torch.nn.functional.one_hot(y)[train].double())
    return ((z @ weight).argmax(dim=1) == y)[~train].float().mean().item()


def seeded(make, *args, **kwargs):
    torch.manual_seed(0)
    return make(*args, **kwargs)


def unsupervised(model_type):
    """The options with which a model needs no labels."""
    return {"eta": 0} if model_type.kind == "MMDW" else {}
