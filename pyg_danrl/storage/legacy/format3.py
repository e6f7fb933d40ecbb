"""0.3's encoders had parts that today's lack. Its files hold their results, which stand."""

from typing import Any

import torch
from torch import Tensor

from pyg_danrl.nn.danrlane.encoder import CHANGE_SPEED

DEGREE_GATE_SPEED, VOTE_GATE_SPEED, LAYER_SPEED = 3.0, 5.0, 0.1


def upgrade_weights(weights: dict[str, Tensor], state: dict[str, Any]) -> None:
    """Change, in place, any weights of 0.3 into those that come nearest to them today."""
    prefix = "encoder."
    names = [name for name in weights if name.startswith(prefix)]
    encoder = {name.removeprefix(prefix): weights.pop(name) for name in names}
    if "gates.bias" in encoder:
        _upgrade_danrlane(encoder, state)
    if "gates" in encoder:
        _upgrade_mmdw(encoder, state["options"]["embedding_dim"])
    weights.update({prefix + name: tensor for name, tensor in encoder.items()})


def _upgrade_danrlane(encoder: dict[str, Tensor], state: dict[str, Any]) -> None:
    """Each block had a gate. Its value at the mean degree goes into the linear map."""
    del encoder["gates.weight"]
    gates = (DEGREE_GATE_SPEED * encoder.pop("gates.bias")).clamp(max=5).exp()
    gates = gates.repeat_interleave(torch.tensor([*state["widths"].values()], device=gates.device))
    on_start = (gates - 1) * encoder["start"].T / CHANGE_SPEED
    encoder["change.weight"] = gates * encoder["change.weight"] + on_start
    if last := len(state["options"]["hidden_channels"]):
        for name in (f"layers.{last}.weight", f"layers.{last}.bias"):
            encoder[name] = encoder[name] * LAYER_SPEED / CHANGE_SPEED


def _upgrade_mmdw(encoder: dict[str, Tensor], dim: int) -> None:
    """The votes' gates go into their weights. The linear path added next to nothing."""
    del encoder["linear.weight"]
    encoder["vote_weights"] = encoder.pop("prior") + VOTE_GATE_SPEED * encoder.pop("gates")
    for name in ("output.weight", "output.bias"):
        encoder[name] = encoder[name][:dim].clone()
