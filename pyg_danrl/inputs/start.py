"""The linear map from the blocks to embeddings, with which every encoder starts."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.propagation import Blocks, Inputs, gather
from pyg_danrl.ops.linalg import nearest_rotation, right_singular_vectors
from pyg_danrl.ops.matrix import Dense, row_blocks

SAMPLE_SIZE = 2048  # Nodes that stand for all in a decomposition.
NUM_EDGES = 512  # Hidden edges that weigh the blocks,
NUM_STEPS = 25  # in so many steps of Adam.
NODES_PER_NEGATIVE = 128  # The larger the graph, the more nodes a true neighbour must outrank.
CLEAR_GAIN = 0.2  # In nats for each edge, over chance.
FEW_PAIRS = 16  # Too few to show that the edges say nothing.
# What says nothing of the links may say all about the classes, so no share falls below these.
USUAL_FLOOR, FEATURE_FLOOR = 0.005, 0.2
HOP_VARIANCE = 0.6  # Of the neighbours' means of a few features.
SMOOTH_FLOORS = {"structure": 0.5, "random projection": 0.08}  # As far as the edges have order.


def hidden_edges(graph: Graph, inputs: Inputs) -> Tensor:
    """The holdout edges, each once."""
    edges = graph.adjacency
    hidden = edges.filter(inputs.holdout.hides(edges))
    pairs = torch.stack([hidden.row, hidden.col])
    return pairs[:, pairs[0] < pairs[1]]


def block_weights(graph: Graph, view: Blocks, hidden: Tensor) -> dict[str, float]:
    """The shares of the blocks at which cosine best ranks the ``hidden`` edges in the ``view``."""
    n, names = graph.num_nodes, [name for name in view if name != "log degrees"]
    pairs = hidden[:, torch.randperm(hidden.size(1), device=graph.device)[:NUM_EDGES]]
    pairs = torch.cat([pairs, pairs.flip(0)], dim=1)
    count = min(max(n // NODES_PER_NEGATIVE, 32), 1024)
    negatives = torch.randint(n, (count,), device=graph.device)
    rows = ([view[name][nodes].float() for name in names] for nodes in (*pairs, negatives))
    smoothness = _smoothness(graph, view)
    floors = {name: floor * smoothness for name, floor in SMOOTH_FLOORS.items()}
    if "features" in view:  # A few columns stand out with less, and with more would blur links.
        floors["features"] = FEATURE_FLOOR * min(view["features"].size(1) / 16, 1)
        floors |= _hop_floors(graph, view)
    weights = {}
    for name, share in zip(names, _best_shares(*rows).tolist(), strict=True):
        emphasis = graph.settings.psi if "features" in name else 1
        weights[name] = emphasis * (share + max(floors.get(name, 0), USUAL_FLOOR))
    return weights


def starting_map(
    blocks: Blocks, weights: dict[str, float], dim: int, previous: Tensor | None = None
) -> Tensor:
    """The map from ``gather``'s rows to the principal components of the weighted blocks.

    They are turned to lie as near as they can to the ``previous`` embeddings of the first nodes.
    The random projection has no leading components, so it is added whole.
    """
    degree, widths = blocks["degree"], [block.size(1) for block in blocks.values()]
    sample = gather(blocks, torch.randperm(len(degree), device=degree.device)[:SAMPLE_SIZE]).float()
    roots = [0 if name == "random projection" else weights.get(name, 0) ** 0.5 for name in blocks]
    scales = torch.cat([sample.new_full((w,), r) for w, r in zip(widths, roots, strict=True)])
    used, start = scales.nonzero()[:, 0], sample.new_zeros(len(scales), dim)
    axes = right_singular_vectors(Dense((sample * scales)[:, used]), dim, iterations=3)
    start[used] = scales[used, None] * axes
    if previous is None:
        # The components differ widely in scale, which misleads a head that standardises them.
        start = start @ torch.linalg.qr(torch.randn(dim, dim)).Q.to(start)
    else:
        nodes = torch.randperm(len(previous), device=previous.device)[: 16 * SAMPLE_SIZE]
        z = normalize(gather(blocks, nodes).float() @ start)
        start = start @ nearest_rotation(z.T @ previous[nodes].float())
    parts = dict(zip(blocks, start.split(widths), strict=True))
    parts["random projection"].diagonal().fill_(weights["random projection"] ** 0.5)
    return start


def starting_embeddings(graph: Graph, inputs: Inputs, dtype: torch.dtype = torch.float32) -> Tensor:
    """Unit embeddings from edges and attributes, before any training."""
    view = inputs.propagate(graph, hide=True)
    start = starting_map(view, block_weights(graph, view, hidden_edges(graph, inputs)), inputs.dim)
    del view
    return mapped(inputs.propagate(graph), start, dtype)


def mapped(blocks: Blocks, start: Tensor, dtype: torch.dtype) -> Tensor:
    """Each node's unit embedding under the map ``start``."""
    z = start.new_empty(len(blocks["degree"]), start.size(1), dtype=dtype)
    for rows in row_blocks(len(z), 1, 2**12):
        inputs = torch.cat([block[rows] for block in blocks.values()], dim=1)
        z[rows] = normalize(inputs.float() @ start)
    return z


