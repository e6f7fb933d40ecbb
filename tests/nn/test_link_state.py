"""A ``LinkPredictor`` in daily use: files, updates, copies, precisions and devices."""

import copy
import pickle

import pytest
import torch
from helpers import seeded
from link_helpers import (
    PAIRS,
    assert_recommends_all_it_can,
    assert_same,
    clustered,
    fit,
    recall,
    resource_allocation,
)
from pretend import pretend_device
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from pyg_danrl import DANRLANE, LinkPredictor
from pyg_danrl.evaluation import link_scores, ranking_scores, split_edges
from pyg_danrl.synthetic import planted_graph


@pytest.fixture(scope="module")
def split():
    return seeded(split_edges, clustered(200), 0.2)


@pytest.fixture(scope="module")
def model(split):
    """Shared, so a test that changes it must take a copy."""
    return fit(split.train)


@pytest.fixture(scope="module")
def small():
    return clustered(40, mean_degree=4, sparse_features=True, num_features=300, signal=0.8)


@pytest.fixture(scope="module")
def usual_answer(small):
    return fit(small).update(small).recommend()


@pytest.fixture
def grown(split):
    """Node 200 is new, and is like node 0."""
    x, edge_index = split.train.x, split.train.edge_index
    new = torch.tensor([[200, 200], [0, 10]])
    return Data(x=torch.cat([x, x[:1]]), edge_index=torch.cat([edge_index, new], dim=1))


@pytest.fixture
def reload(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model")
        return LinkPredictor.load(tmp_path / "model")

    return save_and_load


def test_save_and_load(small, reload, tmp_path):
    model = fit(small)
    loaded = reload(model)
    assert_same(loaded, model)
    assert torch.equal(loaded.recommend()[1], model.recommend()[1])
    assert repr(loaded.explain()) == repr(model.explain())
    with pytest.raises(ValueError, match="LinkPredictor"):
        DANRLANE.load(tmp_path / "model")


def test_a_model_saved_before_its_fit_trains_alike(small, reload):
    unfitted = seeded(LinkPredictor, small, 16)
    loaded = reload(unfitted)
    assert_same(seeded(loaded.fit), seeded(unfitted.fit))


def test_a_model_that_could_not_validate_is_saved(reload):
    model = fit(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=30))
    loaded = reload(model)
    assert_same(loaded, model)
    assert torch.tensor(loaded.explain().recall).isnan()


def test_copies_give_the_same_probabilities(model, split):
    blank = LinkPredictor(split.train, 16)
    blank.load_state_dict(model.state_dict())
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), blank):
        assert_same(other, model)


def test_update_after_load(model, split, grown, reload):
    loaded = reload(model)
    loaded.recommend([0])  # Its indexes must not outlive the update.
    assert_recommends_all_it_can(seeded(loaded.update, grown), grown)
    assert (loaded.recommend([200], k=5)[1] % 10 == 0).sum() >= 4
    assert_same(loaded, seeded(copy.deepcopy(model).update, grown))
    assert recall(loaded.fit(), split) > recall(model, split) - 0.1


def test_update_before_a_fit():
    split = seeded(split_edges, clustered(), 0.2)
    model = LinkPredictor(split.train.subgraph(torch.arange(380)), 16).update(split.train).fit()
    assert_recommends_all_it_can(model, split.train)
    assert recall(model, split) > 1.5 * resource_allocation(split)


def test_updates_with_an_unchanged_graph_do_not_drift(model, split):
    other = copy.deepcopy(model)
    for _ in range(3):
        other.update(split.train)
    before, after = model.recommend()[1], other.recommend()[1]
    assert (before[:, :, None] == after[:, None]).any(dim=2).float().mean() > 0.95


@pytest.mark.parametrize("start", ["20 nodes", "no edges"])
def test_a_small_start_catches_up_with_a_fresh_fit(model, split, start):
    first = split.train.subgraph(torch.arange(20 if start == "20 nodes" else 200))
    if start == "no edges":
        first.edge_index = first.edge_index[:, :0]
    assert recall(fit(first).update(split.train), split) > recall(model, split) - 0.05


