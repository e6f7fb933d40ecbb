import os
import socket

import pytest
import torch
import torch.distributed as dist
from helpers import probe
from torch_geometric.data import Data

from pyg_danrl import DANRLANE, distributed
from pyg_danrl.distributed import own_embeddings, own_rows
from pyg_danrl.ops.ranks import Ranks
from pyg_danrl.synthetic import planted_graph

N = 601  # Two ranks get unequal parts.
KINDS = ["dense", "sparse", "featureless", "half empty"]


def make_graph(kind):
    torch.manual_seed(0)
    homophily = 0.7 if kind == "featureless" else 0.45  # Too low to do without the features.
    data = planted_graph(N, homophily=homophily, num_features=200, sparse_features=kind == "sparse")
    if kind == "half empty":  # One rank reads its part as dense, and the other as sparse.
        data.x[N // 2 :] = 0
    return Data(None if kind == "featureless" else data.x, data.edge_index, y=data.y)


def crossing_auc(z, data):
    """Edges between the ranks' parts stand out only if those lie in one space."""
    scores = z[: N // 2] @ z[N // 2 :].T
    source, target = data.edge_index
    crossing = (source < N // 2) & (target >= N // 2)
    linked = scores[source[crossing], target[crossing] - N // 2]
    beaten = torch.searchsorted(scores.flatten().sort().values, linked)
    return float(beaten.float().mean()) / scores.numel()


def check_refusals(rank):
    data = make_graph("dense")
    x = data.x[own_rows(N)]
    with pytest.raises(ValueError, match="own_rows"):
        own_embeddings(data.edge_index, data.x, N)
    with pytest.raises(ValueError, match="disagree on 'x'"):
        own_embeddings(data.edge_index, x if rank else None, N)
    with pytest.raises(ValueError, match="disagree on 'graph'"):
        own_embeddings(data.edge_index[:, rank * 500 :], x, N)
    with pytest.raises(ValueError, match="disagree on 'embedding_dim'"):
        own_embeddings(data.edge_index, x, N, 8 + rank)
    with pytest.raises(ValueError, match="own_rows"):  # Only one rank is wrong, and both say so.
        own_embeddings(data.edge_index, x[rank:], N)
    with pytest.raises(ValueError, match="disagree on 'gamma'"):
        DANRLANE(data, 8, gamma=rank).fit(distributed=True)
    data.edge_weight = torch.ones(data.num_edges).index_fill_(0, torch.tensor([0]), 1 + rank)
    with pytest.raises(ValueError, match="disagree on 'graph'"):
        DANRLANE(data, 8).fit(distributed=True)


def shared_fits(rank):
    data, small = make_graph("dense"), {"hidden_channels": (8,), "walk_length": 4}
    torch.manual_seed(rank)
    models = {
        "default": DANRLANE(data, 32).fit(distributed=True),
        "sparse gradients": DANRLANE(data, 8, sparse=True).fit(10, distributed=True),
        "paper": DANRLANE.paper(data, 8, sparse=True, **small).fit(3, distributed=True),
    }
    torch.manual_seed(0)
    with Ranks(models["paper"]):
        draws = torch.rand(5)
    return {name: model.embeddings() for name, model in models.items()} | {"draws": draws}


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback interface.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    check_refusals(rank)
    results, nodes = shared_fits(rank), torch.arange(N)[own_rows(N)]
    distributed.SAMPLE_ROWS = 2000  # So that the sample leaves some nodes out.
    for kind in KINDS:
        data = make_graph(kind)
        x = None if data.x is None else data.x.index_select(0, nodes)
        torch.manual_seed(rank)
        results[kind] = own_embeddings(data.edge_index, x, N, 32)
    torch.save(results, folder / f"rank{rank}")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.start_processes(run_rank, (folder,), nprocs=2, start_method="forkserver")
    return [torch.load(folder / f"rank{rank}") for rank in (0, 1)]


def test_ranks_with_different_seeds_end_on_one_model(ranks):
    for name in ("default", "sparse gradients", "paper"):
        assert torch.equal(ranks[0][name], ranks[1][name]), name
    data = make_graph("dense")
    assert probe(ranks[0]["default"], data.y) > probe(DANRLANE(data, 32).fit()(), data.y) - 0.02


def test_ranks_with_one_seed_draw_different_numbers(ranks):
    assert (ranks[0]["draws"] != ranks[1]["draws"]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_score_as_one_process_does(ranks, kind):
    data, z = make_graph(kind), torch.cat([results[kind] for results in ranks])
    alone = DANRLANE(data, 32).fit().embeddings()
    assert z.shape == alone.shape
    assert probe(z, data.y) > probe(alone, data.y) - 0.03
    assert crossing_auc(z, data) > crossing_auc(alone, data) - 0.03


def test_it_needs_a_process_group(data):
    with pytest.raises(RuntimeError, match="torchrun"):
        own_rows(N)
    with pytest.raises(RuntimeError, match="torchrun"):
        DANRLANE(data, 8).fit(distributed=True)
