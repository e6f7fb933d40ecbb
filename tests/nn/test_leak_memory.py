"""A model remembers the edges and labels that it has learnt from, or unlearns them."""

import copy

import pytest
import torch
from helpers import accuracy, fitted

from pyg_danrl import MMDW
from pyg_danrl.evaluation import class_scores, link_scores, ranking_scores, split_edges


def copies(model, blank, path):
    """The model by every route that its weights can take."""
    model.save(path)
    blank.load_state_dict(model.state_dict())
    return [model, model.load(path), blank, copy.deepcopy(model)]


def test_edges_that_an_update_removed_cannot_be_tested_on(build, data, tmp_path):
    train, positive, negative = split_edges(data)
    clean = build(train)
    link_scores(clean, positive, negative)
    model = fitted(build, data, 1).update(train).update(train)
    for each in copies(model, clean, tmp_path / "model"):
        with pytest.raises(ValueError, match="update"):
            link_scores(each, positive, negative)
        with pytest.raises(ValueError, match="update"):
            ranking_scores(each, positive)


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_labels_travel_with_the_weights(make, data, tmp_path):
    other = ~data.train_mask
    model, blank = make(data, 8).fit(1), make(data, 8, train_mask=other)
    for each in copies(model, blank, tmp_path / "model"):
        assert each.labelled.tolist() == list(range(100))
        with pytest.raises(ValueError, match="labels of 100 nodes"):
            class_scores(each, data.y, train_mask=other)


def test_the_weights_alone_are_refused(model_type, data):
    model = model_type(data, 8)
    with pytest.raises(ValueError, match="whole state_dict"):
        model.load_state_dict(dict(model.named_parameters()), strict=False)


def test_cross_validation_by_update_scores_random_labels_at_chance(data, tmp_path):
    data.y, fold = torch.randint(5, (300,)), torch.arange(300) % 2 == 0
    model = MMDW(data, 16, train_mask=fold).fit()
    assert (model.predict() == data.y)[fold].float().mean() > 0.8  # There is something to leak.
    routes = copies(model, MMDW(data, 16), tmp_path / "model")
    data.train_mask = ~fold
    for each in routes[:3]:
        assert accuracy(each.update(data, train_mask=~fold), data) < 0.3


def test_labels_outside_the_mask_never_reach_the_model(data):
    def probabilities(y):
        graph = data.clone().update({"y": y})
        return fitted(MMDW, graph, 1, embedding_dim=8).update(graph).predict_proba()

    assert torch.equal(probabilities(data.y), probabilities(data.y.where(data.train_mask, 0)))
