"""Reads the ``torch.save`` archives of format 1.

``torch.load`` can run code from a file before torch 2.10, even with ``weights_only``. Here the
pickle can name nothing but inert records, and tensors are made from those once it has ended.
"""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

_STORAGE_TYPES = {
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "BFloat16Storage": torch.bfloat16,
    "HalfStorage": torch.float16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
}


class _TensorRecord(NamedTuple):
    storage: tuple[str, torch.dtype, str, str, int]  # "storage", type, key, device, length
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _TensorRecord(*arguments[:4])
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a model file")

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_archive(content: bytes) -> dict[str, Any]:
    """The saved dictionary, with its tensors on the CPU. Anything but plain data is refused."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise ValueError("The archive claims more than it holds")  # torch never compresses.
        # Reading a member verifies its checksum.
        members = {
            name.partition("/")[2]: bytearray(archive.read(name)) for name in archive.namelist()
        }
    if members.get("byteorder", b"little") != b"little":
        raise ValueError("The archive was written on a big-endian machine")
    payload = _rebuild(_Unpickler(io.BytesIO(members["data.pkl"])).load(), members)
    if not isinstance(payload, dict):
        raise ValueError(f"The archive holds a {type(payload).__name__}, and no dictionary")
    return payload


def _rebuild(value: Any, members: dict[str, bytearray]) -> Any:
    if isinstance(value, _TensorRecord):
        return _tensor(value, members)
    if isinstance(value, dict):
        return {_rebuild(key, members): _rebuild(value[key], members) for key in value}
    if isinstance(value, list | tuple):
        return type(value)(_rebuild(item, members) for item in value)
    if value is None or isinstance(value, int | float | str):
        return value
    raise pickle.UnpicklingError(f"A {type(value).__name__} has no place in a model file")


def _tensor(record: _TensorRecord, members: dict[str, bytearray]) -> Tensor:
    _, dtype, key, _, _ = record.storage
    if 0 in record.shape:
        return torch.empty(record.shape, dtype=dtype, device="cpu")
    numbers = torch.frombuffer(members[f"data/{key}"], dtype=dtype)
    if math.prod(record.shape) > sum(map(len, members.values())):
        raise ValueError("A tensor claims more than the archive holds")
    # as_strided refuses to reach past the end. The clone owns its memory, as any other tensor.
    return numbers.as_strided(record.shape, record.strides, record.offset).clone()
