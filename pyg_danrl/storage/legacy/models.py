"""Builds a present model that gives an old file's results, and goes on in their space."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from pyg_danrl.checks import check_options
from pyg_danrl.data.labels import Labels
from pyg_danrl.inputs.features import FeatureBasis
from pyg_danrl.inputs.propagation import gather
from pyg_danrl.inputs.scaling import Scaler
from pyg_danrl.nn.base import keywords
from pyg_danrl.nn.danrlane.model import DANRLANE
from pyg_danrl.nn.danrlane.paper import PaperDANRLANE
from pyg_danrl.nn.links.model import LinkPredictor
from pyg_danrl.nn.mmdw.model import MMDW
from pyg_danrl.nn.mmdw.paper import PaperMMDW
from pyg_danrl.ops.linalg import least_squares
from pyg_danrl.ops.modes import seeded
from pyg_danrl.storage.legacy.classes import mmdw_results
from pyg_danrl.storage.legacy.embeddings import OldInputs, danrlane_embeddings
from pyg_danrl.storage.legacy.format2 import OldFile
from pyg_danrl.storage.legacy.links import MigratedLinkPredictor, old_features

SAMPLE_SIZE = 2**16  # Nodes on which the new encoder is fitted to the old embeddings.
RIDGE = 0.1


def present_model(old: OldFile) -> Any:
    is_paper = old.header.get("method") == "paper"
    default = {"DANRLANE": _danrlane, "MMDW": _mmdw, "LinkPredictor": _link_predictor}
    paper = {"DANRLANE": _paper_danrlane, "MMDW": _paper_mmdw}
    with seeded():  # A file gives the same model every time.
        return (paper if is_paper else default)[old.kind](old)


def _paper_danrlane(old: OldFile) -> PaperDANRLANE:
    context, weights = old.tensors["weights/context"], {}
    for name, tensor in old.section("weights").items():
        name = re.sub(r"/(\d+)/weight", r".weights.\1", name)
        weights[re.sub(r"/(\d+)/bias", r".biases.\1", name)] = tensor
    weights["speeds"] = context.new_ones(len(old.numbers.hidden_channels) + 1)
    weights["damped"] = context.new_zeros(len(context), 1)
    weights |= old.section("constants/encoder")
    return PaperDANRLANE.restored(_state(old, PaperDANRLANE), weights, {})


def _paper_mmdw(old: OldFile) -> PaperMMDW:
    saved, labels = old.section("constants") | old.section("weights"), _labels(old)
    weights = {name.replace("/", "."): tensor for name, tensor in saved.items()}
    x, count = saved["x/start"], len(labels.nodes) if labels else 0
    weights["classifier.weight"] = saved["svm/weight"][: None if labels else 0]
    state = _state(old, PaperMMDW) | {"labels": labels, "own_mask": False}
    state["origin"] = saved.get("x/origin", x.clone())
    state["bias"] = saved.get("svm/bias", x.new_zeros(count, x.size(1)))
    return PaperMMDW.restored(state, weights, {})


def _danrlane(old: OldFile) -> DANRLANE:
    z = old.tensors.get("carried/embeddings")
    z = danrlane_embeddings(old, OldInputs(old)) if z is None else z
    model = _imitating(DANRLANE, old, z).to(z.dtype)
    model.trials, model.settings = old.header["trials"], old.header["settings"]
    model.labelled = old.tensors.get("labelled", model.labelled)
    return DANRLANE.restored(model.state(), model.weights(), {"embeddings": z})


def _mmdw(old: OldFile) -> MMDW:
    results = old.section("carried") or mmdw_results(old)
    if "probabilities" not in results and (eta := old.header["options"].get("eta", 1)) > 1:
        retired = old.header.get("retired_options", {}) | {"eta": eta}  # 0.1 had another scale.
        header = {"options": old.header["options"] | {"eta": 1.0}, "retired_options": retired}
        old = replace(old, header=old.header | header)
    z, svm = results["embeddings"], results.pop("svm_weight", None)
    model = _imitating(MMDW, old, z)
    eta, encoder = model.options["eta"], model.encoder
    if model.labels and eta:  # The votes make up for what the start lacks.
        nodes = torch.randperm(len(z))[:SAMPLE_SIZE]
        votes = model._batches.votes.received[nodes].float().mT @ encoder.vote_weights
        lack = z[nodes].float() - model._starts[nodes]
        encoder.class_vectors.copy_(least_squares(eta * votes, lack, len(nodes)))
    if model.labels and svm is not None:
        model.weight.copy_(svm)
        model.classifier.bias.fill_(-eta / 2 if model.labels.multi_label else 0)
    return MMDW.restored(model.state(), model.to(z.dtype).weights(), results)


def _link_predictor(old: OldFile) -> LinkPredictor:
    state = _state(old, LinkPredictor)
    model = LinkPredictor(_data(old), **state["options"], progress=False)
    vars(model).update(state)
    if basis := _basis(old):
        model.basis, model.features = basis, old_features(old)
    model.to(old.tensors["ranker/direct"].dtype)
    if old.header["explanation"] is None:
        return model
    model._prepare()  # Its candidates are drawn as today.
    return MigratedLinkPredictor.restored(model.state() | {"old": old}, model.weights(), {})


def _imitating(model_class: Any, old: OldFile, z: Tensor) -> Any:
    """A model of the old graph, whose encoder starts as near to ``z`` as it can."""
    state, graph = _state(old, model_class), old.graph
    model = model_class(_data(old), **state["options"], progress=False)
    vars(model).update(state)
    if graph.x is not None:  # Only files that began in format 1 hold the features themselves.
        model._set_up(graph)
    elif basis := _basis(old):
        features = old.tensors["constants/inputs/features"]
        model.inputs = replace(model.inputs, basis=basis, features=features)
    model._forget()
    model.widths = {name: block.size(1) for name, block in model._blocks.items()}
    nodes = torch.randperm(len(z))[:SAMPLE_SIZE]
    rows, targets = gather(model._blocks, nodes).float(), normalize(z[nodes].float())
    model._begin(least_squares(rows, targets, RIDGE))
    model.history = state["history"]
    return model


def _state(old: OldFile, model_class: type) -> dict[str, Any]:
    """The part that all models have. An option is retired if it is gone, or now out of range."""
    parameters = inspect.signature(model_class).parameters
    options = keywords({name: parameter.default for name, parameter in parameters.items()})
    given, retired = keywords(old.header["options"]), dict(old.header.get("retired_options", {}))
    for name in [name for name in options if name in given]:
        with suppress(ValueError):
            check_options(options | {name: given[name]})
            options[name] = given.pop(name)
    state = {"graph": old.graph, "options": options, "retired_options": given | retired}
    return state | {"history": old.header.get("history", []), "removed": {}}


def _data(old: OldFile) -> Data:
    edges, n = old.graph.adjacency, old.graph.num_nodes
    data = Data(torch.zeros(n, 1), torch.stack([edges.row, edges.col]), edge_weight=edges.value)
    data.node_type = old.graph.node_type
    if labels := _labels(old):
        y = labels.targets.long() if labels.multi_label else labels.classes[labels.targets]
        data.y = y.new_zeros(n, *y.shape[1:]).index_copy_(0, labels.nodes, y)
        data.train_mask = torch.zeros(n, dtype=torch.bool).index_fill_(0, labels.nodes, True)
    return data


def _labels(old: OldFile) -> Labels | None:
    saved = old.section("labels")
    return Labels(saved["nodes"], saved["targets"], saved["classes"]) if saved else None


def _basis(old: OldFile) -> FeatureBasis | None:
    saved, scaler = old.section("constants/inputs"), old.section("constants/inputs/scaler")
    if not scaler:
        return None
    scaler["filled_types"] = scaler["filled_columns"] // scaler.pop("columns_per_type")
    return FeatureBasis(Scaler(**scaler), saved["directions"], saved["centre"])
