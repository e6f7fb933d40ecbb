"""One interface test for every model."""

import pickle

import pytest
import torch
from helpers import dense_adjacency, fitted, messy_graphs, run_loop
from hypothesis import HealthCheck, given, settings
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.nn import training


def test_forward_takes_any_index(build, data):
    model = fitted(build, data)
    z = model()
    assert z.shape == (300, 16)
    for batch in (7, [3, 1, 3], data.train_mask, torch.tensor([[0, 1], [2, 3]]), []):
        torch.testing.assert_close(model(batch), z[batch])
    with pytest.raises(ValueError, match="node 300"):
        model([300])


def test_the_planted_classes_are_recovered(model_type, data):
    model, train = model_type(data, 16).fit(), data.train_mask
    z = model()
    assert model.test(z[train], data.y[train], z[~train], data.y[~train], max_iter=150) > 0.95
    assert repr(model) == f"{model_type.__name__}(300, 16)"


def test_a_messy_edge_list_gives_the_clean_result_and_is_left_alone(build, data):
    one_way = data.edge_index[:, data.edge_index[0] > data.edge_index[1]]
    edges = torch.cat([one_way, one_way[:, :99], torch.arange(9).repeat(2, 1)], dim=1)
    messy = data.clone().update({"edge_index": edges[:, torch.randperm(edges.size(1))]})
    before = messy.clone()
    assert torch.equal(fitted(build, messy)(), fitted(build, data)())
    assert messy.to_dict().keys() == before.to_dict().keys()
    assert all(torch.equal(messy[key], value) for key, value in before)


def test_the_global_generator_decides_and_is_not_reseeded(build, data):
    assert not torch.equal(build(data).fit(1)(), build(data).fit(1)())


def test_edge_weights_change_the_result(build, data):
    plain = fitted(build, data)()
    data.edge_weight = 1 + 9.0 * (data.edge_index.sum(dim=0) % 2)
    assert not torch.allclose(fitted(build, data)(), plain, atol=1e-2)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(messy_graphs())
def test_any_small_graph_trains(build, graph):
    model = build(AttributeEnhancedAdjacency()(graph)).fit(2)
    assert torch.tensor(run_loop(model, model.optimizer(), epochs=1)).isfinite().all()
    assert model().shape == (graph.num_nodes, 16)


@pytest.mark.parametrize(
    ("num_nodes", "edge_index"),
    [
        (66, torch.tensor([range(8), range(1, 9)])),
        (10, None),
        (20, torch.triu_indices(20, 20, 1)),
        (3000, torch.tensor([[0] * 2999, range(1, 3000)])),
        (3, torch.tensor([[0], [1]])),
    ],
    ids=["isolated", "no edges", "complete", "hub", "three nodes"],
)
def test_odd_graphs_train(model_type, num_nodes, edge_index):
    nodes = torch.arange(num_nodes)
    data = Data(
        x=torch.rand(num_nodes, 4), edge_index=edge_index, y=nodes % 2, train_mask=nodes < 2
    )
    model = model_type(data).fit(3)
    assert model().shape == (num_nodes, 128)
    assert model.loss(*model.loader().collate_fn([num_nodes - 1])).isfinite()


def test_the_karate_club_splits_into_its_communities(model_type):
    data = KarateClub()[0]
    nearest = model_type(data).fit().most_similar(torch.arange(34), k=1)[1][:, 0]
    assert (data.y[nearest] == data.y).float().mean() > 0.85


@pytest.mark.parametrize("exclude_edges", [False, True])
def test_most_similar_matches_a_dense_ranking(model_type, data, exclude_edges):
    model, nodes = model_type(data, 16).fit(1).double(), [5, 299, 5]
    z = normalize(model().detach())
    banned = torch.eye(300).bool() | (exclude_edges & dense_adjacency(data).bool())
    expected = (z @ z.T).masked_fill(banned, -torch.inf)[nodes].topk(4)
    found = model.most_similar(nodes, k=4, exclude_edges=exclude_edges)
    torch.testing.assert_close(found, tuple(expected))
    scores, neighbours = model.most_similar(5, k=299, exclude_edges=True)
    assert (scores[-1], neighbours[-1]) == (-torch.inf, -1)


