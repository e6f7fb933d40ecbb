"""``LinkPredictor`` on a log: it learns from the past, and recommends what comes next."""

import copy

import pytest
import torch
from link_helpers import BUYS, assert_same, dense, first_ten, fit, recall, recall_of
from torch_geometric.data import Data, HeteroData, TemporalData

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import ranking_scores, split_edges

SHAPE = (200, 150)


def events(count, num_users=200, num_items=150):
    """Items come into fashion in the order of their ids. Each user keeps to one of three genres,
    and three events in ten go to its favourite item."""
    user = torch.randint(num_users, (count,))
    newest = torch.linspace(0, num_items // 3 - 1, count)
    age = 6 * torch.empty(count).exponential_()
    item = 3 * ((newest - age).abs().long() % (num_items // 3)) + user % 3
    favourite = torch.randint(num_items, (num_users,))[user]
    return torch.stack([user, item.where(torch.rand(count) > 0.3, favourite)])


def as_log(edges, shape=SHAPE):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = shape
    data[BUYS].edge_index, data[BUYS].time = edges, torch.arange(edges.size(1))
    return data


@pytest.fixture(scope="module")
def log():
    """User 199 has no events."""
    torch.manual_seed(0)
    return events(6000, num_users=199)


@pytest.fixture(scope="module")
def split(log):
    return split_edges(as_log(log), 0.03)


@pytest.fixture(scope="module")
def model(split):
    return fit(split.train)


@pytest.fixture(scope="module")
def messages():
    """A short log among 30 nodes, over six days."""
    torch.manual_seed(0)
    source, target = events(60, 20, 18)
    keep = source != target
    return source[keep] + 10, target[keep] + 10, torch.arange(60)[keep] // 10


def recent_popularity(past):
    weight = 0.5 ** (torch.arange(past.size(1)).flip(0) / 200)
    return past[1].bincount(weight, SHAPE[1]).expand(SHAPE)


def test_it_beats_recent_popularity_and_a_model_without_time(model, split):
    timeless = split.train.clone()
    del timeless[BUYS].time
    past = split.train[BUYS].edge_index
    known = dense(past, SHAPE)
    truth = dense(split.positive, SHAPE) * (1 - known)
    rivals = first_ten(recent_popularity(past), known), fit(timeless).recommend()[1]
    assert recall(model, split) > 1.15 * max(recall_of(items, truth) for items in rivals)


def test_repeats_and_new_targets_are_ranked_together(model, split):
    past = split.train[BUYS].edge_index
    counts = torch.zeros(SHAPE).index_put_(tuple(past), torch.tensor(1.0), accumulate=True)
    items = model.recommend(exclude_edges=False)[1]
    assert 0.1 < (counts.gather(1, items) > 0).float().mean() < 0.9
    assert (items == counts.argmax(dim=1, keepdim=True)).any(dim=1).float().mean() > 0.9
    truth = dense(split.positive, SHAPE)
    rules = [first_ten(s, 0 * counts) for s in (counts, recent_popularity(past))]
    assert recall(model, split, exclude_edges=False) > max(recall_of(r, truth) for r in rules)
    assert not counts.gather(1, model.recommend()[1]).any()


def test_explain_tells_what_the_next_period_gives(model, split):
    assert model.explain().recall == pytest.approx(recall(model, split), rel=0.2)


def test_no_signal_knows_the_future():
    """Random events cannot be predicted, so a recall well above 10 in 150 would be a leak."""
    edges = torch.stack([torch.randint(n, (1500,)) for n in SHAPE])
    explanation = fit(as_log(edges)).explain()
    assert max(explanation.recall, explanation.best_signal_recall) < 0.2


def test_a_source_without_history_gets_what_is_rising(model, split):
    rising = recent_popularity(split.train[BUYS].edge_index)[0].topk(25).indices
    assert torch.isin(model.recommend([199])[1], rising).sum() >= 8


def test_update_follows_the_log(model, log, split, tmp_path):
    fit(as_log(log[:, :4000])).save(tmp_path / "model")
    earlier = LinkPredictor.load(tmp_path / "model")
    stale = recall(earlier, split)
    assert recall(earlier.update(split.train), split) > recall(model, split) - 0.05 > stale


def test_a_sliding_window_trains_the_ranker_again(log):
    def window(start):
        data = as_log(log[:, start : start + 1000])
        data[BUYS].time += start
        return data

    model = fit(window(0))
    explanation = model.explanation
    assert model.update(window(50)).explanation is explanation
    assert model.update(window(600)).explanation is not explanation


def test_update_refuses_the_new_events_alone(model, log):
    today = as_log(log[:, -100:])
    today[BUYS].time += 5900
    with pytest.raises(ValueError, match="only new"):
        copy.deepcopy(model).update(today)


def test_a_later_repeat_is_scored_and_an_earlier_event_is_refused(model, log):
    old = log[:, :50]
    assert ranking_scores(model, old, time=torch.full((50,), 6000), exclude_edges=False).recall > 0
    with pytest.raises(ValueError, match="time"):
        ranking_scores(model, old, time=torch.arange(50), exclude_edges=False)


def test_neither_the_unit_nor_the_origin_nor_the_container_matters(messages):
    source, target, days = messages
    edges, seconds = torch.stack([source, target]), 1_700_000_000 + 86_400 * days
    expected = fit(Data(edge_index=edges, time=days.float(), num_nodes=30), directed=True)
    for data in (
        Data(edge_index=edges, time=seconds.double(), num_nodes=30),
        TemporalData(src=source, dst=target, t=seconds),
    ):
        assert_same(fit(data, directed=True), expected)


def test_bad_times_are_refused(messages):
    source, target, days = messages
    for message, time in {
        "float32": (1_700_000_000 + days).float(),
        "NaN": days.float().index_fill(0, torch.tensor(3), torch.nan),
    }.items():
        with pytest.raises(ValueError, match=message):
            LinkPredictor(TemporalData(src=source, dst=target, t=time))


@pytest.mark.parametrize("count", [1, 5, 30])
def test_a_log_too_short_or_of_one_moment_still_gives_answers(messages, count):
    source, target, days = (part[:count] for part in messages)
    data = Data(edge_index=torch.stack([source, target]), edge_time=days // 3, num_nodes=30)
    probabilities, nodes = fit(data).recommend(exclude_edges=False)
    assert probabilities.isfinite().all()
    assert (nodes >= 0).all()
