import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import fitted
from safetensors.torch import load_file, save_file
from torch_geometric.data import Data

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, LinkPredictor
from pyg_danrl.storage import file
from pyg_danrl.storage.file import METADATA, STATE_CLASSES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture
def small(path):
    """A tiny model, saved at ``path``. Without labels, its file has empty tensors."""
    model = MMDW.paper(Data(edge_index=torch.tensor([[0, 1], [1, 2]])), 2, eta=0)
    model.save(path)
    return model


def assert_refused(path, message, model_type=MMDW):
    with pytest.raises(ValueError, match=message) as error:
        model_type.load(path)
    assert str(path) in str(error.value)


@pytest.mark.parametrize(("dtype", "top_k"), [(torch.float32, np.int64(3)), (torch.float64, None)])
def test_a_loaded_model_is_the_saved_one(build, data, path, dtype, top_k):
    model = build(AttributeEnhancedAdjacency(top_k=top_k)(data), np.int64(8)).to(dtype).fit(2)
    generator = torch.get_rng_state()
    model.save(str(path))
    loaded = type(model).load(str(path))
    path.write_bytes(b"")  # What was read does not depend on the file.
    assert type(loaded) is type(model)
    assert torch.equal(loaded(), model())
    assert torch.equal(generator, torch.get_rng_state())
    assert (loaded.options, loaded.history) == (model.options, model.history)
    unseen = data.x[:2], torch.tensor([[300], [5]])
    assert torch.equal(loaded.embed(*unseen), model.embed(*unseen))
    if model.kind == "MMDW":
        assert torch.equal(loaded.predict_proba(), model.predict_proba())


def test_a_loaded_link_predictor_is_the_saved_one(data, path):
    model, pairs = LinkPredictor(data, 8).fit(), torch.randint(300, (2, 50))
    model.save(path)
    loaded = LinkPredictor.load(path)
    assert torch.equal(loaded.predict_link(pairs), model.predict_link(pairs))
    assert all(map(torch.equal, loaded.recommend([0, 7]), model.recommend([0, 7])))
    assert loaded.explain().importance == model.explain().importance


def test_a_file_answers_from_its_results_without_the_formula(model_type, data, path, monkeypatch):
    model = fitted(model_type, data)
    model.save(path)
    monkeypatch.delattr(model_type, "_encode")
    assert torch.equal(model_type.load(path).embeddings(), model.embeddings())


def test_state_dict_pickle_and_deepcopy_round_trip(build, data):
    model, fresh = fitted(build, data), build(data)
    assert not torch.equal(fresh.embeddings(), model.embeddings())
    fresh.load_state_dict(model.state_dict())
    for twin in (fresh, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert torch.equal(twin.embeddings(), model.embeddings())
        twin.fit(1)
    assert torch.equal(model(), fitted(build, data)())


def test_a_state_dict_of_another_graph_is_refused(model_type, data):
    smaller = model_type(data.subgraph(torch.arange(200)), 8)
    with pytest.raises(ValueError, match="for 200 nodes"):
        model_type(data, 8).load_state_dict(smaller.state_dict())


def test_a_file_does_not_hold_wide_features_as_they_are(model_type, data, path):
    data.x = torch.randn(300, 1000)
    model_type(AttributeEnhancedAdjacency()(data), 8).save(path)
    assert data.x[0].numpy().tobytes() not in path.read_bytes()


@pytest.mark.parametrize("metadata", [None, METADATA, {"format": "pt"}, METADATA | {"by": "me"}])
def test_a_file_that_the_library_rewrote_opens(small, path, metadata):
    save_file({name: t.clone() for name, t in load_file(path).items()}, path, metadata)
    assert torch.equal(MMDW.load(path).embeddings(), small.embeddings())


def test_a_flipped_bit_in_any_byte_or_a_cut_is_noticed(small, path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        assert_refused(path, "damaged")
    for length in [*range(0, len(whole), 37), len(whole) - 1, len(whole) + 1]:
        path.write_bytes((whole + b"\0")[:length])
        assert_refused(path, "damaged")


@pytest.mark.parametrize("claim", ["nodes", "columns", "width"])
def test_a_size_that_a_file_merely_claims_is_refused(small, path, claim, monkeypatch):
    results, (relation,) = small.results(), small.graph.relations
    if claim == "nodes":
        small.graph = replace(small.graph, node_type=torch.zeros(2 * 10**8, 0))
    elif claim == "columns":
        relation = replace(relation, matrix=replace(relation.matrix, num_cols=2 * 10**8))
        small.graph = replace(small.graph, relations=(relation,))
    else:
        small.options["embedding_dim"] = 2 * 10**8
    small.results = lambda: results
    small.save(path)
    monkeypatch.setattr(type(small), "restored", lambda *_: pytest.fail("It builds the model"))
    assert_refused(path, "damaged")


def test_other_files_are_refused_by_name(small, path, monkeypatch):
    assert_refused(path, r"use MMDW\.load", DANRLANE)
    with monkeypatch.context() as patch:
        patch.setitem(file.METADATA, "version", "5")
        small.save(path)
    assert_refused(path, "newer.*upgrade")
    save_file({name: t.clone() for name, t in load_file(path).items()}, path)
    assert_refused(path, "newer.*upgrade")
    save_file({"weight": torch.ones(1)}, path)
    assert_refused(path, "load_state_dict")
    torch.save(torch.nn.Linear(1, 1).state_dict(), path)
    assert_refused(path, "load_state_dict")
    for foreign in (torch.nn.Linear(1, 1), [1, 2]):
        torch.save(foreign, path)
        assert_refused(path, "not a pyg-danrl model")
    with pytest.raises(FileNotFoundError, match="missing"):
        MMDW.load(path.with_name("missing"))


@pytest.mark.parametrize("name", ["Tensor", "Data", "Ranks", "write_model", "os"])
def test_a_file_can_name_only_the_packages_dataclasses_and_models(name):
    with pytest.raises(KeyError):
        STATE_CLASSES[name]


def test_a_users_subclass_is_saved_as_the_class_that_it_extends(data, path):
    class Mine(DANRLANE):
        pass

    Mine(data, 8).save(path)
    assert type(DANRLANE.load(path)) is DANRLANE