def _hop_floors(graph: Graph, view: Blocks) -> dict[str, float]:
    """A few features that neighbours share leave room for their means, which classes often follow.

    Such means are short, so without a floor the principal components would drop them.
    """
    rows = slice(None, None, graph.num_nodes // (16 * SAMPLE_SIZE) + 1)
    own, names = view["features"][rows].float(), [name for name in view if " via " in name]
    if 4 * len(names) * own.size(1) > view["random projection"].size(1):
        return {}
    means = [view[name][rows].float() for name in names]
    products = ((own - own.mean(dim=0))[:, : means[0].size(1)] * means[0]).sum(dim=1)
    if not products.sum() > 3 * products.norm():  # Three standard errors.
        return {}
    sizes = [float(block.square().sum(dim=1).mean()) + 0.01 for block in means]
    return {name: HOP_VARIANCE / size for name, size in zip(names, sizes, strict=True)}


def _smoothness(graph: Graph, view: Blocks) -> float:
    """Near 1 if neighbours have the same structure, as on a ring, and near 0 in a random graph."""
    nodes = torch.randint(graph.num_nodes, (SAMPLE_SIZE,), device=graph.device)
    neighbors = graph.adjacency.spaced_columns(nodes, 1)[:, 0]
    cosines = (view["structure"][nodes] * view["structure"][neighbors]).sum(dim=1)
    typical = float(cosines[neighbors >= 0].float().nanmedian().nan_to_num(0))
    return min(max(typical - 0.85, 0) / 0.1, 1)  # Smoothing brings even a random graph near that.


def _best_shares(sources: list[Tensor], targets: list[Tensor], negatives: list[Tensor]) -> Tensor:
    """Each list has these nodes' rows of each block. The loss is a softmax over the negatives."""
    squares = [
        torch.stack([block.square().sum(dim=1) for block in blocks], dim=1)
        for blocks in (sources, targets, negatives)
    ]
    linked = torch.stack([(a * b).sum(dim=1) for a, b in zip(sources, targets, strict=True)], dim=1)
    unlinked = torch.stack([a @ b.T for a, b in zip(sources, negatives, strict=True)])
    logits = linked.new_zeros(len(sources) + 1).requires_grad_()  # The last sets the temperature.
    optimizer, losses = torch.optim.Adam([logits], lr=0.3, betas=(0.7, 0.9)), linked[:, 0]
    with torch.enable_grad():
        for _ in range(NUM_STEPS):
            shares, scale = logits[:-1].softmax(dim=0), 8 * (logits[-1] / 2).exp()
            source, target, other = ((part @ shares + 1e-4).rsqrt() for part in squares)
            positive = scale * (linked @ shares) * source * target
            negative = torch.tensordot(shares, unlinked, 1) * (scale * source[:, None]) * other
            losses = softplus(negative.logsumexp(dim=1) - positive)
            optimizer.zero_grad()
            (losses.sum() + logits.square().sum() / 4).backward()
            optimizer.step()
    # They count as far as they beat chance. On a ring or a random graph, no mix does.
    gains = (math.log(unlinked.size(2) + 1) - losses.detach()) / CLEAR_GAIN
    gain = ((gains.sum() + FEW_PAIRS) / (len(gains) + FEW_PAIRS)).clamp(0, 1) * (len(gains) > 0)
    return gain * logits.detach()[:-1].softmax(dim=0)
