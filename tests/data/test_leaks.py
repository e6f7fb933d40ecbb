from contextlib import nullcontext

import pytest
import torch
import torch_geometric.transforms as T
from helpers import extension, users_and_films
from torch_geometric.data import Batch, Data
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.utils import dropout_edge, to_undirected

from pyg_danrl.data.reader import read_graph

OPTIONS = [
    {},
    {"split_labels": True},
    {"key": "label"},
    {"key": "label", "split_labels": True},
    {"disjoint_train_ratio": 0.3},
    {"disjoint_train_ratio": 0.3, "split_labels": True},
    {"add_negative_train_samples": False},
    {"neg_sampling_ratio": 2.0},
]
every_split = pytest.mark.parametrize("options", OPTIONS, ids=str)


def undirected(data):
    """Unlike ``ToUndirected``, this also runs where PyG takes the pairs for an edge attribute."""
    return data.clone().update({"edge_index": to_undirected(data.edge_index)})


def one_way(data):
    edges = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_index = edges.where(torch.rand(edges.size(1)) < 0.5, edges.flip(0))
    return data


def sampled(data, **marks):
    """A batch with one-way edges, as PyG's samplers leave it. They need an extension."""
    batch = data.edge_subgraph(torch.rand(data.num_edges) < 0.5)
    return batch.update({"n_id": torch.arange(300), "input_id": torch.arange(8), **marks})


LATER = {
    "nothing": lambda data: data,
    "undirected": undirected,
    "loops": T.AddSelfLoops(),
    "subgraph": lambda data: data.subgraph(torch.arange(20, 300)),
    "batch": lambda data: Batch.from_data_list([data, data]),
}
every_later_step = pytest.mark.parametrize("later", LATER.values(), ids=LATER)


@every_split
@every_later_step
def test_a_split_of_single_directions_is_refused(data, options, later):
    for part in T.RandomLinkSplit(**options)(data):
        with pytest.raises(ValueError, match=r"ToUndirected.*is_undirected=True"):
            read_graph(later(part))


def test_to_undirected_does_not_hide_the_leak(data):
    with pytest.raises(ValueError, match="is_undirected=True"):
        read_graph(T.ToUndirected()(T.RandomLinkSplit()(data)[0]))


@every_split
@pytest.mark.parametrize("later", [LATER["nothing"], undirected])
@pytest.mark.parametrize("is_undirected", [True, False])
def test_a_split_of_repeated_edges_is_refused(data, options, later, is_undirected):
    data = data if is_undirected else one_way(data)
    data.edge_index = data.edge_index.repeat(1, 2)
    for part in T.RandomLinkSplit(is_undirected=is_undirected, **options)(data):
        with pytest.raises(ValueError, match=r"RemoveDuplicatedEdges|is_undirected=True"):
            read_graph(later(part))


def test_the_advice_for_repeats_keeps_the_counts(data):
    data.edge_index = data.edge_index.repeat(1, 2)
    data.edge_weight = torch.ones(data.num_edges)
    train = T.RandomLinkSplit(is_undirected=True)(T.RemoveDuplicatedEdges()(data))[0]
    assert (read_graph(train).adjacency.value == 2).all()


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([[0, 1, 2], [1, 2, 3]], None),
        ([[1, 3, 0], [0, 4, 2]], "directions"),
        ([[0, 0, 1], [1, 1, 2]], "repeats"),
    ],
)
def test_held_out_pairs_that_are_partly_in_the_graph(edges, message):
    pairs = torch.tensor([[0, 4], [1, 2]] if message else [[0, 2], [1, 4]])
    data = Data(
        edge_index=torch.tensor(edges),
        edge_label_index=pairs,
        edge_label=torch.ones(2),
        num_nodes=5,
    )
    with pytest.raises(ValueError, match=message) if message else nullcontext():
        read_graph(data)


@every_split
@pytest.mark.parametrize("is_undirected", [True, False])
def test_a_sound_split_is_accepted(data, options, is_undirected):
    data = T.AddSelfLoops()(data if is_undirected else one_way(data))
    for part in T.RandomLinkSplit(is_undirected=is_undirected, **options)(data):
        for later in LATER.values():
            read_graph(later(part.clone()))


@every_split
def test_a_sound_split_is_accepted_after_sampling(data, options):
    for part in T.RandomLinkSplit(is_undirected=True, **options)(data):
        read_graph(sampled(part, batch_size=8))
        read_graph(part.edge_subgraph(torch.rand(part.num_edges) < 0.5))
        read_graph(part.subgraph(torch.randperm(300)))


def test_sampling_does_not_hide_a_leak(data):
    with pytest.raises(ValueError, match="is_undirected=True"):
        read_graph(sampled(T.RandomLinkSplit()(data)[0], batch_size=8))


@pytest.mark.parametrize("marks", [{}, {"batch_size": 8}])
def test_pairs_that_a_loader_sampled_are_no_split(data, marks):
    data.edge_label_index, data.edge_label = data.edge_index, torch.ones(data.num_edges)
    read_graph(data)
    batch = sampled(data, **marks)
    if not marks:  # A link loader's own pairs.
        batch.edge_label_index, batch.edge_label = data.edge_index[:, :999], torch.ones(999)
    read_graph(batch)


