"""Node classification with DANRL-ANE: a linear SVM on 30% of the labels, ten times."""

import time

import planetoid
import torch

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import class_scores

PAPER_F1 = {"Cora": (0.8291, 0.8166), "CiteSeer": (0.7248, 0.6744), "PubMed": (0.8745, 0.8728)}

parser = planetoid.arguments(__doc__)
parser.add_argument("--paper", action="store_true", help="run the published model too (slow)")
args = parser.parse_args()
torch.manual_seed(0)
name, data = planetoid.load(args.dataset, args.root, AttributeEnhancedAdjacency())

print(f"On {name}")
models = {"DANRLANE": DANRLANE} | ({"DANRLANE.paper": DANRLANE.paper} if args.paper else {})
for title, make in models.items():
    start = time.perf_counter()
    model = make(data).fit()
    seconds = time.perf_counter() - start
    micro, macro = class_scores(model, data.y, ratio=0.3)
    print(f"{title}: micro-F1 {micro:.4f}, macro-F1 {macro:.4f}, in {seconds:.1f} s")
if name in PAPER_F1:
    print("The paper reports: micro-F1 {:.4f}, macro-F1 {:.4f}".format(*PAPER_F1[name]))
