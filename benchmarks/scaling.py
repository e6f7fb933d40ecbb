"""Seconds and peak memory of every public entry point, on real and generated graphs."""

import argparse
import itertools
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import matplotlib.pyplot as plt
import torch
from common import header, load, row, with_mask
from peer_models import loop

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, EnhancedAdjacency
from pyg_danrl.evaluation import class_scores, link_scores, split_edges
from pyg_danrl.synthetic import planted_graph

KINDS = {
    "dense": {},
    "sparse": {"sparse_features": True, "num_features": 10_000},
    "heavy": {"heavy_tailed": True},
}
CASES = [
    "Cora",
    "PubMed",
    *(f"{k}-1e{e}" for k in ("dense", "sparse") for e in (4, 5, 6)),
    "heavy-1e5",
]
TIMED_BATCHES, SCORED_NODES = 200, 20_000


class Timings(dict):
    def run(self, name, function):
        start = time.perf_counter()
        result = function()
        self[name] = time.perf_counter() - start
        return result

    def peak_memory(self):
        unit = 1e9 if sys.platform == "darwin" else 1e6
        self["Peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def make_graph(case):
    torch.manual_seed(0)
    kind, _, size = case.partition("-")
    return planted_graph(int(float(size)), num_classes=10, **KINDS[kind]) if size else load(case)


def time_model(model_type, case, device):
    data, timings = make_graph(case), Timings()
    train = with_mask(data, 0.1).update({"x": data.x})
    model = timings.run("Construct", lambda: model_type(train, sparse=True).to(device))
    timings.run("`fit()`", lambda: model.fit(progress=False))
    z = timings.run("`forward()`", lambda: model().detach())[:SCORED_NODES].clone()
    timings.run("`most_similar()`", lambda: model.most_similar(range(100)))
    timings.peak_memory()

    loader, optimizer = model.loader(batch_size=128, shuffle=True), model.optimizer()
    batches = ([t.to(device) for t in batch] for batch in loader)
    loop(model, optimizer, itertools.islice(batches, 2))  # Makes the optimiser's state.
    timings.run(
        "Loop epoch", lambda: loop(model, optimizer, itertools.islice(batches, TIMED_BATCHES))
    )
    timings["Loop epoch"] *= len(loader) / min(TIMED_BATCHES, len(loader) - 2)
    scores = timings.run(
        "`class_scores`", lambda: class_scores(z, data.y[:SCORED_NODES], repeats=1)
    )
    return timings | {"Micro-F1": scores.micro_f1}


def time_rest(case):
    data, timings = make_graph(case), Timings()
    plain = timings.run("Transform", lambda: AttributeEnhancedAdjacency()(data))
    nearest = timings.run("With `top_k`", lambda: AttributeEnhancedAdjacency(top_k=10)(data))
    z = torch.randn(data.num_nodes, 128)
    timings.run("R and `r @ w`", lambda: EnhancedAdjacency.from_data(plain) @ z)
    timings.run("`top_k` R as edges", lambda: EnhancedAdjacency.from_data(nearest).to_edge_index())
    split = timings.run("`split_edges`", lambda: split_edges(data))
    timings.run("`link_scores`", lambda: link_scores(z, split.positive, split.negative))
    timings.peak_memory()
    return timings


def table(title, cases, measure):
    """Each row runs in a new process, so that the peak memory is its own."""
    results = {}
    for case in cases:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            results[case] = measure(pool, case).result()
        if len(results) == 1:
            header(title, *results[case])
        row(
            case,
            *(
                f"{value:.3g}" if value > 0.1 else f"{value:.3f}"
                for value in results[case].values()
            ),
        )
    return results


def plot(results, path):
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    series = {
        "construction and fit(), s": lambda r: r["Construct"] + r["`fit()`"],
        "loop epoch, s": lambda r: r["Loop epoch"],
        "peak memory, GB": lambda r: r["Peak GB"],
    }
    for axes, (title, value) in zip(panels, series.items(), strict=True):
        for (model, cases), kind in itertools.product(results.items(), ("dense", "sparse")):
            points = [(float(c.split("-")[1]), value(r)) for c, r in cases.items() if kind in c]
            if points:
                axes.loglog(*zip(*points, strict=True), "o-", label=f"{model}, {kind}")
        axes.set(title=title, xlabel="nodes")
    panels[0].legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, help="graph names, or as dense-1e5")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", metavar="PNG")
    args = parser.parse_args()

    results = {}
    # MMDW reads no features here, so the sparse ones would only repeat the dense rows.
    for model, cases in (
        (DANRLANE, args.cases),
        (MMDW, [c for c in args.cases if "sparse" not in c]),
    ):
        results[model.__name__] = table(
            model.__name__,
            cases,
            lambda pool, case, m=model: pool.submit(time_model, m, case, args.device),
        )
    if args.plot:
        plot(results, args.plot)
    table("The rest", args.cases, lambda pool, case: pool.submit(time_rest, case))
