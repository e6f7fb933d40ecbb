"""Runs the examples, and the code in the README and the docs."""

import importlib
import os
import re
import runpy
import shutil
import socket
import sys
import urllib.request
from functools import partial
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
import torch.distributed as dist
import torch_geometric.datasets

from pyg_danrl.nn.danrlane.paper import PaperDANRLANE
from pyg_danrl.ops import walks

matplotlib.use("agg")

PROJECT = Path(__file__).parents[1]
EXAMPLES = PROJECT / "examples"
PAGES = [
    page
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)  # Every library's download starts here.
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    planetoid = importlib.import_module("planetoid")
    generate = planetoid.generate

    def run_example(name, *arguments, **size):
        monkeypatch.setattr(planetoid, "generate", partial(generate, **size))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def scores(name, output):
    return [float(score) for score in re.findall(rf"{name} (\d\.\d+)", output)]


def test_the_link_example_beats_its_heuristic_offline(run):
    output = run("planetoid_lp.py")
    assert "could not be downloaded" in output
    assert "On a generated graph" in output
    assert "paper" not in output
    assert ("walks from torch-cluster" in output) == bool(walks.torch_cluster)
    assert scores("AUC", output)[0] > 0.95
    ours, heuristic = scores("recall@10", output)
    assert ours > 1.2 * heuristic > 0.3


def test_the_paper_model_is_printed_beside_the_default(run, monkeypatch):
    monkeypatch.setattr(PaperDANRLANE, "fit", lambda model: model)  # Its training is slow.
    output = run("planetoid_lp.py", "--paper", num_nodes=100)
    assert re.search(r"^DANRLANE: AUC .*\nDANRLANE.paper: AUC ", output, re.MULTILINE)


# With as few labels as gcn.py has, a GCN on the raw graph scores 0.80 to 0.85.
@pytest.mark.parametrize(
    ("name", "score", "least"), [("planetoid_nc.py", "F1", 0.85), ("gcn.py", "accuracy", 0.8)]
)
def test_the_class_examples_find_the_generated_classes(run, name, score, least):
    output = run(name)
    assert "On a generated graph" in output
    assert scores(score, output)[0] > least


def test_the_loop_of_node2vec_trains(run):
    output = run("node2vec_loop.py", "--epochs", 2, num_nodes=200)
    first, last = scores("loss", output)
    assert last < first
    assert scores("accuracy", output)[-1] > 0.75  # From 100 labels, in five classes.


def test_the_mmdw_example(run, tmp_path):
    output = run("planetoid_mmdw.py", "--percents", 80)
    ((_, mmdw),) = re.findall(r"\d0% +(\S+) +(\S+)", output)
    assert float(mmdw) > 0.85  # The mean over seeds is 0.90, on 200 nodes in five classes.
    assert (tmp_path / "mmdw_tsne.png").read_bytes().startswith(b"\x89PNG")


def test_a_data_set_asked_for_by_name_is_never_replaced(run):
    with pytest.raises(SystemExit, match=r"ind\.cora\.\*.*into somewhere.Cora.raw"):
        run("planetoid_lp.py", "--dataset", "Cora", "--root", "somewhere")


@pytest.mark.usefixtures("real_graph")
@pytest.mark.parametrize("dataset", ["Cora", "CiteSeer", "PubMed"])
def test_on_real_graphs_the_examples_beat_the_paper_and_the_heuristic(run, dataset):
    arguments = "--dataset", dataset, "--root", Path(os.environ["PYG_DANRL_DATA"], "Planetoid")
    output = run("planetoid_lp.py", *arguments) + run("planetoid_nc.py", *arguments)
    for score, margin in [("AUC", 1), ("micro-F1", 1), ("recall@10", 1.2)]:
        ours, other = scores(score, output)
        assert ours > margin * other > 0, score


def test_users_get_ten_items_of_their_taste(run):
    output = run("users_items.py")
    assert scores("recall@10", output)[0] > 0.3
    lists = [list(map(int, items.split(","))) for items in re.findall(r"items \[(.*)\]", output)]
    for genre, items in zip([0, 1, 2, 0, 7], lists, strict=True):
        assert len(items) == 10
        assert [item % 20 for item in items].count(genre) >= 7
    assert lists[3][:8] == lists[0][2:]


def test_the_events_example_beats_recent_popularity(run):
    output = run("events.py")
    ours, heuristic = scores("recall@10", output)
    assert ours > 1.2 * heuristic > 0.1
    assert len(re.findall(r"u[01] +s\d+ ", output)) == 6


def test_the_csv_example_keeps_ids_and_recommends_new_links(run):
    run("from_csv.py")
    sample = EXAMPLES / "sample"
    files = [sample / "edges.csv", sample / "nodes.csv", "embeddings.csv", "recommended_links.csv"]
    edges, nodes, embeddings, links = (pd.read_csv(file, dtype=str) for file in files)
    assert sorted(embeddings["id"]) == sorted(nodes["id"])
    known = {frozenset(pair) for pair in edges[["source", "target"]].to_numpy()}
    assert not known & {frozenset(pair) for pair in links[["source", "target"]].to_numpy()}
    team = nodes.set_index("id")["team"]
    same_team = links["source"].map(team) == links["target"].map(team)
    assert same_team.mean() > 0.8  # Chance is a third.


def test_the_distributed_example(run, monkeypatch):
    # One rank, in this process. test_distributed.py runs the same calls on two.
    start = partial(dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
    monkeypatch.setattr(dist, "init_process_group", start)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # The loopback.
    output = run("distributed.py")
    assert "Nodes 0 to 1999 " in output
    assert scores("F1", output)[0] > 0.7  # The edges alone give 0.4.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, monkeypatch):
    # Pages read the sample tables, and Planetoid, for which a generated graph stands in.
    shutil.copytree(EXAMPLES / "sample", "examples/sample")
    data = runpy.run_path(str(EXAMPLES / "planetoid.py"))["generate"](num_nodes=200)
    monkeypatch.setattr(
        torch_geometric.datasets, "Planetoid", lambda *_, transform: [transform(data)]
    )
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile("\n".join(blocks), str(page), "exec"), {})
