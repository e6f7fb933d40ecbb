import pytest
import torch
from helpers import (
    assert_same_gradients,
    assert_unbiased,
    dense_adjacency,
    dense_r,
    micro_f1,
    run_loop,
)
from torch.nn.functional import logsigmoid, normalize
from torch_geometric.data import Data

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency
from pyg_danrl.nn import danrlane
from pyg_danrl.nn.layers import ACTIVATIONS

SMALL = {"walk_length": 5, "context_size": 3, "walks_per_node": 2, "num_negative_samples": 4}


@pytest.fixture
def tiny():
    """Twelve nodes: the last is isolated, and R has zeros."""
    x = torch.rand(12, 6) * (torch.rand(12, 6) < 0.4)
    edge_index = torch.stack([torch.arange(10), torch.arange(1, 11)])
    return Data(x=x, edge_index=torch.cat([edge_index, torch.tensor([[0, 0], [4, 7]])], dim=1))


def paper_model(data, **options):
    data = AttributeEnhancedAdjacency(eta=0.7, psi=1.3)(data)
    model = DANRLANE.paper(data, 4, **SMALL | {"hidden_channels": (7, 5), "chi": 3} | options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.01 if parameter is model.context.weight else 0.4)
    model.decoder[-1].bias_change.data += 1  # Keeps ReLU units alive.
    model.encoder[-1].bias_change.data += 0.5
    return model.double()


def transcription(model, data):
    """Equations 3, 5, 8 and 10, with the embeddings y and the context vectors h."""
    delta, r = ACTIVATIONS[model.options.activation], dense_r(data, 0.7, 1.3)
    y = r
    for layer in model.encoder:
        y = delta(y @ layer.weight + layer.bias)
    decoded = y
    for layer in model.decoder:
        decoded = delta(decoded @ layer.weight + layer.bias)
    terms = {
        "autoencoder": ((decoded - r) * torch.where(r == 0, 1, 3)).square().sum(),
        "first_order": -logsigmoid(y @ y.T)[dense_adjacency(data) == 1].mean(),
        "regularizer": sum(m.weight.square().sum() for m in [*model.encoder, *model.decoder]) / 2,
    }
    return terms, y, danrlane._CONTEXT_PACE * model.context.weight


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("hidden_channels", [(), (7, 5)])
def test_the_paper_model_is_equations_3_to_12(tiny, activation, hidden_channels):
    model = paper_model(tiny, activation=activation, hidden_channels=hidden_channels)
    pos_rw, neg_rw = next(iter(model.loader(batch_size=12)))
    expected, y, h = transcription(model, tiny)
    expected["skip_gram"] = -sum(
        logsigmoid(h[walk[j]] @ y[walk[i]]) + 4 * logsigmoid(-h[neg_rw[:, 1:]] @ y[walk[i]]).mean()
        for walk in pos_rw
        for i in range(5)
        for j in range(5)
        if 0 < abs(i - j) <= 2
    )
    torch.testing.assert_close(model(), y)
    terms, o = model.loss_terms(pos_rw, neg_rw), model.options
    assert terms.keys() == expected.keys()
    for name, term in terms.items():
        assert_same_gradients(term, expected[name], model.parameters())
    total = expected["skip_gram"] + o.alpha * expected["autoencoder"]
    total = total + o.beta * expected["first_order"] + o.gamma * expected["regularizer"]
    torch.testing.assert_close(model.loss(pos_rw, neg_rw), total)


@torch.no_grad()
def test_the_sampled_terms_are_unbiased(tiny, monkeypatch):
    monkeypatch.setattr(danrlane, "_EDGE_SAMPLES", 3)
    model = paper_model(tiny)
    expected, y, h = transcription(model, tiny)
    a = dense_adjacency(tiny)
    p, noise = normalize(a, p=1), normalize(a.sum(dim=1) ** 0.75, p=1, dim=0)
    pair_loss = -logsigmoid(y @ h.T) - 4 * (logsigmoid(-y @ h.T) @ noise)[:, None]
    visits = [torch.ones(12).double() @ p.matrix_power(i) for i in range(5)]
    pairs = sum(visits[i][:, None] * p.matrix_power(d) for d in (1, 2) for i in range(5 - d))
    expected["skip_gram"] = 2 * ((pairs + pairs.T) * pair_loss).sum()

    loader = model.loader(batch_size=4, shuffle=True)
    samples = [model.loss_terms(*next(iter(loader))) for _ in range(800)]
    for name in ("skip_gram", "autoencoder", "first_order"):
        assert_unbiased([sample[name] for sample in samples], expected[name])


