"""An ordinary table gives the graph of a clean one, or an error that names the cause."""

import gzip

import pandas as pd
import pytest
import torch

from pyg_danrl.data.names import unpack_ids
from pyg_danrl.tables import features, node_index, read_tables

EDGES = "source,target,weight\n007,NA,0.5\nNA,7,2\n7,007,1250\n"
NODES = "id,team,income\n007,red,1200.5\n7,blue,900\nNA,red,\n"


@pytest.fixture
def read(tmp_path):
    def read_texts(edges=EDGES, nodes=None, saved_as="utf-8", **options):
        paths = [tmp_path / "edges.csv", nodes and tmp_path / "nodes.csv"]
        for path, text in zip(paths, (edges, nodes), strict=True):
            if path:
                path.write_bytes(text.encode(saved_as))
        return read_tables(*paths, **options)

    return read_texts


def column(*cells, header="id,value"):
    return "\n".join([header, *map(",".join, zip(["007", "7", "NA"], cells, strict=True))])


def events(*times, sep=","):
    return "\n".join(
        sep.join(row) for row in [("source", "target", "time"), *(("a", "b", t) for t in times)]
    )


def european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "spell",
    [
        str,
        european,
        lambda text: european(text).replace("1250", "1.250").replace("1200", "1\xa0200"),
        lambda text: text.replace("1250", '"1,250"'),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "\ufeff\n" + text.replace("\n", ",\r\n") + ",,,\r\n",
        lambda text: text.replace("id,team", "ID,Team").replace("NA,red,", "NA,RED.,n/a"),
    ],
)
def test_spellings_of_one_table_give_one_graph(read, spell):
    data = read(spell(EDGES), spell(NODES))
    assert unpack_ids(data.table_names.types[0].ids) == ["007", "7", "NA"]
    assert data.edge_index.tolist() == [[0, 2, 1], [2, 1, 0]]
    assert data.edge_weight.tolist() == [0.5, 2, 1250]
    assert data.x.tolist() == [[1200.5, 0, 1], [900, 1, 0], [1050.25, 0, 1]]  # A gap: the median.


def test_the_order_of_rows_and_columns_does_not_matter(read):
    nodes = pd.DataFrame({"team": ["red", "blue", "red"], "Income": [None, 900, 1200.5]})
    nodes.index = pd.Index(["NA", "7", "007"], name="id")
    edges = pd.DataFrame({"target": ["NA"], "source": ["007"]})
    assert read_tables(edges, nodes).x.equal(read(EDGES, NODES).x)


def test_files_may_be_compressed_or_in_another_encoding(read, tmp_path):
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(european(EDGES).encode()))
    assert read_tables(tmp_path / "edges.csv.gz").edge_weight.tolist() == [0.5, 2, 1250]
    with pytest.raises(ValueError, match=r"edges\.csv.*UTF-8.*encoding="):
        read("source,target\nZoë,Al\n", saved_as="cp1252")
    data = read("source,target\nZoë,Al\n", saved_as="cp1252", encoding="cp1252")
    assert node_index(data, "Zoe\u0308").tolist() == [1]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("source,target\n", NODES, "edges.csv has no rows below its header"),
        ("", None, "edges.csv: No columns"),
        ("a,b\nb,c\n", None, r"no column 'source', only \['a', 'b'\]"),
        (EDGES.replace("weight", "count"), None, "weight='count'.*ignore=\\['count'\\]"),
        (EDGES + EDGES, None, "row 5: source 'source' repeats the header"),
        (EDGES + "Total,,9\n", None, "row 5: target '' is empty"),
        (EDGES + "7,NA,-1\n", None, "row 5: weight '-1' must be a number of 0 or more"),
        (EDGES + "7.0,NA,1\n", None, "both '7' and '7.0'"),
        (EDGES + "7,NA,\n", None, "row 5: weight '' must be"),
        (EDGES + "7,07,1\n", NODES, "row 5: target '07' is not in .*allow_unlisted"),
        ("source;target;weight\na;b;1.250\n", None, "row 2: .* two ways: pass decimal="),
        ("source,target,relation\na,b,buys\nb,c,buys\na,c,Buys", None, "'Buys' is also spelt"),
        (events("01/02/2024", "03/02/2024"), None, "row 2: .* two ways: pass date_format="),
        (events("13/02/2024", "02/13/2024"), None, "row 3: .* cannot be read as a date"),
        (events("2024-02-01", ""), None, "row 3: time '' is missing"),
        (EDGES, NODES + "Total,,99\n", "row 5: id 'Total' looks like a row of totals"),
        (EDGES, NODES + "7,red,1\n", "row 5: id '7' is repeated"),
        (EDGES, NODES + "8,red,inf\n", "row 5: income 'inf' is not a finite number"),
        (EDGES, column("31 kg", "40 kg", "52 kg"), "row 2: value '31 kg'.*categorical="),
        (EDGES, column("$5", "$7", "$9"), r"row 2: value '\$5'"),
        (EDGES, column("a", "b", "NA", header="id,label"), "row 4: label 'NA'.*no_label="),
        (EDGES, ",id\n0,007\n1,7\n2,NA\n", "needs a name of its own.*index=False"),
    ],
)
def test_errors_name_the_cause(read, edges, nodes, message):
    with pytest.raises(ValueError, match=message):
        read(edges, nodes)


