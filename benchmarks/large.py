"""Large graphs. Each measurement has a new process, whose peak memory includes the graph.

real: a graph without features, with 4% of its edges held out. The AUC ranks those against as many
    non-edges, and recall@10 is that of 1,000 of their ends among all nodes. The random projection
    is FastRP's idea without features. Seconds run from the graph to the embeddings, or for
    LinkPredictor to those 1,000 answers.
generated: graphs of ten classes, mean degree 10 and 100 Gaussian features. They show cost, and say
    nothing of quality. MMDW has a tenth of the labels. A sparse product is that of the adjacency
    with 128 columns. "Fit" runs from the graph to the first results, and the update adds 1% of
    nodes with their edges and answers a query.
events: a generated log, with heavy-tailed activity among a hundredth as many nodes as events.
waits: with --device cuda, how often a training step waits for the device.
"""

import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import heuristics
import numpy as np
import torch
from common import (
    arguments,
    each_seed,
    embed,
    figure,
    fit,
    header,
    peak_gb,
    percent,
    recalls,
    row,
    shuffled,
    timed,
    warm_up,
)
from graphs import adjacency, load, random_mask, title
from torch.nn.functional import embedding_bag, normalize
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch_geometric import seed_everything
from torch_geometric.data import Data, TemporalData

from pyg_danrl import DANRLANE, MMDW, LinkPredictor
from pyg_danrl.evaluation import link_scores, split_edges
from pyg_danrl.synthetic import planted_graph

MODELS = DANRLANE, MMDW, LinkPredictor


def seeded(seed, function, *args):
    seed_everything(seed)
    return function(*args)


def in_new_processes(args, function, *inputs):
    """For each of the function's named results, its value for each seed."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(seeded, s, function, *inputs, args.device) for s in each_seed(args)]
        runs = [job.result() for job in jobs]
    return {key: [run[key] for run in runs] for key in runs[0]}


def neighbor_sums(data, device):
    """The product with the adjacency, by torch's fastest kernel. The edges must be sorted."""
    source, target = data.edge_index.to(device)
    counts = source.bincount(minlength=data.num_nodes)
    starts = counts.cumsum(0) - counts
    return lambda x: embedding_bag(target, x, starts, mode="sum")


def random_projection(data, device):
    product = neighbor_sums(data, device)
    x = torch.randn(data.num_nodes, 128, device=device)
    total = torch.zeros_like(x)
    for _ in range(4):
        x = normalize(product(x))
        total += x
    return normalize(total)


def measure_real(root, name, method, device):
    train, positive, negative = split_edges(load(root, name, "field/large"), 0.04)
    a, truth = (adjacency(edges, train.num_nodes) for edges in (train.edge_index, positive))
    sources = shuffled(np.flatnonzero(truth.sum(axis=1)))[:1000]

    def search(score):
        blocks = np.array_split(sources, 20)
        return torch.cat([heuristics.first(score(s), heuristics.known(a, s)) for s in blocks])

    def recommend():
        links = fit(LinkPredictor, train, device)
        return links, links.recommend(sources, progress=False)[1]

    if method == "Resource allocation":
        found = search(lambda block: heuristics.resource_allocation(a, block))
        return {"recall": recalls(found, truth[sources]).mean()}
    warm_up(device, [DANRLANE, LinkPredictor])
    random_projection(train, device)  # A process's first large tensors cost extra.
    if method == "LinkPredictor":
        (model, found), seconds = timed(recommend)
        peak = peak_gb()
    else:
        model, seconds = timed(embed if method == "DANRLANE" else random_projection, train, device)
        peak, found = peak_gb(), search(lambda block: model[block] @ model.T)
    auc, recall = link_scores(model, positive, negative).auc, recalls(found, truth[sources]).mean()
    return {"AUC": auc, "recall": recall, "seconds": seconds, "peak": peak}


def real(args):
    for name in args.datasets or ["github"]:
        header(title(name), "Link AUC, %", "Recall@10, %", "Seconds", "In projections", "Peak GB")
        unit = None
        for method in ("Random projection", "DANRLANE", "LinkPredictor"):
            runs = in_new_processes(args, measure_real, args.root, name, method)
            unit = unit or np.median(runs["seconds"])
            costs = runs["seconds"], runs["seconds"] / unit, runs["peak"]
            row(method, percent(runs["AUC"]), percent(runs["recall"]), *map(figure, costs))
        runs = in_new_processes(args, measure_real, args.root, name, "Resource allocation")
        row("Resource allocation", "–", percent(runs["recall"]), "–", "–", "–")


