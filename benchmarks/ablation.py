"""What each loss term and each departure from the paper adds, averaged over the graphs."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from common import CLASSES, GRAPHS, LINKS, arguments, header, load, row, run, tasks

from pyg_danrl import DANRLANE
from pyg_danrl.features import ScaledFeatures
from pyg_danrl.linalg import normalized_adjacency, unit_rows


def variant(patches=(), make=DANRLANE, steps=None, **options):
    """Departures that are not options are taken out by patching the package."""

    def embed(data):
        with ExitStack() as stack:
            for name, value in dict(patches).items():
                stack.enter_context(patch(f"pyg_danrl.{name}", value))
            return make(data, **options).fit(steps, progress=False)()

    return embed


def unscaled(_, x):
    rows = sp.csr_array(unit_rows(x), dtype=np.float32)
    return ScaledFeatures(np.zeros((x.shape[0], 1), np.float32), rows)


def no_averaging(a, *extra):
    return normalized_adjacency(a, *extra) if extra else sp.eye_array(a.shape[0], format="csr")


QUICK = {
    "Defaults": variant(),
    "The start, untrained": variant(steps=0),
    "No skip-gram loss": variant({"nn.danrlane.skip_gram": lambda z, *_: z.new_zeros(())}),
    "No autoencoder loss": variant(alpha=0),
    "No first-order loss": variant(beta=0),
    "No regulariser": variant(gamma=0),
    "No feature scaling": variant({"features.FeatureScaler.forward": unscaled}),
    "Plain principal components": variant({"spectral.normalized_adjacency": no_averaging}),
    "No structural components": variant({"spectral._STRUCTURE_WEIGHT": 0}),
    "No smoothing": variant(smoothing=0),
    "No attribute neighbours": variant(num_neighbors=0),
    "No degree coordinate": variant({"nn.rows._DEGREE_START": 0, "nn.rows._DEGREE_PACE": 0.03}),
    "Inner products for cosines": variant(temperature=None),
    "Free context vectors": variant(tie_context=False),
    "Negatives by degree^¾": variant(noise_power=0.75),
}
SLOW = {
    "Defaults": variant(),
    "The paper's layers": variant(hidden_channels=(1000, 500)),
    "The paper's walks": variant(walk_length=80, walks_per_node=10, num_negative_samples=10),
    "Exact rows, random start": variant(spectral=False),
    "`DANRLANE.paper`": variant(make=DANRLANE.paper),
}

parser = arguments(__doc__, GRAPHS, seeds=3)
parser.add_argument("--slow", action="store_true", help="the variants that take minutes")
args = parser.parse_args()

graphs = [load(name) for name in args.datasets]
header("Variant", "AUC", "Micro-F1", "Seconds")
for name, embed in (SLOW if args.slow else QUICK).items():
    links, classes = (
        np.vstack([run(embed, data, task, args.seeds) for data in graphs if task in tasks(data)])
        for task in (LINKS, CLASSES)
    )
    means = (f"{100 * results[:, 0].mean():.2f}" for results in (links, classes))
    row(name, *means, f"{classes[:, 2].mean():.1f}")
