"""Shields the package's own work from the modes that a caller may have switched on."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def without_autocast() -> Iterator[None]:
    """A block, or as a decorator a function, in which every operation keeps its input's type."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """The CPU's random numbers follow from ``seed``, and the caller's are left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def plain_mode() -> Iterator[None]:
    """Ordinary tensors without gradients, at full precision, and by default on the CPU."""
    # A device context slows every operation, so it is entered only to undo another.
    on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
    with torch.inference_mode(False), torch.no_grad(), without_autocast(), on_cpu:
        yield
