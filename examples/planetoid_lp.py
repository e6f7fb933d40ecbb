"""Link prediction with DANRL-ANE: hide half of the edges, and rank them by cosine."""

import time

import planetoid
import torch

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import link_scores, split_edges

PAPER_AUC = {"Cora": 0.9279, "CiteSeer": 0.9573, "PubMed": 0.9439}

args = planetoid.arguments(__doc__).parse_args()
torch.manual_seed(0)
name, data = planetoid.load(args.dataset, args.root)
train, positive, negative = split_edges(AttributeEnhancedAdjacency()(data), ratio=0.5)

start = time.perf_counter()
model = DANRLANE.paper(train) if args.paper else DANRLANE(train)
z = model.fit()()
seconds = time.perf_counter() - start

auc, precision = link_scores(z, positive, negative)
print(f"On {name}: AUC {auc:.4f}, average precision {precision:.4f}, in {seconds:.1f} s")
if name in PAPER_AUC:
    print(f"The paper: AUC {PAPER_AUC[name]:.4f}")