def test_update_refuses_another_graph_unless_forced(model, split):
    x, edges, other = split.train.x, split.train.edge_index, copy.deepcopy(model)
    for sign, data in {
        "new edges": Data(x=x, edge_index=split.positive),
        "renumbered": Data(x=x, edge_index=torch.randperm(200)[edges]),
        "unit": Data(x=1000 * x, edge_index=edges),
        "fewer than the model's 200": split.train.subgraph(torch.arange(199)),
        "the 16 features": Data(x=x[:, :3], edge_index=edges),
    }.items():
        with pytest.raises(ValueError, match=sign):
            other.update(data)
    assert_same(other, model)
    meant = Data(x=x, edge_index=split.positive)
    assert_recommends_all_it_can(other.update(meant, force=True), meant)


def test_an_interrupted_update_or_fit_changes_nothing(model, grown):
    class Interrupt(torch.overrides.TorchFunctionMode):
        """Counts torch's calls, and stops the work at one of them."""

        def __init__(self, at=None):
            self.at, self.calls = at, 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            if self.calls == self.at:
                raise KeyboardInterrupt
            return function(*args, **kwargs or {})

    other = copy.deepcopy(model).double()
    for call in (lambda model: model.update(grown), lambda model: model.fit()):
        trial = copy.deepcopy(other)
        with Interrupt() as whole:
            seeded(call, trial)
        with pytest.raises(KeyboardInterrupt), Interrupt(int(0.9 * whole.calls)):
            seeded(call, other)
    assert other.num_nodes == 200
    assert {parameter.dtype for parameter in other.parameters()} == {torch.float64}
    assert_same(other, model)


def test_leaks_are_refused(model, split):
    with pytest.raises(ValueError, match="two directions"):
        LinkPredictor(RandomLinkSplit()(split.train)[0])
    with pytest.raises(ValueError, match="two directions"):
        copy.deepcopy(model).update(RandomLinkSplit()(split.train)[0])
    with pytest.raises(ValueError, match="were trained on"):
        ranking_scores(model, split.train.edge_index[:, :5])


def test_it_remembers_the_edges_that_it_learnt_from(small, reload):
    split = split_edges(small, 0.2)
    model = fit(small).update(split.train)
    blank = LinkPredictor(split.train, 16)
    blank.load_state_dict(model.state_dict())
    for other in (model, reload(model), blank):
        with pytest.raises(ValueError, match="trained on"):
            recall(other, split)


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(small, usual_answer, mode):
    with mode():
        assert_close(fit(small).update(small).recommend(), usual_answer)


def test_float64_as_the_default_type(small):
    torch.set_default_dtype(torch.float64)
    try:
        assert_recommends_all_it_can(fit(small).update(small), small)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_default_device_changes_nothing(small, usual_answer):
    with torch.device("meta"):
        answer = fit(small).update(small).recommend()
    assert_close(answer, usual_answer)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(small, dtype, reload):
    model = fit(small)
    expected = model.predict_link(PAIRS).log()
    assert (model.to(dtype).predict_link(PAIRS).log() - expected).abs().mean() < 0.1
    assert_same(reload(model), model)
    assert_recommends_all_it_can(model.update(small).fit(), small)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}


@pytest.mark.parametrize("way", ["device", "to"])
def test_every_call_stays_on_the_device(small, way, tmp_path):
    with pretend_device(float64=False) as device:
        model = fit(small, device=device) if way == "device" else fit(small).to(device)
        results = [*model.update(small).recommend(exclude=PAIRS[:, :5])]
        results += [*model.recommend([0], 2, [1, 2, 3]), *model.recommend([0], 2, [[1, 2, 3]])]
        results += [*model.recommend_unseen(None, [[40], [0]]), model.predict_link(PAIRS)]
        assert {result.device for result in results} == {device}
        model.save(tmp_path / "model")
        probabilities, model = results[-1].cpu(), model.cpu()
    assert_close(model.predict_link(PAIRS), probabilities, rtol=0.02, atol=1e-5)
    assert_same(LinkPredictor.load(tmp_path / "model"), model)


def test_a_forced_change_of_unit_costs_nothing():
    data = planted_graph(300, num_classes=10, homophily=0.95, mean_degree=3, signal=1)
    train, *pairs = split_edges(data, 0.3)
    model = fit(train)
    before = link_scores(model, *pairs).auc
    train.x = train.x / 1000 + 5
    assert link_scores(model.update(train, force=True), *pairs).auc > before - 0.03 > 0.75
