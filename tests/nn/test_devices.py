"""Every public call, on the pretend device and on a GPU if there is one."""

import contextlib
import copy
import pickle

import pytest
import torch
from helpers import BUYS, as_events, first, probe, run_loop, seeded, shop
from pretend import pretend_device

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, LinkPredictor, tune


def no_float64():
    return pretend_device(float64=False)


def cuda():
    return contextlib.nullcontext(torch.device("cuda", 0))


NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TASKS = ["link_prediction", "link_ranking", "node_classification"]
KINDS = ["hetero", "events", "directed", "sparse features", "no features"]


def cases(pretend, on_gpu):
    """The pretend device is slow, so it runs only some of the cases."""
    on_gpu = [pytest.param(cuda, case, marks=NO_GPU) for case in on_gpu]
    return [(no_float64, case) for case in pretend] + on_gpu


PLACES = [no_float64, pytest.param(cuda, marks=NO_GPU)]
WAYS = cases(["device"], ["device", "to"])


def on(device, way, make, *args, **options):
    if way == "device":
        return make(*args, device=device, **options)
    return make(*args, **options).to(device)


def assert_close_on_the_whole(found, expected):
    """The inputs are in half precision, which devices round differently."""
    assert (found.cpu() - expected.cpu()).norm() < 0.02 * expected.cpu().norm()


def graph_of_kind(kind, data):
    """The graph, the options that read it, and the type of its labelled nodes."""
    if kind == "hetero":
        return shop(), {}, "user"
    if kind == "events":
        return as_events(data), {}, None
    if kind == "directed":
        edges = data.edge_index[:, torch.rand(data.num_edges) < 0.6]
        weights = 1 + torch.rand(edges.size(1), dtype=torch.float32)
        return data.update({"edge_index": edges, "edge_weight": weights}), {"directed": True}, None
    x = (data.x > 1).float() if kind == "sparse features" else None
    return data.update({"x": x, "num_nodes": 300}), {}, None


@pytest.mark.parametrize(("place", "way"), WAYS)
def test_every_call_stays_on_the_device(build, data, place, way, tmp_path):
    data = AttributeEnhancedAdjacency()(first(data, 120))
    old, unseen = first(data, 110), (data.x[110:], data.edge_index)
    with place() as device:
        model = on(device, way, build, old, 8)
        run_loop(model.fit(1), model.optimizer(), epochs=1)
        assert all(part.is_cpu for part in model.sample(torch.arange(3, device=device)))
        z = model.embeddings()
        results = [z, model([1]), model.embed(*unseen), *model.most_similar(z[:2], dst_index=[3])]
        results += model.most_similar([0], exclude_edges=True)
        if model.kind == "MMDW":
            results += [model.scores(), model.predict(), model.predict_proba([2]), model.classes]
            results += [model.predict_unseen(*unseen), model.predict_unseen(*unseen, proba=True)]
        model.save(tmp_path / "model")
        z = z.cpu()
        results.append(model.update(data).fit(1).embeddings())
        assert {result.device for result in results} == {device}
        model.load_state_dict(model.state_dict())
        model.reset_parameters()
        model = model.cpu()
    assert copy.deepcopy(model).fit(1).embeddings().is_cpu
    assert_close_on_the_whole(model.load(tmp_path / "model")(), z)


@pytest.mark.parametrize(("place", "way"), cases([], ["device", "to"]))
def test_every_call_of_a_link_predictor_stays_on_the_device(data, place, way, tmp_path):
    data, pairs = first(data, 120), torch.randint(110, (2, 50))
    with place() as device:
        model = on(device, way, LinkPredictor, first(data, 110), 8).fit()
        probabilities = model.predict_link(pairs)
        results = [probabilities, *model.recommend([0, 1], 3, [2, 5, 7, 9], exclude=pairs)]
        results += model.recommend_unseen(data.x[110:], data.edge_index, k=3)
        model.save(tmp_path / "model")
        probabilities = probabilities.cpu()
        results += model.update(data).recommend([119])
        assert {result.device for result in results} == {device}
        model = model.cpu()
    assert model.recommend([119])[1].is_cpu
    loaded = LinkPredictor.load(tmp_path / "model")
    assert_close_on_the_whole(loaded.predict_link(pairs), probabilities)


