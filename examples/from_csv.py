"""From CSV files of edges and nodes to embeddings and recommended links under their own ids."""

import argparse
from pathlib import Path

import torch

from pyg_danrl import DANRLANE, LinkPredictor, tables

SAMPLE = Path(__file__).parent / "sample"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--edges", default=SAMPLE / "edges.csv", help="source, target and any weight")
parser.add_argument("--nodes", help="id, and any numbers, categories or text")
parser.add_argument("--categorical", nargs="*", help="columns of codes, not amounts")
parser.add_argument("--output", type=Path, default=Path(), help="the folder to write to")
parser.add_argument("--k", type=int, default=3, help="links to recommend for each node")
args = parser.parse_args()
if args.edges == SAMPLE / "edges.csv":
    args.nodes = args.nodes or SAMPLE / "nodes.csv"
args.output.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)

data = tables.read_tables(args.edges, args.nodes, categorical=args.categorical)
links = tables.recommend(LinkPredictor(data).fit(), k=args.k)
embeddings = tables.embeddings(DANRLANE(data).fit())

tables.write_csv(embeddings, args.output / "embeddings.csv")
tables.write_csv(links, args.output / "recommended_links.csv")
print(links.head(args.k).to_string(index=False))
print(f"Wrote embeddings.csv and recommended_links.csv to {args.output.resolve()}")
