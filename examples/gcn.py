"""Feeds DANRL-ANE's embeddings and the top-k form of R to a GCN."""

import planetoid
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency, EnhancedAdjacency

args = planetoid.arguments(__doc__).parse_args()
torch.manual_seed(0)
name, data = planetoid.load(args.dataset, args.root)
data = AttributeEnhancedAdjacency(psi=0.2, top_k=5)(data)
train = torch.rand(data.num_nodes) < 0.1

z = DANRLANE(data).fit().embeddings()
edge_index, edge_weight = EnhancedAdjacency.from_data(data).to_edge_index()

gcn = GCN(z.size(1), 32, num_layers=2, out_channels=int(data.y.max()) + 1, dropout=0.5)
optimizer = torch.optim.Adam(gcn.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(100):
    optimizer.zero_grad()
    cross_entropy(gcn(z, edge_index, edge_weight)[train], data.y[train]).backward()
    optimizer.step()

predicted = gcn.eval()(z, edge_index, edge_weight).argmax(dim=1)
print(f"On {name}: accuracy {(predicted == data.y)[~train].float().mean():.4f} from 10% labels")