@pytest.mark.parametrize(("place", "kind"), cases(["hetero"], KINDS))
def test_set_up_follows_any_kind_of_graph(model_type, data, place, kind):
    graph, options, node_type = graph_of_kind(kind, data)
    with place() as device:
        graph = graph.to(device)
        model = model_type(graph, 8, **options).fit(1).update(graph)
        z = model.embeddings(node_type)
        assert z.device == model.most_similar(0, node_type=node_type)[1].device == device
        z = z.cpu()
    assert probe(z, torch.arange(len(z)) % 3) > 0.9


@NO_GPU
@pytest.mark.parametrize("way", ["device", "to"])
@pytest.mark.parametrize("kind", KINDS)
def test_links_of_any_kind_of_graph_are_found_on_a_gpu(data, kind, way, tmp_path):
    graph, options, _ = graph_of_kind(kind, data)
    options |= {"edge_type": BUYS} if kind == "hetero" else {}
    model = on("cuda", way, LinkPredictor, graph, 8, **options).fit().update(graph)
    model.save(tmp_path / "model")
    for each in (model, LinkPredictor.load(tmp_path / "model").to("cuda")):
        found = each.recommend(k=3)[1]
        assert found.is_cuda
        assert (found.cpu() % 3 == torch.arange(len(found))[:, None] % 3).float().mean() > 0.8


@NO_GPU
def test_a_graph_that_has_doubled_is_set_up_again_on_a_gpu(model_type, data):
    z = model_type(first(data, 120), 8, device="cuda").fit(1).update(data).embeddings()
    assert z.is_cuda
    assert probe(z.cpu(), data.y) > 0.9


@pytest.mark.parametrize("place", PLACES)
def test_a_loaded_model_with_float64_weights_moves(build, data, place, tmp_path):
    data.edge_weight = 1 + data.edge_index.sum(dim=0).double() / 600
    saved = build(data, 8).fit(1)
    saved.save(tmp_path / "model")
    with place() as device:
        model = saved.load(tmp_path / "model").to(device)
        assert_close_on_the_whole(model.embeddings(), saved.embeddings())
        loader = model.loader(batch_size=8)
        assert model.loss(*next(iter(loader))).device == device
        sampler = pickle.dumps(loader.collate_fn)
    assert pickle.loads(sampler)([0, 1])[0].is_cpu  # As a worker, which has no device.


@pytest.mark.parametrize(("place", "task"), cases(TASKS[-1:], TASKS))
def test_tune_runs_on_the_device(data, place, task):
    with place() as device:
        model = tune(first(data, 120), task, budget=1, embedding_dim=4, device=device)
        assert model().device == device


@pytest.mark.parametrize("place", PLACES)
def test_the_default_device_changes_nothing(build, data, place):
    expected = seeded(build, data, 8).fit(1).embeddings()
    with place() as device:
        torch.set_default_device(device)
        try:
            model = seeded(build, data, 8).fit(1)
            z = model.embeddings()
            loss = model.loss(*next(iter(model.loader(batch_size=8))))
            results = [loss, model([0]), model.embed(data.x[:1]), model.update(data).embeddings()]
        finally:
            torch.set_default_device(None)
    assert torch.equal(z, expected)
    assert all(result.is_cpu for result in results)


@NO_GPU
def test_workers_draw_walks_for_a_model_on_a_gpu(build, data):
    model = build(data, 8).to("cuda")
    start = model.embeddings()
    run_loop(model, model.optimizer(1e-3), epochs=2, num_workers=2)
    assert not torch.equal(model.embeddings(), start)


@NO_GPU
@pytest.mark.parametrize("make", [DANRLANE, MMDW, DANRLANE.paper, MMDW.paper])
def test_a_gpu_learns_as_much_as_the_cpu(make, data):
    on_cpu, on_gpu = (make(data, 16, device=device).fit() for device in ("cpu", "cuda"))
    assert probe(on_gpu.embeddings().cpu(), data.y) > probe(on_cpu.embeddings(), data.y) - 0.05


@NO_GPU
def test_sparse_adam_trains_on_a_gpu(build, data):
    model = build(data, sparse=True).to("cuda")
    start = model.embeddings()
    run_loop(model, torch.optim.SparseAdam(list(model.parameters()), lr=0.01), epochs=2)
    assert not torch.equal(model.fit(1).embeddings(), start)


@NO_GPU
def test_the_loop_runs_under_cuda_autocast(build, data):
    model = build(data, device="cuda")
    with torch.autocast("cuda", cache_enabled=False):
        run_loop(model, model.optimizer(1e-3), epochs=2)
    assert model().isfinite().all()
