"""The default DANRLANE: its losses, and what training does with them."""

import itertools

import pytest
import torch
from helpers import assert_same_gradients, probe, run_loop, seeded
from torch.nn.functional import softplus
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import link_scores, split_edges
from pyg_danrl.nn.danrlane.losses import walk_losses
from pyg_danrl.synthetic import planted_graph

SMALL = {"hidden_channels": (24,), "walk_length": 6, "walks_per_node": 1}


@pytest.fixture(scope="module")
def split():
    """Links follow two of the features, and the nodes' popularity. The start uses neither well."""
    torch.manual_seed(0)
    x, popularity = torch.randn(800, 12), torch.randn(800)
    distance = torch.cdist(x[:, :2], x[:, :2]).square()
    logits = popularity[:, None] + popularity - 2 * distance - 3
    edges = (torch.rand(800, 800) < logits.sigmoid()).triu(1).nonzero().T
    return split_edges(Data(x=x, edge_index=to_undirected(edges)), 0.3)


def auc(model, split):
    return link_scores(model, *split[1:]).auc


def test_the_losses_on_walks_are_their_formulas():
    z, negatives = (torch.randn(size, 4).double().requires_grad_() for size in (9, 5))
    walks, crossings = torch.randint(9, (30, 5)), torch.randint(3, (30, 4))
    losses = {"context": [], "edge": []}
    for (walk, hidden), (i, j) in itertools.product(
        zip(walks, crossings, strict=True), itertools.combinations(range(5), 2)
    ):
        if hidden[i:j].sum() == 1 and j - i <= 3 and walk[i] != walk[j]:
            pair = z[walk[[i, j]]]
            crowd = (2 * (3 * pair @ negatives.T).exp().mean(dim=1)).log()
            loss = softplus(crowd - 3 * pair[0] @ pair[1]).sum()
            losses["edge" if j - i == 1 else "context"].append(loss)
    found = walk_losses(z, walks, crossings, negatives, torch.tensor(3.0), 3, 2)
    for ours, expected in zip(found, losses.values(), strict=True):
        assert_same_gradients(ours, torch.stack(expected).mean(), [z, negatives])


def test_the_loss_is_the_weighted_sum_of_terms_that_all_train(data):
    model = DANRLANE(data, 8, alpha=3, beta=5, gamma=7).double()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    batch = model.sample(torch.arange(100))
    terms = model.loss_terms(*batch)
    weights = {"skip_gram": 1, "autoencoder": 3, "first_order": 5, "regularizer": 7}
    total = sum(weight * terms[name] for name, weight in weights.items())
    assert_same_gradients(model.loss(*batch), total, model.parameters())
    encoder = list(model.encoder.parameters())
    for term in terms.values():
        assert any(map(torch.any, torch.autograd.grad(term, encoder, retain_graph=True)))
    assert set(model.fit(1).history[0]) == {"loss", *weights}


def test_training_finds_more_links_and_the_loop_does_as_well(split):
    model, looped = (seeded(DANRLANE, split[0], 16) for _ in range(2))
    start = auc(model, split)
    assert auc(model.fit(), split) > start + 0.01
    run_loop(looped, torch.optim.Adam(looped.parameters(), lr=0.01))
    assert auc(looped, split) > auc(model, split) - 0.01


def test_the_loss_is_finite_in_half_precision_with_nodes_of_which_nothing_is_known():
    model = DANRLANE(Data(edge_index=torch.randint(50, (2, 200)), num_nodes=100), 8).half()
    assert model.loss(*next(iter(model.loader(batch_size=100)))).isfinite()


@pytest.mark.parametrize("paper", [False, True])
def test_training_in_pieces_is_as_good_as_never_stopping(split, paper, tmp_path):
    def make():
        return DANRLANE.paper(split[0], 8, **SMALL) if paper else DANRLANE(split[0], 16)

    whole, model = seeded(make).fit(30), seeded(make)
    for _ in range(3):
        model.fit(10).save(tmp_path / "model")
        model = DANRLANE.load(tmp_path / "model")
    assert auc(model, split) > auc(whole, split) - 0.01


