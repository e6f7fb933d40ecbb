"""Damage to files of earlier formats. What whole ones give is in ``test_fixtures.py``."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, save_file

from pyg_danrl import DANRLANE, MMDW
from pyg_danrl.storage.container import read_metadata
from pyg_danrl.storage.legacy import format2
from pyg_danrl.storage.legacy.archive import read_archive

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def contents(name):
    content = (FIXTURES / f"{name}_format_2.safetensors").read_bytes()
    return read_metadata(content), load(content)


def assert_refused(path, message="damaged", model_type=MMDW):
    with pytest.raises(ValueError, match=message) as error:
        model_type.load(path)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("name", ["mmdw_format_1.pt", "mmdw_format_2.safetensors"])
def test_another_kind_of_model_is_refused_by_name(name):
    assert_refused(FIXTURES / name, r"use MMDW\.load", DANRLANE)


def test_format_2_opens_after_the_library_rewrote_it(path):
    metadata, tensors = contents("mmdw_paper")
    save_file(tensors, path, metadata)
    original = MMDW.load(FIXTURES / "mmdw_paper_format_2.safetensors")
    assert torch.equal(MMDW.load(path).embeddings(), original.embeddings())


def test_format_2_without_empty_tensors_is_checked_throughout(path):
    whole = (FIXTURES / "mmdw_paper_format_2.safetensors").read_bytes()
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        assert_refused(path)


@pytest.mark.parametrize("name", ["labels/targets", "labels/nodes", "labels/classes"])
def test_zeroed_labels_are_noticed_where_the_checksum_of_format_2_is_blind(path, name):
    metadata, tensors = contents("mmdw")
    tensors[name][:8] = 0
    assert f"{format2.checksum(metadata, tensors):08x}" == metadata["crc32"]
    save_file(tensors, path, metadata)
    assert_refused(path)


@pytest.mark.parametrize("name", ["mmdw", "mmdw_paper"])
def test_format_2_cannot_claim_more_nodes_than_it_holds(path, name, monkeypatch):
    metadata, tensors = contents(name)
    header = json.loads(metadata["header"])
    header["graph"]["num_nodes"] = 2 * 10**8
    metadata["header"] = json.dumps(header)
    save_file(tensors, path, metadata | {"crc32": f"{format2.checksum(metadata, tensors):08x}"})
    monkeypatch.setattr(format2, "_graph", lambda *_: pytest.fail("It builds the graph"))
    assert_refused(path)


@pytest.mark.parametrize("repeated", [False, True])
def test_format_1_cannot_claim_more_nodes_than_it_holds(path, repeated, monkeypatch):
    payload, n = read_archive((FIXTURES / "mmdw_format_1.pt").read_bytes()), 2 * 10**8
    value, col, rowptr = payload["graph"]["adjacency"]["csr"]
    rowptr = rowptr[-1:].expand(n + 1) if repeated else rowptr
    payload["graph"]["adjacency"] = {"csr": (value, col, rowptr), "shape": (n, n)}
    torch.save(payload, path)
    monkeypatch.setattr(torch, "repeat_interleave", lambda *_: pytest.fail("It builds the graph"))
    assert_refused(path)


@pytest.mark.parametrize("location", ["cpu", "cuda:0"])
def test_an_archive_gives_back_what_was_saved_without_torch_load(path, location, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: location)
    monkeypatch.delattr(torch, "load")
    base, plain = torch.arange(12.0).view(3, 4), {"a": [1, 2.5, None], "b": ("text", True, 2**70)}
    tensors = [base, base.T, base[1:, ::2], base[0].expand(2, 4), base[:0], base[1, 1]]
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16", "float64"]
    tensors += [base.to(getattr(torch, name)) for name in dtypes]
    torch.save({"plain": plain, "tensors": tensors}, path)
    assert location.encode() in path.read_bytes()
    payload = read_archive(path.read_bytes())
    assert payload["plain"] == plain
    torch.testing.assert_close(payload["tensors"], tensors, rtol=0, atol=0)


def test_an_archive_runs_no_code(path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    torch.save({"format": "pyg-danrl", "extra": MakesFolder()}, path)
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        read_archive(path.read_bytes())
    assert not path.with_name("made").exists()


def test_a_damaged_archive_is_refused(path):
    source = FIXTURES / "mmdw_format_1.pt"
    whole = source.read_bytes()
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    largest = max((name for name in members if "/data/" in name), key=lambda n: len(members[n]))
    for damaged in (whole[:-1], whole.replace(members[largest], members[largest][::-1])):
        path.write_bytes(damaged)
        assert_refused(path)
    with zipfile.ZipFile(path, "w") as archive:  # Its checksums hold, but a tensor is cut short.
        for name, content in members.items():
            archive.writestr(name, content[:8] if name == largest else content)
    assert_refused(path)
