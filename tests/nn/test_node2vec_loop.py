"""``loader()``, ``sample()`` and ``loss()`` do what the users of ``Node2Vec`` expect."""

import pickle

import pytest
import torch
from helpers import accuracy, dense_adjacency, probe, run_loop, seeded

from pyg_danrl import DANRLANE, MMDW
from pyg_danrl.synthetic import planted_graph

DANRLANES = [DANRLANE, DANRLANE.paper]


def small(make, data, **options):
    return seeded(make, data, 8, hidden_channels=(8,), **options)


def test_walks_start_at_the_batch_and_follow_the_edges(build, data):
    model, batch = build(data, walks_per_node=3), torch.tensor([7, 250, 7, 3])
    pos_rw, neg_rw = model.sample(batch)
    assert torch.equal(pos_rw[:, 0], batch.repeat(3))
    assert torch.equal(neg_rw[:, 0], batch)
    assert dense_adjacency(data)[pos_rw[:, :-1], pos_rw[:, 1:]].all()
    assert len(pos_rw.unique(dim=0)) > len(batch)
    with pytest.raises(ValueError, match="node 300"):
        model.sample([300])


def test_the_loader_gives_what_sample_gives_and_visits_each_node_once(build, data):
    model = build(data)
    batches = iter(model.loader(batch_size=7))
    torch.testing.assert_close(seeded(next, batches), seeded(model.sample, torch.arange(7)))
    starts = torch.cat([pos_rw[:, 0] for pos_rw, _ in model.loader(batch_size=64, shuffle=True)])
    assert starts.tolist() != sorted(starts.tolist()) == list(range(300))


@pytest.mark.parametrize("make", DANRLANES)
def test_the_options_set_the_walks_and_the_negatives(make, data):
    model = small(make, data, walk_length=7, walks_per_node=3, num_negative_samples=4)
    pos_rw, neg_rw = model.sample(torch.arange(50))
    assert (pos_rw.shape, neg_rw.shape) == ((150, 7), (50, 1 + 4))
    assert neg_rw[:, 1:].unique().numel() > 100


@pytest.mark.parametrize("make", DANRLANES)
def test_context_size_is_the_width_of_the_window(make, data):
    """Every step of a walk counts, and a wider window adds pairs."""
    models = [small(make, data, walk_length=6, context_size=size) for size in (3, 4, 6)]
    pos_rw, neg_rw = models[0].sample(torch.arange(100))
    losses = [model.loss_terms(pos_rw, neg_rw)["skip_gram"].item() for model in models]
    assert len(set(losses)) == 3
    pos_rw[:, -1] = pos_rw[:, -1].roll(1)
    assert models[0].loss_terms(pos_rw, neg_rw)["skip_gram"] != losses[0]


@pytest.mark.parametrize("make", [*DANRLANES, MMDW.paper])
def test_the_last_rows_and_columns_of_a_large_batch_count(make, data):
    options = {} if make is MMDW.paper else {"hidden_channels": (8,), "num_negative_samples": 3}
    model = make(data, 8, walks_per_node=1, **options)
    run_loop(model, model.optimizer(), epochs=1)
    pos_rw, neg_rw = model.double().sample(torch.arange(300))
    loss = seeded(model.loss, pos_rw, neg_rw)
    assert seeded(model.loss, pos_rw, neg_rw) == loss
    assert seeded(model.loss, torch.cat([pos_rw[:-50], pos_rw[:50]]), neg_rw) != loss
    neg_rw[-1, -1] = (neg_rw[-1, -1] + 1) % 300
    assert seeded(model.loss, pos_rw, neg_rw) != loss


def test_mmdws_loss_reads_its_walks(data):
    model = MMDW(data, 8, t=3)
    pos_rw, neg_rw = model.sample(torch.arange(300))
    assert pos_rw.shape == (300, 1 + 3)
    loss = seeded(model.loss, pos_rw, neg_rw)
    pos_rw[:, 1:] = pos_rw[:, 1:].roll(1, dims=0)  # Each node gets a walk from another class.
    assert seeded(model.loss, pos_rw, neg_rw) > loss


def test_p_and_q_must_be_one(build, data):
    build(data, 4, p=1, q=1.0)
    for name in "pq":
        with pytest.raises(ValueError, match=rf"'{name}' must be 1 \(got 0.5\)"):
            build(data, **{name: 0.5})


def test_pygs_example_ports_by_changing_the_class(data):
    options = {"walk_length": 20, "context_size": 10, "walks_per_node": 10}
    options |= {"num_negative_samples": 1, "p": 1.0, "q": 1.0, "sparse": True}
    model = DANRLANE(data, embedding_dim=16, **options).to("cpu")
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.01)
    batch = model.sample(range(300))  # The loss varies as much between batches as it falls.
    before = model.loss(*batch).item()
    run_loop(model.train(), optimizer, epochs=4, num_workers=0)
    assert model.loss(*batch) < before
    with torch.no_grad():
        z, train = model.eval()(), data.train_mask
    assert model.test(z[train], data.y[train], z[~train], data.y[~train], max_iter=150) > 0.95


def test_sparse_gradients_train_like_dense_ones(model_type, data):
    def trained(sparse):
        model = seeded(model_type, data, 16, sparse=sparse)
        start, kind = model.embeddings(), torch.optim.SparseAdam if sparse else torch.optim.Adam
        assert isinstance(model.optimizer(), kind)
        run_loop(model, kind(list(model.parameters()), lr=0.01), epochs=2)
        looped = model.embeddings()
        return looped - start, model.fit(1).embeddings() - start

    for sparse, dense in zip(trained(True), trained(False), strict=True):
        assert (sparse - dense).norm() < 0.2 * dense.norm()


def test_a_long_loop_does_no_harm(model_type):
    data = planted_graph(384, num_classes=4, mean_degree=5, num_features=40, signal=0.3)
    data.train_mask = torch.arange(384) < 60
    model, fitted = seeded(model_type, data, 16), seeded(model_type, data, 16).fit()
    run_loop(model, torch.optim.Adam(model.parameters(), lr=0.01), epochs=80)
    assert probe(model(), data.y) > probe(fitted(), data.y) - 0.02
    if model_type is MMDW:
        assert accuracy(model, data) > accuracy(fitted, data) - 0.02


def test_workers_get_the_sampler_but_not_the_model(model_type, data):
    model = model_type(data)
    loader = model.loader(batch_size=150, num_workers=1, multiprocessing_context="forkserver")
    assert len(pickle.dumps(loader.collate_fn)) < len(pickle.dumps(model)) / 10
    assert torch.cat([neg_rw[:, 0] for _, neg_rw in loader]).tolist() == list(range(300))


def test_the_loop_runs_under_autocast(model_type, data):
    model = model_type(data, 16)
    with torch.autocast("cpu", cache_enabled=False):
        losses = run_loop(model, model.optimizer())
    assert losses[-1] < losses[0]
