"""The default MMDW: its losses, and the labels that people have."""

import pytest
import torch
from helpers import accuracy, run_loop, seeded
from torch.nn.functional import one_hot
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import LabelPropagation

from pyg_danrl import MMDW
from pyg_danrl.synthetic import planted_graph


@pytest.fixture
def hard():
    data = planted_graph(900, homophily=0.6, mean_degree=5, num_features=20, signal=0.3)
    return data.update({"train_mask": torch.arange(900) < 300})


def propagated(data):
    votes = LabelPropagation(30, 0.9)(data.y, data.edge_index, data.train_mask)
    return (votes.argmax(dim=1) == data.y)[~data.train_mask].float().mean()


def without_x(data):
    return Data(edge_index=data.edge_index, y=data.y, train_mask=data.train_mask)


def test_the_losses_are_their_formulas(data):
    model = MMDW(data, 8, dropout=0, t=3, lam=0.4, C=2, eta=0.5).double()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    walks, neg_rw = model.sample(range(200, 230))
    z, folds, encoder = model(), model.guesser.folds, model.encoder
    context = model._starts[walks[:, 1:]].double().mean(dim=1)
    misfit = (model.context(z[walks[:, 0]]) - context).square().sum(dim=1).mean()

    def squared_hinge(nodes, y):
        scores = model.classifier(z[nodes])
        gaps = (2 - scores.gather(1, y[:, None]) + scores).relu().scatter(1, y[:, None], 0)
        return gaps.square().sum(dim=1) / 2

    train = folds.training_places
    votes = torch.einsum(
        "ikc,k->ic", model._batches.votes.received[walks[:, 0]].double(), encoder.vote_weights
    )
    confidence, guess = (3 * votes).softmax(dim=1).max(dim=1)
    moved = model.weight - 0.6 / 0.5 * encoder.class_vectors
    expected = {
        "factorization": misfit + 0.4 / 2 * model.context.weight.square().sum() / 8,
        "svm": (moved.square().sum() / 2 + 20 * encoder.penalty()) / 100,
        "hinge": (squared_hinge(train, data.y[train]) * folds.cost[train]).mean()
        + 1.5 * (squared_hinge(walks[:, 0], guess) * confidence**2).mean(),
    }
    terms = model.loss_terms(walks, neg_rw)
    torch.testing.assert_close(terms, expected, rtol=1e-5, atol=0)
    total = terms["factorization"] / 4 + terms["svm"] + 2 * terms["hinge"]
    torch.testing.assert_close(model.loss(walks, neg_rw), total)


def test_the_bias_helps_and_attributes_help_more(hard):
    def score(data, eta):
        return sum(accuracy(MMDW(data, 8, eta=eta).fit(), hard) for _ in range(3)) / 3

    without, plain = (score(without_x(hard), eta) for eta in (0, 1))
    assert plain > without + 0.05
    assert accuracy(MMDW(without_x(hard)).fit(), hard) > propagated(hard)
    assert score(hard, eta=1) > plain + 0.05


def test_the_margin_learns_classes_that_no_line_separates():
    x = torch.randn(3000, 4)  # With fewer test nodes, the accuracy varies by two points.
    data = Data(x=x, edge_index=torch.randint(3000, (2, 3000)), y=(x[:, 0] * x[:, 1] > 0).long())
    data.train_mask = torch.arange(3000) < 800
    model = MMDW(data, 16).fit()
    assert accuracy(model, data) > 0.78
    assert model.history[-1]["margin"] > model.history[0]["margin"]


def test_the_input_weights_follow_the_evidence():
    """Where neighbours differ in class, their labels must come to count against."""
    weights = []
    for homophily in (0.9, 0.0):
        data = planted_graph(1500, num_classes=2, homophily=homophily, num_features=4, signal=0)
        data.train_mask = torch.arange(1500) < 1000
        found = MMDW(data, 8).fit().input_weights
        weights.append(found["labels via edges"] + found["guesses nearby"])
    assert weights[0] > 0 > weights[1]


@pytest.mark.parametrize("eta", [0, 1])
def test_every_answer_is_the_svms_on_the_embeddings(hard, eta):
    model = MMDW(hard, 16, eta=eta)
    with pytest.raises(RuntimeError, match="fit"):
        model.predict()
    assert isinstance(model.fit().classifier, torch.nn.Linear)
    assert torch.equal(model.scores(), model.classifier(model()))
    assert torch.equal(model.predict(), model.scores().argmax(dim=1))
    assert torch.equal(model.predict(), model.predict_proba().argmax(dim=1))


def test_a_random_classifier_is_near_chance_and_moves_no_embedding(hard):
    model, scores = MMDW(hard, 16).fit(), []
    z = model.embeddings()
    for _ in range(10):
        model.classifier.reset_parameters()
        scores.append(accuracy(model, hard))
    assert sum(scores) / 10 == pytest.approx(1 / 5, abs=0.1)
    assert torch.equal(model.embeddings(), z)


