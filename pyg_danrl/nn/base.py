"""What every model has: a graph, a memory of what it has seen, a device and a file."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

from pyg_danrl.data.changes import read_successor, removed_edges
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.tensors import check_device, to_device
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.storage.tree import STRUCTURE, flatten, map_tensors, unflatten

T = TypeVar("T")


class Model(torch.nn.Module):
    """A model of one graph. It is its layers, and the attributes that ``state_names`` lists.

    Attributes:
        graph: The graph as it was read.
        options: The keywords that the model was built with.
        history: The losses of each step or round of ``fit()``.
        removed: For each relation by name, the edges that it has seen and the graph has lost.
        retired_options: For a model from an earlier release, its options that no longer exist.
    """

    kind: ClassVar[str]  # The class whose load() opens its files.
    state_names: ClassVar[tuple[str, ...]] = (
        "graph",
        "options",
        "history",
        "removed",
        "retired_options",
    )

    _cache: tuple[list[Tensor], dict[str, Any]]  # The weights, and the results that they give.

    def __init__(self, graph: Graph, options: dict[str, Any]) -> None:
        super().__init__()
        self.graph, self.options = graph, options
        self.history: list[dict[str, float]] = []
        self.removed: dict[str, Sparse] = {}
        self.retired_options: dict[str, Any] = {}
        self._forget()

    @property
    def num_nodes(self) -> int:
        return self.graph.num_nodes

    @property
    def num_features(self) -> int:
        return max(self.graph.feature_counts)

    @property
    def embedding_dim(self) -> int:
        return self.options["embedding_dim"]

    @plain_mode()
    def save(self, path: str | os.PathLike) -> None:
        """Write one file, atomically. It includes the edges, and any training labels."""
        from pyg_danrl.storage.file import write_model

        write_model(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read a file that any release wrote, onto the CPU. It runs no code from the file."""
        from pyg_danrl.storage.file import read_model

        with plain_mode():
            return read_model(path, cls.kind)

    def state(self) -> dict[str, Any]:
        """All that the model is, apart from its layers."""
        return {name: getattr(self, name) for name in self.state_names}

    def results(self) -> dict[str, Tensor]:
        """What a file holds so that it answers at once, and alike in every release."""
        return {}

    @classmethod
    def restored(
        cls, state: dict[str, Any], weights: dict[str, Tensor], results: dict[str, Tensor]
    ) -> Self:
        """The model with this ``state()``, these ``weights()`` and these ``results()``."""
        model = cls.__new__(cls)  # As in unpickling: the constructor would set up afresh.
        Model.__init__(model, state["graph"], state["options"])
        vars(model).update(state)
        with torch.random.fork_rng(devices=[]):
            model._build_layers()
        for name, tensor in model.weights().items():
            tensor.data = weights[name]
        model._valid_results().update(results)
        return model

    def weights(self) -> dict[str, Tensor]:
        """The layers' parameters and buffers."""
        return dict([*self.named_parameters(), *self.named_buffers()])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_nodes}, {self.embedding_dim})"

    def _build_layers(self) -> None:
        """Make the layers, in the shapes that ``state()`` implies."""
        raise NotImplementedError

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy to change, which takes this model's place only if nothing fails."""
        draft = copy.copy(self)
        for name in ("_modules", "_parameters", "_buffers", "history"):
            vars(draft)[name] = copy.deepcopy(vars(self)[name])
        draft._forget()
        yield draft
        vars(self).update(vars(draft))

    def _follow(self, data: Any, force: bool) -> Graph:
        """Take today's graph, and remember the edges that are gone. Returns it with its ``x``."""
        graph = read_successor(data, self.graph, force=force)
        self.removed = removed_edges(self.removed, self.graph, graph)
        self.graph = replace(graph, x=None) if self.graph.x is None else graph
        return graph

    def _cached(self, name: str, compute: Callable[[], T]) -> T:
        """A result that is computed once for each state of the weights."""
        results = self._valid_results()
        if name not in results:
            with plain_mode():
                results[name] = compute()
        return results[name]

    def _valid_results(self) -> dict[str, Any]:
        """It compares the weights' values, since fused optimisers leave no other trace."""
        now, (before, results) = [t.detach() for t in self.weights().values()], self._cache
        if len(now) != len(before) or not all(map(torch.equal, now, before)):
            results = {}
            with plain_mode():
                self._cache = [tensor.clone() for tensor in now], results
        return results

    def _forget_results(self) -> None:
        self._cache = [], {}

    def _forget(self) -> None:
        """Drop the results, and all that was derived from the state."""
        self._forget_results()
        self._derived: dict[str, Any] = {}

    def _derive(self, name: str, compute: Callable[[], T]) -> T:
        """Something that follows from the state alone, and is computed when it is first needed."""
        derived = self._derived
        if name not in derived:
            with plain_mode():
                derived[name] = compute()
        return derived[name]

    @contextmanager
    def _at_full_precision(self) -> Iterator[None]:
        """Half precision is too coarse to train in."""
        dtype = next(self.parameters()).dtype
        if dtype.itemsize >= 4:
            yield
            return
        self.float()
        try:
            yield
        finally:
            self.to(dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to()`` and its like come here. The state follows a move, and keeps its own types."""
        before = next(self.parameters())
        after = fn(before.new_zeros(1))
        if (after.device, after.dtype) == (before.device, before.dtype):
            return super()._apply(fn, recurse)
        check_device(after.device)
        state = self.state()
        if after.device != before.device:
            state = map_tensors(lambda tensor: to_device(tensor, after.device), state)
        results = {k: fn(t) for k, t in self._valid_results().items() if isinstance(t, Tensor)}
        super()._apply(fn, recurse)
        vars(self).update(state)
        self._forget()
        self._valid_results().update(results)
        return self

    # The weights mean nothing without the state, which also records what they have learnt from.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({f"{prefix}state/{k}": t for k, t in flatten(self.state()).items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        from pyg_danrl.storage.file import STATE_CLASSES

        keys = [key for key in state_dict if key.startswith(f"{prefix}state/")]
        flat = {key.removeprefix(f"{prefix}state/"): state_dict.pop(key) for key in keys}
        if STRUCTURE not in flat:
            raise ValueError("The weights alone do not make a model: pass a whole state_dict()")
        state = unflatten(flat, STATE_CLASSES)
        if state["graph"].num_nodes != self.num_nodes:
            raise ValueError(
                f"The state_dict is for {state['graph'].num_nodes} nodes, and this model has "
                f"{self.num_nodes}: use save(), load() and update() to change graphs"
            )
        device = self.graph.device
        vars(self).update(map_tensors(lambda tensor: to_device(tensor, device), state))
        self._forget()
        super()._load_from_state_dict(state_dict, prefix, *args)


def keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """A constructor's options, from its ``locals()``, so that its signature declares them."""
    not_options = ("self", "data", "device", "progress", "train_mask", "p", "q", "__class__")
    options = {name: value for name, value in arguments.items() if name not in not_options}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in options.items()}
