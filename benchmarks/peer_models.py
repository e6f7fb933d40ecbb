"""Other embedding methods at 128 dimensions, each with its usual settings."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GAE, GCN, DeepGraphInfomax, GCNConv, Node2Vec
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_danrl.graph import read_graph
from pyg_danrl.walks import RandomWalker

NODE2VEC_WALKS = {"walk_length": 20, "context_size": 10, "walks_per_node": 10}


def optimize(model, loss, epochs: int, lr: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def loop(model, optimizer, batches) -> None:
    for pos_rw, neg_rw in batches:
        optimizer.zero_grad()
        model.loss(pos_rw, neg_rw).backward()
        optimizer.step()


def untrained(data: Data) -> Tensor:
    """128 TF-IDF components, smoothed by ten steps of personalised PageRank."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer

    x = TfidfTransformer().fit_transform(read_graph(data).x)
    z = torch.tensor(TruncatedSVD(min(128, x.shape[1]), n_iter=3).fit_transform(x)).float()
    edge_index = to_undirected(remove_self_loops(data.edge_index)[0])
    return APPNP(K=10, alpha=0.2)(normalize(z - z.mean(dim=0)), edge_index)


def gae(data: Data) -> Tensor:
    """GCN 256–128, 100 epochs."""
    model = GAE(GCN(data.num_features, 256, num_layers=2, out_channels=128, cached=True))
    inputs = data.x, data.edge_index
    optimize(model, lambda: model.recon_loss(model.encode(*inputs), data.edge_index), 100, 0.01)
    return model.encode(*inputs)


class InfomaxEncoder(torch.nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv, self.activation = GCNConv(in_channels, 128, cached=True), torch.nn.PReLU(128)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.activation(self.conv(x, edge_index))


def deep_graph_infomax(data: Data) -> Tensor:
    """One GCN layer, 300 epochs."""
    model = DeepGraphInfomax(
        128,
        InfomaxEncoder(data.num_features),
        summary=lambda z, *_: z.mean(dim=0).sigmoid(),
        corruption=lambda x, edge_index: (x[torch.randperm(len(x))], edge_index),
    )
    optimize(model, lambda: model.loss(*model(data.x, data.edge_index)), 300, 0.001)
    return model(data.x, data.edge_index)[0]


def deepwalk(data: Data) -> Tensor:
    """gensim's skip-gram, for one pass over 10 walks of 80 nodes from each node, window 10."""
    from gensim.models import Word2Vec

    starts = torch.randperm(10 * data.num_nodes) % data.num_nodes
    walks = RandomWalker(read_graph(data).adjacency)(starts, 79).tolist()
    workers = torch.get_num_threads()
    model = Word2Vec(walks, vector_size=128, window=10, sg=1, sample=0, epochs=1, workers=workers)
    return torch.tensor(model.wv.vectors[[model.wv.key_to_index[i] for i in range(len(data.x))]])


def node2vec(data: Data) -> Tensor:
    """The settings of PyG's example, but it stops with the epoch that reaches 750 steps."""
    model = Node2Vec(data.edge_index, 128, num_nodes=data.num_nodes, **NODE2VEC_WALKS)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = model.loader(batch_size=128, shuffle=True)
    for _ in range(math.ceil(750 / len(loader))):
        loop(model, optimizer, loader)
    return model()
