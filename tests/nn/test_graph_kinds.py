"""The default embedding models on graphs with types, direction and time."""

import pytest
import torch
import torch_geometric.transforms as T
from helpers import BUYS, FOLLOWS, as_events, probe, seeded, shop
from torch.nn.functional import cosine_similarity
from torch_geometric.data import Data, HeteroData, TemporalData

from pyg_danrl import DANRLANE, MMDW

USERS, ITEMS = torch.arange(150) % 3, torch.arange(60) % 3


def test_each_type_has_its_own_ids_in_every_call_also_after_load(model_type, tmp_path):
    model_type(shop(), 16).fit().save(tmp_path / "model")
    model = model_type.load(tmp_path / "model")
    users, items = model.embeddings("user"), model.embeddings("item")
    assert min(probe(users, USERS), probe(items, ITEMS)) > 0.9
    torch.testing.assert_close(model("item", [5, 0]), items[[5, 0]])
    torch.testing.assert_close(model([149], node_type="user"), users[[149]])
    cosines, found = model.most_similar(torch.arange(150), 1, node_type="user", dst_type="item")
    torch.testing.assert_close(cosines[:, 0], cosine_similarity(users, items[found[:, 0]]))
    assert (ITEMS[found[:, 0]] == USERS).float().mean() > 0.9
    with pytest.raises(ValueError, match="node 60"):
        model("item", [60])
    with pytest.raises(ValueError, match=r"one of \['user', 'item'\] \(got 'shop'\)"):
        model.embeddings("shop")
    if model_type is MMDW:
        assert (model.predict() == USERS).float().mean() > 0.9
        torch.testing.assert_close(model.scores(), model.classifier(model()))
    else:
        with pytest.raises(ValueError, match="node type must be one of"):
            model.embeddings()


def test_a_reverse_relation_is_the_same_relation(model_type):
    data = shop()
    del data[FOLLOWS]  # ToUndirected would merge its repeats, and so change the graph.
    plain, both_ways = (seeded(model_type, g, 8) for g in (data, T.ToUndirected()(data.clone())))
    assert torch.equal(plain.embeddings("user"), both_ways.embeddings("user"))


def test_a_type_without_features_does_not_cost_the_others_theirs(model_type):
    data = shop()
    data["item"].x = 4 * torch.eye(2)[torch.arange(60) // 30] + torch.randn(60, 2)
    z = model_type(data, 16).fit().embeddings("item")
    assert probe(z, torch.arange(60) // 30) > 0.9  # The edges say nothing of these two halves.


def test_every_type_grows_and_keeps_its_ids(model_type):
    data = shop()
    old = data.subgraph({"user": torch.arange(141), "item": torch.arange(54)})
    model = model_type(old, 16).fit()
    before = {name: model.embeddings(name) for name in ("user", "item")}
    buys = data[BUYS].edge_index
    unseen = model.embed(None, {BUYS: buys[:, buys[1] < 54]}, node_type="user")
    assert model.test(before["user"], USERS[:141], unseen, USERS[141:]) > 0.85
    model.update(data)
    for (name, z), y in zip(before.items(), (USERS, ITEMS), strict=True):
        kept, new = model.embeddings(name).tensor_split([len(z)])
        assert cosine_similarity(kept, z).mean() > 0.9
        assert model.test(z, y[: len(z)], new, y[len(z) :]) > 0.8
    if model_type is MMDW:
        assert model.labelled.tolist() == list(range(45))
        assert (model.predict() == USERS).float().mean() > 0.9


def test_a_hetero_graph_that_has_doubled_keeps_its_ids(model_type):
    data = shop()
    old = data.subgraph({"user": torch.arange(75), "item": torch.arange(45)})
    model = model_type(old, 16).fit()
    z = model.embeddings("user")
    model.update(data)
    assert model.test(z, USERS[:75], model.embeddings("user"), USERS) > 0.9
    assert probe(model.embeddings("item"), ITEMS) > 0.9


@pytest.mark.parametrize("form", ["hetero", "edge_type"])
def test_a_relation_that_says_nothing_does_not_drown_one_that_does(data, form):
    noise = torch.randint(300, (2, 3 * data.num_edges))
    nodes = {"y": data.y, "train_mask": data.train_mask, "num_nodes": 300}
    if form == "hetero":
        graph = HeteroData(user=nodes)
        graph["user", "knows", "user"].edge_index = data.edge_index
        graph[FOLLOWS].edge_index = noise
    else:
        edges = torch.cat([data.edge_index, noise], dim=1)
        edge_type = (torch.arange(edges.size(1)) >= data.num_edges).long()
        graph = Data(edge_index=edges, edge_type=edge_type, **nodes)
    predicted = torch.stack([MMDW(graph, 16).fit().predict() for _ in range(4)])
    assert (predicted == data.y)[:, 100:].float().mean() > 0.9


def test_only_a_directed_model_tells_incoming_edges_from_outgoing(model_type):
    """Both classes link to the same hubs, one of them in each direction."""
    nodes, y = torch.arange(200).repeat(4), torch.arange(200) % 2
    edges = torch.stack([nodes, 200 + torch.randint(20, nodes.shape)])
    edges = edges.where(nodes % 2 == 0, edges.flip(0))
    labels = torch.cat([y, y[:20]])
    data = Data(edge_index=edges, y=labels, train_mask=torch.arange(220) < 20, num_nodes=220)
    undirected, directed = (model_type(data, 16, directed=d).fit() for d in (False, True))
    assert probe(undirected()[20:200], y[20:]) < 0.7
    assert probe(directed()[20:200], y[20:]) > 0.95
    new = directed.embed(None, torch.tensor([[220, 220, 203, 204], [201, 202, 221, 221]]))
    assert directed.test(directed()[:200], y, new, torch.tensor([0, 1])) == 1


def test_a_log_is_its_edges_and_may_go_on(model_type, data):
    log = as_events(data)
    count = log.num_events * 9 // 10
    labels = {"y": data.y, "train_mask": data.train_mask}

    def events(part):
        return TemporalData(src=log.src[part], dst=log.dst[part], t=log.t[part], **labels)

    model = model_type(events(slice(count)), 16).fit()
    z = model.embeddings()
    assert probe(z, data.y) > 0.9
    with pytest.raises(ValueError, match="only new ones"):
        model.update(events(slice(count, None)))
    assert 0.9 < cosine_similarity(model.update(log).embeddings(), z).mean() < 1 - 1e-4


def test_repeated_events_are_counts():
    y, pairs = torch.arange(60) % 3, torch.triu_indices(60, 60, 1)
    src, dst = pairs.repeat_interleave(1 + 19 * (y[pairs[0]] == y[pairs[1]]), dim=1)
    log = TemporalData(src=src, dst=dst, t=torch.randperm(len(src)))
    assert probe(DANRLANE(log, 8).fit().embeddings(), y) == 1
