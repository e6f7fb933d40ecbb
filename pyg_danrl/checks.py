"""Checks of options and optional packages, with errors that name the fix."""

import importlib
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

MAX_WIDTH = 8192  # Of any layer or embedding. Wider ones are typing errors that fill the memory.
ACTIVATIONS = ("tanh", "sigmoid", "softsign", "relu", "leaky_relu")  # In torch.nn.functional.

_INTEGERS = {
    "embedding_dim": (2, MAX_WIDTH),
    "hidden_channels": (1, MAX_WIDTH),
    "rank": (1, MAX_WIDTH),
    "walk_length": (2, 1000),
    "context_size": (2, 1000),
    "walks_per_node": (1, 1000),
    "num_negative_samples": (1, 1000),
    "t": (1, 1000),
}
_OPTIONAL = ("rank", "context_size")


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limit = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"'{name}' must be an integer {limit} (got {value!r})")


def check_number(
    name: str, value: Any, low: float = 0, below: float = math.inf, *, above: bool = False
) -> None:
    """Require ``low <= value < below``, or ``low < value < below`` with ``above``."""
    if not isinstance(value, Real) or not low <= float(value) < below or (above and value == low):
        limit = f"{'above' if above else 'of at least'} {low}"
        limit += "" if below == math.inf else f" and below {below}"
        raise ValueError(f"'{name}' must be a finite number {limit} (got {value!r})")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"'{name}' must be one of {list(choices)} (got {value!r})")


def check_widths(widths: Any) -> None:
    """Require a ``hidden_channels`` that lists layers. ``check_options`` checks each width."""
    if not isinstance(widths, tuple) or len(widths) > 32:
        raise ValueError(f"'hidden_channels' must be a list of at most 32 widths (got {widths!r})")


def check_options(options: Mapping[str, Any], p: float = 1, q: float = 1) -> None:
    """Check a model's options. A name has the same range in every model that takes it."""
    for name, value in {"p": p, "q": q}.items():
        if value != 1:
            raise ValueError(f"'{name}' must be 1 (got {value!r}): both papers use plain walks")
    for name, value in options.items():
        if name in _INTEGERS and not (value is None and name in _OPTIONAL):
            widths = value if name == "hidden_channels" and isinstance(value, tuple) else [value]
            for each in widths:
                check_integer(name, each, *_INTEGERS[name])
        elif name in ("alpha", "beta", "gamma", "eta"):
            check_number(name, value)
        elif name in ("lam", "C", "temperature"):
            check_number(name, value, above=True)
        elif name in ("smoothing", "dropout"):
            check_number(name, value, 0, 1)
        elif name in ("sparse", "directed"):
            check_choice(name, value, (False, True))
        elif name == "activation":
            check_choice(name, value, ACTIVATIONS)
    if (options.get("context_size") or 0) > (options.get("walk_length") or math.inf):
        raise ValueError(
            f"'context_size' must be at most 'walk_length', which is {options['walk_length']} "
            f"(got {options['context_size']}): make the walks longer"
        )


def require_finite(values: Tensor, name: str) -> Tensor:
    if not values.detach().sum(dtype=torch.promote_types(values.dtype, torch.float32)).isfinite():
        raise FloatingPointError(
            f"Training diverged (NaN or infinity in the {name}, which must be finite): call "
            "reset_parameters(), then use a lower learning rate or smaller loss weights"
        )
    return values


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, from the '{extra}' extra of pyg-danrl: "
            f"run `pip install {package}`"
        ) from error
