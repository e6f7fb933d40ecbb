"""From a table of events to tomorrow's recommendations, scored beside recent popularity."""

import numpy as np
import pandas as pd
import torch

from pyg_danrl import LinkPredictor, tables
from pyg_danrl.evaluation import ranking_scores, split_edges

WEEK = 7 * 24 * 3600  # A table's dates are read as seconds since 1970.


def made_up_log(num_plays=5000, num_users=200, num_songs=300, num_days=60):
    """Each user prefers one of eight genres, and each song fades in the days after its release."""
    random = np.random.default_rng(0)
    day, user = random.uniform(0, num_days, num_plays), random.integers(num_users, size=num_plays)
    age = day[:, None] - random.uniform(-10, num_days, num_songs)
    appeal = 3 * (user[:, None] % 8 == np.arange(num_songs) % 8) - np.where(age > 0, age / 10, 99)
    song = (appeal + random.gumbel(size=appeal.shape)).argmax(axis=1)
    time = pd.Timestamp("2025-03-01") + pd.to_timedelta(day, unit="D")
    return pd.DataFrame(
        {"user": [f"u{u}" for u in user], "song": [f"s{s}" for s in song], "time": time}
    )


class RecentPopularity:
    """The heuristic: of the songs that are new to a user, those most played in the last week."""

    def __init__(self, links, train):
        self.graph, self.relation = links.graph, links.relation
        plays = train.edge_stores[0]
        self.scores = torch.zeros(train["user"].num_nodes, train["song"].num_nodes)
        recent = plays.edge_index[1, plays.time > plays.time.max() - WEEK]
        self.scores += recent.bincount(minlength=train["song"].num_nodes)
        self.scores[tuple(plays.edge_index)] = -1

    def recommend(self, users, k, dst_index=None, **_):
        return self.scores[users].topk(k)


torch.manual_seed(0)
log = made_up_log()
today = log[log["time"] < log["time"].max().floor("D")]  # Or the path of a CSV file.
data = tables.read_tables(today, source="user", target="song", time="time", bipartite=True)

# Edges with a time are split by it, so the test is to predict the latest from the earlier ones.
train, future, _ = split_edges(data, ratio=0.05)
links = LinkPredictor(train).fit()
for recommender in (links, RecentPopularity(links, train)):
    recall = ranking_scores(recommender, future, k=10).recall
    print(f"{type(recommender).__name__}: recall@10 {recall:.3f}")
links.save("links.safetensors")

# The next day: the model knows the columns and the ids, and numbers new users and songs itself.
links = LinkPredictor.load("links.safetensors")
links.update(tables.read_tables(log, like=links))
print(tables.recommend(links, ["u0", "u1"], k=3).to_string(index=False))
