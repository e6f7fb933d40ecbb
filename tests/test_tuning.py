import sys

import pytest
import torch

from pyg_danrl import DANRLANE, tune, tuning


def run(data, task, **options):
    torch.manual_seed(0)
    return tune(data, task, **{"budget": 3, "embedding_dim": 8} | options)


@pytest.mark.parametrize("task", ["link_prediction", "node_classification"])
def test_the_best_trial_is_fitted_on_the_whole_graph(data, task, tmp_path):
    model = run(data, task, budget=7, gamma=0.5)
    best = max(model.trials, key=lambda trial: trial["score"])
    assert model.settings | {"score": best["score"]} == best
    assert (model.options.alpha, model.options.gamma) == (best["alpha"], 0.5)
    assert (len(model.trials), len(model.history)) == (7, best["steps"])
    assert model.trials[0]["alpha"] == DANRLANE(data).options.alpha
    assert model.graph.adjacency.nnz == data.num_edges
    model.save(tmp_path / "model.pt")
    assert DANRLANE.load(tmp_path / "model.pt").trials == model.trials


def test_labels_outside_the_mask_change_nothing(data):
    expected = run(data, "node_classification")
    data.y = data.y.where(data.train_mask, 77)
    model = run(data, "node_classification")
    assert model.trials == expected.trials
    assert torch.equal(model(), expected())


def test_validation_edges_are_not_trained_on(data):
    data.edge_index = torch.randint(300, (2, 1500))
    data.x = torch.eye(300)
    assert max(t["score"] for t in run(data, "link_prediction", embedding_dim=64).trials) < 0.62


def test_the_search_stops_when_nothing_improves(data, monkeypatch):
    monkeypatch.setattr(tuning, "_validation", lambda data, *_: (data, lambda z: 0.5))
    assert len(run(data, "link_prediction", budget=20, patience=2).trials) == 3


def test_misuse_is_refused(data, monkeypatch):
    with pytest.raises(ValueError, match=r"'task'.*'links'"):
        tune(data, "links")
    del data.train_mask
    with pytest.raises(ValueError, match="train_mask"):
        tune(data, "node_classification")
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="pip install optuna"):
        tune(data, "link_prediction")


@pytest.mark.parametrize("num_classes", [2, 4])
def test_the_validation_score_is_leave_one_out_accuracy(num_classes):
    y, z = torch.arange(400) % num_classes, torch.randn(400, 64)
    assert tuning._leave_one_out_accuracy(z, y) == pytest.approx(1 / num_classes, abs=0.08)
    assert tuning._leave_one_out_accuracy(z + 9 * torch.eye(64)[y], y) == pytest.approx(1)
