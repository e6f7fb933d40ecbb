"""Named tensors as the bytes of a safetensors file, with a checksum of their contents.

The checksum is a tensor too, and the metadata is only a label. So the file stays valid when the
safetensors library rewrites it, in any order and with or without the metadata.
"""

import hashlib
import json
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

CHECKSUM = "checksum"
TYPES = "types"  # JSON: the true type of each tensor that is stored in a smaller one.


def pack(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    """Tensors may be on any device, share memory and have any strides."""
    stored, types = {}, {}
    for name, tensor in tensors.items():
        stored[name] = tensor.to(
            "cpu", _smallest_type(tensor), copy=True, memory_format=torch.contiguous_format
        )
        if stored[name].dtype != tensor.dtype:
            types[name] = str(tensor.dtype).removeprefix("torch.")
    stored[TYPES] = _as_tensor(json.dumps(types).encode())
    return safetensors.torch.save(stored | {CHECKSUM: checksum(stored)}, metadata)


def unpack(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that were packed, from those that the library read. It empties ``stored``."""
    found, expected = stored.pop(CHECKSUM), checksum(stored)
    if found.dtype != expected.dtype or not torch.equal(found, expected):
        raise ValueError("The checksum does not match")
    types = json.loads(as_bytes(stored.pop(TYPES)).tobytes())
    types = {name: getattr(torch, types[name]) if name in types else None for name in stored}
    return {name: stored.pop(name).to(dtype=dtype, copy=True) for name, dtype in types.items()}


def read_metadata(content: bytes) -> dict[str, str]:
    """The library reads it only from a path, which another save may have replaced by now."""
    length = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + length]).get("__metadata__") or {}


def checksum(tensors: Mapping[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(as_bytes(tensor))
    return _as_tensor(digest.digest())


def as_bytes(tensor: Tensor) -> memoryview:
    """The memory of a contiguous CPU tensor."""
    flat = tensor.as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _smallest_type(tensor: Tensor) -> torch.dtype:
    """Indices and the weights of an unweighted graph would otherwise be most of a file."""
    if tensor.numel() and tensor.dtype != torch.bool:
        low, high = (bound.item() for bound in tensor.aminmax())
        if low == high == 1:
            return torch.bool
        for dtype in (torch.uint8, torch.int16, torch.int32) if tensor.dtype == torch.long else ():
            if torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max:
                return dtype
    return tensor.dtype