def test_what_only_a_dataframe_can_hold():
    edges = pd.DataFrame({"source": [1, 2], "target": [2, 1]})
    nodes = pd.DataFrame(
        {"id": [1, 2], "a": pd.array([3, None]), "b": pd.to_timedelta(["1s", "1m"])}
    )
    assert read_tables(edges, nodes).x.tolist() == [[3, 1], [3, 60]]
    with pytest.raises(ValueError, match="'a' holds lists"):
        read_tables(edges, nodes.assign(a=[[1], [2]]))
    with pytest.raises(ValueError, match=r"row 1: source .* has lost digits"):
        read_tables(edges * 1e18)


@pytest.mark.parametrize("option", ["weight", "time", "id", "label", "categorical", "text"])
def test_a_misspelt_column_is_refused(read, option):
    with pytest.raises(ValueError, match="'tema'"):
        read(EDGES, NODES, **{option: "tema"})


def test_options_settle_what_is_ambiguous(read):
    counts = "source;target;Count\na;b;1.250\n"
    assert read(counts, weight="count", decimal=",").edge_weight.item() == 1250
    assert read(counts, weight="count", decimal=".").edge_weight.item() == 1.25
    assert read(counts, ignore="count").edge_weight is None
    assert read(events("02/01/1970"), date_format="%d/%m/%Y").edge_time.item() == 86400
    data = read(EDGES + "7,07,1\n", NODES, allow_unlisted=True)
    assert not data.x[node_index(data, "07")].any()

    labels = column("EU", "", "NA", header="id,label")
    assert read(EDGES, labels, no_label=[]).y.tolist() == [0, -1, 1]
    data = read(EDGES, labels, no_label=["NA"])
    assert data.train_mask.tolist() == [True, False, False]
    assert data.x is None  # The labels must not leak into the features.


@pytest.mark.parametrize(
    "times",
    [
        ("1970-01-02", "1970-01-13T01:00:00+01:00"),
        ("2/1/1970", "13/1/1970"),
        ("1/2/1970 00:00", "1/13/1970 00:00"),
        ("02.01.1970", "13.01.1970"),
        ("2 Jan 1970", "13 Jan 1970"),
        ("86400", "1036800"),
    ],
)
def test_dates_become_seconds(read, times):
    assert read(events(*times)).edge_time.tolist() == [86400, 12 * 86400]


def test_times_keep_their_precision(read):
    stamps = [1_700_000_000_000_000_001, 1_700_000_000_000_000_002]
    assert read(events(*map(str, stamps))).edge_time.tolist() == stamps
    time = pd.to_datetime([1_700_000_000_001, 1_700_000_000_002], unit="ms")
    data = read_tables(pd.DataFrame({"source": 1, "target": 2, "time": time}))
    assert data.edge_time.diff().item() == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize(
    ("cells", "options", "x"),
    [
        (("2nd line", "1st line", "2nd line"), {"categorical": "value"}, [[0, 1], [1, 0], [0, 1]]),
        (("1st line", "2nd line", "sales"), {}, [[1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]]),
        (("2nd", "1st", "2nd"), {}, [[0, 1], [1, 0], [0, 1]]),
        (("10", "20", "10"), {"categorical": ["value"]}, [[1, 0], [0, 1], [1, 0]]),
        (("a|b", "B b", ""), {}, [[1, 1], [0, 2], [0, 0]]),
        (("1970-01-01", "1970-01-03", ""), {}, [[0], [2 * 86400], [86400]]),
    ],
)
def test_each_kind_of_column_becomes_features(read, cells, options, x):
    assert read(EDGES, column(*cells), **options).x.tolist() == x


