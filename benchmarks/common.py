"""Options, timing, scores and tables for all the benchmarks."""

import argparse
import os
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch_geometric import seed_everything

from pyg_danrl import DANRLANE, MMDW, LinkPredictor
from pyg_danrl.evaluation import class_scores, link_scores, ranking_scores
from pyg_danrl.synthetic import planted_graph

FIRST_SEED = 1000  # Lower ones are for choosing settings.
MANY_NODES = 7000

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def arguments(description, parts=(), seeds=None):
    """A parser with the shared options. A script with several tables names them in ``parts``."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    add = parser.add_argument
    if parts:
        add("--parts", nargs="+", choices=list(parts), default=list(parts), help="tables to print")
    root = os.environ.get("PYG_DANRL_DATA", "data")
    add("--root", type=Path, default=root, help="a writable folder, laid out as graphs.py says")
    add("--datasets", nargs="+", help="names, or paths of .npz files")
    usual = seeds or f"3, or 1 on graphs of over {MANY_NODES} nodes"
    add("--seeds", type=int, default=seeds, help=f"how many: by default {usual}")
    add("--device", type=torch.device, default="cpu")
    return parser


def each_seed(args, num_nodes=0, is_slow=False):
    for seed in range(args.seeds or (1 if is_slow or num_nodes > MANY_NODES else 3)):
        seed_everything(FIRST_SEED + seed)
        yield FIRST_SEED + seed


def random_seed():
    """For libraries with a generator of their own."""
    return int(torch.randint(2**31, ()))


def shuffled(array):
    return array[torch.randperm(len(array)).numpy()]


def fit(model_type, data, device, **options):
    return model_type(data, device=device, progress=False, **options).fit(progress=False)


def embed(data, device):
    return fit(DANRLANE, data, device).embeddings()


def warm_up(device, model_types=(DANRLANE, MMDW, LinkPredictor)):
    """Pay for imports and first calls before anything is timed."""
    data = planted_graph(200)
    data.train_mask = torch.arange(200) < 50
    for model_type in model_types:
        fit(model_type, data, device)


def timed(function, *args, **kwargs):
    """The function's result, and its seconds."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return result, time.perf_counter() - start


def peak_gb():
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def hits(found, truth):
    """For each row of ``found``, how many of its ids are in that row of sparse ``truth``."""
    found = torch.as_tensor(found).cpu().numpy()
    rows = np.arange(len(found)).repeat(found.shape[1])
    is_true = truth[rows, found.clip(min=0).ravel()].reshape(found.shape) > 0
    return (is_true & (found >= 0)).sum(axis=1)


def recalls(found, truth):
    """Each row's hits over the most that it could have, as in ``ranking_scores``."""
    return hits(found, truth) / (truth > 0).sum(axis=1).clip(max=found.shape[1])


def embedding_scores(model, split, y, seed):
    """Scores of a model of ``split.train``. The seed decides the sources and training labels."""
    seed_everything(seed)
    sources = split.positive.unique()
    sources = sources[torch.randperm(len(sources))[:1000]]
    return {
        "link AUC, %": link_scores(model, split.positive, split.negative).auc,
        "recall@10, %": ranking_scores(model, split.positive, src_index=sources).recall,
        "class micro-F1, %": class_scores(model, y, repeats=1).micro_f1,
    }


def class_metric(y):
    """The name of the score that is usual for such labels."""
    return "micro-F1" if y.dim() == 2 else "ROC-AUC" if y.max() == 1 else "accuracy"


def class_score(probabilities, y, mask):
    given, truth = probabilities.cpu()[mask].numpy(), y[mask].numpy()
    match class_metric(y):
        case "micro-F1":
            return f1_score(truth, given > 0.5, average="micro")
        case "ROC-AUC":
            return roc_auc_score(truth, given[:, 1])
    return (given.argmax(axis=1) == truth).mean()


def percent(values, form=".1f"):
    """The mean, and with several seeds their standard deviation."""
    values = 100 * np.atleast_1d(values)
    spread = f" ± {values.std(ddof=1):{form.lstrip('+')}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{spread}"


def figure(values):
    """The median, to three digits."""
    value = np.median(values)
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