def test_it_can_be_fine_tuned_through_its_scores(hard):
    model, nodes = MMDW(hard, 16).fit(), torch.arange(800, 900)
    optimizer, wanted = torch.optim.Adam(model.parameters(), lr=0.03), torch.full((100,), 2)
    for _ in range(20):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.scores(nodes), wanted).backward()
        optimizer.step()
    assert (model.predict(nodes) == 2).float().mean() > 0.9


def test_the_encoder_is_not_shown_a_nodes_own_label(hard):
    """No vote can tell a random label, and the bias recalls it all the same."""
    hard.y = hard.y[torch.randperm(900)]
    model = MMDW(hard, 16)
    votes = model._batches[torch.arange(300)].votes
    assert (votes.argmax(dim=2) == hard.y[:300, None]).float().mean(dim=0).max() < 0.27
    assert torch.equal(model.fit().predict(hard.train_mask), hard.y[:300])


@pytest.mark.parametrize("labels", ["true", "random"])
def test_the_probabilities_are_calibrated(hard, labels):
    """A model that judged itself on labels that it had seen would be sure of random ones."""
    hard.y = hard.y if labels == "true" else hard.y[torch.randperm(900)]
    gaps = []
    for _ in range(3):  # Each model has only 60 validation labels.
        model = MMDW(hard, 32).fit()
        probabilities = model.predict_proba(~hard.train_mask)
        torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(600))
        gaps.append(abs(probabilities.amax(dim=1).mean() - accuracy(model, hard)))
    assert sum(gaps) / 3 < (0.05 if labels == "true" else 0.12)


@pytest.mark.parametrize("eta", [0, 1])
def test_several_labels_a_node(data, eta):
    data.y = torch.stack([data.y == 0, data.y != 1, data.y == 2, data.y < 0], dim=1).float()
    model = MMDW(data, 8, eta=eta).fit()
    assert torch.equal(model.predict(), (model.scores() > 0).long())
    assert accuracy(model, data) > 0.95
    assert (model.predict_proba() - data.y)[100:].abs().mean() < 0.1


def test_no_node_is_left_without_a_label_if_no_training_node_is(data):
    data.y = one_hot(torch.randint(8, (300,)))
    assert MMDW(data, 8).fit().predict().any(dim=1).all()


def test_a_favoured_class_does_not_swallow_the_others():
    data = planted_graph(1000, homophily=0.7, mean_degree=5)
    data.train_mask = torch.arange(1000) < torch.where(data.y == 0, 500, 25)
    model = MMDW(data, 16).fit()
    assert (model.predict() == 0).float().mean() < 0.35
    assert accuracy(model, data) > max(propagated(data), 0.7)


def test_more_classes_than_dimensions():
    data = planted_graph(600, num_classes=60, homophily=0.8)
    data.train_mask = torch.arange(600) < 180
    assert accuracy(MMDW(data, 16).fit(), data) > propagated(data) - 0.02


def test_one_label_a_class_is_enough():
    data = KarateClub()[0]
    assert accuracy(MMDW(data, 8).fit(), data) > propagated(data)


def test_an_isolated_labelled_node_keeps_its_label(data):
    data.edge_index = data.edge_index[:, (data.edge_index > 2).all(dim=0)]
    assert MMDW(data, 8).fit().predict([0, 1, 2]).tolist() == [0, 1, 2]


def test_node2vecs_loop_comes_close_to_fit(hard):
    model = seeded(MMDW, hard, 16)
    losses = run_loop(model, torch.optim.Adam(model.parameters(), lr=0.01))
    assert losses[-1] < losses[0]
    assert accuracy(model, hard) > accuracy(seeded(MMDW, hard, 16).fit(), hard) - 0.02


def test_at_eta_0_labels_do_not_touch_the_embeddings(data):
    bare = seeded(MMDW, Data(data.x, data.edge_index), 8, eta=0).fit()
    assert torch.equal(seeded(MMDW, data, 8, eta=0).fit()(), bare())
    with pytest.raises(ValueError, match="no labels"):
        bare.predict()


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_other_labels_are_unread(make, data):
    expected = seeded(make, data, 8).fit(1)
    data.y = data.y.where(data.train_mask, -1)
    del data.train_mask
    assert torch.equal(seeded(make, data, 8, train_mask=range(100)).fit(1)(), expected())


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_class_ids_may_have_gaps_and_a_single_example(make, data):
    data.y = (10 * data.y + 5).index_fill(0, torch.tensor(0), 99)
    model = make(data, 8).fit()
    assert model.classes.tolist() == [5, 15, 25, 99]
    assert accuracy(model, data) > 0.9
