"""``LinkPredictor`` as a service for users and items."""

import pytest
import torch
from helpers import seeded
from link_helpers import (
    BUYS,
    dense,
    first_ten,
    fit,
    pairs_of,
    purchases,
    recall,
    recall_of,
    shop,
)
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import split_edges

SHAPE = (200, 150)


@pytest.fixture(scope="module")
def split():
    return seeded(split_edges, seeded(shop, num_edges=2000), 0.2)


@pytest.fixture(scope="module")
def model(split):
    return fit(split.train)


@pytest.fixture(scope="module")
def bought(split):
    return dense(split.train[BUYS].edge_index, SHAPE)


def rules_of_thumb(bought, clicks, truth):
    """The better recall of popularity and of item neighbours, for users with these clicks."""
    similarity = normalize(bought.T) @ normalize(bought.T).T
    rules = bought.sum(dim=0).expand_as(clicks), clicks @ similarity
    return max(recall_of(first_ten(scores, clicks), truth) for scores in rules)


def test_it_is_no_worse_than_popularity_and_item_neighbours(model, split, bought):
    assert recall(model, split) >= rules_of_thumb(bought, bought, dense(split.positive, SHAPE))


@pytest.mark.parametrize("count", [1, 3, 10])
def test_visitors_are_served_no_worse_than_by_those_rules(model, bought, count):
    edges = purchases(torch.arange(200).repeat(count))
    clicks = dense(edges, SHAPE)
    truth = dense(purchases(torch.arange(200).repeat(10)), SHAPE) * (1 - clicks)
    items = model.recommend_unseen(None, edges + torch.tensor([[200], [0]]))[1]
    assert not clicks.gather(1, items).any()
    assert recall_of(items, truth) >= rules_of_thumb(bought, clicks, truth)


def test_a_visitor_leaves_no_trace_and_is_answered_alone(model):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    alone = model.recommend_unseen(None, [[200, 200], [3, 13]])
    together = model.recommend_unseen(None, [[200, 200, 201], [3, 13, 4]])
    assert_close(alone, [part[:1] for part in together])
    assert_close(dict(model.state_dict()), before)


def test_a_visitor_can_be_limited_to_some_items(model):
    items = model.recommend_unseen(None, [[200], [3]], 3, [3, 4, 13])[1]
    assert items.tolist() == [[13, 4, -1]]


def test_a_visitor_without_clicks_is_served_by_features():
    data = shop()
    data["user"].x = one_hot(torch.arange(200) % 10) + 0.2 * torch.randn(200, 10)
    items = fit(data).recommend_unseen(torch.eye(10), k=5)[1]
    assert (items % 10 == torch.arange(10)[:, None]).float().mean() > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_new_item_finds_its_audience(seed):
    torch.manual_seed(seed)
    data = shop()
    data["item"].num_nodes = 160  # The last ten have no edges.
    data["item"].x = one_hot(torch.arange(160) % 10) + 0.2 * torch.randn(160, 10)
    pairs = torch.cartesian_prod(torch.arange(200), torch.arange(150, 160)).T
    scores = LinkPredictor(data, 16).fit().predict_link(pairs).view(200, 10)
    assert (scores.topk(10, dim=0).indices % 10 == torch.arange(10)).float().mean() > 0.7


def test_play_counts_that_say_nothing_do_no_harm(model, split):
    data = split.train.clone()
    data[BUYS].edge_weight = (2 * torch.randn(data.num_edges)).exp().ceil()
    assert recall(fit(data), split) > recall(model, split) - 0.03


def test_weights_that_tell_taste_from_accident_help():
    data = shop(num_edges=800)
    accidents = torch.stack([torch.randint(n, (2000,)) for n in SHAPE])
    edges = torch.cat([data[BUYS].edge_index, accidents], dim=1).unique(dim=1)
    liked = dense(data[BUYS].edge_index, SHAPE)[*edges]

    def share_of_genre(weight):
        data[BUYS].edge_index, data[BUYS].edge_weight = edges, weight
        items = fit(data).recommend(k=5)[1]
        return (items % 10 == torch.arange(200)[:, None] % 10).float().mean()

    assert share_of_genre(1 + 9 * liked) > share_of_genre(None) + 0.1


def test_dislikes_never_come_back(model):
    disliked = pairs_of(model.recommend(k=40)[1])
    items = model.recommend(exclude=disliked)[1]
    assert (items >= 0).all()
    assert not dense(disliked, SHAPE).gather(1, items).any()


def test_the_error_for_negative_weights_points_to_exclude():
    data = shop()
    data[BUYS].edge_weight = torch.randn(data.num_edges)
    with pytest.raises(ValueError, match="exclude"):
        LinkPredictor(data)


def test_it_reranks_a_list_for_each_source(model, bought):
    users, lists = [5, 0, 5, 9], [list(range(20)), [149, 7], [], list(range(100, 150))]
    items = model.recommend(users, 4, lists)[1]
    for user, offered, found in zip(users, lists, items.tolist(), strict=True):
        new = [item for item in offered if not bought[user, item]]
        scores = model.predict_link(torch.tensor([[user] * len(new), new], dtype=torch.long))
        expected = [new[place] for place in scores.argsort(descending=True)]
        assert found == [*expected, -1, -1, -1, -1][:4]


def test_ids_count_from_zero_in_each_type(model):
    assert model.recommend()[1].shape == (200, 10)
    assert model.recommend()[1].max() < 150
    with pytest.raises((ValueError, IndexError), match="edge_label_index"):
        model.predict_link([[0], [150]])
