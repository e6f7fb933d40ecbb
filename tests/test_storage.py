import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fitted

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, storage

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("top_k", [None, np.int64(3)])
def test_a_loaded_model_is_whole_and_trains_on_alike(build, data, tmp_path, dtype, top_k):
    model = build(AttributeEnhancedAdjacency(top_k=top_k)(data), np.int64(8)).to(dtype).fit(2)
    model.save(tmp_path / "model.pt")
    generator = torch.get_rng_state()
    loaded = type(model).load(tmp_path / "model.pt")
    assert torch.equal(generator, torch.get_rng_state())
    assert (loaded.options, loaded.history) == (model.options, model.history)
    assert torch.equal(loaded(), model())
    if isinstance(model, DANRLANE):
        new = data.x[:2], torch.tensor([[300], [5]])
        assert torch.equal(loaded.embed(*new), model.embed(*new))
    for each in (model, loaded):
        torch.manual_seed(5)
        each.fit(2)
    torch.testing.assert_close(loaded(), model())


def test_state_dict_pickle_and_deepcopy_round_trip(build, data):
    model, fresh = fitted(build, data), build(data)
    fresh.load_state_dict(model.state_dict())
    for twin in (fresh, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert torch.equal(twin(), model())


def test_a_failed_save_leaves_the_old_file(data, tmp_path, monkeypatch):
    path, model = tmp_path / "model.pt", DANRLANE(data, 8)
    model.save(path)
    before = path.read_bytes()

    def fail(_, file):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_bad_files_are_refused_by_name(data, tmp_path):
    path, model = tmp_path / "model.pt", DANRLANE(data, 8)

    def assert_refused(message, kind=DANRLANE):
        with pytest.raises(ValueError, match=message):
            kind.load(path)

    model.save(path)
    whole, payload = path.read_bytes(), torch.load(path)
    assert_refused(r"use DANRLANE\.load", MMDW)
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert_refused("truncated")
    middle = whole.index(model.rows.codes.numpy().tobytes()) + 100
    path.write_bytes(whole[:middle] + b"bit rot!" + whole[middle + 8 :])
    assert_refused("damaged")
    for foreign in (model.state_dict(), model, [1, 2]):
        torch.save(foreign, path)
        assert_refused("not a pyg-danrl model")
    torch.save(payload | {"version": storage.VERSION + 1}, path)
    assert_refused("newer.*upgrade")


@pytest.mark.parametrize("name", ["danrlane", "danrlane_paper", "mmdw", "mmdw_paper"])
def test_files_of_format_1_still_open(name):
    """Never rewrite these files: users hold others like them."""
    expected = json.loads((FIXTURES / "format_1.json").read_text())[name]
    model = (MMDW if "mmdw" in name else DANRLANE).load(FIXTURES / f"{name}_format_1.pt")
    torch.testing.assert_close(model(), torch.tensor(expected["z"]))
    if isinstance(model, MMDW):
        assert model.predict().tolist() == expected["predicted"]
    else:
        new = model.embed(torch.tensor([[1.0, 0, 2]]), torch.tensor([[6], [0]]))
        torch.testing.assert_close(new, torch.tensor(expected["new"]))
    assert len(model.fit(1).history) == 3
