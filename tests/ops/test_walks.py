import pickle

import pytest
import torch
from helpers import extension
from pretend import pretend_device

from pyg_danrl.nn.mmdw.paper import PaperMMDW
from pyg_danrl.ops import walks
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.walks import NodeSampler, RandomWalker, WalkSampler


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def random_adjacency(density=0.2, weighted=True):
    """Of 30 nodes. The first, the last and one between are isolated."""
    upper = (torch.rand(30, 30) < density).triu(1) * (torch.rand(30, 30) + 0.1 if weighted else 1.0)
    upper[[0, 7, 29]] = upper[:, [0, 7, 29]] = 0
    return upper + upper.T


def shares(draws, count):
    return draws.flatten().bincount(minlength=count) / draws.numel()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("density", [0, 0.05, 0.5])
def test_every_step_is_an_edge_and_isolated_nodes_stay_put(density, weighted):
    a = random_adjacency(density, weighted)
    sampler, connected = WalkSampler(Sparse.from_dense(a), 5, 2, 3, 0.75), a.any(dim=1)
    pos_rw, neg_rw = sampler(range(30))
    assert (a + torch.diag(~connected))[pos_rw[:, :-1], pos_rw[:, 1:]].all()
    assert (pos_rw.shape, pos_rw[:, 0].tolist()) == ((60, 5), 2 * list(range(30)))
    assert neg_rw[:, 0].tolist() == list(range(30))
    assert connected[neg_rw[:, 1:]].all() or not a.any()
    assert sampler.walker(torch.tensor([0, 7, 29]), 2).tolist() == [[0] * 3, [7] * 3, [29] * 3]
    assert [part.shape for part in sampler([])] == [(0, 5), (0, 4)]


@pytest.mark.parametrize("weights", [[100.0, 1.0], [1e-30, 3e-30], [3e38, 1e38], [2.0, 2.0]])
def test_steps_follow_the_weights(weights):
    a = torch.zeros(4, 4)
    a[2, [0, 3]] = torch.tensor(weights)
    found = shares(RandomWalker(Sparse.from_dense(a + a.T))(torch.full((200_000,), 2), 1)[:, 1], 4)
    assert float(found[0] / found[3]) == pytest.approx(weights[0] / weights[1], rel=0.08)


def test_a_light_edge_late_in_a_large_graph_keeps_its_chance():
    n = 500_000  # In float32, n + 0.99 is n + 1.
    value = torch.tensor([99.0, 1.0]).repeat(n)
    walker = RandomWalker(Sparse(2 * torch.arange(n + 1), torch.tensor([0, 1]).repeat(n), value, n))
    steps = walker(torch.full((200_000,), n - 1), 1)[:, 1]
    assert float(steps.float().mean()) == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("scale", [1e-38, 1, 1e38])
def test_nodes_are_drawn_in_proportion(scale):
    weights = torch.tensor([0, 3, 0, 1, 2, 0.0])
    found = shares(NodeSampler(weights * scale)(100_000), 6)
    torch.testing.assert_close(found, weights / 6, rtol=0.03, atol=0)


def test_nodes_without_any_weight_are_drawn_evenly():
    found = shares(NodeSampler(torch.zeros(4))(100_000), 4)
    torch.testing.assert_close(found, torch.full((4,), 0.25), rtol=0.03, atol=0)


@pytest.mark.parametrize("power", [0, 0.75])
def test_negatives_follow_a_power_of_the_degree(power):
    a = random_adjacency()
    negatives = WalkSampler(Sparse.from_dense(a), 2, 1, 10_000, power)(range(30))[1][:, 1:]
    noise = a.sum(dim=1) ** power
    torch.testing.assert_close(shares(negatives, 30), noise / noise.sum(), rtol=0.08, atol=0)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_seed_decides_the_samples_after_pickling_and_from_a_device(weighted):
    def sample(sampler):
        torch.manual_seed(3)
        return [part.tolist() for part in sampler(torch.arange(30))]

    adjacency = Sparse.from_dense(random_adjacency(weighted=weighted))
    sampler = WalkSampler(adjacency, 4, 2, 3, 0.75)
    assert sample(pickle.loads(pickle.dumps(sampler))) == sample(sampler)
    with pretend_device(float64=False) as device:
        moved = WalkSampler(adjacency.to(device), 4, 2, 3, 0.75)
        assert all(part.is_cpu for part in moved([1, 2]))
        assert sample(moved) == sample(sampler)


def test_starts_outside_the_graph_and_walks_of_no_steps_do_not_reach_the_kernel():
    walker = RandomWalker(Sparse.from_dense(random_adjacency(weighted=False)))
    assert walker(torch.tensor([3]), 0).tolist() == [[3]]
    for start in (-1, 30):
        with pytest.raises(IndexError, match="0 to 29"):
            walker(torch.tensor([start]), 2)


@pytest.fixture
def kernel_walks(monkeypatch):
    """What torch-cluster draws. The walker in torch may not take a step."""
    extension("torch_cluster")
    drawn, kernel = [], torch.ops.torch_cluster.random_walk

    def random_walk(*args):
        assert args[-2:] == (1, 1)
        result = kernel(*args)
        drawn.append(result[0])
        return result

    monkeypatch.setattr(torch.ops.torch_cluster, "random_walk", random_walk)
    monkeypatch.delattr(RandomWalker, "_step")
    return drawn


def test_torch_cluster_draws_the_walks_of_every_model(kernel_walks, build, data):
    model = build(data)
    kernel_walks.clear()
    pos_rw, _ = next(iter(model.loader(batch_size=7)))
    assert len(kernel_walks) == 1
    assert torch.equal(pos_rw, kernel_walks.pop())
    model.fit(2)
    assert kernel_walks or isinstance(model, PaperMMDW)  # It multiplies by M, without walks.


def test_both_walkers_take_the_same_steps(monkeypatch):
    extension("torch_cluster")
    walker = RandomWalker(Sparse.from_dense(random_adjacency(weighted=False)))
    start = torch.full((100_000,), 3)
    by_kernel = shares(walker(start, 3)[:, 1:], 30)
    monkeypatch.setattr(walks, "torch_cluster", None)
    torch.testing.assert_close(shares(walker(start, 3)[:, 1:], 30), by_kernel, atol=0.004, rtol=0)
