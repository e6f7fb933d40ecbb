"""What each loss adds. A variant's cell is its difference from the defaults on the same splits.

danrlane: a fifth of the edges is held out, and one model gives all three scores: the AUC of those
    edges by cosine, their recall@10 among all nodes for up to 1,000 sources, and the micro-F1 of a
    linear SVM that learns from 30% of the labels.
mmdw: the splits and scores of classes.py.

Each cell has the mean and the standard deviation over the seeds. A difference within that is noise.
"""

from collections import defaultdict

import numpy as np
from common import arguments, class_score, each_seed, embedding_scores, fit, header, percent, row
from graphs import PLANETOID, labelled_nodes, load, official_masks, title, unlabelled, with_labels
from torch_geometric import seed_everything

from pyg_danrl import DANRLANE, MMDW
from pyg_danrl.evaluation import split_edges


class WithoutFactorization(MMDW):
    """No option sets this weight."""

    def _loss_weights(self):
        weights = super()._loss_weights()
        return weights | {"factorization": 0 * weights["factorization"]}


DANRLANE_VARIANTS = {
    "Defaults": {},
    "No training": {"steps": 0},
    "No skip-gram loss": {"walk_length": 2},  # A walk is then one edge.
    "No autoencoder loss": {"alpha": 0},
    "No first-order loss": {"beta": 0},
}
MMDW_VARIANTS = {
    "Defaults": (MMDW, {}),
    "No margin: `eta=0`": (MMDW, {"eta": 0}),
    "No factorisation loss": (WithoutFactorization, {}),
}


def table(heading, scores, names, variants):
    header(heading, *map(title, names))
    row("Defaults", *(percent(scores[name, "Defaults"]) for name in names))
    for variant in list(variants)[1:]:
        gaps = (np.subtract(scores[name, variant], scores[name, "Defaults"]) for name in names)
        row(variant, *(percent(gap, "+.1f") for gap in gaps))


def train_danrlane(data, device, steps=None, **options):
    return DANRLANE(data, device=device, progress=False, **options).fit(steps, progress=False)


def danrlane(args):
    names, tables = (
        args.datasets or [*PLANETOID, "chameleon"],
        defaultdict(lambda: defaultdict(list)),
    )
    for name in names:
        data = load(args.root, name)
        for seed in each_seed(args):
            split = split_edges(unlabelled(data), 0.2)
            for variant, options in DANRLANE_VARIANTS.items():
                seed_everything(seed)
                model = train_danrlane(split.train, args.device, **options)
                for heading, score in embedding_scores(model, split, data.y, seed).items():
                    tables[heading][name, variant].append(score)
    for heading, scores in tables.items():
        table(f"DANRLANE: {heading}", scores, names, DANRLANE_VARIANTS)


def mmdw(args):
    names, scores = args.datasets or [*PLANETOID, "minesweeper", "dblp"], defaultdict(list)
    for name in names:
        data = load(args.root, name, "field/labels")
        for seed in each_seed(args):
            train, _, test = official_masks(data, seed)
            for variant, (model_type, options) in MMDW_VARIANTS.items():
                seed_everything(seed)
                given = fit(
                    model_type, with_labels(data, train), args.device, **options
                ).predict_proba()
                scores[name, variant].append(class_score(given, labelled_nodes(data).y, test))
    table("MMDW: score, %", scores, names, MMDW_VARIANTS)


PARTS = {"danrlane": danrlane, "mmdw": mmdw}

if __name__ == "__main__":
    args = arguments(__doc__, PARTS, seeds=3).parse_args()
    for part in args.parts:
        PARTS[part](args)
