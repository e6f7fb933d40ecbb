"""Tables IV and V of the DANRL-ANE paper, for the defaults or for tune()."""

from functools import partial

from common import CLASSES, GRAPHS, LINKS, arguments, header, load, ours, percent, row, run, tasks
from peer_models import untrained

from pyg_danrl import tune

PAPER = {
    LINKS: {"Cora": 92.8, "CiteSeer": 95.7, "PubMed": 94.4, "Facebook": 95.8, "Flickr": 93.7},
    CLASSES: {"Cora": 82.9, "CiteSeer": 72.5, "PubMed": 87.5, "Flickr": 90.6},
}
SCORES = {LINKS: ("AUC", "Average precision"), CLASSES: ("Micro-F1", "Macro-F1")}


def tuned(data, task):
    return tune(data, task, progress=False)()


parser = arguments(__doc__, GRAPHS, seeds=5)
parser.add_argument("--tune", action="store_true")
args = parser.parse_args()

for task, scores in SCORES.items():
    header("Graph", "Paper", "Untrained", *scores, "Seconds")
    for name in args.datasets:
        if task in tasks(data := load(name)):
            baseline = percent(run(untrained, data, task, args.seeds)[:, 0])
            embed = partial(tuned, task=task) if args.tune else ours
            first, second, seconds = run(embed, data, task, args.seeds).T
            cells = baseline, percent(first), percent(second), f"{seconds.mean():.1f}"
            row(name, PAPER[task].get(name, ""), *cells)