@every_split
def test_a_sound_split_is_accepted_after_pygs_loaders(data, options):
    extension("torch_sparse")
    train = T.RandomLinkSplit(is_undirected=True, **options)(data)[0]
    read_graph(next(iter(NeighborLoader(train, [3, 3], batch_size=64))))
    read_graph(next(iter(LinkNeighborLoader(train, [3], batch_size=512, neg_sampling_ratio=1))))


def test_an_unsplit_directed_graph_may_have_edge_labels(data):
    data.edge_index = dropout_edge(data.edge_index)[0]
    data.edge_label = torch.randint(3, (data.num_edges,))
    read_graph(data)
    data.edge_label_index = data.edge_index
    read_graph(data)


def test_a_sound_split_between_types_is_accepted_after_thinning():
    data = T.ToUndirected()(users_and_films()).to_homogeneous()
    train = T.RandomLinkSplit(is_undirected=True)(data)[0]
    read_graph(train.edge_subgraph(torch.rand(train.num_edges) < 0.5))


def test_renumbered_pairs_that_hit_edges_by_chance_are_no_leak(data):
    for part in T.RandomLinkSplit()(one_way(data)):
        read_graph(part.subgraph(torch.randperm(300)))


def test_a_split_by_hand_that_keeps_directions_together_is_accepted(data):
    edges = dropout_edge(data.edge_index)[0]
    held = edges.sum(dim=0) % 5 == 0
    data.edge_index, data.edge_label_index = edges[:, ~held], edges[:, held]
    data.edge_label = torch.ones(int(held.sum()))
    read_graph(data)


@pytest.mark.parametrize("disjoint_train_ratio", [0.0, 0.3])
def test_a_split_between_types_must_name_the_reverse_relation(disjoint_train_ratio):
    data = T.ToUndirected()(users_and_films())
    forward, reverse = data.edge_types
    options = {"edge_types": forward, "disjoint_train_ratio": disjoint_train_ratio}
    for part in T.RandomLinkSplit(rev_edge_types=reverse, **options)(data):
        read_graph(part.to_homogeneous())
    for part in T.RandomLinkSplit(**options)(data):
        with pytest.raises(ValueError, match="rev_edge_types"):
            read_graph(part.to_homogeneous())


def test_a_sound_split_of_one_way_edges_is_accepted_after_sampling(data):
    train = undirected(T.RandomLinkSplit()(one_way(data))[0])
    read_graph(sampled(train, batch_size=8))


def test_a_directed_graph_with_few_mutual_edges_leaks_those():
    edges = torch.tensor([[0, 1, 2], [1, 0, 3]])
    pairs = torch.tensor([[3, 0, 0, 1, 1], [2, 4, 5, 4, 5]])
    data = Data(edge_index=edges, edge_label_index=pairs, edge_label=torch.ones(5), num_nodes=6)
    with pytest.raises(ValueError, match="directions"):
        read_graph(data)


def shop():
    """Purchases among views, and friendships."""
    data = users_and_films(num_edges=400)
    data["user", "buys", "film"].edge_index = data["likes"].edge_index[:, :150]
    data["user", "knows", "user"].edge_index = torch.randint(40, (2, 200))
    return T.ToUndirected()(data)


BUYS, BOUGHT, KNOWS = (
    ("user", "buys", "film"),
    ("film", "rev_buys", "user"),
    ("user", "knows", "user"),
)


@every_split
def test_sound_splits_of_a_hetero_data_are_accepted(options):
    for split in (
        T.RandomLinkSplit(edge_types=BUYS, rev_edge_types=BOUGHT, **options),
        T.RandomLinkSplit(edge_types=BOUGHT, rev_edge_types=BUYS, **options),
        T.RandomLinkSplit(edge_types=KNOWS, is_undirected=True, **options),
    ):
        for part in split(shop()):
            assert len(read_graph(part).relations) == 3


@pytest.mark.parametrize("name", ["rev_buys", "bought by"])
@pytest.mark.parametrize("sides", [[0], [1], [0, 1]])
def test_a_hetero_split_must_take_the_reverse_along(name, sides):
    data, keys = shop(), [BUYS, ("film", name, "user")]
    del data[BOUGHT]
    data[keys[1]].edge_index = data[BUYS].edge_index.flip(0)
    for part in T.RandomLinkSplit(edge_types=[keys[side] for side in sides])(data):
        with pytest.raises(ValueError, match="rev_edge_types"):
            read_graph(part)


def test_single_directions_may_be_split_only_if_direction_matters(data):
    for whole, options in ((data, {}), (shop(), {"edge_types": KNOWS})):
        for part in T.RandomLinkSplit(**options)(whole):
            read_graph(part, directed=True)
            with pytest.raises(ValueError, match="directed=True"):
                read_graph(part)


def test_repeats_leak_in_a_directed_split_too(data):
    data.edge_index = data.edge_index.repeat(1, 2)
    with pytest.raises(ValueError, match="repeats"):
        read_graph(T.RandomLinkSplit()(data)[0], directed=True)


@pytest.mark.parametrize("mutual", [1.0, 0.7])
def test_a_whole_graph_may_have_supervision_pairs_of_its_own(data, mutual):
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges) < mutual]
    data.edge_label_index = data.edge_index[:, torch.rand(data.num_edges) < 0.4]
    data.edge_label = torch.ones(data.edge_label_index.size(1))
    read_graph(data)