def test_a_wide_column_is_sparse_and_keeps_its_commonest_words(monkeypatch):
    monkeypatch.setattr(features, "MAX_VALUES", 150)
    nodes = pd.DataFrame({"id": range(200), "bio": [f"own{i} shared{i // 2}" for i in range(200)]})
    x = read_tables(pd.DataFrame({"source": [0], "target": [1]}), nodes).x
    assert x.is_sparse
    assert x.to_dense().sum(dim=0).tolist() == [2] * 100


def test_users_and_items_have_separate_ids():
    log = pd.DataFrame({"user": [1, 10, 2], "item": [2, 2, 1], "act": ["views", "buys", "views"]})
    options = {"source": "user", "target": "item", "relation": "act"}
    with pytest.raises(ValueError, match="bipartite=True"):
        read_tables(log, **options)
    assert read_tables(log, **options, bipartite=False).num_nodes == 3

    items = pd.DataFrame({"item": [2.0, 1.0], "price": [5, 7]})
    data = read_tables(log, {"item": items}, **options)
    assert (data["user"].num_nodes, data["item"].x.tolist()) == (3, [[7], [5]])
    assert data["user", "views", "item"].edge_index.tolist() == [[0, 1], [1, 0]]
    assert data["user", "buys", "item"].edge_index.tolist() == [[2], [1]]


def test_later_tables_keep_the_numbering_and_the_columns():
    edges = pd.DataFrame({"from": ["b", "c"], "to": ["c", "d"], "relation": ["x", "y"]})
    nodes = pd.DataFrame({"id": [*"bcd"], "age": [20, 30, 70], "team": [*"pqr"], "role": [*"mnn"]})
    old = read_tables(edges, nodes, source="from", target="to", label="role")

    edges = pd.DataFrame({"relation": ["y"], "to": ["a"], "from": ["d"]})
    nodes = pd.DataFrame({"role": [*"nl"], "team": [*"ra"], "age": [71, None], "id": [*"da"]})
    new = read_tables(edges, nodes, like=old)
    assert node_index(new, [*"abcd"]).tolist() == [3, 0, 1, 2]
    assert new["node"].x.tolist() == [[0] * 4, [0] * 4, [71, 0, 0, 1], [30, 0, 0, 0]]
    assert new["node"].y.tolist() == [-1, -1, 1, 2]
    assert [new[name].edge_index.tolist() for name in "xy"] == [[[], []], [[2], [3]]]

    with pytest.raises(ValueError, match=r"ignore=\['age'\]"):
        read_tables(edges, nodes.drop(columns="age"), like=old)
    fewer = read_tables(edges, nodes.drop(columns="age"), like=old, ignore="age")
    assert fewer["node"].x[2].equal(torch.tensor([30.0, 0, 0, 1]))
    with pytest.raises(ValueError, match="pass the node table"):
        read_tables(edges, like=old)
    with pytest.raises(ValueError, match="row 1: relation 'z' is not among the model's"):
        read_tables(edges.assign(relation="z"), nodes, like=old)


@pytest.mark.parametrize("twin", ["Old pier", "old pier.", "old\N{NO-BREAK SPACE}pier"])
def test_ids_that_are_spelt_alike_are_two_nodes_only_if_that_is_meant(twin):
    edges = pd.DataFrame({"source": ["old pier", "a"], "target": ["a", twin]})
    with pytest.raises(ValueError, match=r"row 2.*also spelt 'old pier'.*exact_ids=True"):
        read_tables(edges)
    with pytest.raises(ValueError, match="also spelt 'old pier'"):
        read_tables(edges[1:], like=read_tables(edges[:1]))
    assert read_tables(edges, exact_ids=True).num_nodes == 3
    assert read_tables(edges, pd.DataFrame({"id": ["a", "old pier", twin]})).num_nodes == 3
