"""Files of every release. Never rewrite a fixture: users hold files like them.

To add one, put ``<name>_format_<n>.*`` into ``fixtures``, and what it must give under ``<name>``
in ``format_<n>*.json``. The name starts with the model's class.
"""

import copy
import json
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch_geometric.data import Data

from pyg_danrl import DANRLANE, MMDW, LinkPredictor
from pyg_danrl.nn.danrlane.encoder import CHANGE_SPEED
from pyg_danrl.storage.legacy.archive import read_archive
from pyg_danrl.storage.legacy.format3 import upgrade_weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {
    f"{name}_format_{path.stem.split('_')[1]}": entry
    for path in sorted(FIXTURES.glob("format_*.json"))
    for name, entry in json.loads(path.read_text()).items()
}
LINKS = [name for name in EXPECTED if name.startswith("link")]
EMBEDDINGS = [name for name in EXPECTED if name not in LINKS]
CLASSES = {"danrlane": DANRLANE, "mmdw": MMDW, "link": LinkPredictor}


def load(name):
    return CLASSES[name.partition("_")[0]].load(next(FIXTURES.glob(f"{name}.*")))


def reloaded(model, folder):
    model.save(folder / "model")
    return type(model).load(folder / "model")


def assert_gives(model, expected):
    node_type = expected.get("node_type")
    z = model.embeddings(node_type)
    # Format 2 smooths in half precision as it loads, which rounds differently on other machines.
    tolerance = {"atol": expected["tolerance"], "rtol": 0} if "tolerance" in expected else {}
    torch.testing.assert_close(z, torch.tensor(expected["z"], dtype=z.dtype), **tolerance)
    torch.testing.assert_close(model([2, 0], node_type), z[[2, 0]])
    if expected.get("scores"):
        torch.testing.assert_close(model.scores(), torch.tensor(expected["scores"]))
    readers = {
        "probabilities": lambda: model.predict_proba().tolist(),
        "predicted": lambda: model.predict().tolist(),
        "classes": lambda: model.classes.tolist(),
        "history": lambda: model.history,
        "trials": lambda: getattr(model, "trials", []),
        "settings": lambda: getattr(model, "settings", {}),
        "edge_index": lambda: model.graph.edges()[0].tolist(),
        "edge_weight": lambda: model.graph.edges()[1].tolist(),
        "x": lambda: model.graph.x.to_dense().tolist(),
        "enhancement": lambda: asdict(model.graph.enhancement),
    }
    for key, read in readers.items():
        if expected.get(key) is not None:
            assert read() == expected[key], key


def recovered_features(model):
    """The file holds only their components. These are few and dense, so they can be undone."""
    basis, components = model.inputs.basis, model.inputs.features.float()
    along = components @ basis.centre
    length = (along.square() + 1 - basis.centre.square().sum()).sqrt() - along
    rows = (length[:, None] * components + basis.centre) @ basis.directions.float().pinverse()
    quantiles = basis.scaler.quantiles.float()
    places = torch.special.ndtr(rows[:, :-1] / rows[:, -1:]) * (quantiles.size(1) - 1)
    return quantiles.T.gather(0, places.round().long())


def with_a_twin_of_node_0(model):
    """The model's graph with one more node, and that node's features and edges."""
    n, x = model.num_nodes, model.graph.x and model.graph.x.to_dense().float()
    if x is None and model.num_features:
        is_ranker = model.kind == "LinkPredictor"
        x = torch.ones(n, model.num_features) if is_ranker else recovered_features(model)
    edge_index, weight = model.graph.edges()
    own = edge_index[0] == 0
    new = edge_index[:, own] + torch.tensor([[n], [0]])
    data = Data(
        x=None if x is None else torch.cat([x, x[:1]]),
        edge_index=torch.cat([edge_index, new], dim=1),
        edge_weight=torch.cat([weight, weight[own]]),
        num_nodes=n + 1,
    )
    if model.kind == "MMDW" and len(model.labelled):
        data.y, data.train_mask = torch.zeros(n + 1, dtype=torch.long), model.labelled
        data.y[model.labelled] = model.classes[model.labels.targets]
    return data, (None if x is None else x[:1], new, weight[own])


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_a_file_opens_whole_and_survives_another_save(name, tmp_path):
    generator, model = torch.get_rng_state(), load(name)
    assert torch.equal(generator, torch.get_rng_state())
    again = reloaded(model, tmp_path)
    for each in (model, again, copy.deepcopy(model)):
        assert_gives(each, EXPECTED[name])
    assert (again.options, again.retired_options) == (model.options, model.retired_options)
    if not model.graph.hetero and "tables" not in name:
        unseen = with_a_twin_of_node_0(model)[1]
        torch.testing.assert_close(again.embed(*unseen), model.embed(*unseen))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith("_1")])
def test_format_1_keeps_every_option_and_its_svm(name):
    model, old = load(name), read_archive((FIXTURES / f"{name}.pt").read_bytes())
    options = {k: tuple(v) if isinstance(v, list) else v for k, v in old["options"].items()}
    assert options.items() <= (model.options | model.retired_options).items()
    assert model.history == old["history"]
    if model.kind == "MMDW" and old["state"]["weight"].any():
        assert torch.equal(model.weight, old["state"]["weight"])


