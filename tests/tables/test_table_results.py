"""Models answer under the tables' ids, and keep them from day to day."""

import importlib
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import datapipes

from pyg_danrl import DANRLANE, MMDW, LinkPredictor, tables
from pyg_danrl.evaluation import split_edges
from pyg_danrl.tables import read_tables

TEAMS = ["red", "green", "blue"]


def company(size):
    """People who write only to their own team. An id such as "red4" gives the team away."""
    random = np.random.default_rng(0)
    ids = np.array([f"{TEAMS[i % 3]}{i}" for i in range(size)])
    source = np.arange(size).repeat(4)
    target = 3 * random.integers(size // 3, size=len(source)) + source % 3
    people = pd.DataFrame({"id": ids, "floor": np.arange(size) % 3 + random.random(size)})
    people["team"] = team(people["id"]).where(people.index < 30)
    return pd.DataFrame({"source": ids[source], "target": ids[target]}), people


def team(ids):
    return ids.str.rstrip("0123456789")


def shop(num_users):
    """User 100 + u buys the items 100 + i for which i and u are alike modulo 4."""
    user = np.arange(num_users).repeat(5)
    item = 4 * np.random.default_rng(0).integers(10, size=len(user)) + user % 4
    return pd.DataFrame({"user": 100 + user, "item": 100 + item})


def test_embeddings_stay_with_their_ids(tmp_path):
    edges, people = company(60)
    model = DANRLANE(read_tables(edges, people, label="team"), 16).fit(5)
    before = tables.embeddings(model)
    model.save(tmp_path / "model")

    # Tomorrow's newcomers sort first, one person has left, and the rows are in another order.
    edges = pd.concat([edges, pd.DataFrame({"source": "ann", "target": ["red0", "red3"]})])
    people = pd.concat([people, pd.DataFrame({"id": ["ann"], "floor": [0.5]})])
    edges, people = edges[(edges != "blue2").all(axis=1)], people[people["id"] != "blue2"]
    model = DANRLANE.load(tmp_path / "model")
    model.update(read_tables(edges[::-1], people[::-1], like=model))
    after = tables.embeddings(model)
    assert list(after.index) == [*before.index, "ann"]
    assert (before * after).sum(axis=1).drop(["ann", "blue2"]).min() > 0.8
    assert set(team(tables.most_similar(model, "ann", k=3)["similar"])) == {"red"}
    assert tables.embeddings(model, ["ann", "red0"]).equals(after.loc[["ann", "red0"]])
    with pytest.raises(ValueError, match="No node has the id 'bob'"):
        tables.embeddings(model, ["ann", "bob"])

    with pytest.raises(ValueError, match=r"node ids.*like=model"):
        model.update(read_tables(edges, people, label="team"))


def test_classes_come_back_by_name():
    edges, people = company(60)
    model = MMDW(read_tables(edges, people, label="team"), 16).fit()
    found = tables.predict(model)
    assert list(found) == ["id", "team", "probability"]
    assert found["team"].equals(team(found["id"]).rename("team"))

    people.loc[people["team"] == "blue", "team"] = None  # The first class in the alphabet is gone.
    model.update(read_tables(edges, people, like=model))
    assert tables.predict(model, ["red33", "green34"])["team"].tolist() == ["red", "green"]


def test_users_get_items_under_their_own_ids(tmp_path):
    sales = shop(80)
    links = LinkPredictor(read_tables(sales, source="user", target="item", bipartite=True), 16)
    found = tables.recommend(links.fit(), k=2)
    assert list(found) == ["user", "item", "rank", "score"]
    assert found["rank"].tolist() == [1, 2] * 80
    assert found.merge(sales).empty
    assert (found["user"] % 4 == found["item"] % 4).mean() > 0.9
    assert tables.recommend(links, k=2, exclude=found).merge(found, on=["user", "item"]).empty
    few = tables.recommend(links, "100", k=99, among=[101, 102], exclude_edges=False)
    assert sorted(few["item"]) == [101, 102]

    links.save(tmp_path / "links")
    pd.concat([sales, shop(1).assign(user=4)]).to_csv(tmp_path / "sales.csv", index=False)
    links = LinkPredictor.load(tmp_path / "links")
    links.update(read_tables(tmp_path / "sales.csv", like=links))
    assert (tables.recommend(links, 4, k=2)["item"] % 4).tolist() == [0, 0]


@pytest.mark.parametrize("extra", [{}, {"time": range(240)}, {"relation": "mails"}])
def test_ids_survive_a_split(extra):
    data = read_tables(company(60)[0].assign(**extra))
    model = DANRLANE(split_edges(data, ratio=0.2)[0], 8)
    assert tables.node_index(model, "red0").equal(tables.node_index(data, "red0"))
    assert len(tables.embeddings(model.update(data))) == 60


def test_ids_that_no_longer_fit_are_refused():
    data = read_tables(company(60)[0])
    with pytest.raises(ValueError, match=r"has \[30\] nodes, but its tables had \[60\]"):
        DANRLANE(data.subgraph(torch.arange(30)), 8)
    plain = data.clone()
    del plain.table_names
    with pytest.raises(ValueError, match="like=model"):
        DANRLANE(data, 8).update(plain)
    with pytest.raises(ValueError, match="no ids of its own"):
        tables.embeddings(DANRLANE(plain, 8))


def test_written_text_stays_text(tmp_path):
    ids = pd.Index(["=1+1", "@ann", " -2+3", "a=b"], name="id")
    tables.write_csv(pd.DataFrame({"+x": -1.5}, ids), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["id,'+x", "'=1+1,-1.5", "'@ann,-1.5", "' -2+3,-1.5", "a=b,-1.5"]


def test_only_the_tables_need_pandas(monkeypatch):
    # PyG would refuse to register the transform's name a second time.
    monkeypatch.setattr(datapipes, "functional_transform", lambda name: lambda cls: cls)
    with mock.patch.dict(sys.modules, pandas=None):
        for name in [name for name in sys.modules if name.startswith("pyg_danrl")]:
            del sys.modules[name]
        importlib.import_module("pyg_danrl")
        with pytest.raises(ImportError, match="This needs pandas, from the 'tables' extra"):
            importlib.import_module("pyg_danrl.tables")
