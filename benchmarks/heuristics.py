"""Untrained rivals. Each maps a sparse adjacency and some sources to their scores for all nodes."""

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from torch.nn.functional import normalize


def inverse_degrees(a, power=1.0):
    return sp.diags_array(a.sum(axis=1).clip(min=1) ** -power)


def resource_allocation(a, sources):
    a = a + a.T
    return (a[sources] @ inverse_degrees(a) @ a).toarray()


def three_steps(a, sources, power=0.5):
    """Sources that share targets vote for their other targets."""
    similar = a[sources] @ inverse_degrees(a.T, 0.5) @ a.T @ inverse_degrees(a, power)
    return similar.toarray() @ a


def damped_three_steps(a, sources):
    """Each has one vote to share out, and popular targets count less."""
    return three_steps(a, sources, power=1) @ inverse_degrees(a.T, 0.25)


def page_rank(a, sources):
    step = (inverse_degrees(a) @ a).T.tocsr()
    rank = start = sp.eye_array(a.shape[0], format="csr", dtype=a.dtype)[sources].T.toarray("C")
    for _ in range(6):
        rank = 0.8 * (step @ rank) + 0.2 * start
    return rank.T


def svd(a, sources):
    model = TruncatedSVD(32).fit(a)
    return model.inverse_transform(model.transform(a[sources]))


def popularity(a, sources):
    return np.tile(a.sum(axis=0), (len(sources), 1))


def two_arcs(a, sources):
    return (a[sources] @ inverse_degrees(a) @ a).toarray()


def follow_back(a, sources):
    return 100 * a.T[sources].toarray() + resource_allocation(a, sources)


UNDIRECTED = {
    "resource allocation": resource_allocation,
    "three-step paths": three_steps,
    "damped three-step paths": damped_three_steps,
    "PageRank": page_rank,
    "SVD": svd,
    "popularity": popularity,
}
DIRECTED = UNDIRECTED | {"two arcs": two_arcs, "follow back": follow_back}


def first(scores, barred, k=10):
    """The ids of each row's ``k`` best, with ties in random order. ``barred`` is a dense mask."""
    order = torch.randperm(scores.shape[1])
    scores = torch.as_tensor(scores).cpu().masked_fill(torch.as_tensor(barred), -torch.inf)
    return order[scores[:, order].topk(k).indices]


def known(a, sources):
    """A mask of each source and its targets."""
    mask = a[sources].toarray() > 0
    mask[np.arange(len(sources)), sources] = True
    return mask


def components(x):
    """Up to 128 principal components as unit rows, after TF-IDF unless the features are signed."""
    x = x.to_sparse_coo().coalesce()
    x = sp.csr_array((x.values().numpy(), tuple(x.indices().int().numpy())), x.shape)
    x = TfidfTransformer().fit_transform(x) if x.min() >= 0 else x
    z = torch.tensor(TruncatedSVD(min(128, x.shape[1]), n_iter=3).fit_transform(x)).float()
    return normalize(z - z.mean(dim=0))


def smoothed_features(x, a):
    """The components after ten steps of personalised PageRank, as unit rows."""
    a = a + sp.eye_array(a.shape[0], dtype=a.dtype)
    scale = inverse_degrees(a, 0.5)
    step = scale @ a @ scale
    z = start = components(x).numpy()
    for _ in range(10):
        z = 0.8 * (step @ z) + 0.2 * start
    return normalize(torch.from_numpy(z))
