import pytest
import torch
from helpers import (
    assert_same_gradients,
    assert_unbiased,
    dense_adjacency,
    dense_r,
    probe,
    run_loop,
    seeded,
)
from torch.nn import functional
from torch.nn.functional import logsigmoid, normalize
from torch_geometric.data import Data

from pyg_danrl import DANRLANE
from pyg_danrl.checks import ACTIVATIONS
from pyg_danrl.evaluation import link_scores, split_edges
from pyg_danrl.synthetic import planted_graph
from pyg_danrl.transforms import AttributeEnhancedAdjacency

SMALL = {
    "embedding_dim": 4,
    "hidden_channels": (7, 5),
    "walk_length": 5,
    "context_size": 3,
    "walks_per_node": 2,
    "num_negative_samples": 4,
    "chi": 3,
}


@pytest.fixture
def tiny():
    """Twelve nodes: the last is isolated, and R has zeros."""
    x = torch.rand(12, 6) * (torch.rand(12, 6) < 0.4)
    edge_index = torch.stack([torch.arange(10), torch.arange(1, 11)])
    return Data(x=x, edge_index=torch.cat([edge_index, torch.tensor([[0, 0], [4, 7]])], dim=1))


def small(data, **options):
    return DANRLANE.paper(data, **SMALL | options)


def scrambled(data, **options):
    data.x = data.x.double()
    data = AttributeEnhancedAdjacency(eta=0.7, psi=1.3)(data)
    model = small(data, first_layer_speed=0.8, later_layer_speed=1.2, **options).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    model.decoder.biases[-1].data += 1  # Keeps ReLU units alive.
    model.encoder.biases[-1].data += 0.5
    return model


def transcription(model, data):
    """Equations 3, 5, 8 and 10, and the embeddings y."""
    delta, r = getattr(functional, model.options["activation"]), dense_r(data, 0.7, 1.3)
    layers = zip(model.speeds, model.encoder.pairs(), strict=True)
    (first, bias), *others = [(speed * weight, bias) for speed, (weight, bias) in layers]
    encoder = [(first - model.damped @ model.damped.T @ first, bias), *others]
    y = r
    for weight, bias in encoder:
        y = delta(y @ weight + bias)
    decoded = y
    for weight, bias in model.decoder.pairs():
        decoded = delta(decoded @ weight + bias)
    terms = {
        "autoencoder": ((decoded - r) * torch.where(r == 0, 1, 3)).square().sum(),
        "first_order": -logsigmoid(y @ y.T)[dense_adjacency(data) == 1].mean(),
        "regularizer": sum(w.square().sum() for w, _ in encoder + model.decoder.pairs()) / 2,
    }
    return terms, y


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("hidden_channels", [(), (7, 5)])
def test_it_is_equations_3_to_12(tiny, activation, hidden_channels):
    model = scrambled(tiny, activation=activation, hidden_channels=hidden_channels)
    pos_rw, neg_rw = model.sample(torch.arange(12))
    (expected, y), h = transcription(model, tiny), model.context
    expected["skip_gram"] = -sum(
        logsigmoid(h[walk[j]] @ y[walk[i]]) + 4 * logsigmoid(-h[neg_rw[:, 1:]] @ y[walk[i]]).mean()
        for walk in pos_rw[pos_rw[:, 0] != 11]
        for i in range(5)
        for j in range(5)
        if 0 < abs(i - j) <= 2
    )
    torch.testing.assert_close(model(), y)
    terms = model.loss_terms(pos_rw, neg_rw)
    assert terms.keys() == expected.keys()
    for name, term in terms.items():
        assert_same_gradients(term, expected[name], model.parameters())


@torch.no_grad()
def test_the_sampled_terms_are_unbiased(tiny):
    model = scrambled(tiny, max_edges=3)
    (expected, y), h = transcription(model, tiny), model.context
    a = dense_adjacency(tiny)
    p, noise = normalize(a, p=1), normalize(a.sum(dim=1) ** 0.75, p=1, dim=0)
    pair_loss = -logsigmoid(y @ h.T) - 4 * (logsigmoid(-y @ h.T) @ noise)[:, None]
    visits = [torch.ones(12).double() @ p.matrix_power(i) for i in range(5)]
    pairs = sum(visits[i][:, None] * p.matrix_power(d) for d in (1, 2) for i in range(5 - d))
    expected["skip_gram"] = 2 * ((pairs + pairs.T) * pair_loss).sum()

    samples = [model.loss_terms(*model.sample(torch.randperm(12)[:4])) for _ in range(300)]
    for name in ("skip_gram", "autoencoder", "first_order"):
        assert_unbiased([sample[name] for sample in samples], expected[name])


def test_the_last_rows_of_a_large_batch_count(data):
    model = small(data).double()
    pos_rw, neg_rw = model.sample(torch.arange(300))
    before = model.loss_terms(pos_rw, neg_rw)["skip_gram"]
    other_walks, other_negatives = pos_rw.clone(), neg_rw.clone()
    other_walks[-1], other_negatives[-1, 1:] = pos_rw[0], neg_rw[0, 1:]
    assert model.loss_terms(other_walks, neg_rw)["skip_gram"] != before
    assert model.loss_terms(pos_rw, other_negatives)["skip_gram"] != before


