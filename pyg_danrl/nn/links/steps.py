"""Which steps a graph offers, and which paths along them may join a source to a target."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from pyg_danrl.data.graph import Graph, Relation, typical_weight
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.edges import tempered
from pyg_danrl.nn.links.paths import Step
from pyg_danrl.ops.matrix import Sparse

# As shares of the log's events. An event's weight halves with its age.
HALF_LIVES = {"recent": 0.1, "very recent": 0.01, "latest": 0.001}
FORGOTTEN = 12  # Half-lives after which an event is left out.
POWERS3 = [(0.5, 0.5), (1, 1)]
POWERS2 = [0, 1]
VARIANT = "s S sS ss Ss sAa aAs"
OTHER = "s sS sa as sSa asS sAa aAs"
OWN = "aa aA Aa AA"
OWN3 = "aaA Aaa"


@dataclass(frozen=True)
class Path:
    """Steps by name. Each node on the way divides the count by a power of its degree."""

    steps: tuple[str, ...]
    powers: tuple[float, ...] = ()

    def __str__(self) -> str:
        usual = all(power == 0.5 for power in self.powers)
        weighting = "" if usual else f" (degree power {', '.join(map(str, self.powers))})"
        return " → ".join(self.steps) + weighting


def find_steps(graph: Graph, names: Collection[str] | None = None) -> dict[str, Step]:
    """Each form of each relation, forwards and backwards: all, or those of the steps named."""
    clocks = [int(r.events.clock[-1]) for r in graph.relations if r.events and len(r.events.clock)]
    steps = {}
    for relation in graph.relations:
        ends = relation.edge_type[::2] if isinstance(relation.edge_type, tuple) else (None, None)
        for form, name, reverse in step_names(relation):
            if names is None or name in names or reverse in names:
                matrix = _in_form(relation, form, max(clocks, default=1))
                transposed = matrix.T if relation.directed else matrix
                steps[name] = Step(matrix, transposed, reverse, ends)
                steps[reverse] = Step(transposed, matrix, name, ends[::-1])
    return steps


def unseen_rows(graph: Graph, unseen: Unseen, places: Tensor) -> dict[str, Sparse]:
    """Each step's rows for unseen nodes, over the old ones. Their events are as recent as can be."""
    rows = {}
    for relation, *parts in zip(graph.relations, unseen.outgoing, unseen.incoming, strict=True):
        for form, *names in step_names(relation):
            for name, part in zip(names, parts, strict=True):
                part = part.select(places)
                part = replace(part.filter(part.col < graph.num_nodes), num_cols=graph.num_nodes)
                rows[name] = tempered(part, typical_weight(relation.matrix)) if form == "weighted" else part.pattern()
    return rows


def step_names(relation: Relation) -> Iterator[tuple[str, str, str]]:
    """Each form of a relation, with the names of its step and of the reverse.

    Weights and time each make further relations, so that evidence decides how much they count.
    """
    for form in ("", "weighted", *(HALF_LIVES if relation.events else ())):
        name = f"{form} {relation.name}".lstrip()
        yield form, name, f"{name} reversed" if relation.directed else name


def _in_form(relation: Relation, form: str, now: int) -> Sparse:
    matrix, events = relation.matrix, relation.events
    if form not in HALF_LIVES or events is None:
        return tempered(matrix, typical_weight(relation.matrix)) if form else matrix.pattern()
    half_life = now * HALF_LIVES[form]
    first = int(torch.searchsorted(events.clock, int(now - FORGOTTEN * half_life)))
    weight = 0.5 ** ((now - events.clock[first:]).float() / half_life)
    recent = Sparse.from_entries(*events.edge_index[:, first:], weight, matrix.shape)
    return recent if relation.directed else recent + recent.T


def choose_paths(graph: Graph, target: Relation, steps: dict[str, Step]) -> list[Path]:
    """A fixed few for each step, so that their number grows with the relations, not their square."""
    a, back = target.name, steps[target.name].reverse
    paths = [Path((a,)), Path((back,))] if target.events else [Path((back,))] * target.directed
    paths += [Path((a, back, a), powers) for powers in POWERS3]

    def add(patterns, s, powers=(0.5,)):
        names = {"a": a, "A": back, "s": s, "S": steps[s].reverse}
        return [Path(tuple(names[c] for c in p), (w,) * (len(p) - 1)) for p in patterns.split() for w in powers]

    paths += add(OWN, a, POWERS2 if not target.directed else (0.5,)) + add(OWN3, a)
    for relation in graph.relations:
        forms = [relation.name] * (relation is not target) + [f"weighted {relation.name}"] * (not relation.matrix.is_uniform)
        forms += [f"{name} {relation.name}" for name in HALF_LIVES if relation.events]
        for form in forms:
            if form == relation.name:
                paths += add(OTHER, form) + add(OTHER, steps[form].reverse)
            else:
                paths += add(VARIANT, form)
    if not target.directed:
        paths += [mirrored(path, steps) for path in paths]
    return [path for path in dict.fromkeys(paths) if _joins(path, steps, steps[a])]


def mirrored(path: Path, steps: dict[str, Step]) -> Path:
    """The same path, from the target to the source."""
    return Path(tuple(steps[name].reverse for name in path.steps[::-1]), path.powers[::-1])


def _joins(path: Path, steps: dict[str, Step], target: Step) -> bool:
    ends = [target.ends[:1] * 2, *(steps[name].ends for name in path.steps), target.ends[1:] * 2]
    return all(before[1] == after[0] for before, after in pairwise(ends))