def test_reset_parameters_forgets_the_training(build, data):
    torch.manual_seed(0)
    model = build(data)
    start = model()
    run_loop(model.fit(2), model.optimizer(), epochs=1)
    assert not torch.allclose(model(), start)
    torch.manual_seed(0)
    model.reset_parameters()
    torch.testing.assert_close(model(), start)
    assert model.history == []


@pytest.mark.parametrize("stop", [0, 2])
def test_ctrl_c_leaves_a_usable_model(build, data, monkeypatch, stop):
    def interrupted(*_, **__):
        yield from range(stop)
        raise KeyboardInterrupt

    model = build(data)
    with monkeypatch.context() as patch:
        patch.setattr(training, "tqdm", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit()
    assert model().isfinite().all()
    assert len(model.fit(1).history) == stop + 1


def test_divergence_raises_and_nan_is_never_returned(build, data):
    model = build(data).fit(1)
    batch = next(iter(model.loader(batch_size=8)))
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    for call in (model, model.fit, lambda: model.loss(*batch)):
        with pytest.raises(FloatingPointError, match="learning rate"):
            call()


def test_sparse_gradients_train_like_dense_ones(data):
    for make in (
        lambda **o: DANRLANE(data, 8, tie_context=False, **o),
        lambda **o: MMDW(data, 8, **o),
    ):
        results = []
        for sparse in (False, True):
            torch.manual_seed(0)
            model = make(sparse=sparse)
            results.append(run_loop(model, model.optimizer(), epochs=3))
            assert any(p.grad.is_sparse for p in model.parameters()) == sparse
        assert results[1] == pytest.approx(results[0], rel=0.05)
        assert results[1][-1] < results[1][0]


def test_the_optimizer_follows_schedulers_and_checkpoints(data):
    model = MMDW(data, 8, sparse=True)
    first, second = model.optimizer(), model.optimizer()
    run_loop(model, first, epochs=1)
    second.load_state_dict(first.state_dict())
    torch.optim.lr_scheduler.LambdaLR(second, lambda _: 0)
    before = model()
    run_loop(model, second, epochs=1)
    assert torch.equal(model(), before)
    assert [int(state["step"]) for state in second.state.values()] == [6, 6, 6]


def test_spawned_workers_get_the_sampler_but_not_the_model(data):
    model = DANRLANE(data)
    loader = model.loader(batch_size=150, num_workers=1, multiprocessing_context="spawn")
    assert len(pickle.dumps(loader.collate_fn)) < len(pickle.dumps(model)) / 10
    assert torch.cat([neg_rw[:, 0] for _, neg_rw in loader]).tolist() == list(range(300))


def test_a_step_never_reads_a_value_back(build, data):
    """The meta device has no values, so any round trip to the host would raise."""
    model = build(data).to("meta")
    for batch_size in (4, 300):
        pos_rw, neg_rw = next(iter(model.loader(batch_size=batch_size)))
        assert model.loss(pos_rw.to("meta"), neg_rw.to("meta")).is_meta


@pytest.mark.parametrize(
    "target",
    [
        torch.float64,
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU")),
    ],
    ids=str,
)
def test_models_follow_to(build, data, target, tmp_path):
    model = build(data).to(target).fit(2)
    run_loop(model, model.optimizer(), epochs=1)
    z, like = model(), torch.zeros(1).to(target)
    assert (z.dtype, z.device) == (like.dtype, like.device)
    assert model.most_similar([0], exclude_edges=True)[1].device == like.device
    model.save(tmp_path / "model.pt")
    torch.testing.assert_close(model.load(tmp_path / "model.pt")(), z.cpu(), rtol=0, atol=1e-3)


def test_fit_works_with_gradients_off(build, data):
    with torch.no_grad():
        model = fitted(build, data)
    assert torch.equal(model(), fitted(build, data)())


def test_the_loop_runs_under_autocast(model_type, data):
    model = model_type(data, 16)
    with torch.autocast("cpu", cache_enabled=False):
        losses = run_loop(model, model.optimizer())
    assert losses[-1] < losses[0]
