"""DANRLANE beside its peers, on the same splits. Node2Vec needs PyG's walk extension."""

import peer_models
from common import CLASSES, LINKS, PLANETOID, arguments, header, load, ours, percent, row, run

METHODS = {
    "DANRLANE": ours,
    "Untrained": peer_models.untrained,
    "GAE": peer_models.gae,
    "DeepGraphInfomax": peer_models.deep_graph_infomax,
    "DeepWalk": peer_models.deepwalk,
    "Node2Vec": peer_models.node2vec,
}

parser = arguments(__doc__, PLANETOID, seeds=1)
parser.add_argument("--task", choices=[LINKS, CLASSES], default=CLASSES)
args = parser.parse_args()

graphs, score = [load(name) for name in args.datasets], "AUC" if args.task == LINKS else "micro-F1"
header("Method", *(f"{name}, {unit}" for name in args.datasets for unit in (score, "s")))
for name, method in METHODS.items():
    results = [run(method, data, args.task, args.seeds) for data in graphs]
    row(name, *(cell for r in results for cell in (percent(r[:, 0]), f"{r[:, 2].mean():.1f}")))
