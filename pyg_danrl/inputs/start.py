"""The linear map from the blocks to embeddings, with which every encoder starts."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.propagation import Blocks, Inputs, gather
from pyg_danrl.ops.linalg import nearest_rotation, right_singular_vectors
from pyg_danrl.ops.matrix import Dense, inverse, row_blocks

SAMPLE_SIZE = 2048  # Nodes that stand for all in a decomposition.
NUM_EDGES = 512  # Hidden edges that weigh the blocks,
NUM_STEPS = 25  # in so many steps of Adam.
NODES_PER_NEGATIVE = 128  # The larger the graph, the more nodes a true neighbour must outrank.
CLEAR_GAIN = 0.2  # In nats for each edge, over chance.
FEW_PAIRS = 16  # Too few to show that the edges say nothing.
# What says nothing of the links may say all about the classes, so these shares need no evidence.
FEATURE_SHARE = 0.3
STRUCTURE_SHARE = 0.5  # As far as neighbours have the same structure.
COPIED_SHARE = 0.1  # In place of the first, if the features are few.
LEAST_SHARE = 0.005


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
    shares = dict(zip(names, _best_shares(*rows).tolist(), strict=True))
    # To a classifier the projection is noise, so only what exceeds an even share counts.
    shares["random projection"] = 2 * max(shares["random projection"] - 1 / len(names), 0)
    order = STRUCTURE_SHARE * _smoothness(graph, view)
    shares["structure"] += order
    if "features" not in view:  # Nothing else tells the nodes of a small component apart.
        shares["random projection"] += order / 8
    elif not _copied_blocks(view):
        shares["features"] += FEATURE_SHARE
    return {
        name: (share + LEAST_SHARE) * (graph.settings.psi if "features" in name else 1)
        for name, share in shares.items()
    }


def starting_map(
    blocks: Blocks, weights: dict[str, float], dim: int, previous: Tensor | None = None
) -> Tensor:
    """The map from ``gather``'s rows to the principal components of the weighted blocks.

    They are turned to lie as near as they can to the ``previous`` embeddings of the first nodes.
    The random projection has no leading components, so it is added whole. The last coordinates
    are any copied columns, standardised.
    """
    degree, widths = blocks["degree"], [block.size(1) for block in blocks.values()]
    sample = gather(blocks, torch.randperm(len(degree), device=degree.device)[:SAMPLE_SIZE]).float()

    def for_columns(values: dict[str, float]) -> Tensor:
        parts = zip(blocks, widths, strict=True)
        return torch.cat([sample.new_full((width,), values.get(name, 0)) for name, width in parts])

    copied = for_columns(dict.fromkeys(_copied_blocks(blocks), 1)).nonzero()[:, 0]
    start, free = sample.new_zeros(sum(widths), dim), dim - len(copied)
    if len(copied):
        spread = sample[:, copied].std(dim=0, correction=0)
        size = (COPIED_SHARE / len(copied)) ** 0.5
        start[copied, free:] = torch.diag(size * inverse(spread + 0.1 * spread.mean()))

    scales = for_columns(weights | {"random projection": 0}).sqrt()
    used = scales.nonzero()[:, 0]
    axes = right_singular_vectors(Dense((sample * scales)[:, used]), free, iterations=3)
    # The components differ widely in scale, which misleads a head that standardises them.
    mixing = torch.linalg.qr(torch.randn(free, free)).Q.to(axes)
    start[used, :free] = scales[used, None] * axes @ mixing
    if previous is not None:
        nodes = torch.randperm(len(previous), device=previous.device)[: 16 * SAMPLE_SIZE]
        z = normalize(gather(blocks, nodes).float() @ start)
        start = start @ nearest_rotation(z.T @ previous[nodes].float())
    parts = dict(zip(blocks, start.split(widths), strict=True))
    parts["random projection"][:, :free].diagonal().fill_(weights["random projection"] ** 0.5)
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


def _copied_blocks(blocks: Blocks) -> list[str]:
    """A few features and their neighbours' means get coordinates of their own.

    Among the principal components, the many columns of the structure would drown them.
    """
    names = [name for name in blocks if name.startswith("features")]
    width = sum(blocks[name].size(1) for name in names)
    return names if 3 * width <= blocks["random projection"].size(1) else []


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
