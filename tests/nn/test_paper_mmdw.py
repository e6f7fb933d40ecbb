import copy

import pytest
import torch
from helpers import (
    accuracy,
    assert_same_gradients,
    assert_unbiased,
    dense_m,
    messy_graphs,
    probe,
    run_loop,
    seeded,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cosine_similarity, one_hot
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.reader import read_graph
from pyg_danrl.nn.mmdw.factorization import factorization_loss
from pyg_danrl.nn.mmdw.paper import PaperMMDW
from pyg_danrl.ops.walk_matrix import WalkMatrix
from pyg_danrl.synthetic import planted_graph
from pyg_danrl.transforms import AttributeEnhancedAdjacency


@pytest.fixture
def hard():
    data = planted_graph(1000, homophily=0.7, mean_degree=4)
    data.train_mask = torch.arange(1000) < 300
    return data


def paper(data, dim=16, **options):
    return seeded(PaperMMDW, data, dim, **options)


def dense_factorization(m, x, y, lam):
    penalty = lam / 2 * (x.square().sum() + y.square().sum())
    return (m - x @ y.T).square().sum() - m.square().sum() + penalty


def dense_terms(model, data):
    x, labels = model.x(), data.y[data.train_mask]
    scores = x[data.train_mask] @ model.weight.T
    lead = scores.gather(1, labels[:, None]) - scores
    return {
        "factorization": dense_factorization(dense_m(data, 2), x, model.y(), model.options["lam"]),
        "svm": model.weight.square().sum() / 2,
        "hinge": (1 - one_hot(labels) - lead).amax(dim=1).sum(),
    }


@given(messy_graphs(), st.integers(1, 4))
def test_the_factorization_loss_is_the_dense_one(graph, t):
    x, y = torch.randn(2, graph.num_nodes, 3, dtype=torch.float64, requires_grad=True)
    edges = read_graph(graph, attributes=False).adjacency.to(torch.float64)
    m, dense = WalkMatrix(edges, t), dense_m(graph, t)
    torch.testing.assert_close(m @ y, dense @ y)
    loss = factorization_loss(x, y, m.T @ x, 0.3)
    assert_same_gradients(loss, dense_factorization(dense, x, y, 0.3), [x, y])


def test_the_loss_and_its_gradients_are_the_dense_objective():
    """On a ring and an isolated node, a batch can hold every walk and column exactly once."""
    ring, nodes = torch.arange(8), torch.arange(9)
    edge_index = torch.stack([ring, ring.roll(1)])
    data = Data(edge_index=edge_index, y=nodes % 3, train_mask=nodes < 6, num_nodes=9)
    steps = torch.tensor([[0, 1, 2], [0, 1, 0], [0, -1, 0], [0, -1, -2]])
    pos_rw = torch.cat([(ring[:, None, None] + steps).flatten(0, 1) % 8, torch.full((4, 3), 8)])

    gradients = {}
    for eta in (0.25, 1):
        model = paper(data, 4, eta=eta, walks_per_node=4).double()
        for tensor in model.weights().values():
            torch.nn.init.normal_(tensor)
        terms = model.loss_terms(pos_rw, nodes[:, None].repeat(1, 2))
        gradients[eta] = torch.autograd.grad(terms["hinge"], model.x.change, retain_graph=True)
    expected = dense_terms(model, data)
    for name, term in terms.items():
        assert_same_gradients(term, expected[name], model.parameters())
    torch.testing.assert_close(gradients[0.25][0], gradients[1][0] / 4)


@torch.no_grad()
def test_the_sampled_terms_are_unbiased(data):
    model = paper(data, 4, lam=0.3, C=10).double().fit(1)
    for parameter in model.parameters():
        parameter.add_(4 * torch.randn_like(parameter))
    expected = dense_terms(model, data)
    samples = [model.loss_terms(*model.sample(torch.randperm(300)[:100])) for _ in range(500)]
    for name in ("factorization", "hinge"):
        assert_unbiased([sample[name] for sample in samples], expected[name])


def test_a_round_reports_the_dense_objective(data):
    model = paper(data, 4).double().fit(1)
    expected = dense_terms(model, data)
    expected["loss"] = expected["factorization"] + expected["svm"] + 60 * expected["hinge"]
    for name, term in expected.items():
        assert model.history[0][name] == pytest.approx(term.item())


def test_without_the_bias_it_finds_the_best_factors_and_ignores_labels(data):
    unlabelled = paper(Data(edge_index=data.edge_index, num_nodes=300), 8, eta=0, lam=0.3).fit(4)
    assert torch.equal(unlabelled(), paper(data, 8, eta=0, lam=0.3).fit(4)())
    best = -(torch.linalg.svdvals(dense_m(data, 2))[:8] - 0.15).square().sum().item()
    assert unlabelled.history[-1]["loss"] == pytest.approx(best, rel=0.01)


def test_the_bias_widens_the_margin_and_helps_the_unlabelled_nodes(hard):
    biased, plain = paper(hard, 64).fit(4), paper(hard, 64, eta=0).fit(4)
    assert biased.history[-1]["margin"] > 1.2 * plain.history[-1]["margin"] > 0
    assert accuracy(biased, hard) > accuracy(plain, hard) + 0.02


def test_it_goes_on_from_its_state_as_if_it_had_not_stopped(data):
    model = paper(data).fit(1)
    rebuilt = PaperMMDW.restored(*copy.deepcopy((model.state(), model.weights(), {})))
    assert torch.equal(rebuilt.fit(2).predict_proba(), model.fit(2).predict_proba())


@pytest.mark.parametrize("sparse", [False, True])
def test_a_loop_does_no_harm_and_a_round_takes_it_up(hard, sparse):
    model = paper(hard, sparse=sparse, p=1, q=1).fit(3)
    before = accuracy(model, hard)
    run_loop(model, model.optimizer())
    assert accuracy(model, hard) > before - 0.02
    assert not torch.equal(model.fit(1)(), paper(hard).fit(4)())


def test_the_predictions_agree_and_are_calibrated(hard):
    hard.y = 10 * hard.y
    model = paper(hard, 64).fit()
    assert torch.equal(model.scores([3, 1]), model.classifier(model([3, 1])))
    assert torch.equal(model.predict(), model.classes[model.predict_proba().argmax(dim=1)])
    confidence = model.predict_proba(~hard.train_mask).amax(dim=1).mean().item()
    assert confidence == pytest.approx(accuracy(model, hard), abs=0.1)


@pytest.mark.parametrize("t", [1, 3])
def test_a_copy_of_a_node_is_embedded_as_that_node(data, t):
    model, neighbors = paper(data, t=t).fit(3), data.edge_index[1, data.edge_index[0] == 5]
    edges = torch.stack([torch.full_like(neighbors, 300), neighbors])
    torch.testing.assert_close(model.embed(None, edges), model([5]))
    probabilities = model.predict_unseen(None, edges, proba=True)
    torch.testing.assert_close(probabilities, model.predict_proba([5]))


def test_an_update_keeps_the_old_rows_and_classifies_the_new(data):
    model = paper(data.subgraph(torch.arange(250))).fit(3)
    before = model.embeddings()
    assert torch.equal(model.update(data)()[:250], before)
    assert (model.predict() == data.y)[250:].float().mean() > 0.9


def test_an_update_keeps_the_constructors_mask(data):
    model = paper(data, train_mask=torch.arange(200, 260)).fit(1)
    assert model.update(data).labelled.tolist() == list(range(200, 260))
    assert model.update(data, train_mask=range(30)).update(data).labelled.tolist() == [*range(30)]
    model = paper(data)
    data.train_mask = torch.arange(300) < 150
    assert len(model.update(data).labelled) == 150


def test_withdrawn_labels_do_not_leak(hard):
    hard.y = hard.y[torch.randperm(1000)]
    model, withdrawn = paper(hard, 200, train_mask=torch.arange(600)).fit(), slice(400, 600)
    assert (model.predict() == hard.y)[withdrawn].float().mean() > 0.6
    before = model.embeddings()
    model.update(hard, train_mask=torch.arange(400))
    assert (model.predict() == hard.y)[withdrawn].float().mean() < 0.28
    assert cosine_similarity(model(), before).mean() > 0.6


def test_it_reads_features_only_after_the_transform_and_keeps_them():
    data = planted_graph(600, num_classes=3, homophily=0.55, num_features=12, signal=1.5)
    data.train_mask = torch.arange(600) < 100
    structure = Data(
        edge_index=data.edge_index, y=data.y, train_mask=data.train_mask, num_nodes=600
    )
    plain = paper(data).fit()
    assert torch.equal(plain(), paper(structure).fit()())
    model = paper(AttributeEnhancedAdjacency()(data))
    start = model.embeddings()
    assert probe(start, data.y) > probe(plain(), data.y) + 0.1
    seeded(model.fit().update(data).reset_parameters)
    assert torch.equal(model(), start)


def test_ids_count_the_labelled_type_of_a_hetero_graph():
    data, users = HeteroData(), torch.arange(90)
    data["film"].num_nodes, data["user"].num_nodes = 30, 90
    data["user"].y, data["user"].train_mask = users % 3, users < 30
    films = (users % 3).repeat(4) + 3 * torch.randint(10, (360,))
    data["user", "likes", "film"].edge_index = torch.stack([users.repeat(4), films])
    model = paper(data, 8, train_mask=torch.arange(30)).fit().update(data)
    assert model.labelled.tolist() == list(range(30))
    assert torch.equal(model.predict(), users % 3)
    assert (len(model()), len(model.embeddings("film"))) == (90, 30)


def test_autocast_changes_nothing(data):
    with torch.autocast("cpu"):
        model = paper(data).fit()
    assert torch.equal(model(), paper(data).fit()())


def test_misuse_is_refused(data):
    for call in ("predict", "predict_proba", "scores"):
        with pytest.raises(RuntimeError, match=r"fit\(\)"):
            getattr(paper(data), call)()
    with pytest.raises(ValueError, match=r"'t'.*1000"):
        paper(data, t=10**9)
    with pytest.raises(ValueError, match="train_mask"):
        paper(Data(edge_index=data.edge_index, num_nodes=300))
    data.y = torch.rand(300, 3) < 0.5
    with pytest.raises(ValueError, match="multi-label"):
        paper(data)


def test_a_file_gives_the_same_predictions_and_goes_on(data, tmp_path):
    model = paper(AttributeEnhancedAdjacency()(data), train_mask=range(50)).fit(2)
    model.save(tmp_path / "model")
    loaded = PaperMMDW.load(tmp_path / "model")
    assert torch.equal(loaded.predict_proba(), model.predict_proba())
    assert torch.equal(loaded.fit(1).update(data).scores(), model.fit(1).update(data).scores())