def test_the_defaults_are_the_published_ones(data):
    model = DANRLANE.paper(data, p=1, q=1)
    widths = [weight.size(1) for weight in [*model.encoder.weights, *model.decoder.weights]]
    assert widths == [1000, 500, 128, 500, 1000, 300]
    assert [part.shape for part in model.sample([0])] == [(10, 80), (1, 11)]


@pytest.mark.parametrize("alternate", [True, False])
def test_training_finds_the_classes_from_edges(data, alternate):
    data.x = torch.eye(300)
    model = small(data, embedding_dim=16, hidden_channels=(32,), first_layer_gain=0.1)
    assert probe(model(), data.y) < 0.7
    assert probe(model.fit(60, lr=0.01, batch_size=100, alternate=alternate)(), data.y) > 0.9
    assert len(model.history) == 60


def test_links_that_follow_degree_are_ranked_well():
    data = planted_graph(800, num_features=5000, sparse_features=True)
    popularity = (1.3 * torch.randn(800)).exp()
    data.edge_index = torch.multinomial(popularity, 40_000, replacement=True).view(2, -1)
    train, positive, negative = split_edges(data)
    model = DANRLANE.paper(train, 64, hidden_channels=(128,), walk_length=10).fit()
    assert link_scores(model, positive, negative).auc > 0.7


def test_fit_returns_to_before_the_edges_were_ranked_worse(data, monkeypatch):
    model, scores = seeded(small, data), iter([0.7, 0.9, 0.897] + [0.8] * 20)
    monkeypatch.setattr(type(model), "_edge_auc", lambda self: lambda: next(scores))
    assert len(model.fit().history) == 40
    assert torch.equal(model(), seeded(small, data).fit(15)())


def test_the_start_damps_the_leading_cosines_and_expects_negatives(data):
    data.x = data.x.abs()
    model = small(data, embedding_dim=64)
    leading = torch.linalg.eigh(dense_r(data, eta=0)).eigenvectors[:, -1].abs().float()
    torch.testing.assert_close(model.damped[:, 0], 0.97**0.5 * leading)
    assert (model() @ model.context.T).sigmoid().mean().item() == pytest.approx(0.11, abs=0.02)


@pytest.mark.parametrize("top_k", [None, 299])
def test_a_copy_of_a_node_is_embedded_as_that_node(data, top_k):
    model = small(AttributeEnhancedAdjacency(0.7, 1.3, top_k=top_k)(data))
    model.encoder.weights[0].data[5] = model.damped[5] = 0  # With top_k, R has no diagonal.
    neighbors = data.edge_index[1, data.edge_index[0] == 5]
    edges = torch.stack([torch.full_like(neighbors, 300), neighbors])
    torch.testing.assert_close(model.embed(data.x[5:6], edges), model([5]))


def test_new_nodes_leave_the_old_embeddings_as_they_were(data):
    model = small(data.subgraph(torch.arange(280))).double().fit(3)
    before = model.embeddings()
    torch.testing.assert_close(model.update(data)()[:280], before)
    assert model.fit(3).encoder.weights[0][280:].all()
    assert len(model.history) == 6


def test_it_keeps_its_own_features(data):
    model = seeded(small, data)
    expected = seeded(small, data.clone()).double()
    data.x.normal_()
    assert torch.equal(model.double()(), expected())


def test_sparse_adam_trains_it_and_fit_goes_on(data):
    model = small(data, sparse=True)
    losses = run_loop(model, torch.optim.SparseAdam(model.parameters(), lr=0.01), 4)
    assert losses[-1] < losses[0]
    assert type(model.optimizer()) is torch.optim.SparseAdam
    assert model.fit(2)().isfinite().all()


@pytest.mark.parametrize("case", ["autocast", "half", "no edges", "no cosines", "equal features"])
def test_it_trains_in_odd_conditions(data, case):
    data.edge_index = data.edge_index[:, :0] if case == "no edges" else data.edge_index
    data.x = torch.ones(300, 2) if case == "equal features" else data.x
    with torch.autocast("cpu", enabled=case == "autocast"):
        model = small(AttributeEnhancedAdjacency(psi=float(case != "no cosines"))(data))
        model = model.half() if case == "half" else model
        assert len(model.fit(2)().unique(dim=0)) > 250


def test_a_graph_without_features_is_refused(data):
    with pytest.raises(ValueError, match=r"'data\.x' is None"):
        small(Data(edge_index=data.edge_index, num_nodes=300))


@pytest.mark.parametrize(
    "name", ["embedding_dim", "walk_length", "damping", "hidden_channels", "module_speeds", "q"]
)
def test_bad_options_are_refused_by_name(data, name):
    with pytest.raises(ValueError, match=f"'{name}'"):
        DANRLANE.paper(data, **{name: 10**6})


def test_a_file_gives_the_same_embeddings_and_goes_on(data, tmp_path):
    model = small(data).fit(2)
    model.save(tmp_path / "model")
    loaded = DANRLANE.load(tmp_path / "model")
    assert torch.equal(loaded(), model())
    assert torch.equal(seeded(loaded.fit, 2)(), seeded(model.fit, 2)())
