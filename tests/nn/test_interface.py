"""What all four models share."""

import contextlib
import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import (
    dense_adjacency,
    fitted,
    messy_graphs,
    probe,
    run_loop,
    seeded,
    unsupervised,
    users_and_films,
)
from hypothesis import HealthCheck, given, settings
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, progress


@contextlib.contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": float64_default,
}


def test_forward_takes_any_index(build, data):
    model = fitted(build, data, 1)
    z = model()
    assert z.shape == (300, 16)
    for batch in (7, [3, 1, 3], data.train_mask, torch.tensor([[0, 1], [2, 3]]), []):
        torch.testing.assert_close(model(batch), z[batch])
    torch.testing.assert_close(model(data.train_mask.long()), z[:100])
    with pytest.raises(ValueError, match="node 300"):
        model([300])


def test_the_planted_classes_are_recovered(model_type, data):
    model, train = model_type(data, 16).fit(), data.train_mask
    z = model.embeddings()
    assert model.test(z[train], data.y[train], z[~train], data.y[~train], max_iter=150) > 0.95
    assert repr(model) == f"{model_type.__name__}(300, 16)"
    assert repr(model_type.paper(data, 4)) == f"{model_type.__name__}.paper(300, 4)"


def test_a_messy_edge_list_gives_the_clean_result_and_is_left_alone(build, data):
    one_way = data.edge_index[:, data.edge_index[0] > data.edge_index[1]]
    edges = torch.cat([one_way, one_way[:, :99].flip(0), torch.arange(9).repeat(2, 1)], dim=1)
    messy = data.clone().update({"edge_index": edges[:, torch.randperm(edges.size(1))]})
    before = messy.clone()
    assert torch.equal(fitted(build, messy, 1)(), fitted(build, data, 1)())
    assert messy.to_dict().keys() == before.to_dict().keys()
    assert all(torch.equal(messy[key], value) for key, value in before)


def test_the_global_generator_decides_and_is_not_reseeded(build, data):
    assert not torch.equal(build(data).fit(1)(), build(data).fit(1)())


def test_repeated_edges_are_counts(model_type):
    y, pairs = torch.arange(90) % 3, torch.triu_indices(90, 90, 1)
    edges = pairs.repeat_interleave(1 + 19 * (y[pairs[0]] == y[pairs[1]]), dim=1)
    data = Data(edge_index=edges, y=y, train_mask=torch.arange(90) < 6)
    assert probe(model_type(data, 8).fit().embeddings(), y) == 1


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=4)
@given(messy_graphs())
def test_any_small_graph_trains(build, graph):
    graph = AttributeEnhancedAdjacency()(graph)
    model = build(graph, 4).fit(1)
    assert torch.tensor(run_loop(model, model.optimizer(), epochs=1)).isfinite().all()
    assert model.update(graph).embeddings().shape == (graph.num_nodes, 4)
    assert model.embed(graph.x[:1]).shape == (1, 4)


@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize(
    ("num_nodes", "edge_index"),
    [
        (66, torch.tensor([range(8), range(1, 9)])),
        (10, None),
        (20, torch.triu_indices(20, 20, 1)),
        (2000, torch.tensor([[0] * 1999, range(1, 2000)])),
        (3, torch.tensor([[0], [1]])),
    ],
    ids=["isolated", "no edges", "complete", "hub", "three nodes"],
)
def test_odd_graphs_train(model_type, num_nodes, edge_index, features):
    nodes = torch.arange(num_nodes)
    data = Data(edge_index=edge_index, y=nodes % 2, train_mask=nodes < 2, num_nodes=num_nodes)
    if features:
        data = AttributeEnhancedAdjacency()(data.update({"x": torch.rand(num_nodes, 4)}))
    model = model_type(data, 16).fit(1)
    assert model().shape == (num_nodes, 16)
    assert model.loss(*model.sample([num_nodes - 1])).isfinite()
    if model_type is MMDW and (features or edge_index is not None):
        assert model.predict([0, 1]).tolist() == [0, 1]
        assert model.predict_proba().isfinite().all()


def test_the_karate_club_splits_into_its_communities(model_type):
    data = KarateClub()[0]
    models = [model_type(data).fit() for _ in range(8)]  # On 34 nodes, one run says little.
    nearest = torch.stack([model.most_similar(range(34), k=1)[1][:, 0] for model in models])
    assert (data.y[nearest] == data.y).float().mean() > 0.8


@pytest.mark.parametrize("exclude_edges", [False, True])
def test_most_similar_matches_a_dense_ranking(model_type, data, exclude_edges):
    model, nodes = model_type(data, 16).fit(1).double(), [5, 299, 5]
    z = normalize(model().detach())
    banned = torch.eye(300).bool() | (exclude_edges & dense_adjacency(data).bool())
    cosines = (z @ z.T).masked_fill(banned, -torch.inf)[nodes]
    found = model.most_similar(nodes, k=4, exclude_edges=exclude_edges)
    torch.testing.assert_close(found, tuple(cosines.topk(4)))
    found = model.most_similar(nodes, 4, data.train_mask, exclude_edges=exclude_edges)
    torch.testing.assert_close(found, tuple(cosines[:, :100].topk(4)))
    scores, neighbours = model.most_similar(5, k=299, exclude_edges=True)
    assert (scores[-1], neighbours[-1]) == (-torch.inf, -1)


