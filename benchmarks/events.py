"""LinkPredictor on logs, beside the best heuristic that also knows the time.

It is fitted on the first 70% of the events. It then recommends for each of ten equal periods, and
update() takes that period in. Every source with an event in a period ranks all nodes. "New" scores
only targets that the source never had, and "all" counts repeats too, on logs that have some.

The heuristics are those of heuristics.py and the pair's own history, each with no decay and with
half-lives of a tenth and a hundredth of the log. The best is chosen on the test events, which
favours it. Seconds are those of the fit and the updates.
"""

from collections import defaultdict

import heuristics
import numpy as np
import torch
from common import arguments, each_seed, figure, fit, header, percent, recalls, row, timed, warm_up
from graphs import load, matrix, title
from torch_geometric.data import Data

from pyg_danrl import LinkPredictor

HALF_LIVES = {"no decay": np.inf, "half-life 10%": 0.1, "half-life 1%": 0.01}


def own_history(a, sources):
    return (a + a.T)[sources].toarray() + 1e-9 * heuristics.popularity(a, sources)


def periods(data):
    """The log before each period, and the matrix of that period's events."""
    time, shape = data.time, (data.num_nodes,) * 2
    ends = time.sort().values[torch.linspace(0.7, 1, 11).mul(len(time) - 1).long()].unique()
    for start, end in ends.unfold(0, 2, 1):
        past = Data(edge_index=data.edge_index[:, time <= start], time=time[time <= start])
        past.num_nodes, past.node_type = data.num_nodes, data.get("node_type")
        yield past, matrix(data.edge_index[:, (time > start) & (time <= end)], shape)


def heuristic_scores(past, sources):
    time = past.time.numpy()
    age = (time.max() - time) / np.ptp(time)
    for decay, half_life in HALF_LIVES.items():
        a = matrix(past.edge_index, (past.num_nodes,) * 2, 0.5 ** (age / half_life))
        for name, score in (heuristics.DIRECTED | {"own history": own_history}).items():
            yield f"{name}, {decay}", score(a, sources)


def score_period(links, past, coming):
    """Yields the task, the method, and the recall of each source that has such a target."""
    sources = np.flatnonzero(coming.sum(axis=1))
    never = sources[:, None] == np.arange(past.num_nodes)
    if "node_type" in past:  # Users and items.
        never |= (past.node_type[sources, None] == past.node_type).numpy()
    known = heuristics.known(matrix(past.edge_index, coming.shape), sources)
    barred = {"new": never | known, "all": never}

    found = {}
    for task in barred:
        answer = links.recommend(sources, exclude_edges=task == "new", progress=False)
        found[task, "LinkPredictor"] = answer[1].cpu()
    for method, scores in heuristic_scores(past, sources):
        found |= {(task, method): heuristics.first(scores, barred[task]) for task in barred}
    truths = {task: coming[sources].multiply(~mask).tocsr() for task, mask in barred.items()}
    for (task, method), ids in found.items():
        rows = np.flatnonzero(truths[task].sum(axis=1))
        yield task, method, recalls(ids[rows], truths[task][rows])


def follow(data, device):
    """The mean recall by task and method, and LinkPredictor's seconds."""
    links, total, results = None, 0, defaultdict(list)
    for past, coming in periods(data):
        if links is None:
            links, seconds = timed(fit, LinkPredictor, past, device, directed=True)
        else:
            links, seconds = timed(links.update, past)
        total += seconds
        for task, method, values in score_period(links, past, coming):
            results[task, method].extend(values)
    return {key: np.mean(values) for key, values in results.items()}, total


def main():
    args = arguments(__doc__, seeds=1).parse_args()
    warm_up(args.device, [LinkPredictor])
    header("Recall@10, %", "LinkPredictor", "Best heuristic", "Which", "Ratio", "Seconds")
    for name in args.datasets or ["uci", "bitcoin"]:
        data = load(args.root, name, "field/events", directed=True)
        runs, seconds = zip(*(follow(data, args.device) for _ in each_seed(args)), strict=True)
        has_repeats = data.edge_index.unique(dim=1).size(1) < data.num_edges
        for task in ["new", "all"] if has_repeats else ["new"]:
            table = {m: [run[t, m] for run in runs] for t, m in runs[0] if t == task}
            ours = table.pop("LinkPredictor")
            best, theirs = max(table.items(), key=lambda item: sum(item[1]))
            cells = percent(ours), percent(theirs), best, f"{sum(ours) / sum(theirs):.2f}"
            row(f"{title(name)}, {task} targets", *cells, figure(seconds))


if __name__ == "__main__":
    main()
