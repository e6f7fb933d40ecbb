import pytest
import torch
from helpers import users_and_films
from torch_geometric.data import Data

from pyg_danrl.data.changes import read_successor
from pyg_danrl.data.labels import read_labels
from pyg_danrl.data.reader import read_graph


def nodes(count):
    return read_graph(Data(num_nodes=count))


def test_labels_outside_the_mask_are_not_read():
    labels = read_labels(Data(y=torch.tensor([7, torch.nan, 3, -1.5])), nodes(4), [2, 0])
    assert not labels.multi_label
    assert labels.nodes.tolist() == [0, 2]
    assert labels.classes[labels.targets].tolist() == [7, 3]


def test_several_labels_a_node():
    y = torch.tensor([[1, 1], [torch.nan, 5], [0, 1]])
    labels = read_labels(Data(y=y, train_mask=torch.tensor([True, False, True])), nodes(3))
    assert labels.multi_label
    assert labels.targets.dtype == torch.bool
    assert (labels.targets.tolist(), labels.classes.tolist()) == ([[1, 1], [0, 1]], [0, 1])


@pytest.mark.parametrize(
    ("y", "mask", "message"),
    [
        ([0, 1, 0], None, "'data.train_mask' is missing"),
        (None, [0, 1], "'data.y' is missing"),
        ([0, 1], [0, 1], r"shape \[3\]"),
        ([0, -1, 1], [0, 1], "found -1"),
        ([0, 0.5, 1], [0, 1], "found 0.5"),
        ([0, 0, 1], [0, 1], "two classes"),
        ([[0, 2], [1, 0], [0, 0]], [0, 1], "0 or 1.*found 2"),
        ([[0, 1], [0, 1], [0, 0]], [0, 1], "labels differ"),
        ([[0, 1], [0, 1], [0, 0]], [], "labels differ"),
    ],
)
def test_bad_labels_are_refused(y, mask, message):
    with pytest.raises(ValueError, match=message):
        read_labels(Data(y=y), nodes(3), mask)


def test_a_quantity_is_refused_and_many_classes_are_not():
    views = (4 + 2 * torch.randn(1000)).exp().long()
    with pytest.raises(ValueError, match=r"quantity.*bucketize"):
        read_labels(Data(y=views), nodes(1000), range(1000))
    for y in (torch.arange(1000) % 900, 7 * (torch.arange(1000) % 200)):
        read_labels(Data(y=y), nodes(1000), range(1000))


def test_the_labelled_type_is_the_one_with_a_mask():
    data = users_and_films()
    data["user"].y, data["film"].y = torch.arange(40) % 2, torch.arange(25) % 2
    old = read_graph(data)
    with pytest.raises(ValueError, match="One node type must have"):
        read_labels(data, old)
    data["user"].num_nodes, data["user"].y = 42, torch.arange(42) % 2
    data["user"].train_mask = torch.arange(42) >= 39
    labels = read_labels(data, read_successor(data, old, force=False))
    assert (labels.node_type, labels.nodes.tolist()) == ("user", [39, 65, 66])
