"""A pretend accelerator, which catches device mistakes on a machine that has none.

Its tensors hold real CPU values and report another device. Like CUDA's, they refuse to mix with
CPU tensors (other than scalars and indices), CPU generators and NumPy. Like those of MPS, they can
refuse float64. Unlike either, ``Module.to`` makes new parameters, so make the optimiser after it.
"""

from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# Every build of torch knows this type, and unlike "meta" no library skips its work for it.
DEVICE = torch.device("lazy", 0)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


@contextmanager
def pretend_device(float64=True):
    """Gives the device. Its tensors work only inside the block."""
    before = torch._C._only_lift_cpu_tensors()
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor() then moves its result in plain view.
    try:
        with torch.autograd.set_multithreading_enabled(False), _Mode(float64):
            yield DEVICE
    finally:
        torch._C._set_only_lift_cpu_tensors(before)


class PretendTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        dense = held.layout == torch.strided
        layout = (
            {"strides": held.stride(), "storage_offset": held.storage_offset()} if dense else {}
        )
        return cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )

    def __init__(self, held):
        self.held = held

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("A pretend tensor was used outside pretend_device()")

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.held = other.held

    # To C++ every wrapper is dense, so the calls that ask for the layout are answered here.
    @property
    def layout(self):
        return self.held.layout

    @property
    def is_sparse(self):
        return self.held.is_sparse

    def coalesce(self):
        return PretendTensor(self.held.coalesce())

    def to_sparse(self, *args, **kwargs):
        return PretendTensor(self.held.to_sparse(*args, **kwargs))

    def to_dense(self):
        return self if self.layout == torch.strided else PretendTensor(self.held.to_dense())

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol):
        return _unpickle, (self.held, self.requires_grad, isinstance(self, torch.nn.Parameter))

    def __format__(self, spec):
        return format(self.held, spec)

    def __repr__(self):
        return f"PretendTensor({self.held})"


def _unpickle(held, requires_grad, is_parameter):
    tensor = PretendTensor(held).requires_grad_(requires_grad)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor


class _Mode(TorchDispatchMode):
    def __init__(self, float64):
        super().__init__()
        self.float64 = float64

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        leaves = _leaves(args, kwargs)
        inputs = [leaf for leaf in leaves if isinstance(leaf, PretendTensor)]
        if not inputs and not any(map(_is_pretend_device, leaves)):
            return func(*args, **kwargs)
        if _is_composite(func):  # In inference mode, calls such as to() arrive whole.
            with self:
                return func.decompose(*args, **kwargs)

        target = kwargs.get("device")
        stays = target is None or _is_pretend_device(target)
        if target is not None:
            kwargs["device"] = torch.device("cpu")
        if func.overloadpacket not in (aten.copy_, aten._to_copy):
            _refuse_mixing(func, args, kwargs, stays)
        held_args = _map(PretendTensor, lambda t: t.held, args)
        held_kwargs = {k: _map(PretendTensor, lambda t: t.held, v) for k, v in kwargs.items()}
        if func is aten.copy_.default and args[1].is_sparse and not args[0].is_sparse:
            args[0].held = held_args[1].clone()  # Autograd takes a sparse gradient for a dense one.
            return args[0]
        result = func(*held_args, **held_kwargs)
        if not stays or (func is aten.copy_.default and args[0].is_cpu):
            return result
        written = {id(t.held): t for t in inputs} if func._schema.is_mutable else {}
        # A view is an inference tensor only if its base is one.
        inference = inputs[0].is_inference() if func.is_view else torch.is_inference_mode_enabled()
        with torch.inference_mode(inference):
            return _map(Tensor, lambda held: self._wrap(held, written), result)

    def _wrap(self, held, written):
        if held.dtype == torch.float64 and not self.float64:
            raise TypeError(f"The device {DEVICE} does not support float64")
        tensor = written.get(id(held))
        if tensor is None:
            return PretendTensor(held)
        if tensor.shape != held.shape or not (held.is_sparse or tensor.stride() == held.stride()):
            with torch._C._DisableTorchDispatch():
                tensor.data = PretendTensor(held)
        return tensor


@cache
def _is_composite(func):
    return func._can_decompose()


# torch's pytrees would do, but take most of a test's time.
def _leaves(args, kwargs):
    groups = (v if isinstance(v, list | tuple) else [v] for v in (*args, *kwargs.values()))
    return [leaf for group in groups for leaf in group]


def _map(kind, function, value):
    if isinstance(value, list | tuple):
        return type(value)([_map(kind, function, each) for each in value])
    return function(value) if isinstance(value, kind) else value


def _is_pretend_device(value):
    return isinstance(value, torch.device) and value.type == DEVICE.type


def _refuse_mixing(func, args, kwargs, stays):
    if func.overloadpacket in _INDEXING and not args[0].is_cpu:
        args = (args[0], *args[2:])
    leaves = _leaves(args, kwargs)
    if stays and any(isinstance(leaf, torch.Generator) for leaf in leaves):
        raise RuntimeError(f"{func} expected a generator on {DEVICE}, but found one on the cpu")
    written = kwargs.get("out", args[0]) if func._schema.is_mutable else None
    for leaf in leaves:
        if isinstance(leaf, Tensor) and leaf.is_cpu and (leaf.dim() > 0 or leaf is written):
            raise RuntimeError(f"{func} expected all tensors on one device: {DEVICE} and cpu")
