"""Which paths may join a source to a target."""

from dataclasses import dataclass
from itertools import pairwise

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.nn.links.steps import forms

# A path is spelt with a letter for each step, and a capital steps backwards. P is the predicted
# relation, and S is one of its forms or another relation.
OWN_PATHS = "pp pP Pp PP ppP Ppp"
FORM_PATHS = "s S sp sPp"
OTHER_PATHS = "s sS sp ps sSp psS sPp pPs"
POWERS = ((0.5, 0.5), (0.5, 1.0))  # For the path through shared targets, which matters most.
COMMON_POWERS = (0.0, 1.0)  # Common neighbours, and resource allocation.


@dataclass(frozen=True)
class Path:
    """Steps by name. Each node on the way divides the count by a power of its degree."""

    steps: tuple[str, ...]
    powers: tuple[float, ...] = ()

    def __str__(self) -> str:
        route = " → ".join(self.steps)
        if all(power == 0.5 for power in self.powers):
            return route
        return f"{route} (degree power {', '.join(f'{power:g}' for power in self.powers)})"

    def mirrored(self, reverses: dict[str, str]) -> "Path":
        """The same path, from the target to the source."""
        return Path(tuple(reverses[name] for name in self.steps[::-1]), self.powers[::-1])


def choose_paths(graph: Graph, predicted: Relation) -> tuple[Path, ...]:
    """A fixed few for each relation, so that their number does not grow with its square."""
    reverses: dict[str, str] = {}
    ends: dict[str, tuple[str, ...]] = {}
    for relation in graph.relations:
        types = relation.edge_type[::2] if isinstance(relation.edge_type, tuple) else ("", "")
        for _, name, reverse in forms(relation):
            reverses |= {name: reverse, reverse: name}
            ends |= {name: types, reverse: types[::-1]}
    own, back = predicted.name, reverses[predicted.name]

    def spelt(words: str, step: str = own, power: float = 0.5) -> list[Path]:
        names = {"p": own, "P": back, "s": step, "S": reverses[step]}
        routes = [tuple(names[letter] for letter in word) for word in words.split()]
        return [Path(route, (power,) * (len(route) - 1)) for route in routes]

    def joins(path: Path) -> bool:
        """Whether the types of a ``HeteroData`` fit, from the source's to the target's."""
        types = [ends[back], *(ends[name] for name in path.steps), ends[back]]
        return all(before[1] == after[0] for before, after in pairwise(types))

    paths = [Path((own, back, own), powers) for powers in POWERS]
    if predicted.directed:
        paths += spelt("P") + spelt(OWN_PATHS)
    else:
        paths += [Path((own, own), (power,)) for power in COMMON_POWERS]
    if predicted.events:  # Only a log repeats its edges.
        paths += spelt("p")
    for relation in graph.relations:
        for form, name, reverse in forms(relation):
            if form == "" and relation is not predicted:
                paths += spelt(OTHER_PATHS, name) + spelt(OTHER_PATHS, reverse)
            elif form and not (form == "weighted" and relation.matrix.is_uniform):
                paths += spelt(FORM_PATHS, name)
    if not predicted.directed:
        paths += [path.mirrored(reverses) for path in paths]
    if not predicted.events:
        paths = [path for path in paths if not _is_known_edge(path, predicted)]
    return tuple(filter(joins, dict.fromkeys(paths)))


def _is_known_edge(path: Path, predicted: Relation) -> bool:
    """Training never meets such a pair, since no hidden edge is also a visible one."""
    return any(path.steps == (name,) for _, name, _ in forms(predicted))
