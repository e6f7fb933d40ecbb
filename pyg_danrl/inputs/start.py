"""The linear map from the blocks to embeddings, with which every encoder starts."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.propagation import Blocks, Inputs, gather
from pyg_danrl.ops.linalg import nearest_rotation, right_singular_vectors
from pyg_danrl.ops.matrix import Dense, row_blocks

SAMPLE_SIZE = 2048  # Nodes that stand for all in a decomposition.
NUM_EDGES = 512  # Hidden edges that weigh the blocks.
NODES_PER_NEGATIVE = 128  # The larger the graph, the more nodes a true neighbour must outrank.
FLOOR = 0.2
HOPFLOOR = 0.01
ITERS = 2
STEPS = 25
LOCAL = 1.0
DROP = ()


def hidden_edges(graph: Graph, inputs: Inputs) -> Tensor:
    """The holdout edges, each once."""
    edges = graph.adjacency
    hidden = edges.filter(inputs.holdout.hides(edges))
    pairs = torch.stack([hidden.row, hidden.col])
    return pairs[:, pairs[0] < pairs[1]]


def block_weights(graph: Graph, view: Blocks, hidden: Tensor) -> dict[str, float]:
    """The shares of the blocks at which cosine best ranks the ``hidden`` edges in the ``view``."""
    n, device = graph.num_nodes, graph.device
    names = [name for name in view if name != "log degrees" and not any(name.endswith(d) for d in DROP)]
    pairs = hidden[:, torch.randperm(hidden.size(1), device=device)[:NUM_EDGES]]
    pairs = torch.cat([pairs, pairs.flip(0)], dim=1)[:, : 2 * NUM_EDGES]
    negatives = torch.randint(n, (min(max(n // NODES_PER_NEGATIVE, 32), 1024),), device=device)
    rows = [[view[name][nodes].float() for name in names] for nodes in (*pairs, negatives)]
    squares = [torch.stack([block.square().sum(dim=1) for block in part], dim=1) for part in rows]
    linked = torch.stack([(a * b).sum(dim=1) for a, b in zip(*rows[:2], strict=True)], dim=1)
    unlinked = torch.stack([a @ b.T for a, b in zip(*rows[::2], strict=True)])

    logits = linked.new_zeros(len(names) + 1).requires_grad_()
    optimizer = torch.optim.Adam([logits], lr=0.3, betas=(0.7, 0.9))
    with torch.enable_grad():
        for _ in range(STEPS if pairs.numel() else 0):
            weights, scale = logits[:-1].softmax(dim=0), 8 * (logits[-1] / 3).exp()
            source, target, other = ((part @ weights + 1e-4).rsqrt() for part in squares)
            positive = scale * (linked @ weights) * source * target
            negative = torch.tensordot(weights, unlinked, 1) * (scale * source[:, None]) * other
            loss = softplus(negative.logsumexp(dim=1) - positive).sum() + logits.square().sum() / 4
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    shares = dict(zip(names, logits.detach()[:-1].softmax(dim=0).tolist(), strict=True))
    # Features that say nothing of the links may say all about the classes.
    own = "features" if "features" in shares else "structure"
    for name in names:
        if own in name:
            shares[name] += FLOOR if name == own else HOPFLOOR
            shares[name] *= graph.settings.psi if own == "features" else 1
    shares["random projection"] = LOCAL * shares.get("random projection", 0)
    return shares


def starting_map(blocks: Blocks, weights: dict[str, float], dim: int) -> Tensor:
    """The map from ``gather``'s rows to the principal components of the weighted blocks."""
    degree = blocks["degree"]
    sample = gather(blocks, torch.randperm(len(degree), device=degree.device)[:SAMPLE_SIZE]).float()
    roots = {name: weights.get(name, 0) ** 0.5 for name in blocks}
    added = roots["random projection"]
    roots["random projection"] = 0
    scales = torch.cat([sample.new_full(blocks[name].shape[1:], root) for name, root in roots.items()])
    used = scales.nonzero()[:, 0]
    start = sample.new_zeros(len(scales), dim)
    start[used] = scales[used, None] * right_singular_vectors(Dense((sample * scales)[:, used]), dim, ITERS)
    # Principal components differ widely in scale, which misleads a head that standardises them.
    start = start @ torch.linalg.qr(torch.randn(dim, dim)).Q.to(start)
    parts = dict(zip(blocks, start.split([b.size(1) for b in blocks.values()]), strict=True))
    parts["random projection"].diagonal().fill_(added)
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
