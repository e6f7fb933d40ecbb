"""``LinkPredictor`` on graphs with direction, node types and several relations."""

import pytest
import torch
from helpers import seeded
from link_helpers import BUYS, assert_same, dense, fit, purchases, recall, shop
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import ranking_scores, split_edges

VIEWS = ("user", "views", "item")
BOUGHT = ("item", "rev_buys", "user")


@pytest.fixture(scope="module")
def follows():
    """Random arcs among 200 nodes, most of which are returned."""
    torch.manual_seed(0)
    arcs = torch.randint(200, (2, 700))
    data = Data(edge_index=torch.cat([arcs, arcs[:, :550].flip(0)], dim=1), num_nodes=200)
    split = split_edges(data, 0.1, directed=True)
    return split, fit(split.train, directed=True)


@pytest.fixture(scope="module")
def browsed():
    """Each user views 8 items at random, and buys half of those. Only items have features."""
    torch.manual_seed(0)
    data, views = shop(100, 120), torch.randperm(100 * 120)[:800]
    data[VIEWS].edge_index = torch.stack([views // 120, views % 120])
    data[BUYS].edge_index = data[VIEWS].edge_index[:, :400]
    data["item"].x = torch.randn(120, 4)
    return split_edges(data, 0.2, edge_type=BUYS)


def test_it_suggests_following_back(follows):
    split, model = follows
    assert recall(model, split) > 0.6  # Chance is 0.05.


def test_only_outgoing_arcs_are_left_out(follows):
    split, model = follows
    a, nodes = dense(split.train.edge_index, (200, 200)), model.recommend()[1]
    assert not a.gather(1, nodes).any()
    assert a.T.gather(1, nodes).any()
    back = (a < a.T).nonzero().T
    assert not torch.allclose(model.predict_link(back), model.predict_link(back.flip(0)))


def test_an_excluded_arc_leaves_its_reverse(follows):
    _, model = follows
    nodes = model.recommend([0])[1]
    arc = torch.tensor([[0], [nodes[0, 0]]])
    assert nodes[0, 0] not in model.recommend([0], exclude=arc)[1]
    assert torch.equal(model.recommend([0], exclude=arc.flip(0))[1], nodes)


def test_it_learns_which_way_arcs_point():
    source = torch.randint(120, (700,))
    target = torch.randint(20, (700,)) * 6 + (source + 1) % 6  # Each class points to the next.
    split = split_edges(
        Data(edge_index=torch.stack([source, target]), num_nodes=120), 0.1, directed=True
    )
    model = fit(split.train, directed=True)
    forth, back = (model.predict_link(arcs) for arcs in (split.positive, split.positive.flip(0)))
    assert (forth > back).float().mean() > 0.9


def test_viewed_items_are_found_as_purchases(browsed):
    assert recall(fit(browsed.train, edge_type=BUYS), browsed) > 0.9


def test_edge_type_on_a_plain_data_means_the_same(browsed):
    data = browsed.train.to_homogeneous()
    model = fit(data, edge_type=browsed.train.edge_types.index(BUYS))
    positive = browsed.positive + torch.tensor([[0], [100]])
    assert ranking_scores(model, positive, src_index=range(100)).recall > 0.9


def test_with_several_relations_one_must_be_named(browsed):
    with pytest.raises(ValueError, match="edge_type"):
        LinkPredictor(browsed.train)
    with pytest.raises(ValueError, match="views"):
        LinkPredictor(browsed.train, edge_type=("user", "sells", "item"))


def test_a_relation_of_noise_costs_little():
    split = split_edges(shop(), 0.3)
    noisy = split.train.clone()
    noisy[VIEWS].edge_index = torch.stack([torch.randint(n, (3000,)) for n in (200, 150)])
    assert recall(fit(noisy, edge_type=BUYS), split) > recall(fit(split.train), split) - 0.05


def test_a_reverse_relation_is_no_second_one():
    data = shop(40, 40, 200)
    assert_same(fit(ToUndirected()(data.clone())), fit(data))


def test_naming_the_reverse_relation_recommends_users_to_items():
    data = ToUndirected()(shop(60, 40, 300))
    users = fit(data, edge_type=BOUGHT).recommend()[1]
    assert users.shape == (40, 10)
    assert 40 <= users.max() < 60
    assert not dense(data[BOUGHT].edge_index, (40, 60)).gather(1, users).any()


def test_pygs_split_works_and_its_leaky_form_is_refused():
    data = ToUndirected()(shop(100, 100, 700))
    train, _, test = RandomLinkSplit(0, 0.2, edge_types=BUYS, rev_edge_types=BOUGHT)(data)
    positive = test[BUYS].edge_label_index[:, test[BUYS].edge_label == 1]
    assert ranking_scores(fit(train), positive).recall > 0.5
    with pytest.raises(ValueError, match="rev_edge_types"):
        LinkPredictor(RandomLinkSplit(0, 0.2, edge_types=BUYS)(data)[0])


def test_every_type_can_grow_after_a_save(tmp_path):
    data = shop(100, 100, 700)
    fit(data).save(tmp_path / "model")
    data["user"].num_nodes, data["item"].num_nodes = 101, 101
    fans = torch.arange(10, 100, 10)  # Of genre 0, like the new user and the new item.
    new = torch.stack([fans, torch.full_like(fans, 100)]), torch.tensor([[100] * 3, [0, 10, 20]])
    data[BUYS].edge_index = torch.cat([data[BUYS].edge_index, *new], dim=1)
    items = LinkPredictor.load(tmp_path / "model").update(data).recommend()[1]
    assert items.shape == (101, 10)
    assert (items[100, :5] % 10 == 0).sum() >= 4
    assert 100 in items[0]


def test_in_a_plain_data_users_are_offered_items_and_items_users():
    split = split_edges(shop().to_homogeneous(), 0.2)
    model = fit(split.train)
    nodes = model.recommend()[1]
    assert (nodes[:200] >= 200).all()
    assert ((nodes[200:] >= 0) & (nodes[200:] < 200)).all()
    assert recall(model, split) > 0.5
    assert set(model.recommend([0], 2, dst_index=[1, 2])[1][0].tolist()) == {1, 2}
    with pytest.raises(ValueError, match="type"):
        ranking_scores(model, torch.tensor([[0, 1], [10, 11]]))


def test_type_ids_may_be_any_numbers():
    data = shop(40, 40, 200).to_homogeneous()
    expected = fit(data).recommend()
    data = Data(edge_index=data.edge_index, node_type=1000 * (data.node_type + 1), num_nodes=80)
    assert_close(fit(data).recommend(), expected)


def test_a_bipartite_graph_without_types_gives_honest_probabilities():
    edges = shop().to_homogeneous().edge_index
    model = fit(Data(edge_index=edges, num_nodes=350))
    users = torch.combinations(torch.arange(0, 200, 10)).T  # Of one genre, and never linked.
    assert model.predict_link(users).mean() < 0.01


@pytest.mark.parametrize("form", ["EdgeIndex", "x_s and x_t"])
def test_two_sets_that_both_count_from_zero_are_not_read_as_one(form):
    edges = seeded(purchases, torch.arange(300) % 60, 40)
    if form == "EdgeIndex":
        data = Data(edge_index=EdgeIndex(edges, sparse_size=(60, 40)))
    else:
        data = Data(edge_index=edges, x_s=torch.randn(60, 3), x_t=torch.randn(40, 2))
    with pytest.raises(ValueError, match="HeteroData"):
        LinkPredictor(data)
