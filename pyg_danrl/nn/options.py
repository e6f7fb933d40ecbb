"""The keyword options of the models, checked in one place."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyg_danrl._checks import check_choice, check_integer, check_number
from pyg_danrl.nn.layers import ACTIVATIONS


@dataclass(frozen=True, kw_only=True)
class DANRLANEOptions:
    """The options of ``DANRLANE``. Those from ``spectral`` on select departures from the paper.

    Attributes:
        embedding_dim: The size of each embedding.
        hidden_channels: The widths of the encoder's hidden layers. The decoder mirrors them.
        activation: ``"tanh"``, ``"sigmoid"``, ``"softsign"``, ``"relu"`` or ``"leaky_relu"``.
        walk_length: The number of nodes in a walk.
        context_size: As in ``Node2Vec``: the paper's window is ``b = context_size - 1``.
            It is at most ``walk_length``, and by default that, up to the paper's 11.
        walks_per_node: The number of walks from each node in an epoch.
        num_negative_samples: The number of negatives for each positive pair.
        alpha: The weight of the autoencoder loss.
        beta: The weight of the first-order loss.
        gamma: The weight of the regulariser.
        chi: The factor on the reconstruction error of R's non-zero entries.
        sparse: Give the context table sparse gradients; train with ``model.optimizer()``.
            With ``tie_context`` there is no table, and nothing to make sparse.
        spectral: Read R through short spectral codes, and start from them. If false, read its
            exact rows and start at random.
        rank: The number of spectral components, by default ``embedding_dim``.
        smoothing: How far components spread over the graph, from 0 (not at all) to below 1.
        num_neighbors: How many attribute neighbours they also spread to. The transform's
            ``top_k`` overrides it.
        temperature: Make embeddings unit vectors, and divide their cosines by this in the
            losses. ``None`` uses plain inner products.
        tie_context: Use the embeddings as their own context vectors.
        noise_power: Negatives are drawn in proportion to this power of the degree.
        reduction: ``"sum"`` adds up equations 10 and 12 as printed. ``"mean"`` divides them by
            their number of terms, so the same weights suit graphs of any size.
    """

    embedding_dim: int = 128
    hidden_channels: Sequence[int] = ()
    activation: str = "tanh"
    walk_length: int = 4
    context_size: int | None = None
    walks_per_node: int = 1
    num_negative_samples: int = 1
    alpha: float = 120.0
    beta: float = 0.25
    gamma: float = 2e-4
    chi: float = 1.0
    sparse: bool = False
    spectral: bool = True
    rank: int | None = None
    smoothing: float = 0.9
    num_neighbors: int = 10
    temperature: float | None = 0.1
    tie_context: bool = True
    noise_power: float = 0.0
    reduction: str = "mean"

    def __post_init__(self) -> None:
        if not isinstance(self.hidden_channels, list | tuple):
            raise ValueError(
                f"'hidden_channels' must be a list of layer widths (got {self.hidden_channels!r})"
            )
        for width in self.hidden_channels:
            check_integer("hidden_channels", width, 1)
        for name in ("walks_per_node", "num_negative_samples"):
            check_integer(name, getattr(self, name), 1)
        for name in ("embedding_dim", "walk_length"):
            check_integer(name, getattr(self, name), 2)
        if self.context_size is not None:
            check_integer("context_size", self.context_size, 2)
        if self.window >= self.walk_length:
            raise ValueError(
                f"'context_size' must be at most 'walk_length', which is {self.walk_length} "
                f"(got {self.context_size}): make the walks longer"
            )
        check_integer("num_neighbors", self.num_neighbors, 0)
        for name in ("alpha", "beta", "gamma", "noise_power"):
            check_number(name, getattr(self, name))
        check_number("chi", self.chi, 1)
        check_number("smoothing", self.smoothing, 0, 1)
        if self.rank is not None:
            check_integer("rank", self.rank, 1)
        if self.temperature is not None:
            check_number("temperature", self.temperature, above=True)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("reduction", self.reduction, ("mean", "sum"))
        for name in ("sparse", "spectral", "tie_context"):
            check_choice(name, getattr(self, name), (False, True))

    @property
    def window(self) -> int:
        """The paper's b: how many steps apart a node and its context may be."""
        return (self.context_size or min(self.walk_length, 11)) - 1


@dataclass(frozen=True, kw_only=True)
class MMDWOptions:
    """The options of ``MMDW``.

    Attributes:
        embedding_dim: The size of each embedding.
        t: The number of powers of P that M averages.
        lam: The paper's λ, the weight of the factors' regulariser.
        C: The SVM's cost of a unit of slack.
        eta: The strength of the max-margin bias. At 0 the labels do not touch the embeddings.
        spread: Spread the bias over the graph, and make embeddings unit vectors. If false, bias
            the labelled rows alone, as the paper does.
        walks_per_node: The number of walks from each node in an epoch of ``loader()``.
        sparse: Give the factors sparse gradients; train with ``model.optimizer()``.
    """

    embedding_dim: int = 128
    t: int = 32
    lam: float = 0.1
    C: float = 0.2
    eta: float = 3.0
    spread: bool = True
    walks_per_node: int = 1
    sparse: bool = False

    def __post_init__(self) -> None:
        check_integer("embedding_dim", self.embedding_dim, 2)
        for name in ("t", "walks_per_node"):
            check_integer(name, getattr(self, name), 1)
        for name in ("lam", "C"):
            check_number(name, getattr(self, name), above=True)
        check_number("eta", self.eta)
        for name in ("spread", "sparse"):
            check_choice(name, getattr(self, name), (False, True))
