import pytest
import torch
from helpers import (
    accuracy,
    assert_same_gradients,
    assert_unbiased,
    dense_m,
    fitted,
    messy_graphs,
    run_loop,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from pyg_danrl import MMDW, AttributeEnhancedAdjacency
from pyg_danrl.factorization import WalkMatrix, factorization_loss
from pyg_danrl.graph import read_graph
from pyg_danrl.synthetic import planted_graph


@pytest.fixture
def hard():
    data = planted_graph(1000, homophily=0.7, mean_degree=4, signal=0.3)
    data.train_mask = torch.arange(1000) < 300
    return data


def dense_factorization(m, x, y, lam):
    penalty = lam / 2 * (x.square().sum() + y.square().sum())
    return (m - x @ y.T).square().sum() - m.square().sum() + penalty


def dense_terms(model, data):
    x, labels = model.x(), data.y[data.train_mask]
    scores = x[data.train_mask] @ model.weight.T
    lead = scores.gather(1, labels[:, None]) - scores
    return {
        "factorization": dense_factorization(dense_m(data, 2), x, model.y(), 0.3),
        "svm": model.weight.square().sum() / 2,
        "hinge": (1 - one_hot(labels) - lead).amax(dim=1).sum(),
    }


@given(messy_graphs(), st.integers(1, 4))
def test_the_factorization_loss_is_the_dense_one(graph, t):
    x, y = torch.randn(2, graph.num_nodes, 3, dtype=torch.float64, requires_grad=True)
    m, dense = WalkMatrix(read_graph(graph).adjacency, t), dense_m(graph, t)
    torch.testing.assert_close(m.matmul(y), dense @ y)
    loss = factorization_loss(x, y, m.rmatmul(x), 0.3)
    assert_same_gradients(loss, dense_factorization(dense, x, y, 0.3), [x, y])


def test_the_loss_and_its_gradients_are_the_dense_objective():
    """On a ring, a batch can hold every walk and every column exactly once."""
    ring = torch.arange(8)
    edge_index = torch.stack([ring, ring.roll(1)])
    data = Data(edge_index=edge_index, y=ring % 3, train_mask=ring < 6, num_nodes=8)
    steps = torch.tensor([[0, 1, 2], [0, 1, 0], [0, -1, 0], [0, -1, -2]])
    pos_rw, neg_rw = (ring[:, None, None] + steps).flatten(0, 1) % 8, ring[:, None].repeat(1, 2)

    gradients = {}
    for eta in (0.25, 1):
        torch.manual_seed(0)
        model = MMDW.paper(data, 4, eta=eta, walks_per_node=4).double()
        model.reset_parameters()
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
        terms = model.loss_terms(pos_rw, neg_rw)
        gradients[eta] = torch.autograd.grad(
            terms["hinge"], model.x.parameters(), retain_graph=True
        )
    expected = dense_terms(model, data)
    for name, term in terms.items():
        assert_same_gradients(term, expected[name], model.parameters())
    torch.testing.assert_close(gradients[0.25][0], gradients[1][0] / 4)


@torch.no_grad()
def test_the_sampled_terms_are_unbiased(data):
    model = MMDW.paper(data, 4).double().fit(1)
    for parameter in model.parameters():
        parameter.add_(5 * torch.randn_like(parameter))
    loader, expected = model.loader(batch_size=100, shuffle=True), dense_terms(model, data)
    samples = [model.loss_terms(*next(iter(loader))) for _ in range(500)]
    for name in ("factorization", "hinge"):
        assert_unbiased([sample[name] for sample in samples], expected[name])


def test_the_history_is_the_dense_objective(data):
    model = MMDW.paper(data, 4).double().fit()
    for name, term in dense_terms(model, data).items():
        assert model.history[-1][name] == pytest.approx(term.item())


def test_without_the_bias_it_needs_no_labels_and_finds_the_best_factors(data):
    model = MMDW.paper(Data(edge_index=data.edge_index, num_nodes=300), 8, eta=0).fit(20)
    values = torch.linalg.svdvals(dense_m(data, 2))[:8]
    best = -(values - 0.15).square().sum().item()
    assert model.history[-1]["loss"] == pytest.approx(best, rel=0.01)
    with pytest.raises(ValueError, match="no labels"):
        model.predict()


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_at_eta_0_labels_do_not_touch_the_embeddings(data, make):
    unlabelled = Data(edge_index=data.edge_index, num_nodes=300)
    assert torch.equal(fitted(make, data, eta=0)(), fitted(make, unlabelled, eta=0)())


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_the_margin_grows_over_the_rounds(hard, make):
    margins = [step["margin"] for step in make(hard).fit().history]
    assert make(hard, eta=0).fit().history[-1]["margin"] < margins[0] < margins[1] < margins[2]


def test_the_bias_helps_and_attributes_help_more(hard):
    plain, biased = (accuracy(MMDW(hard, eta=eta).fit(), hard) for eta in (0, 3))
    assert plain < biased < accuracy(MMDW(AttributeEnhancedAdjacency()(hard)).fit(), hard) - 0.05


def test_features_are_unread_without_the_transform(data):
    expected = fitted(MMDW, data)()
    data.x = data.x * torch.nan
    assert torch.equal(fitted(MMDW, data)(), expected)


def test_predict_is_the_svm_on_the_embeddings(hard):
    model, train = MMDW(hard), hard.train_mask
    with pytest.raises(RuntimeError, match=r"call fit\(\)"):
        model.predict()
    z = model.fit()().detach()
    assert torch.equal(model.predict(), (z @ model.weight.T).argmax(dim=1))
    own = LinearSVC().fit(z[train], hard.y[train]).score(z[~train], hard.y[~train])
    assert own == pytest.approx(accuracy(model, hard), abs=0.025)


def test_node2vecs_loop_comes_close_to_fit(hard):
    model = MMDW(hard)
    losses = run_loop(model, torch.optim.Adam(model.parameters(), lr=0.01))
    assert losses[-1] < losses[0]
    assert accuracy(model, hard) > accuracy(MMDW(hard).fit(), hard) - 0.02


@pytest.mark.parametrize("other", [-1, 99, torch.nan])
def test_labels_outside_the_mask_change_nothing(data, other):
    expected = fitted(MMDW, data)
    data.y = torch.where(data.train_mask, data.y, other)
    model = fitted(MMDW, data)
    assert torch.equal(model.scores(), expected.scores())


def test_a_mask_may_be_given_in_any_form(data):
    expected, mask = fitted(MMDW, data)(), data.pop("train_mask")
    for form in (mask, mask[:, None], mask.long(), mask.numpy(), [*range(99, -1, -1), 5]):
        assert torch.equal(fitted(MMDW, data, train_mask=form)(), expected)


def test_class_ids_may_have_gaps_and_a_single_example(data):
    data.y = 10 * data.y + 5
    data.y[0] = 1000
    model = MMDW(data).fit()
    assert model.classes.tolist() == [5, 15, 25, 1000]
    assert accuracy(model, data) > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_mask": None}, "'data.train_mask' is missing"),
        ({"y": None}, "'data.y' is missing"),
        ({"train_mask": torch.ones(300, 10).bool()}, r"one column per split.*\[:, 0\]"),
        ({"train_mask": torch.ones(200).bool()}, r"shape \[300\]"),
        ({"train_mask": torch.zeros(300).bool()}, "two classes"),
        ({"y": torch.ones(300, 4)}, "multi-label"),
        ({"y": torch.arange(300) - 1}, "found -1"),
        ({"y": torch.arange(300) / 2}, "found 0.5"),
    ],
)
def test_bad_labels_are_refused_by_name(data, change, message):
    with pytest.raises(ValueError, match=message):
        MMDW(data.update(change))
