"""Link prediction, scored as the DANRL-ANE paper does and as a recommender's users would."""

import time

import planetoid
import torch
import torch_geometric.transforms as T

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency, LinkPredictor
from pyg_danrl.evaluation import link_scores, ranking_scores, split_edges
from pyg_danrl.ops import walks

PAPER_AUC = {"Cora": 0.9279, "CiteSeer": 0.9573, "PubMed": 0.9439}


class ResourceAllocation:
    """The heuristic: count common neighbours, each divided by its degree."""

    def __init__(self, graph):
        self.graph = graph
        edges = graph.edges()[0]
        ends, n = torch.cat([edges, edges.flip(0)], dim=1), graph.num_nodes
        self.a = torch.sparse_coo_tensor(
            ends, torch.ones(ends.size(1)), (n, n), check_invariants=True
        )

    def recommend(self, sources, k, dst_index=None):
        known = self.a.index_select(0, sources).to_dense()
        scores = (self.a @ (known / self.a.sum(dim=0).to_dense().clamp(min=1)).T).T
        scores += 1e-6 * torch.rand_like(scores)  # Breaks ties.
        return scores.masked_fill_(known > 0, -1).scatter_(1, sources[:, None], -1).topk(k)


parser = planetoid.arguments(__doc__)
parser.add_argument("--paper", action="store_true", help="run the published model too (slow)")
args = parser.parse_args()
torch.manual_seed(0)
transform = T.Compose([T.NormalizeFeatures(), AttributeEnhancedAdjacency()])
name, data = planetoid.load(args.dataset, args.root, transform)
walker = "torch-cluster" if walks.torch_cluster else "torch (torch-cluster is not installed)"
print(f"On {name}, with walks from {walker}")

# The paper hides half of the edges, and ranks them against random pairs by cosine.
train, positive, negative = split_edges(data, ratio=0.5)
models = {"DANRLANE": DANRLANE} | ({"DANRLANE.paper": DANRLANE.paper} if args.paper else {})
for title, make in models.items():
    start = time.perf_counter()
    model = make(train).fit()
    seconds = time.perf_counter() - start
    auc, precision = link_scores(model, positive, negative)
    print(f"{title}: AUC {auc:.4f}, average precision {precision:.4f}, in {seconds:.1f} s")
if name in PAPER_AUC:
    print(f"The paper reports: AUC {PAPER_AUC[name]:.4f}")

# A recommender must find hidden edges among all nodes, which is much harder.
train, positive, _ = split_edges(data, ratio=0.1)
links, sources = LinkPredictor(train).fit(), positive[0, :1000]
for recommender in (links, ResourceAllocation(links.graph)):
    recall = ranking_scores(recommender, positive, k=10, src_index=sources).recall
    print(f"{type(recommender).__name__}: recall@10 {recall:.4f}")
