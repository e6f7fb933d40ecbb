"""``embed()`` and ``update()``."""

import contextlib
import copy
import itertools

import pytest
import torch
from helpers import first, fitted, probe, run_loop, seeded, unsupervised
from torch.nn.functional import cosine_similarity
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.synthetic import planted_graph


class Interrupt(TorchFunctionMode):
    """Presses Ctrl-C in torch's call of this number."""

    def __init__(self, call):
        super().__init__()
        self.left = call

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.left -= "grad_enabled" not in str(func)
        if self.left == 0:
            self.left = -1
            raise KeyboardInterrupt
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("source", ["edges", "features", "featureless"])
def test_unseen_nodes_land_among_their_class(model_type, source):
    data = planted_graph(500, num_classes=4, homophily=0.9, num_features=20, signal=0.7)
    data.train_mask, data.num_nodes = torch.arange(500) < 60, 500
    data = data.update({"x": None}) if source == "featureless" else data
    data = data if data.x is None else AttributeEnhancedAdjacency()(data)
    model = model_type(first(data, 400), 16).fit()
    z, x = model.embeddings(), None if data.x is None else data.x[400:]
    unseen = {
        "edges": (torch.randn(100, 20), data.edge_index),
        "features": (x, None),
        "featureless": (None, data.edge_index),
    }[source]
    assert model.test(z, data.y[:400], model.embed(*unseen), data.y[400:]) > 0.9
    assert torch.equal(model(), z)
    if model_type is MMDW:
        predicted = model.predict_unseen(*unseen)
        assert (predicted == data.y[400:]).float().mean() > 0.8
        assert torch.equal(model.predict_unseen(*unseen, proba=True).argmax(dim=1), predicted)


def test_embed_refuses_bad_input(build, data):
    model = build(AttributeEnhancedAdjacency()(data))
    with pytest.raises(ValueError, match=r"num_new_nodes, 12"):
        model.embed(torch.ones(2, 5))
    with pytest.raises(ValueError, match="302"):
        model.embed(data.x[:2], torch.tensor([[0], [302]]))
    with pytest.raises(ValueError, match="300"):  # The new graph's own ids.
        model.embed(data.x[:2], torch.tensor([[0], [1]]))


def test_new_edges_without_weights_get_the_typical_one(build, data):
    data.edge_weight = torch.full((data.num_edges,), 50.0)
    model, unseen = build(data), (data.x[:1], torch.tensor([[300], [5]]))
    assert torch.equal(model.embed(*unseen), model.embed(*unseen, torch.tensor([50.0])))


@pytest.mark.parametrize("features", [False, True])
def test_updates_keep_the_space_also_after_load(model_type, features, tmp_path):
    data = planted_graph(700, homophily=0.75, num_features=30, signal=0.3)
    data.train_mask, data.num_nodes = torch.arange(700) % 7 == 0, 700
    data = AttributeEnhancedAdjacency()(data) if features else data.update({"x": None})
    model = model_type(first(data, 600), 16).fit()
    z = model.embeddings()
    model.save(tmp_path / "model")
    model = model_type.load(tmp_path / "model")
    for count in range(620, 701, 20):
        assert model.update(first(data, count)) is model
    now, fresh = model.embeddings(), model_type(data, 16).fit().embeddings()
    assert cosine_similarity(now[:600], z).mean() > 0.9
    old_y, new_y = data.y[:600], data.y[600:]
    retrained = model.test(fresh[:600], old_y, fresh[600:], new_y)
    assert model.test(z, old_y, now[600:], new_y) >= retrained - 0.03
    assert model.most_similar(699)[1].min() >= 0


def test_an_update_follows_changed_features_and_edges(data):
    model = DANRLANE(data, 16).fit()
    z = model.embeddings()
    swap = torch.tensor([1, 0, *range(2, 300)])
    data.x, data.edge_index = data.x[swap], swap[data.edge_index]
    assert cosine_similarity(model.update(data).embeddings()[:2], z[[1, 0]]).min() > 0.9


@pytest.mark.parametrize("make", [MMDW, MMDW.paper])
def test_an_update_learns_new_labels_and_classes(make, data):
    model = make(data.clone().update({"train_mask": data.train_mask & (data.y > 0)}), 16).fit()
    assert model.update(data).classes.tolist() == [0, 1, 2]
    assert len(model.labelled) == 100
    assert (model.predict()[100:] == data.y[100:]).float().mean() > 0.9


def test_a_graph_that_cannot_follow_is_refused(build, data):
    data = AttributeEnhancedAdjacency()(data)
    model = build(data)
    with pytest.raises(ValueError, match="fewer than the model's 300"):
        model.update(first(data, 299))
    with pytest.raises(ValueError, match="the 12 features"):
        model.update(data.update({"x": data.x[:, :5]}), force=True)


def test_an_interrupted_update_leaves_the_model_as_it_was(build, data):
    data = AttributeEnhancedAdjacency()(data)
    model = fitted(build, first(data, 280), 1)
    z, state = model(), copy.deepcopy(model.state_dict())
    for power in itertools.count(2):
        with contextlib.suppress(KeyboardInterrupt):
            with Interrupt(3**power):
                model.update(data)
            break
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        assert torch.equal(model(), z)
    assert power > 4
    assert len(model()) == 300


def without_features(data):
    return data.update({"x": None, "num_nodes": len(data.y)})


def thinned(data, share):
    """Without this share of the edges, in both directions."""
    edges = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    return data.clone().update({"edge_index": edges[:, torch.rand(edges.size(1)) > share]})