@pytest.mark.parametrize("name", [n for n in EMBEDDINGS if "hetero" not in n and "tables" not in n])
def test_a_file_goes_on_to_embed_train_and_update_in_its_space(name):
    model = load(name)
    z, steps = model.embeddings(), len(model.history)
    grown, unseen = with_a_twin_of_node_0(model)
    twin = model.embed(*unseen)
    assert cosine_similarity(twin, z[:1]) > 0.7
    # Without a temperature, 0.1's embeddings had any length. Today's all have length 1.
    assert 0.6 < twin.norm() / z[0].norm() < 1.5 or "no_temperature" in name
    assert len(model.fit(1).history) == steps + 1
    for each in (load(name), model):
        now = each.update(grown).embeddings()[:-1]
        assert cosine_similarity(now, z).mean() > 0.8 or "unfitted" in name
        if predicted := EXPECTED[name].get("predicted"):
            assert (each.predict()[:-1] == torch.tensor(predicted)).float().mean() > 0.8


@pytest.mark.parametrize("name", ["danrlane_paper_top_k_weighted", "danrlane_deep"])
def test_format_1_embeds_new_nodes_where_it_did(name):
    model, expected = load(f"{name}_format_1"), EXPECTED[f"{name}_format_1"]
    new = model.embed(torch.tensor(expected["x_new"]), torch.tensor(expected["edge_index_new"]))
    if "paper" in name:
        torch.testing.assert_close(new, torch.tensor(expected["new"]))
    assert cosine_similarity(new, torch.tensor(expected["new"])).min() > 0.8


@pytest.mark.parametrize("name", ["mmdw", "mmdw_attributes", "mmdw_loader", "mmdw_no_spread"])
def test_the_probabilities_of_format_1_agree_with_its_predictions(name):
    model = load(f"{name}_format_1")
    assert torch.equal(model.classes[model.predict_proba().argmax(dim=1)], model.predict())
    unseen = with_a_twin_of_node_0(model)[1]
    likeliest = model.classes[model.predict_unseen(*unseen, proba=True).argmax(dim=1)]
    assert model.predict_unseen(*unseen) == likeliest == model.predict([0])


def test_an_unfitted_file_predicts_only_after_fit():
    model = load("mmdw_unfitted_format_1")
    with pytest.raises(RuntimeError, match="fit"):
        model.predict()
    assert model.fit().predict().unique().tolist() == [1, 3, 5]


def test_carried_results_follow_a_cast_and_end_with_an_optimiser_step():
    model = load("danrlane_deep_format_1")
    z = model.embeddings()
    assert torch.equal(model.double().embeddings(), z.double())
    optimizer = model.optimizer()
    model(0)[0].backward()
    optimizer.step()
    assert model.embeddings()[0, 0] < z[0, 0] - 1e-3


def test_a_model_from_tables_keeps_its_ids_and_class_names():
    tables = pytest.importorskip("pyg_danrl.tables", exc_type=ImportError)
    for name in [name for name in EXPECTED if "table" in EXPECTED[name]]:
        assert tables.predict(load(name)).iloc[:, :2].to_numpy().tolist() == EXPECTED[name]["table"]


@pytest.mark.parametrize("name", LINKS)
def test_a_link_predictor_gives_the_same_probabilities_after_another_save(name, tmp_path):
    generator, model, expected = torch.get_rng_state(), load(name), EXPECTED[name]
    assert torch.equal(generator, torch.get_rng_state())
    pairs, wanted = torch.tensor(expected["pairs"]), torch.tensor(expected["chances"])
    for each in (model, reloaded(model, tmp_path), copy.deepcopy(model)):
        torch.testing.assert_close(each.predict_link(pairs), wanted, rtol=0.05, atol=0)
        assert each.explain().importance == expected["importance"]
    probabilities, found = model.recommend([0], 3)
    offered = torch.stack([torch.zeros_like(found[0]), found[0]])
    torch.testing.assert_close(model.predict_link(offered), probabilities[0])


@pytest.mark.parametrize("name", [name for name in LINKS if name.endswith("_2")])
def test_a_link_predictor_of_format_2_goes_on_to_train_and_update(name, tmp_path):
    pairs = torch.tensor(EXPECTED[name]["pairs"])
    grown, unseen = with_a_twin_of_node_0(load(name))
    assert (load(name).recommend_unseen(*unseen[:2], k=3)[1] >= 0).all()
    for model in (load(name).fit(), load(name).update(grown)):
        now = model.predict_link(pairs)
        assert not torch.equal(now, load(name).predict_link(pairs))
        assert torch.equal(reloaded(model, tmp_path).predict_link(pairs), now)
    assert (model.recommend([model.num_nodes - 1], 3)[1] >= 0).all()


@pytest.mark.parametrize("name", ["danrlane", "danrlane_hetero", "mmdw", "mmdw_hetero"])
def test_the_upgraded_encoder_of_format_3_comes_near_the_stored_embeddings(name):
    model = load(f"{name}_format_3")
    encoded = model._encode(torch.arange(model.num_nodes))
    assert cosine_similarity(encoded, model._embeddings).min() > 0.99


def test_the_gates_of_format_3_go_into_the_linear_map():
    start, change, bias = torch.randn(5, 4), torch.randn(4, 5), torch.tensor([0.2, -0.1])
    old = {"start": start, "change.weight": change, "gates.weight": bias, "gates.bias": bias}
    weights = {f"encoder.{name}": tensor for name, tensor in old.items()}
    upgrade_weights(weights, {"widths": {"a": 3, "b": 2}, "options": {"hidden_channels": ()}})
    expected = (3 * bias).exp()[[0, 0, 0, 1, 1], None] * (start + 0.15 * change.T)
    assert weights.keys() == {"encoder.start", "encoder.change.weight"}
    torch.testing.assert_close(start + CHANGE_SPEED * weights["encoder.change.weight"].T, expected)
