import pytest
import safetensors.torch
import torch

from pyg_danrl.storage.container import pack, unpack


def awkward_tensors():
    base = torch.arange(12.0).view(3, 4)
    views = {"base": base, "turned": base.T, "part": base[1:, ::2], "wide": base[0].expand(2, 4)}
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16", "float64"]
    cast = {name: base[0, :3].to(getattr(torch, name)) for name in dtypes}
    bounds = {f"2^{p}": torch.tensor([0, 2**p]) for p in (8, 15, 31)} | {"-1": torch.tensor([-1])}
    return views | cast | bounds | {"empty": base[:0], "scalar": base[1, 1], "ones": torch.ones(3)}


def test_tensors_of_any_type_and_layout_round_trip():
    found = unpack(safetensors.torch.load(pack(awkward_tensors(), {})))
    torch.testing.assert_close(found, awkward_tensors(), rtol=0, atol=0)


def test_indices_and_unit_weights_are_stored_compactly():
    content = pack({"col": torch.arange(100_000), "value": torch.ones(100_000)}, {})
    assert len(content) < 501_000


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t | {"base": t["base"].view(4, 3)},
        lambda t: t | {"base": t["base"].view(torch.int32)},
        lambda t: t | {"base": t["base"] + 1},
        lambda t: t | {"empty": torch.zeros(0, 5)},
        lambda t: t | {"more": torch.zeros(0)},
        lambda t: {name.replace("base", "basf"): tensor for name, tensor in t.items()},
    ],
)
def test_the_checksum_covers_shapes_types_values_and_names(change):
    with pytest.raises(ValueError, match="checksum"):
        unpack(change(safetensors.torch.load(pack(awkward_tensors(), {}))))
