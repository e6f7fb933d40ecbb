"""DANRLANE in the training loop that PyG's Node2Vec uses. fit() would do all this in one call."""

import planetoid
import torch

from pyg_danrl import DANRLANE

parser = planetoid.arguments(__doc__)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()
torch.manual_seed(0)
name, data = planetoid.load(args.dataset, args.root)
device = "cuda" if torch.cuda.is_available() else "cpu"

model = DANRLANE(
    data,  # Node2Vec takes data.edge_index here. Nothing else differs.
    embedding_dim=128,
    walk_length=20,
    context_size=10,
    walks_per_node=10,
    num_negative_samples=1,
    p=1,
    q=1,
    sparse=True,
).to(device)
loader = model.loader(batch_size=128, shuffle=True)
optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.01)

print(f"On {name}")
for epoch in range(1, args.epochs + 1):
    model.train()
    total = 0.0
    for pos_rw, neg_rw in loader:
        optimizer.zero_grad()
        loss = model.loss(pos_rw.to(device), neg_rw.to(device))
        loss.backward()
        optimizer.step()
        total += loss.item()

    z, train, test = model.eval()().cpu(), data.train_mask, data.test_mask
    accuracy = model.test(z[train], data.y[train], z[test], data.y[test], max_iter=150)
    print(f"Epoch {epoch}: loss {total / len(loader):.4f}, accuracy {accuracy:.4f}")
