"""From a HeteroData of users and items to each user's top ten, and a new visitor's."""

import torch
from torch_geometric.data import HeteroData

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import ranking_scores, split_edges

# A made-up shop. Item i has the genre i % 20, and user u buys mostly from the genre u % 20.
torch.manual_seed(0)
num_users, num_items, num_sales = 1000, 600, 8000
user = torch.randint(num_users, (num_sales,))
genre = torch.where(torch.rand(num_sales) < 0.85, user % 20, torch.randint(20, (num_sales,)))
item = 20 * torch.randint(num_items // 20, (num_sales,)) + genre

shop = HeteroData()
shop["user"].num_nodes, shop["item"].num_nodes = num_users, num_items  # Or give them features.
shop["user", "buys", "item"].edge_index = torch.stack([user, item])

# Hold out some sales, to see how well it does.
train, held_out, _ = split_edges(shop, ratio=0.1)
links = LinkPredictor(train).fit()
print(f"Held-out sales: recall@10 {ranking_scores(links, held_out).recall:.3f}")

# Then recommend from all sales. Users and items each count from 0.
scores, items = links.update(shop).recommend([0, 1, 2], k=10)
for number, row in enumerate(items):
    print(f"User {number}: items {row.tolist()}")

# User 0 has turned down the first two offers.
declined = torch.tensor([[0, 0], items[0, :2].tolist()])
scores, items = links.recommend([0], k=10, exclude=declined)
print(f"User 0, without those declined: items {items[0].tolist()}")

# A visitor whom the model has never seen takes the next free id, and has three items in a basket.
basket = torch.tensor([[num_users] * 3, [7, 27, 47]])
scores, items = links.recommend_unseen(None, basket, k=10)
print(f"A visitor who likes genre 7: items {items[0].tolist()}")
