import pytest
import torch
import torch_geometric.transforms as T
from helpers import dense_adjacency, dense_r, users_and_films
from torch.nn.functional import normalize
from torch.utils.data.datapipes.iter import IterableWrapper
from torch_geometric.data import Batch, Data, InMemoryDataset

from pyg_danrl.data.graph import Enhancement
from pyg_danrl.data.reader import read_graph
from pyg_danrl.transforms import AttributeEnhancedAdjacency, EnhancedAdjacency

TRANSFORM = AttributeEnhancedAdjacency(eta=2.0, psi=0.3)


def assert_r_follows(data):
    r = EnhancedAdjacency.from_data(data).to_dense()
    torch.testing.assert_close(r, dense_r(data, 2.0, 0.3).float())


@pytest.mark.parametrize("first", [True, False])
def test_the_training_graph_holds_no_test_edge(data, first):
    split = T.RandomLinkSplit(is_undirected=True, split_labels=True)
    train, _, test = T.Compose([TRANSFORM, split] if first else [split, TRANSFORM])(data)
    edges_only = EnhancedAdjacency.from_data(train).to_dense() - dense_r(data, 0, 0.3)
    assert edges_only[tuple(test.pos_edge_label_index)].abs().max() < 1e-5
    assert_r_follows(train)


@pytest.mark.parametrize("split_labels", [False, True])
@pytest.mark.parametrize("entry", [TRANSFORM, EnhancedAdjacency.from_data])
def test_a_split_of_single_directions_is_refused(data, entry, split_labels):
    train = T.RandomLinkSplit(split_labels=split_labels)(TRANSFORM(data))[0]
    with pytest.raises(ValueError, match=r"ToUndirected.*is_undirected=True"):
        entry(train)


def test_a_split_of_one_way_edges_cannot_leak(data):
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    assert_r_follows(T.RandomLinkSplit()(TRANSFORM(data))[0])


@pytest.mark.parametrize(
    "other",
    [
        T.NormalizeFeatures(),
        T.AddSelfLoops(),
        T.ToUndirected(),
        T.GCNNorm(),
        T.RemoveIsolatedNodes(),
        T.LargestConnectedComponents(),
        T.RandomNodeSplit(num_val=10, num_test=10),
        T.VirtualNode(),
        T.ToDevice("cpu"),
        lambda data: data.subgraph(torch.arange(50, 200)),
        lambda data: Batch.from_data_list([data, data]),
    ],
    ids=lambda other: type(other).__name__,
)
def test_r_follows_other_transforms_in_either_order(data, other):
    assert_r_follows(other(TRANSFORM(data.clone())))
    assert_r_follows(TRANSFORM(other(data)))


def test_as_a_pre_transform(data, tmp_path):
    class Stored(InMemoryDataset):
        processed_file_names = ("data.pt",)

        def process(self):
            self.save([self.pre_transform(data)], self.processed_paths[0])

    dataset = Stored(str(tmp_path), pre_transform=TRANSFORM, log=False)
    dataset.load(dataset.processed_paths[0])
    assert_r_follows(dataset[0])
    with pytest.warns(UserWarning, match="pre_transform"):
        Stored(str(tmp_path), pre_transform=AttributeEnhancedAdjacency())


def test_the_last_transform_decides_and_mixed_settings_are_refused(data):
    mixed = Batch.from_data_list([TRANSFORM(data), AttributeEnhancedAdjacency()(data)])
    with pytest.raises(ValueError, match="one setting"):
        EnhancedAdjacency.from_data(mixed)
    assert_r_follows(TRANSFORM(mixed))
    assert "enhancement" not in data


@pytest.mark.parametrize(
    "settings", [{"eta": -1}, {"psi": float("nan")}, {"top_k": 0}, {"eta": 0, "psi": 0}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        AttributeEnhancedAdjacency(**settings)


@pytest.mark.parametrize("settings", [(0.1, 1 / 3, None), (0, 1e-300, 2**40 + 1)])
def test_the_settings_come_back_exactly_without_float64(data, settings):
    data = AttributeEnhancedAdjacency(*settings)(data)
    assert data.enhancement.dtype == torch.long
    assert read_graph(data).enhancement == Enhancement(*settings)


def test_data_stored_by_release_0_1_still_reads(data):
    data.enhancement = torch.tensor([2.0, 0.3, 0], dtype=torch.float64).repeat(300, 1)
    assert_r_follows(data)


def test_the_functional_name(data):
    (transformed,) = IterableWrapper([data]).attribute_enhanced_adjacency(eta=2.0, psi=0.3)
    assert_r_follows(transformed)


@pytest.mark.parametrize("entry", [TRANSFORM, EnhancedAdjacency.from_data])
def test_r_needs_features(data, entry):
    with pytest.raises(ValueError, match=r"'data.x' is None.*MMDW"):
        entry(Data(edge_index=data.edge_index))


def test_a_hetero_data_works_inside_compose():
    data = users_and_films()
    x = data["film"].x = torch.randn(25, 3)
    edge_types = {"edge_types": data.edge_types[0], "rev_edge_types": ("film", "rev_likes", "user")}
    train = T.Compose([TRANSFORM, T.ToUndirected(), T.RandomLinkSplit(**edge_types)])(data)[0]
    edges = Data(edge_index=train["likes"].edge_index + torch.tensor([[0], [40]]), num_nodes=65)
    cosines = torch.block_diag(torch.zeros(40, 40), normalize(x) @ normalize(x).T)
    expected = 2 * dense_adjacency(edges).float() + 0.3 * cosines
    torch.testing.assert_close(EnhancedAdjacency.from_data(train).to_dense(), expected)
    assert "enhancement" not in data["film"]
