"""Compiling a file and its imports to validated graphs."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ledgerwork.core.formats.bloge.blocks import compile_block, declare, members_of
from ledgerwork.core.formats.bloge.declared_types import ANYTHING, Shape, Shapes
from ledgerwork.core.formats.bloge.entries import choice, literal, settings
from ledgerwork.core.formats.bloge.function_calls import hoist
from ledgerwork.core.formats.bloge.host import Host, Read
from ledgerwork.core.formats.bloge.options import count
from ledgerwork.core.formats.bloge.parser import parse
from ledgerwork.core.formats.bloge.scopes import Meaning, Scope, Unit
from ledgerwork.core.formats.bloge.source import InvalidFile, Source, Syntax, Wrong
from ledgerwork.core.formats.bloge.values import apply, const
from ledgerwork.core.graphs.expressions import NOTHING, DictOf, Let, Ref
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Compute, Loop, Map, Node
from ledgerwork.core.graphs.validator import validate
from ledgerwork.core.size_limits import Limits

SUFFIX = ".bloge"
DEEPEST_IMPORT = 16


class Compiled(NamedTuple):
    """`called` holds the graphs that the file and its imports call."""

    graph: Graph
    called: list[Graph]


def compile_file(file: str, data: bytes, read: Read, limits: Limits, host: Host | None = None) -> Compiled:
    """Raises `InvalidFile`. With no `host` the graph is good for checking and drawing, not for running."""
    compiler = _Compiler(read, limits, host)
    return Compiled(compiler.compile(file, data, ()), list(compiler.called.values()))


class _Compiler:
    def __init__(self, read: Read, limits: Limits, host: Host | None) -> None:
        self.read, self.limits, self.host = read, limits, host
        self.called: dict[str, Graph] = {}
        self.files: dict[str, Graph] = {}

    def compile(self, file: str, data: bytes, importers: tuple[str, ...]) -> Graph:
        if file not in self.files:
            source = Source.decode(file, data)
            try:
                self.files[file] = self._graph(source, (*importers, file))
            except Wrong as wrong:
                raise InvalidFile([source.place(wrong)]) from None
        return self.files[file]

    def _graph(self, source: Source, trail: tuple[str, ...]) -> Graph:
        imports, name, body = parse(source.text).parts
        everything = list(_entries(body))
        shapes = Shapes(entry for entry in everything if entry.kind == "schema")
        repeated = {word for word, n in Counter(m.parts[0].text for m in members_of(everything)).items() if n > 1}
        unit = Unit(source, self.host, shapes, self._imports(imports, trail), self.called, repeated)
        given = settings(body.parts, "a graph", ())
        types = {kind: shapes.of(entry.parts[0]) for kind, entry in given.items() if kind != "saga"}
        scope = Scope(unit, ChainMap({"ctx": Meaning(Ref(), types.get("input_type", ANYTHING))}), ChainMap())
        if "saga" in given:
            unit.compensation_retries = _saga(given["saga"], scope)
        own = declare(body.parts, scope)
        nodes = compile_block(body.parts, own, scope.having(own))
        if unit.mistakes:
            raise InvalidFile(unit.mistakes)
        graph = Graph(name=name.text, nodes=nodes, input_schema=types.get("input_type"))
        self._validate(graph, unit, name)
        terminals = {key: each.value for key, each in own.items() if not graph.children[str(each.node)]}
        graph = hoist(with_checks(replace(graph, output=DictOf(items=terminals)), unit.outputs))
        self._validate(graph, unit, name)
        return graph

    def _validate(self, graph: Graph, unit: Unit, name: Syntax) -> None:
        for problem in validate(graph, self.limits):
            # A node that we added is named after its member: "name (what for)".
            node = problem.node or ""
            at = unit.places.get(node) or unit.places.get(node.partition(" (")[0], name)
            unit.mistakes.append(unit.source.place(Wrong(at, problem.rule, problem.detail), problem.node))
        if unit.mistakes:
            raise InvalidFile(unit.mistakes)

    def _imports(self, imports: Syntax, trail: tuple[str, ...]) -> dict[str, Graph]:
        found: dict[str, Graph] = {}
        for path, alias in (entry.parts for entry in imports.parts):
            if alias.text in found:
                raise Wrong(alias, "duplicate", f"Two imports are named {alias.text!r}.")
            relative = literal(path).removesuffix(SUFFIX) + SUFFIX
            if relative.startswith("/") or not relative.isprintable():
                raise Wrong(path, "import", 'An import is a path relative to this file, such as "./payment".')
            if len(trail) > DEEPEST_IMPORT:
                raise Wrong(path, "import", f"Imports are nested more than {DEEPEST_IMPORT} deep.")
            try:
                file, data = self.read(trail[-1], relative)
            except OSError as error:
                raise Wrong(path, "import", f"{relative} cannot be read: {error.strerror or error}") from None
            if file in trail:
                raise Wrong(path, "import", f"These files import each other: {' -> '.join([*trail, file])}.")
            found[alias.text] = self.compile(file, data, trail)
        return found


def _entries(block: Syntax) -> Iterator[Syntax]:
    for entry in block.parts:
        yield entry
        if entry.kind in ("foreach", "loop"):
            yield from _entries(entry)


def _saga(syntax: Syntax, scope: Scope) -> int | None:
    """The saga's retry count for compensations, if set. Its other options allow only our defaults."""
    given = settings(syntax.parts, "a saga", ("mode", "order", "on_failure", "max_compensation_retries"))
    choice(given, "mode", "backward")
    choice(given, "order", "backward")
    choice(given, "on_failure", "compensate")
    retries = given.get("max_compensation_retries")
    return count(retries, scope, "max_compensation_retries", 0) if retries else None


def with_checks(graph: Graph, declared: Mapping[str, Shape]) -> Graph:
    """Add a node `name (output)` that checks each declared output. Whatever follows the node waits for that too.

    Since the check is a node of its own, a step whose output does not fit keeps its receipt and can be compensated.
    """

    def checked(nodes: tuple[Node, ...]) -> Iterator[Node]:
        for node in nodes:
            if checks := [_check_of(source) for source in graph.sources[node.name] if source in declared]:
                node = replace(node, after=(*node.after, *checks))
            if isinstance(node, Map | Loop):
                node = replace(node, body=replace(node.body, nodes=tuple(checked(node.body.nodes))))
            yield node
            if shape := declared.get(node.name):
                fits = apply("conform", Ref(node=node.name), const(shape), const(f"{node.name}.output"))
                yield Compute(name=_check_of(node.name), value=Let(names=("(checked)",), items=(fits, NOTHING)))

    return replace(graph, nodes=tuple(checked(graph.nodes)))


def _check_of(name: str) -> str:
    return f"{name} (output)"
