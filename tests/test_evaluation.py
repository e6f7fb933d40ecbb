import pytest
import torch
from helpers import dense_adjacency
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from pyg_danrl.evaluation import class_scores, link_scores, split_edges


@pytest.mark.parametrize("keep_connected", [False, True])
def test_the_split_partitions_the_edges(data, keep_connected):
    data.edge_weight = data.edge_index.sum(dim=0) + 1.0
    train, positive, negative = split_edges(data, 0.5, keep_connected=keep_connected)
    whole, held = dense_adjacency(data), dense_adjacency(Data(x=data.x, edge_index=positive))
    torch.testing.assert_close(dense_adjacency(train), whole * (1 - held))
    assert train.is_undirected()
    assert positive.size(1) == negative.unique(dim=1).size(1) == data.num_edges // 4
    assert not whole[tuple(negative)].any()
    assert (negative[0] < negative[1]).all()


def test_components_stay_connected_as_far_as_the_ratio_allows(data):
    def count(ratio):
        train = split_edges(data, ratio, keep_connected=True).train
        return connected_components(dense_adjacency(train).numpy())[0], train.num_edges // 2

    assert count(0.75)[0] == connected_components(dense_adjacency(data).numpy())[0]
    components, kept = count(0.9)
    assert components == 300 - kept


def test_a_nearly_complete_graph_gives_the_non_edges_it_has():
    pairs = torch.triu_indices(6, 6, 1)
    assert split_edges(Data(edge_index=pairs[:, 1:])).negative.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="complete graph"):
        split_edges(Data(edge_index=pairs))


def test_links_are_ranked_by_cosine_and_never_flipped():
    z = torch.tensor([[1.0, 0], [0.1, 0.01], [50, 50]])
    near, far = torch.tensor([[0], [1]]), torch.tensor([[0], [2]])
    assert link_scores(z, near, far) == (1, 1)
    assert link_scores(z, far, near) == (0, 0.5)


def test_class_scores_ignore_scale_and_unlabelled_nodes():
    y = torch.arange(200) % 4
    z = 1e-6 * one_hot(y).float()
    assert class_scores(z, y.where(torch.arange(200) > 20, -1), repeats=2) == (1, 1)
    assert class_scores(torch.randn(200, 4), y, repeats=2).micro_f1 < 0.4


def test_a_train_mask_is_the_split():
    y, train_mask = torch.arange(200) % 2, torch.arange(200) < 60
    z = one_hot(y.where(train_mask, 1 - y)).float()
    assert class_scores(z, y, train_mask=train_mask) == (0, 0)


def test_a_rare_class_is_scored_or_refused_by_name():
    y = (torch.arange(100) < 4).long()
    z = torch.eye(2)[y]
    assert class_scores(z, y, train_mask=[0, 1, *range(50, 60)]) == (1, 1)
    with pytest.raises(ValueError, match=r"two classes.*\[10, 1\].*'ratio'"):
        class_scores(z, y, train_mask=[0, *range(50, 60)])
