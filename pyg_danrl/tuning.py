"""Chooses DANRL-ANE's settings for a task, on validation data made from the training data."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from pyg_danrl._checks import check_choice, check_integer, import_extra
from pyg_danrl.evaluation import link_scores, split_edges
from pyg_danrl.graph import read_graph
from pyg_danrl.labels import read_labels
from pyg_danrl.nn import DANRLANE, DANRLANEOptions
from pyg_danrl.nn.training import progress_bar
from pyg_danrl.svm import margin
from pyg_danrl.transforms import AttributeEnhancedAdjacency

_VALIDATION_SHARE = 0.15
_NEAR_TIE = 0.03  # A node won or lost by less counts in part, which steadies the choice.
_RANGES = {  # Searched on a log scale.
    "psi": (0.2, 3.0),
    "alpha": (1.0, 1000.0),
    "beta": (0.05, 10.0),
    "gamma": (1e-5, 3e-3),
    "temperature": (0.03, 0.3),
}
_CHOICES = {
    "smoothing": [0.75, 0.9, 0.97],
    "num_neighbors": [0, 10, 30],
    "rank": [1, 2],  # Times the embedding's size.
    "steps": [40, 100],
}
# Tried after the defaults: a dozen trials are too few to find these corners by chance.
_FINE_DETAIL = {"psi": 0.2, "rank": 2, "alpha": 500.0, "gamma": 2e-5, "steps": 100}
_OPENINGS: dict[str, list[dict[str, Any]]] = {
    "link_prediction": [
        _FINE_DETAIL | {"smoothing": 0.75, "num_neighbors": 30, "temperature": 0.035},
        {"psi": 0.2, "num_neighbors": 0, "alpha": 2.0, "gamma": 1e-4, "steps": 100},
        {"rank": 2, "num_neighbors": 30, "gamma": 1e-3},
    ],
    "node_classification": [
        _FINE_DETAIL | {"num_neighbors": 0, "temperature": 0.25},
        {"smoothing": 0.75, "rank": 2, "alpha": 500.0, "temperature": 0.25},
        {"psi": 0.5, "smoothing": 0.97, "temperature": 0.25},
        {"psi": 2.0, "rank": 2, "temperature": 0.25},
    ],
}


def tune(
    data: Data,
    task: str,
    *,
    budget: int = 12,
    patience: int = 6,
    train_mask: Any = None,
    device: torch.device | str = "cpu",
    progress: bool = True,
    **options: Any,
) -> DANRLANE:
    """Search for the best settings with Optuna, and return a model fitted on all of ``data``.

    The first trial is the defaults. The model's ``settings`` holds the choice, and its ``trials``
    every setting tried with its ``"score"``. Needs the ``tune`` extra.

    Args:
        data: The training graph.
        task: ``"link_prediction"`` is scored by AUC on 15% of the edges, held out.
            ``"node_classification"`` is scored by a smoothed leave-one-out accuracy on the training
            labels, which only choose among settings and never reach the model.
        budget: The most trials to run.
        patience: Stop after this many trials without improvement.
        train_mask: The labels that may be used, by default ``data.train_mask``.
        device: Where to train.
        progress: Show a progress bar.
        **options: Options of ``DANRLANE`` to hold fixed.
    """
    check_choice("task", task, _OPENINGS)
    check_integer("budget", budget, 1)
    check_integer("patience", patience, 1)
    optuna = import_extra("optuna", "tune")
    graph, defaults = read_graph(data), asdict(DANRLANEOptions(**options))
    given, seed = graph.enhancement, int(torch.randint(2**31, ()))
    assert given is not None
    train, score = _validation(data, task, graph.num_nodes, train_mask)

    def fit(graph: Data, params: dict[str, Any]) -> tuple[DANRLANE, dict[str, Any]]:
        settings = params | {"psi": params["psi"] * given.psi}
        if "rank" in params:
            settings["rank"] = params["rank"] * defaults["embedding_dim"]
        searched = {name: value for name, value in settings.items() if name in defaults}
        graph = AttributeEnhancedAdjacency(given.eta, settings["psi"], given.top_k)(graph)
        model = DANRLANE(graph, **options, **searched).to(device)
        return model.fit(settings["steps"], progress=False), settings

    distributions = optuna.distributions
    space = {k: distributions.FloatDistribution(*ends, log=True) for k, ends in _RANGES.items()}
    space |= {k: distributions.CategoricalDistribution(v) for k, v in _CHOICES.items()}
    space = {name: values for name, values in space.items() if name not in options}
    study = _quiet_study(optuna, seed)
    for opening in [{}, *_OPENINGS[task]]:
        params = defaults | {"psi": 1.0, "rank": 1, "steps": 40} | opening
        study.enqueue_trial({name: params[name] for name in space})

    trials: list[dict[str, Any]] = []
    for number in progress_bar(budget, "tune", progress):
        trial = study.ask(space)
        model, settings = fit(train, trial.params)
        trials.append(settings | {"score": score(model().detach())})
        study.tell(trial, trials[-1]["score"])
        if number == study.best_trial.number:
            best = model, settings
        elif number - study.best_trial.number >= patience:
            break
    # Where no edges were held out, a new fit would only swap the scored model for an unscored one.
    model, settings = best if train is data else fit(data, study.best_params)
    model.settings, model.trials = settings, trials
    return model


def _validation(
    data: Data, task: str, num_nodes: int, train_mask: Any
) -> tuple[Data, Callable[[Tensor], float]]:
    if task == "link_prediction":
        split = split_edges(data, _VALIDATION_SHARE)
        return split.train, lambda z: link_scores(z, split.positive, split.negative).auc

    labels = read_labels(data, num_nodes, train_mask)
    return data, lambda z: _leave_one_out_accuracy(z.cpu()[labels.nodes], labels.targets)


def _leave_one_out_accuracy(z: Tensor, targets: Tensor) -> float:
    """Of a ridge classifier. ``RidgeClassifierCV`` would report 1 for any two classes."""
    from sklearn.linear_model import RidgeCV
    from sklearn.metrics import make_scorer

    truth = one_hot(targets).double()

    def accuracy(_: np.ndarray, predicted: np.ndarray) -> float:
        lead = margin(torch.tensor(predicted).view_as(truth), truth)
        return (lead / _NEAR_TIE).sigmoid().mean().item()

    ridge = RidgeCV(alphas=(0.1, 1, 10), scoring=make_scorer(accuracy))
    return float(ridge.fit(z.double(), truth).best_score_)


def _quiet_study(optuna: Any, seed: int) -> Any:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