def test_most_similar_takes_vectors(build, data):
    model, vectors = build(data), 9 * torch.randn(2, 16)
    cosines = normalize(vectors) @ normalize(model.embeddings()).T
    torch.testing.assert_close(model.most_similar(vectors, 3), tuple(cosines.topk(3)))
    found = model.most_similar(vectors[0].numpy(), 2, dst_index=[290, 17, 4])[1]
    assert found.tolist() == sorted([290, 17, 4], key=lambda node: -cosines[0, node])[:2]
    with pytest.raises(ValueError, match="size 16"):
        model.most_similar(torch.randn(3))


def test_a_node_with_neither_edges_nor_features_is_like_no_other(build, data):
    data.x[299], data.edge_index = 0, data.edge_index[:, (data.edge_index != 299).all(dim=0)]
    model = fitted(build, AttributeEnhancedAdjacency()(data), 1)
    assert model.most_similar(299, k=2)[1].tolist() == [-1, -1]
    assert 299 not in model.most_similar(0, k=299)[1]


def test_embeddings_are_never_stale(build, data):
    model = build(data)
    assert not model.embeddings().requires_grad
    changes = [
        lambda: run_loop(model, torch.optim.Adam(model.parameters(), 0.01, fused=True), 1),
        lambda: model.fit(1),
        lambda: model.embeddings().zero_(),
        lambda: model.update(data.edge_subgraph(torch.arange(1000))),
        model.double,
        model.reset_parameters,
    ]
    for change in changes:
        model.most_similar(0)
        change()
        z = model().detach()
        torch.testing.assert_close(model.embeddings(), z)
        best = (normalize(z) @ normalize(z)[0])[1:].max()
        torch.testing.assert_close(model.most_similar(0, k=1)[0][0], best)


def test_embeddings_follow_a_solver_that_changes_no_parameter(data):
    model = MMDW.paper(Data(edge_index=data.edge_index), 8, eta=0)
    start = model.embeddings()
    assert not torch.equal(model.fit()(), start)
    assert torch.equal(model.embeddings(), model())


def test_reset_parameters_forgets_the_training(model_type, data):
    model = model_type(data, 16)
    start = model()
    run_loop(model.fit(2), model.optimizer(), epochs=1)
    assert not torch.allclose(model(), start)
    model.reset_parameters()
    torch.testing.assert_close(model(), start)
    assert model.history == []


