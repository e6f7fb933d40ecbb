"""The training loop behind ``fit()``, in one process or in several."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm.auto import tqdm

from pyg_danrl.nn.base import EmbeddingModel, require_finite


class _Objective(torch.nn.Module):
    """``DistributedDataParallel`` only sees what goes through ``forward``."""

    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, pos_rw: Tensor, neg_rw: Tensor, names: Sequence[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        terms = self.model.loss_terms(pos_rw, neg_rw)
        chosen = {name: terms[name] for name in names}
        return self.model._total(chosen), {name: term.detach() for name, term in chosen.items()}


def progress_bar(count: int, description: str, show: bool) -> Iterable[int]:
    return tqdm(range(count), description, disable=not show, delay=1)


@torch.enable_grad()
def train(
    model: EmbeddingModel,
    stages: Sequence[Sequence[str]],
    steps: int,
    batch_size: int,
    lr: float,
    progress: bool,
    distributed: bool,
) -> None:
    """For each batch, take one Adam step on the loss terms of each stage in turn."""
    objective: torch.nn.Module = _Objective(model)
    rank, world_size = 0, 1
    if distributed:
        objective = _distribute(objective, model, len(stages) > 1)
        rank, world_size = dist.get_rank(), dist.get_world_size()
    shard = torch.arange(rank, model.num_nodes, world_size)
    batches = _batches(shard, math.ceil(batch_size / world_size))
    optimizers = [model.optimizer(lr) for _ in stages]

    records = []
    try:
        for _ in progress_bar(steps, type(model).__name__, progress and rank == 0):
            pos_rw, neg_rw = (t.to(model._device) for t in model._sampler(next(batches)))
            record: dict[str, Tensor] = {}
            for names, optimizer in zip(stages, optimizers, strict=True):
                optimizer.zero_grad()
                loss, terms = objective(pos_rw, neg_rw, names)
                loss.backward()
                optimizer.step()
                record |= terms
            records.append({"loss": model._total(record), **record})
    finally:  # Read the values only now, so that no step waits for the device.
        model.zero_grad()
        model.history += [{name: float(value) for name, value in r.items()} for r in records]
    for parameter in model.parameters():
        require_finite(parameter, "parameters")


def _batches(nodes: Tensor, batch_size: int) -> Iterator[Tensor]:
    """Shuffled epochs without end, each cut into batches of nearly equal size."""
    while True:
        yield from nodes[torch.randperm(len(nodes))].tensor_split(
            math.ceil(len(nodes) / batch_size)
        )


def _distribute(objective: torch.nn.Module, model: EmbeddingModel, staged: bool) -> torch.nn.Module:
    if not dist.is_initialized():
        raise RuntimeError(
            "'distributed=True' needs a process group: start with torchrun, "
            "and call torch.distributed.init_process_group() first"
        )
    if dist.get_world_size() > model.num_nodes:
        raise ValueError(f"{model.num_nodes} nodes cannot be shared by so many ranks: use fewer")
    # Each rank drew its own start. DistributedDataParallel would send it again at every step.
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, src=0)
    return DistributedDataParallel(
        objective, broadcast_buffers=False, find_unused_parameters=staged
    )
