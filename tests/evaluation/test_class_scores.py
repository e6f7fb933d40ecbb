from types import SimpleNamespace

import pytest
import torch
from helpers import StubModel, users_and_films
from torch.nn.functional import one_hot

from pyg_danrl.evaluation import class_scores


def test_class_scores_ignore_scale_and_unlabelled_nodes():
    y = torch.arange(200) % 4
    z = 1e-6 * one_hot(y).float()
    assert class_scores(z, y.where(torch.arange(200) > 20, -1), repeats=2, labels_used=False) == (
        1,
        1,
    )
    assert class_scores(torch.randn(200, 4), y, repeats=2, labels_used=False).micro_f1 < 0.4


def test_a_train_mask_is_the_split():
    y, train_mask = torch.arange(200) % 2, torch.arange(200) < 60
    z = one_hot(y.where(train_mask, 1 - y)).float()
    assert class_scores(z, y, train_mask=train_mask) == (0, 0)


def test_a_rare_class_is_scored_or_refused_by_name():
    y = (torch.arange(100) < 4).long()
    z = torch.eye(2)[y]
    assert class_scores(z, y, train_mask=[0, 1, *range(50, 60)]) == (1, 1)
    with pytest.raises(ValueError, match=r"two classes.*\[10, 1\].*'ratio'"):
        class_scores(z, y, train_mask=[0, *range(50, 60)])


@pytest.mark.parametrize("options", [{}, {"labels_used": True}])
def test_bare_embeddings_must_say_which_labels_went_in(data, options):
    with pytest.raises(ValueError, match=r"train_mask=.*labels_used=False"):
        class_scores(data.x, data.y, **options)


def test_a_model_is_not_tested_on_the_labels_it_trained_on(data):
    z = one_hot(data.y.where(data.train_mask, (data.y + 1) % 3)).float()
    model = StubModel(data, z, range(100))
    assert class_scores(model, data.y) == (0, 0)
    assert class_scores(model, data.y, train_mask=range(110)) == (0, 0)
    with pytest.raises(ValueError, match="labels of 10 nodes outside 'train_mask'"):
        class_scores(model, data.y, train_mask=range(90))


def test_a_model_without_labels_gets_random_splits(data):
    assert class_scores(StubModel(data, one_hot(data.y)), data.y, repeats=1) == (1, 1)


def test_two_classes_also_get_roc_auc(data):
    y = (torch.arange(300) % 10 == 0).long()
    scores = class_scores(torch.randn(300, 2), y, repeats=3, labels_used=False)
    micro, _ = scores
    assert micro > 0.85
    assert 0.35 < scores.roc_auc < 0.65
    assert "roc_auc" in repr(scores)
    assert class_scores(one_hot(y), y, repeats=1, labels_used=False).roc_auc == 1
    assert class_scores(data.x, data.y, repeats=1, labels_used=False).roc_auc is None


def test_several_labels_a_node():
    y = (torch.rand(200, 4) < 0.3).float()
    y[:, 3] = 0
    z = 2 * y - 1
    y[:5] = torch.nan
    assert class_scores(z, y, repeats=1, labels_used=False) == (1, 1)
    assert class_scores(torch.randn(200, 4), y, repeats=1, labels_used=False).micro_f1 < 0.4


def test_labels_that_are_no_classes_are_refused(data):
    with pytest.raises(ValueError, match=r"class ids.*found 0\.5"):
        class_scores(data.x, data.y + 0.5, labels_used=False)


def test_labels_of_one_type_do_not_bar_the_nodes_of_another():
    y = {"user": torch.arange(40) % 2, "film": torch.arange(25) % 2}
    model = StubModel(users_and_films(), None, range(40))
    model.labels = SimpleNamespace(node_type="user")
    model.embeddings = lambda node_type: one_hot(y[node_type])
    assert class_scores(model, y["film"], 0.5, repeats=1, node_type="film") == (1, 1)
    with pytest.raises(ValueError, match="needs test nodes"):
        class_scores(model, y["user"], node_type="user")