def labelled_graph(num_nodes):
    data = planted_graph(num_nodes, num_classes=10)
    data.train_mask = random_mask(data, 0.1)
    return data


def measure_generated(model_type, num_nodes, device):
    warm_up(device, [model_type])
    later = labelled_graph(num_nodes + num_nodes // 100)
    edges = later.edge_index[:, (later.edge_index < num_nodes).all(dim=0)]
    data = Data(edge_index=edges, **{k: later[k][:num_nodes] for k in ("x", "y", "train_mask")})

    def product_seconds():
        product, x = neighbor_sums(data, device), torch.randn(num_nodes, 128, device=device)
        return min(timed(product, x)[1] for _ in range(3))

    def query(model):
        return model.recommend([0]) if model_type is LinkPredictor else model.most_similar([0])

    def results():
        model = fit(model_type, data, device)
        if model_type is not LinkPredictor:
            (model.predict if model_type is MMDW else model.embeddings)()
        return model

    unit, (model, seconds) = product_seconds(), timed(results)
    costs = {"Fit, s": seconds, "Fit, in sparse products": seconds / unit, "Peak GB": peak_gb()}
    costs["First query, s"] = timed(query, model)[1]
    if model_type is not LinkPredictor:
        costs["`model()` with gradients, s"] = timed(model)[1]
        costs["Peak GB after that"] = peak_gb()
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        update = timed(lambda model: query(model.update(later)), model)[1]
        costs["1% update and a query, % of the fit"] = 100 * update / seconds
        del model
        model, costs["`load()`, s"] = timed(model_type.load, path)
    return costs | {"First query after it, s": timed(query, model.to(device))[1]}


def generated(args):
    for nodes in args.nodes:
        runs = [in_new_processes(args, measure_generated, model, nodes) for model in MODELS]
        header(f"{nodes:,} generated nodes", *(model.__name__ for model in MODELS))
        for cost in runs[0]:
            row(cost, *(figure(run[cost]) if cost in run else "–" for run in runs))


def measure_events(count, device):
    warm_up(device, [LinkPredictor])
    nodes = count // 100
    source = (nodes * torch.rand(count) ** 2).long()
    target = (source + 1 + (nodes / 10 * torch.rand(count) ** 4).long()) % nodes
    log = TemporalData(source, target, torch.arange(count))
    links, seconds = timed(fit, LinkPredictor, log[: count - count // 100], device, directed=True)
    return {
        "Fit, s": seconds,
        "Peak GB": peak_gb(),
        "1,000 answers, s": timed(links.recommend, torch.randperm(nodes)[:1000], progress=False)[1],
        "1% update and a query, s": timed(lambda: links.update(log).recommend([0]))[1],
    }


def events(args):
    runs = in_new_processes(args, measure_events, args.events)
    header("Generated events", *runs)
    row(f"{args.events:,}", *map(figure, runs.values()))


def count_waits(model_type, device):
    """In CUDA's debug mode, each wait is a warning."""
    model, counts = model_type(labelled_graph(20_000), device=device, progress=False), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        register_optimizer_step_post_hook(lambda *_: counts.append(len(caught)))
        torch.cuda.set_sync_debug_mode("warn")
        model.fit(progress=False)
    return {"steps": len(counts), "step": np.median(np.diff(counts)), "all": len(caught)}


def waits(args):
    if args.device.type == "cuda":
        header("Waits for the device", "Steps", "In the median step", "In all of `fit()`")
        for model in MODELS:
            row(model.__name__, *map(figure, in_new_processes(args, count_waits, model).values()))


def size(text):
    return int(float(text))


PARTS = {"real": real, "generated": generated, "events": events, "waits": waits}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS, seeds=1)
    parser.add_argument("--nodes", nargs="+", type=size, default=[10**5, 10**6])
    parser.add_argument("--events", type=size, default=10**7)
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)
