"""How 0.2 computed its encoders' inputs, and DANRLANE's embeddings from them."""

from itertools import count, takewhile

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import pad

from pyg_danrl.ops.matrix import inverse
from pyg_danrl.storage.legacy.format2 import OldFile
from pyg_danrl.storage.legacy.neighbors import attribute_neighbors


class OldInputs:
    """The edges as 0.2 read them, and its table of propagated features, in half precision.

    The table's ``blocks`` are a node's own components, those smoothed, their means at one and at
    two hops, and the structure. Three columns for the degree follow.
    """

    def __init__(self, old: OldFile) -> None:
        saved, numbers, settings = old.section("constants/inputs"), old.numbers, old.graph.settings
        unit, mean_degree = saved["scales"].tolist()
        edges = old.graph.adjacency
        edges = edges if settings.eta else edges.filter(edges.value < 0)
        value = (edges.value / unit).clamp(max=numbers.heaviest_edge).float()
        self.edges = self.links = edges.with_values(value.minimum(value.clamp(min=1).log() + 1))
        own, structure = saved["features"], _unit(saved["structure"])
        if k := int(saved["num_neighbors"]):
            weight = numbers.neighbor_weight * settings.psi / (settings.eta or settings.psi)
            similar = attribute_neighbors(own.float(), k, weight)
            self.links = self.edges + (similar + similar.T)
        if not own.size(1):
            own, structure = structure, own

        degree = self.edges.row_sums()
        mean, hopping = self.edges.scale(inverse(degree)), own[:, : numbers.hop_width]
        far = self._smooth(own, numbers.smoothing, numbers.far_steps)
        structure = self._smooth(structure, numbers.structure_reach, 1)
        blocks = [own, far, one_hop := mean @ hopping, mean @ one_hop, structure]
        relative, known = (degree + 1) / (mean_degree + 1), (degree > 0) | hopping.any(dim=1)
        last = torch.stack([relative.sqrt(), relative.log(), known], dim=1)
        self.table = torch.cat([*blocks, last.half()], dim=1)
        self.widths = [block.size(1) for block in blocks] + [3]

    def _smooth(self, start: Tensor, reach: float, steps: int) -> Tensor:
        damping = (self.links.row_sums() + 1).rsqrt()
        step = self.links.scale(damping, damping)
        step, loops = step.with_values(reach * step.value), (reach * damping.square()).half()
        now = start
        for _ in range(steps):
            now = (step @ now).addcmul_(loops[:, None], now).add_(start, alpha=1 - reach)
        return _unit(now)


def danrlane_embeddings(old: OldFile, inputs: OldInputs) -> Tensor:
    w, numbers = old.section("constants") | old.section("weights/encoder"), old.numbers
    gated = w["start"] * (1 + w["input_gates"]) * (1 + w["output_gates"])
    *parts, on_degree = (gated + numbers.change_speed * w["change"]).split(inputs.widths)
    on_degree = on_degree + pad(numbers.hub_speed * w["hub"], (gated.size(1) - 1, 0))
    layers = [w[name] for name in takewhile(w.__contains__, (f"layers/{i}" for i in count()))]

    def embed(rows: Tensor) -> Tensor:
        *blocks, degree = rows.split(inputs.widths, dim=1)
        gates = numbers.gate_speed * degree[:, 1:] @ w["degree_gates"]
        gates, z = gates.clamp(max=numbers.largest_gate).exp().T[:, :, None], degree @ on_degree
        for block, part, gate in zip(blocks, parts, gates, strict=True):
            z += gate * (block @ part)
        hidden = rows
        for layer in layers[:-1]:
            hidden = getattr(functional, numbers.activation)(hidden @ layer)
        z = (z + numbers.layer_speed * hidden @ layers[-1] if layers else z) * w["active"]
        z *= degree[:, 2:] / z.norm(dim=1, keepdim=True).clamp(min=1e-4)
        detail = rows[:, w["detail_columns"]] @ w["detail_mixing"]
        detail = detail.renorm(2, 0, numbers.longest_detail)
        return detail + (1 - detail.square().sum(dim=1, keepdim=True)).sqrt() * z @ w["rotation"]

    return torch.cat([embed(rows.to(gated.dtype)) for rows in inputs.table.split(2**13)])


def _unit(rows: Tensor) -> Tensor:
    rows = rows.float()
    return rows.mul_(inverse(rows.norm(dim=1, keepdim=True))).half()