def test_untransformed_data_gets_the_default_transform_and_labels_are_unread(data):
    bare = AttributeEnhancedAdjacency()(Data(x=data.x, edge_index=data.edge_index))
    assert torch.equal(seeded(DANRLANE, bare, 8).fit(2)(), seeded(DANRLANE, data, 8).fit(2)())


def test_eta_and_psi_switch_off_the_edges_and_the_features(data):
    def embeddings(eta, psi, **changes):
        changed = AttributeEnhancedAdjacency(eta, psi)(data.clone().update(changes))
        return seeded(DANRLANE, changed, 8)()

    assert torch.equal(embeddings(1, 0), embeddings(1, 0, x=data.x.flip(0)))
    twins = embeddings(0, 1, x=data.x[torch.arange(300) % 150])
    assert torch.cosine_similarity(twins[:150], twins[150:]).mean() > 0.99


@pytest.mark.parametrize(("activation", "hidden"), [("sigmoid", (8, 8)), ("tanh", ())])
def test_other_encoders_learn_too(split, activation, hidden):
    model = DANRLANE(split[0], 16, activation=activation, hidden_channels=hidden)
    start = auc(model, split)
    assert auc(model.fit(30), split) > start + 0.005


def test_without_features_it_is_as_good_as_mmdw():
    data = planted_graph(800, homophily=0.6)
    edges = Data(edge_index=data.edge_index)
    ours, mmdw = seeded(DANRLANE, edges, 32).fit(), seeded(MMDW, edges, 32, eta=0).fit()
    assert probe(ours(), data.y) > probe(mmdw(), data.y) - 0.02


def test_the_columns_have_similar_scales_so_any_head_suits_them(data):
    spread = DANRLANE(data, 32).fit().embeddings().std(dim=0)
    assert spread.max() < 4 * spread.min()


def test_the_regulariser_keeps_the_embeddings_near_their_start(split):
    def moved(**options):
        model = seeded(DANRLANE, split[0], 16, **options)
        start = model.embeddings()
        run_loop(model, model.optimizer(), epochs=4)
        return 1 - torch.cosine_similarity(start, model.embeddings()).mean()

    assert moved() < 0.7 * moved(gamma=0)


def test_the_edges_that_it_trains_on_are_hidden_from_it():
    """In a random graph they are then no easier to find than random pairs."""
    model = DANRLANE(Data(edge_index=torch.randint(500, (2, 2500))), 32, walk_length=2)
    walks, neg_rw = model.sample(torch.arange(500).repeat(8))
    edges, pairs = (
        model.loss_terms(each, neg_rw)["first_order"] for each in (walks, neg_rw[:, :2])
    )
    assert edges > 0.9 * pairs


def test_fit_stops_when_it_learns_nothing():
    model = DANRLANE(planted_graph(2000, mean_degree=40, num_features=4), 4)
    assert len(model.fit(lr=1e-9, batch_size=8).history) <= 30


def test_fit_never_ends_worse_than_it_began(split):
    model = DANRLANE(split[0], 8).fit(20)
    z = model.embeddings()
    assert torch.equal(model.fit(10, lr=5).embeddings(), z)


@pytest.mark.parametrize("speeds", [(1, 1, 1), (5, 3, 0.25)])
def test_each_module_of_the_paper_steps_at_its_own_speed(data, speeds):
    model = DANRLANE.paper(data, 8, module_speeds=list(speeds), **SMALL)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    after = dict(model.fit(1, lr=1e-3).named_parameters())
    # Adam's first step has the size of its rate. Only one module reaches each of these.
    for name, speed in {"decoder.weights.0": speeds[1], "context": speeds[2]}.items():
        assert (after[name] - before[name]).abs().max().item() == pytest.approx(speed / 1000, 0.01)


def test_alternate_shows_the_papers_later_modules_the_earlier_ones_updates(data):
    in_turn, jointly = (
        seeded(DANRLANE.paper, data, 8, **SMALL).fit(1, alternate=alternate).history[0]
        for alternate in (True, False)
    )
    assert in_turn.keys() == jointly.keys()
    assert in_turn["regularizer"] != jointly["regularizer"]
