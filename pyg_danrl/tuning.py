"""Chooses what ``DANRLANE.fit()`` cannot: the trade-offs that depend on the task."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad
from torch_geometric.data import Data

from pyg_danrl.checks import check_choice, check_integer, import_extra
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.labels import Labels, read_labels
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.evaluation import link_scores, ranking_scores, split_edges
from pyg_danrl.nn.danrlane.model import DANRLANE
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.svm import margin
from pyg_danrl.progress import progress_bar
from pyg_danrl.transforms import AttributeEnhancedAdjacency

type Score = Callable[[DANRLANE], Tensor]  # A number for each part of the validation data.

TASKS = ("link_prediction", "link_ranking", "node_classification")
VALIDATION_SHARE = 0.15
PARTS = 20  # Of the validation edges. The spread of their scores measures the noise.
MOST_QUERIES = 2000
STANDARD_ERRORS = 2  # By which a setting must beat the defaults.
NEAR_TIE = 0.03  # A node won or lost by less counts in part, which steadies the choice.


@plain_mode()
def tune(
    data: Data,
    task: str,
    *,
    budget: int = 12,
    patience: int = 6,
    train_mask: Any = None,
    edge_type: Any = None,
    device: Device = None,
    progress: bool = True,
    **options: Any,
) -> DANRLANE:
    """Search for better settings with Optuna, and return a model fitted on all of ``data``.

    The first trial is the defaults. They stay unless the best trial beats them by two standard
    errors on the half of the validation data that the search has not seen. The model's
    ``settings`` holds the choice, and its ``trials`` every setting tried with its ``"score"``.
    Needs the ``tune`` extra.

    Args:
        data: The training graph.
        task: ``"link_prediction"`` is scored by AUC on 15% of the edges, held out, and
            ``"link_ranking"`` by NDCG@10 on the same. ``"node_classification"`` is scored by
            leaving out each training label in turn: by accuracy or, where one class has most of
            the nodes or a node has several labels, by AUC. The labels never reach the model.
        budget: The most trials to run.
        patience: Stop after this many trials without improvement.
        train_mask: The labels that may be used, by default ``data.train_mask``.
        edge_type: The relation whose links are scored, if there are several.
        device: Where to set up and train, by default where ``data`` is.
        progress: Show a progress bar.
        **options: Options of ``DANRLANE`` to hold fixed.
    """
    check_choice("task", task, TASKS)
    check_integer("budget", budget, 1)
    check_integer("patience", patience, 1)
    optuna = import_extra("optuna", "tune")
    graph = read_graph(data)
    labels = read_labels(data, graph, train_mask) if task == "node_classification" else None
    if labels:
        train, score = data, _class_validation(labels)
    else:
        train, score = _link_validation(data, task, options.get("directed", False), edge_type)

    def fit(part: Data, settings: dict[str, Any]) -> DANRLANE:
        given, settings = graph.settings, dict(settings)
        if (psi := settings.pop("psi", given.psi)) != given.psi:
            part = AttributeEnhancedAdjacency(given.eta, psi, given.top_k)(copy.copy(part))
        model = DANRLANE(part, device=device, progress=False, **options, **settings)
        return model.fit(progress=False)

    space, defaults = _search_space(optuna.distributions, graph, options)
    study = _quiet_study(optuna, seed=int(torch.randint(2**31, ())))
    study.enqueue_trial(defaults)
    trials: list[dict[str, Any]] = []
    for number in progress_bar(budget, "tune", progress):
        trial = study.ask(space)
        trials.append(trial.params | {"score": float(score(fit(train, trial.params))[::2].mean())})
        study.tell(trial, trials[-1]["score"])
        if number - study.best_trial.number >= patience:
            break

    # The best of many noisy scores is mostly luck, so fresh fits and the other parts decide.
    chosen = study.best_params
    if chosen != defaults:
        gains = (score(fit(train, chosen)) - score(fit(train, defaults)))[1::2]
        if len(gains) < 2 or gains.mean() <= STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            chosen = defaults
    model = fit(data, chosen)
    model.settings, model.trials = chosen, trials
    if labels:
        model.labelled = Ids(graph, labels.node_type).write(labels.nodes).to(model.graph.device)
    return model


def _search_space(
    distributions: Any, graph: Graph, fixed: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The range of each setting that is free and matters on this graph, and its default."""
    usual = {name: p.default for name, p in inspect.signature(DANRLANE).parameters.items()}
    usual |= fixed | {"psi": graph.settings.psi}

    def around(name: str, factor: float) -> Any:
        return distributions.FloatDistribution(usual[name] / factor, usual[name] * factor, log=True)

    factors = {"alpha": 10, "gamma": 10, "temperature": 2.5}
    space = {name: around(name, factor) for name, factor in factors.items() if name not in fixed}
    if graph.x is not None and usual["psi"]:
        space["psi"] = around("psi", 4)
        space["smoothing"] = distributions.FloatDistribution(0.6, 0.97)
        space["rank"] = distributions.CategoricalDistribution([None, 3 * usual["embedding_dim"]])
    space = {name: values for name, values in space.items() if name not in fixed}
    return space, {name: usual[name] for name in space}


def _link_validation(data: Data, task: str, directed: bool, edge_type: Any) -> tuple[Data, Score]:
    """The graph without the validation edges, and the score."""
    split = split_edges(data, VALIDATION_SHARE, directed=directed, edge_type=edge_type)
    train, positive, negative = split
    count = min(PARTS, positive.size(1), negative.size(1))
    queries = positive[0].unique()
    queries = queries[torch.randperm(len(queries))[:MOST_QUERIES]]

    def aucs(model: DANRLANE) -> Tensor:
        parts = [(positive[:, i::count], negative[:, i::count]) for i in range(count)]
        return torch.tensor([link_scores(model, *part, edge_type=edge_type).auc for part in parts])

    def ndcgs(model: DANRLANE) -> Tensor:
        rank = partial(ranking_scores, model, positive, edge_type=edge_type)
        parts = queries.tensor_split(min(PARTS, len(queries)))
        return torch.tensor([rank(src_index=part).ndcg for part in parts])

    return train, aucs if task == "link_prediction" else ndcgs


def _class_validation(labels: Labels) -> Score:
    """Each label is a part, and is predicted from all the others."""
    targets = labels.targets.cpu()
    truth = (targets if labels.multi_label else one_hot(targets)).double()

    def score(model: DANRLANE) -> Tensor:
        scores = _leave_one_out(model._embeddings.cpu()[labels.nodes.cpu()].double(), truth)
        if labels.multi_label or truth.mean(dim=0).max() >= 0.5:
            return torch.cat(list(map(_shares_beaten, scores.T, truth.T.bool())))
        return (margin(scores, truth) / NEAR_TIE).sigmoid()[targets.argsort(stable=True)]

    return score


def _leave_one_out(z: Tensor, truth: Tensor) -> Tensor:
    """Each row's scores from a ridge regression on all the other rows."""
    z = pad(z, (0, 1), value=1)
    solved = torch.linalg.solve(z.T @ z + torch.eye(z.size(1), dtype=z.dtype), z.T).T
    leverage = (solved * z).sum(dim=1, keepdim=True)
    return (solved @ (z.T @ truth) - leverage * truth) / (1 - leverage)


def _shares_beaten(scores: Tensor, members: Tensor) -> Tensor:
    """For each member of a class, the share of the others that it outranks. The mean is the AUC."""
    others = scores[~members].sort().values
    return torch.searchsorted(others, scores[members]) / max(len(others), 1)


def _quiet_study(optuna: Any, seed: int) -> Any:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