def test_the_default_autoencoder_is_equation_10_on_the_conditioned_r(data):
    model = DANRLANE(data, 8, chi=2).double().fit(3)
    u = model.rows.components
    expected = (2 * (model.decoder[0](model()) @ u.T - u @ u.T)).square().mean()
    term = model.loss_terms(*next(iter(model.loader(batch_size=300))))["autoencoder"]
    torch.testing.assert_close(term, expected, rtol=1e-5, atol=0)


def test_paper_has_the_published_sizes(data):
    model = DANRLANE.paper(data)
    widths = [layer.weight.size(1) for layer in [*model.encoder, *model.decoder]]
    assert widths == [1000, 500, 128, 500, 1000, 300]
    pos_rw, neg_rw = next(iter(model.loader(batch_size=1)))
    assert (pos_rw.shape, neg_rw.shape, model.options.window) == ((10, 80), (1, 11), 10)


def test_untransformed_data_gets_the_default_transform_and_labels_are_unread(data):
    results = []
    for graph in (data, AttributeEnhancedAdjacency()(Data(x=data.x, edge_index=data.edge_index))):
        torch.manual_seed(0)
        results.append(DANRLANE(graph, 8).fit(3)())
    assert torch.equal(*results)


@pytest.mark.parametrize("alternate", [False, True])
def test_fit_lowers_the_loss_and_records_every_term(data, alternate):
    history = DANRLANE(data, 16).fit(alternate=alternate).history
    names = {"loss", "skip_gram", "autoencoder", "first_order", "regularizer"}
    assert [step.keys() for step in history] == [names] * 40
    assert history[-1]["loss"] < 0.9 * history[0]["loss"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("hidden_channels", [(), (32, 24)])
def test_any_activation_and_depth_gives_useful_embeddings(data, activation, hidden_channels):
    model = DANRLANE(data, 16, activation=activation, hidden_channels=hidden_channels).fit()
    assert micro_f1(model(), data.y) > 0.9


def test_node2vecs_walk_settings_are_accepted_one_by_one(data):
    for options in (
        {"walk_length": 20},
        {"walk_length": 2},
        {"walk_length": 20, "context_size": 10},
    ):
        model = DANRLANE(data, 8, **options)
        assert next(iter(model.loader()))[0].size(1) == options["walk_length"]
        assert len(run_loop(model, model.optimizer(), epochs=1)) == 1


@pytest.mark.parametrize("top_k", [None, 300])
def test_the_paper_model_embeds_a_copy_of_a_node_as_that_node(data, top_k):
    data = AttributeEnhancedAdjacency(top_k=top_k)(data)
    model = DANRLANE.paper(data, 8, hidden_channels=())
    model.encoder[0].change.data[5] = 0  # With top_k, a node is not its own neighbour.
    neighbours = data.edge_index[1, data.edge_index[0] == 5]
    edge_index = torch.stack([neighbours, torch.full_like(neighbours, 300)])
    torch.testing.assert_close(model.embed(data.x[5:6], edge_index), model([5]))


@pytest.mark.parametrize("source", ["both", "features", "edges"])
def test_unseen_nodes_land_among_their_class(data, source):
    data.x = torch.randn(300, 12) + (source != "edges") * 3 * torch.eye(12)[data.y]
    model = DANRLANE(data.subgraph(torch.arange(240)), 16).fit()
    before = model()
    new = model.embed(data.x[240:], None if source == "features" else data.edge_index)
    score = model.test(before, data.y[:240], new, data.y[240:])
    assert score > 0.9
    assert torch.equal(model(), before)


def test_embed_refuses_bad_input(data):
    model = DANRLANE(data, 8)
    with pytest.raises(ValueError, match=r"\[num_new_nodes, 12\].*\[1, 5\]"):
        model.embed(torch.ones(1, 5))
    with pytest.raises(ValueError, match="node 301"):
        model.embed(data.x[:1], torch.tensor([[301], [0]]))
    assert model.embed(data.x[:0]).shape == (0, 8)


def test_new_edges_without_weights_get_the_typical_one(data):
    data.edge_weight = torch.full((data.num_edges,), 100.0)
    model, new = DANRLANE(data, 16), (data.x[:1], torch.tensor([[300], [1]]))
    assert torch.equal(model.embed(*new), model.embed(*new, torch.tensor([100.0])))
