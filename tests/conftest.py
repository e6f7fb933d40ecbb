import multiprocessing
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch_geometric.datasets import AttributedGraphDataset, Planetoid

from pyg_danrl import DANRLANE, MMDW
from pyg_danrl.synthetic import planted_graph

multiprocessing.set_forkserver_preload(["pyg_danrl"])  # Workers and ranks then share one import.
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core already has a process.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(1234)


@pytest.fixture
def data():
    """300 nodes in three planted classes, with a third of the labels for training."""
    torch.manual_seed(4321)
    data = planted_graph(300, num_classes=3, homophily=0.85, num_features=12, signal=0.5)
    data.train_mask = torch.arange(300) < 100
    return data


@pytest.fixture(params=[DANRLANE, MMDW], ids=lambda model_type: model_type.__name__)
def model_type(request):
    return request.param


@pytest.fixture(params=["DANRLANE", "DANRLANE.paper", "MMDW", "MMDW.paper"])
def build(request):
    """Makes a small model of each kind, in its default and its published setting."""

    def paper(data, dim=16, **options):
        small = {"hidden_channels": (24,), "walk_length": 6, "context_size": 3, "walks_per_node": 1}
        return DANRLANE.paper(data, dim, **small | options)

    return {
        "DANRLANE": lambda data, dim=16, **options: DANRLANE(data, dim, **options),
        "DANRLANE.paper": paper,
        "MMDW": lambda data, dim=16, **options: MMDW(data, dim, **options),
        "MMDW.paper": lambda data, dim=16, **options: MMDW.paper(data, dim, **options),
    }[request.param]


@pytest.fixture(scope="session")
def real_graph():
    root = os.environ.get("PYG_DANRL_DATA")
    if not root:
        pytest.skip("set PYG_DANRL_DATA to run the tests on real graphs")

    def load(name):
        if name in ("Cora", "CiteSeer", "PubMed"):
            return Planetoid(str(Path(root, "Planetoid")), name)[0]
        return AttributedGraphDataset(str(Path(root, "AttributedGraph")), name)[0]

    return load
