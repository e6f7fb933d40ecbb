"""Gradients for rows that were computed without them, at the memory of one block."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_danrl.ops.modes import without_autocast


def with_gradients(
    values: Tensor,
    encode: Callable[[Tensor], Tensor],
    nodes: Tensor,
    block_rows: int,
    parameters: Iterable[Tensor],
) -> Tensor:
    """``values`` stand for ``encode(nodes)``, which only the backward pass computes, in blocks."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return _Recomputed.apply(lambda: values, encode, nodes, block_rows, *trained)


class _Recomputed(torch.autograd.Function):
    """The values come through a function, since autograd would return a tensor as a view."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        values, ctx.encode, ctx.nodes, ctx.block_rows, *parameters = inputs
        ctx.save_for_backward(*parameters)  # So that autograd notices a step before backward().
        return values()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parameters, size = ctx.saved_tensors, ctx.block_rows
        totals: list[Any] = [None] * len(parameters)
        for nodes, rows in zip(ctx.nodes.split(size), gradient.split(size), strict=True):
            with torch.enable_grad(), without_autocast():
                z = ctx.encode(nodes)
            if z.requires_grad:
                parts = torch.autograd.grad(z, parameters, rows, allow_unused=True)
                totals = [b if a is None else a + b for a, b in zip(totals, parts, strict=True)]
        return None, None, None, None, *totals
