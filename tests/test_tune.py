import sys

import pytest
import torch
from helpers import seeded, users_and_films

from pyg_danrl import DANRLANE, tuning
from pyg_danrl.synthetic import planted_graph


def run(data, task, **options):
    return seeded(tuning.tune, data, task, **{"budget": 2, "embedding_dim": 8} | options)


@pytest.mark.parametrize("task", ["link_prediction", "link_ranking", "node_classification"])
def test_the_choice_is_fitted_on_the_whole_graph(data, task, tmp_path):
    model = run(data, task, gamma=0.5)
    assert model.settings.keys() == {"alpha", "temperature", "psi", "smoothing", "rank"}
    assert (model.options["alpha"], model.options["gamma"]) == (model.settings["alpha"], 0.5)
    assert model.graph.settings.psi == model.settings["psi"]
    assert len({trial["score"] for trial in model.trials}) == 2
    assert model.trials[0]["alpha"] == DANRLANE(data, 8).options["alpha"]
    assert model.history
    assert len(model.graph.adjacency.col) == data.num_edges
    assert "enhancement" not in data
    model.save(tmp_path / "model")
    loaded = DANRLANE.load(tmp_path / "model")
    assert (loaded.trials, loaded.settings) == (model.trials, model.settings)
    assert len(loaded.labelled) == (100 if task == "node_classification" else 0)


def test_labels_outside_the_mask_change_nothing(data):
    expected = run(data, "node_classification")
    data.y = data.y.where(data.train_mask, 77)
    model = run(data, "node_classification")
    assert model.trials == expected.trials
    assert torch.equal(model(), expected())


@pytest.mark.parametrize("kind", ["imbalanced", "multi-label", "random"])
def test_the_class_score_tells_good_from_useless(kind):
    data = planted_graph(400, num_classes=8, homophily=0.8, num_features=10, signal=0.5)
    rare, data.train_mask = data.y == 0, torch.ones(400, dtype=torch.bool)
    data.y = {
        "imbalanced": rare.long(),
        "multi-label": torch.stack([rare, data.y < 3, data.y < 0], dim=1),
        "random": rare[torch.randperm(400)].long(),
    }[kind]
    score = run(data, "node_classification", budget=1, embedding_dim=32).trials[0]["score"]
    assert score < 0.65 if kind == "random" else score > 0.9


def test_validation_edges_are_not_trained_on(data):
    data.edge_index, data.x = torch.randint(300, (2, 1500)), None
    assert run(data, "link_prediction", budget=1, embedding_dim=64).trials[0]["score"] < 0.62


def test_the_search_stops_when_nothing_improves(data, monkeypatch):
    monkeypatch.setattr(tuning, "_class_validation", lambda labels: lambda model: torch.ones(9))
    assert len(run(data, "node_classification", budget=20, patience=2).trials) == 3


@pytest.mark.parametrize(("gain", "wins"), [(0.4, False), (1, True)])
def test_the_defaults_stay_unless_fresh_data_show_a_clear_gain(data, monkeypatch, gain, wins):
    usual = DANRLANE(data, 8).options["alpha"]
    gains = torch.ones(20)
    gains[1::2] = gain + torch.tensor([-1.0, 1]).repeat(5)  # Its standard error is 1/3.

    def validation(labels):
        return lambda model: gains * (model.options["alpha"] != usual)

    monkeypatch.setattr(tuning, "_class_validation", validation)
    model = run(data, "node_classification")
    assert model.trials[1]["score"] > model.trials[0]["score"]
    assert model.options["alpha"] == model.settings["alpha"] == model.trials[wins]["alpha"]


@pytest.mark.parametrize("task", ["link_prediction", "link_ranking"])
def test_it_takes_direction_and_types(data, task):
    assert run(data, task, budget=1, directed=True).graph.relations[0].directed
    assert run(users_and_films(), task, budget=1).embeddings("film").shape == (25, 8)


def test_misuse_is_refused(data, monkeypatch):
    with pytest.raises(ValueError, match=r"'task'.*'links'"):
        tuning.tune(data, "links")
    del data.train_mask
    with pytest.raises(ValueError, match="train_mask"):
        tuning.tune(data, "node_classification")
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="pip install optuna"):
        tuning.tune(data, "link_prediction")
