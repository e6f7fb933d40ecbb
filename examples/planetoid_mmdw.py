"""MMDW beside MFDW, the same model without the max-margin bias: accuracy, and t-SNE plots."""

import matplotlib.pyplot as plt
import planetoid
import torch

from pyg_danrl import MMDW
from pyg_danrl.plots import plot_embeddings

parser = planetoid.arguments(__doc__)
parser.add_argument("--paper", action="store_true", help="use the published model")
parser.add_argument("--percents", type=int, nargs="+", default=[10, 50, 90], help="of labels")
parser.add_argument("--output", default="mmdw_tsne.png")
args = parser.parse_args()
torch.manual_seed(0)
name, data = planetoid.load(args.dataset, args.root)
make = MMDW.paper if args.paper else MMDW

print(f"Accuracy on {name}\nlabels    MFDW    MMDW")
figure, panels = plt.subplots(1, 2, figsize=(12, 5.5), layout="constrained")
for percent in args.percents:
    mask = torch.rand(data.num_nodes) < percent / 100
    models = {"MFDW": make(data, train_mask=mask, eta=0), "MMDW": make(data, train_mask=mask)}
    correct = [(model.fit().predict() == data.y)[~mask] for model in models.values()]
    print(f"{percent:5}%", *(f"{hits.float().mean():7.3f}" for hits in correct))

    if percent == args.percents[0]:  # Draw only the nodes whose labels the models never saw.
        for (title, model), ax in zip(models.items(), panels, strict=True):
            z = model.embeddings()[~mask]
            plot_embeddings(z, data.y[~mask], title=f"{title} on {name}", ax=ax)

figure.savefig(args.output)
print(f"Saved {args.output}")
