"""The processes that train one model together, under ``torchrun``."""

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_danrl.storage.tree import flatten, map_tensors


class Ranks:
    """A block in which the ranks of the default process group train one model.

    They all start from rank 0's model, and each draws random numbers of its own. If they average
    every gradient and agree on every decision, they end on the same weights.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.device = model, model.graph.device
        self.rank, self.count = own_rank()

    def __enter__(self) -> Self:
        require_same(graph=self.model.graph, **self.model.options)
        # As an object, since set-up is random and its tensors may differ in shape.
        first = from_first(None if self.rank else self.model.state_dict())
        if self.rank:
            self.model.load_state_dict(first)
        seed = from_first(int(torch.randint(2**31, ())))
        self._stack = ExitStack()
        gpus = [self.device] if self.device.type == "cuda" else []
        self._stack.enter_context(torch.random.fork_rng(gpus))
        torch.manual_seed(seed + self.rank)
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """In one dense message. A parameter that no rank has reached keeps no gradient."""
        parameters = list(parameters)
        grads = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters]
        reached = grads[0].new_tensor([p.grad is not None for p in parameters])
        total = torch.cat([*(grad.flatten() for grad in grads), reached])
        dist.all_reduce(total)
        *means, reached = total.div_(self.count).split([*map(torch.numel, grads), len(grads)])
        for parameter, mean, share in zip(parameters, means, reached.tolist(), strict=True):
            parameter.grad = mean.view_as(parameter) if share else None

    def agree(self, score: float) -> float:
        """Rank 0's score, so that all ranks stop at the same step."""
        return from_first(score)


def own_rank() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if not dist.is_initialized():
        raise RuntimeError(
            "Several ranks need a process group: start with torchrun, "
            "and call torch.distributed.init_process_group() first"
        )
    return dist.get_rank(), dist.get_world_size()


def from_first(value: Any) -> Any:
    """Rank 0's value, with its tensors on the CPU."""
    box = [map_tensors(Tensor.cpu, value)]
    dist.broadcast_object_list(box, src=0)
    return box[0]


def from_all(value: Any) -> list[Any]:
    """Each rank's value, with its tensors on the CPU."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, map_tensors(Tensor.cpu, value))
    return values


def require_same(**values: Any) -> None:
    """Ranks that disagreed would wait for each other, or train on different graphs."""
    digests = from_all({name: _digest(value) for name, value in values.items()})
    for name in sorted(set().union(*digests)):
        if any(other.get(name) != digests[0].get(name) for other in digests):
            raise ValueError(
                f"The ranks disagree on '{name}': give each the same edges and weights, the same "
                "options, and features of the same width"
            )


def _digest(value: Any) -> bytes:
    digest = hashlib.blake2b()
    for tensor in flatten({"value": value}).values():
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
