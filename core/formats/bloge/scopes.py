"""Name resolution."""

from collections import ChainMap
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.declared_types import ANYTHING, Shape, Shapes
from ledgerwork.core.formats.bloge.host import Host
from ledgerwork.core.formats.bloge.source import Mistake, Source, Syntax, Wrong
from ledgerwork.core.graphs.expressions import Expression, Var
from ledgerwork.core.graphs.model import Graph


class Meaning(NamedTuple):
    """If `lenient`, the value may be null, and then so is whatever is read from it."""

    value: Expression
    shape: Shape = ANYTHING
    node: str | None = None  # its name in the graph, if it is a node
    lenient: bool = False


@dataclass
class Unit:
    """One file while it is compiled. With no `host`, operators and subgraphs are not checked."""

    source: Source
    host: Host | None
    shapes: Shapes
    imports: dict[str, Graph]
    called: dict[str, Graph]  # by digest, and shared with the files that it imports
    repeated: set[str]  # names that several members have
    compensation_retries: int | None = None
    places: dict[str, Syntax] = field(default_factory=dict)
    outputs: dict[str, Shape] = field(default_factory=dict)  # as declared, by node
    mistakes: list[Mistake] = field(default_factory=list)


@dataclass(frozen=True)
class Scope:
    """`hidden` says, for names that exist but cannot be used here, why not."""

    unit: Unit
    names: ChainMap[str, Meaning]
    hidden: ChainMap[str, str]
    owner: str | None = None

    def find(self, name: Syntax) -> Meaning:
        if name.text in self.names:
            return self.names[name.text]
        if name.text in self.hidden:
            raise Wrong(name, "out-of-scope", self.hidden[name.text])
        hint = suggest(name.text, self.names)
        raise Wrong(name, "unknown-node", f"There is no node or variable {name.text!r}.{hint}")

    def node(self, name: Syntax) -> str:
        if name.kind not in ("name", "variable"):
            raise Wrong(name, "invalid-value", "Expected the name of a node, without quotes.")
        if node := self.find(name).node:
            return node
        raise Wrong(name, "unknown-node", f"{name.text!r} is not a node.")

    def having(self, names: dict[str, Meaning]) -> "Scope":
        return replace(self, names=self.names.new_child(names))

    def with_variables(self, *names: str) -> "Scope":
        return self.having({name: Meaning(Var(name=name)) for name in names})

    def isolated(self) -> "Scope":
        """This scope with its nodes hidden."""
        detail = "{!r} is outside this block, which has `scope = isolated`."
        nodes = {name: detail.format(name) for name, meaning in self.names.items() if meaning.node}
        rest = {name: meaning for name, meaning in self.names.items() if not meaning.node}
        return replace(self, names=ChainMap(rest), hidden=self.hidden.new_child(nodes))
