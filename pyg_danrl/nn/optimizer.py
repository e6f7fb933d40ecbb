"""One optimiser for models that have both dense and sparse gradients."""

from typing import Any

import torch
from torch.optim import Adam, Optimizer, SparseAdam

from pyg_danrl._checks import check_number


class MixedAdam(Optimizer):
    """``SparseAdam`` for a model's sparse embedding tables, and ``Adam`` for all else."""

    def __init__(self, model: torch.nn.Module, lr: float) -> None:
        check_number("lr", lr, above=True)
        tables = [
            m.weight for m in model.modules() if isinstance(m, torch.nn.Embedding) and m.sparse
        ]
        dense = [p for p in model.parameters() if not any(p is table for table in tables)]
        self.parts: list[Optimizer] = [Adam(dense, lr, fused=True)] if dense else []
        self.parts += [SparseAdam(tables, lr)] if tables else []
        super().__init__([part.param_groups[0] for part in self.parts], {})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        # The groups and state live here, where schedulers and load_state_dict() find them.
        for part, group in zip(self.parts, self.param_groups, strict=True):
            part.param_groups, part.state = [group], self.state
            part.step()
        return loss

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "parts": self.parts}
