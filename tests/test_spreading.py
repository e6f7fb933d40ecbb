import torch
from helpers import accuracy
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

from pyg_danrl import MMDW


def test_components_without_labels_get_the_class_of_others_like_them(data):
    pairs = torch.arange(300, 340).view(-1, 2).T
    data.edge_index = torch.cat([data.edge_index, pairs], dim=1)
    data.y = torch.cat([data.y, torch.full((45,), 2)])  # The last five nodes are isolated.
    data.train_mask = torch.cat([data.train_mask, torch.arange(45) < 6])
    del data.x
    assert MMDW(data, 16).fit().predict(range(300, 345)).tolist() == [2] * 45


def test_equal_label_counts_do_not_even_out_the_classes():
    chances = [[0.03, 0.004, 0.004], [0.004, 0.2, 0.004], [0.004, 0.004, 0.2]]
    y = torch.tensor([0] * 320 + [1] * 40 + [2] * 40)
    data = Data(edge_index=stochastic_blockmodel_graph([320, 40, 40], chances), y=y)
    data.train_mask = (torch.arange(400) >= 280) & (torch.arange(400) % 40 < 10)
    assert accuracy(MMDW(data).fit(), data) > 0.97