def test_an_unchanged_graph_changes_nothing(build, data):
    model = fitted(build, AttributeEnhancedAdjacency()(data), 1)
    z = model.embeddings()
    torch.testing.assert_close(model.update(data).update(data).embeddings(), z, atol=2e-3, rtol=0)


@pytest.mark.parametrize("features", [False, True])
def test_many_updates_do_not_drift(model_type, data, features):
    data = data if features else without_features(data)
    model = model_type(data, 16).fit(1)
    z = model.embeddings()
    for _ in range(10):
        model.update(thinned(data, 0.05))
    assert cosine_similarity(model.embeddings(), z).mean() > 0.9
    assert cosine_similarity(model.update(data).embeddings(), z).min() > 0.999


@pytest.mark.parametrize("size", [100, 400], ids=["a quarter as large", "as large"])
def test_a_new_component_is_embedded_about_as_in_a_fresh_fit(model_type, size):
    old, new = (planted_graph(count, num_classes=4, homophily=0.85) for count in (400, size))
    edges = torch.cat([old.edge_index, new.edge_index + 400], dim=1)
    data, options = Data(edge_index=edges, num_nodes=400 + size), unsupervised(model_type)
    model = model_type(first(data, 400), 16, **options).fit()
    z = model.embeddings()
    now, fresh = model.update(data).embeddings(), model_type(data, 16, **options).fit().embeddings()
    assert probe(now[400:], new.y) > probe(fresh[400:], new.y) - 0.05
    assert model.test(z, old.y, now[:400], old.y) > model.test(z, old.y, z, old.y) - 0.05


@pytest.mark.parametrize("features", [False, True])
def test_a_start_on_20_nodes_or_no_edges_is_outgrown(model_type, features):
    data = planted_graph(400, num_classes=4, homophily=0.7, num_features=30, signal=0.3)
    data.train_mask = torch.arange(400) % 7 == 0
    data = data if features else without_features(data)

    def score(make):  # In so few dimensions, single runs differ by several points.
        return sum(probe(make().embeddings(), data.y) for _ in range(3)) / 3

    fresh = score(lambda: model_type(data, 16).fit())
    for begun in (first(data, 20), thinned(data, 1)):
        grown = score(lambda begun=begun: model_type(begun, 16).fit(1).update(data))
        assert grown > fresh - 0.05 > 0.8


def test_a_graph_that_grows_little_by_little_is_outgrown_too():
    data = without_features(planted_graph(600, homophily=0.7))
    model = DANRLANE(first(data, 100), 16).fit()
    for count in range(125, 601, 25):
        model.update(first(data, count))
    assert probe(model(), data.y) > probe(DANRLANE(data, 16).fit()(), data.y) - 0.05 > 0.8


def other_graph(kind, data):
    changes = {
        "only the new edges": {"edge_index": torch.randint(300, (2, 100)), "edge_weight": None},
        "renumbered": {"edge_index": torch.randperm(300)[data.edge_index]},
        "features are": {"x": 100 * data.x},
        "weights of its edges": {"edge_weight": torch.full((data.num_edges,), 60.0)},
    }
    return data.clone().update(changes[kind])


def test_another_graph_is_refused_by_its_sign_unless_forced(build, data):
    data = AttributeEnhancedAdjacency()(data)
    model = fitted(build, data, 1)
    z = model.embeddings()
    for sign in ("only the new edges", "renumbered", "features are", "weights of its edges"):
        with pytest.raises(ValueError, match=f"{sign}.*force=True"):
            model.update(other_graph(sign, data))
    assert torch.equal(model.embeddings(), z)
    renumbered = other_graph("renumbered", data)
    model.update(renumbered, force=True).update(renumbered)
    with pytest.raises(ValueError, match="renumbered"):
        model.update(data)


def test_a_forced_change_of_unit_costs_nothing(model_type):
    data = planted_graph(400, num_classes=4, homophily=0.5, num_features=20, signal=0.5)
    data.train_mask, data.edge_weight = torch.arange(400) % 7 == 0, torch.ones(data.num_edges)
    model = seeded(model_type, data, 16).fit()
    before = probe(model.embeddings(), data.y)
    data.x, data.edge_weight = 60 * data.x, 60 * data.edge_weight
    assert probe(model.update(data, force=True).embeddings(), data.y) > before - 0.05


def test_an_optimiser_goes_on_training_after_an_update(model_type, data):
    model = model_type(first(data, 290), 8)
    optimizer = model.optimizer()
    run_loop(model, optimizer, epochs=1)
    before = model.update(data).embeddings()
    run_loop(model, optimizer, epochs=1)
    assert not torch.equal(model.embeddings(), before)


def test_a_model_that_a_loop_trained_is_trained_when_it_is_built_again(model_type, data):
    untrained, model = model_type(data, 8), model_type(data, 8)
    run_loop(model, model.optimizer(), epochs=1)
    assert model.update(data, force=True).history
    assert not untrained.update(data, force=True).history


def test_the_constructors_mask_outlasts_updates_and_files(data, tmp_path):
    own = torch.arange(50, 110)
    MMDW(first(data, 280), 8, train_mask=own).fit(1).save(tmp_path / "model")
    model = MMDW.load(tmp_path / "model")
    assert torch.equal(model.update(data).labelled, own)
    model.update(data, train_mask=torch.arange(50, 120))
    assert torch.equal(model.update(data).labelled, torch.arange(50, 120))