@pytest.mark.parametrize("stop", [0, 2])
def test_ctrl_c_leaves_a_usable_model(build, data, monkeypatch, stop):
    def interrupted(steps, *_, **__):
        yield from steps[:stop]
        raise KeyboardInterrupt

    model = build(data)
    with monkeypatch.context() as patch:
        patch.setattr(progress, "tqdm", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit()
    assert model().isfinite().all()
    done = len(model.history)
    assert len(model.fit(1).history) == done + 1


def test_divergence_raises_and_nan_is_never_returned(build, data):
    model = build(data).fit(1)
    batch = next(iter(model.loader(batch_size=8)))
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    for call in (model, model.embeddings, model.fit, lambda: model.loss(*batch)):
        with pytest.raises(FloatingPointError, match="learning rate"):
            call()


def test_the_callers_mode_changes_nothing(build, data):
    data, unseen = AttributeEnhancedAdjacency()(data), (data.x[:1], torch.tensor([[300], [0]]))

    def use():
        model = fitted(build, data, 1)
        results = [model.embeddings(), model.embed(*unseen), model.most_similar(0)[0]]
        return model.update(data), [*results, model.embeddings()]

    usual = use()[1]
    for name, mode in MODES.items():
        with mode():
            model, results = use()
        for found, expected in zip(results, usual, strict=True):
            assert found.dtype == expected.dtype, name
            assert name == "float64" or torch.equal(found, expected)  # It draws other numbers.
        model.loss(*model.sample([0, 1])).backward()


def test_a_mode_leaves_no_trace_in_a_loaded_model(build, data, tmp_path):
    saved = fitted(build, AttributeEnhancedAdjacency()(data), 1)
    saved.save(tmp_path / "model")
    with torch.inference_mode(), torch.autocast("cpu"):
        model = saved.load(tmp_path / "model")
        model()
        model.loss(*next(iter(model.loader(batch_size=8))))
    assert torch.equal(model.embeddings(), saved.embeddings())
    model().sum().backward()
    run_loop(model.fit(1), model.optimizer(), epochs=1)


def test_models_train_and_answer_in_any_type(build, data):
    data = AttributeEnhancedAdjacency()(data)
    untrained = build(data)
    expected = seeded(copy.deepcopy(untrained).fit, 1).embeddings()
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        model = seeded(copy.deepcopy(untrained).to(dtype).fit, 1)
        z = model.embeddings()
        assert torch.cosine_similarity(z.float(), expected).mean() > 0.95
        assert z.dtype == model.embed(data.x[:1]).dtype == model.update(data)().dtype == dtype
        assert model.most_similar(0)[1].min() > 0
        if model.kind == "MMDW":
            assert (model.predict() == model.predict_proba().argmax(dim=1)).float().mean() > 0.98


def test_node_types_have_features_of_their_own():
    data = users_and_films()
    data["user"].x, data["film"].x = torch.eye(40), torch.eye(25)
    model = DANRLANE(data.to_homogeneous(), 16).fit(1)
    user, film = model.embed(torch.eye(40)[[3, 3]], node_type=torch.tensor([0, 1]))
    cosines = model.embeddings() @ torch.stack([user, film]).T
    assert cosines[3, 0] > cosines[43, 0]
    assert cosines[43, 1] > cosines[3, 1]
    with pytest.raises(ValueError, match="node_type"):
        model.embed(torch.eye(40)[:1])


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (DANRLANE, "embedding_dim", 1.5),
        (DANRLANE, "embedding_dim", 10**6),
        (DANRLANE, "hidden_channels", 64),
        (DANRLANE, "activation", "gelu"),
        (DANRLANE, "walk_length", 10**6),
        (DANRLANE, "num_negative_samples", 0),
        (DANRLANE, "alpha", -1),
        (DANRLANE, "beta", float("inf")),
        (DANRLANE, "smoothing", 1),
        (DANRLANE, "temperature", 0),
        (DANRLANE, "rank", 0),
        (DANRLANE, "context_size", 99),
        (DANRLANE, "directed", "yes"),
        (MMDW, "embedding_dim", 10**6),
        (MMDW, "t", 10**9),
        (MMDW, "C", 0),
        (MMDW, "lam", float("nan")),
        (MMDW, "eta", -0.1),
        (MMDW, "sparse", "yes"),
    ],
)
def test_an_option_out_of_range_is_refused_before_the_data_is_read(make, name, value):
    with pytest.raises(ValueError, match=f"'{name}' must be .*got {value!r}"):
        make(None, **{name: value})


def test_an_option_that_does_not_apply_is_refused(model_type, data):
    with pytest.raises(TypeError, match="'smoothing'"):
        model_type.paper(data, smoothing=0.5)


def test_queries_from_many_threads_get_their_own_answers(model_type, data, tmp_path):
    """A model that was just loaded has yet to derive what the queries share."""

    def ask(model, number):
        unseen = data.x[number, None], torch.tensor([[300], [number]])
        similar = model.most_similar(number, 3, dst_index=torch.arange(number, 300, 7))
        classes = [model.predict_proba([number])] if model_type is MMDW else []
        return [*similar, model.embed(*unseen), *classes]

    fitted(model_type, data, 1, embedding_dim=8).save(tmp_path / "model")
    alone, shared = (model_type.load(tmp_path / "model") for _ in range(2))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda number: ask(shared, number), range(16)))
    finally:
        sys.setswitchinterval(interval)
    torch.testing.assert_close(answers, [ask(alone, number) for number in range(16)])


def test_a_result_that_the_caller_changes_is_a_copy(build, data):
    model = fitted(build, data, 1)
    calls = [model.embeddings, lambda: model().detach()]
    if model.kind == "MMDW":
        calls += [model.predict, model.predict_proba, lambda: model.classes, lambda: model.labelled]
    for call in calls:
        before = call().clone()
        call().zero_()
        assert torch.equal(call(), before)


def test_the_model_does_not_follow_edits_to_the_data(build, data):
    data = AttributeEnhancedAdjacency()(data)
    model, twin = seeded(build, data), seeded(build, data.clone())
    for tensor in (data.x, data.edge_index, data.y, data.train_mask):
        tensor.zero_()
    assert torch.equal(seeded(model.fit, 1)(), seeded(twin.fit, 1)())


def test_nodes_are_counted_as_pyg_counts_them(model_type, data):
    data = data.update({"x": None, "y": None, "train_mask": None, "pos": torch.rand(305, 2)})
    model = model_type(data, 8, **unsupervised(model_type))
    assert len(model.embeddings()) == data.num_nodes == 305


@pytest.mark.parametrize("sparse", [False, True])
def test_many_rows_have_the_gradients_that_few_have(build, data, sparse):
    model, weights, found = build(data, 8, sparse=sparse).fit(1), torch.randn(300, 8), []
    model.embeddings()
    for model.block_rows in (300, 70):
        model.zero_grad()
        model().mul_(weights).sum().backward()
        used = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        found.append({name: gradient.to_dense() for name, gradient in used.items()})
    assert any(gradient.any() for gradient in found[0].values())
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
    assert torch.equal(model(), model.embeddings())
