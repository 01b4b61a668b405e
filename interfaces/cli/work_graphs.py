"""What `validate` and `graph` do with a work-graph file or a template."""

import sys
from importlib.machinery import PathFinder
from typing import Annotated

import typer

from ledgerwork.api.authoring.work_graphs import WorkFile, is_work_graph, templates
from ledgerwork.core.errors import InvalidValue, NotFound, suggest
from ledgerwork.core.formats.workgraph import documents
from ledgerwork.core.graphs.model import Graph
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.command import option
from ledgerwork.store.connections.settings import find_limits

Values = Annotated[list[str] | None, option("NAME=VALUE", "Fill a work graph's placeholder. Repeatable.", "--set")]


def names_one(target: str, *, or_template: bool = False) -> bool:
    """Whether `target` is a work graph. With `or_template`, a template's bare name is too, unless a module has it."""
    if or_template and target in templates():
        return PathFinder.find_spec(target, ["."]) is None
    return is_work_graph(target)


def validate(target: str, values: list[str] | None, *, strict: bool, fix: bool, as_json: bool) -> None:
    """With `fix`, standard output is the graph alone, and the mistakes that are left go to standard error."""
    file = _open(target, values, strict=strict)
    graphs, problems, fixed = file.compile(fix=fix)
    if fix and graphs:
        text = documents.write(fixed, as_json=as_json or documents.is_json(target)).encode(errors="backslashreplace")
        sys.stdout.buffer.write(text)
        problems = file.compile(data=text).problems
    elif as_json:
        output.print_json({"errors": [problem._asdict() for problem in problems]})
    elif not problems:
        output.say(f"{target} is valid: {graphs[0].name}.")
    for problem in () if as_json and not (fix and graphs) else problems:
        (output.note if fix else output.say)(f"{target}: {problem}")
    if problems:
        raise typer.Exit(1)


def to_draw(target: str, values: list[str] | None, subgraph: str | None) -> Graph:
    """Missing edges are allowed, since a drawing helps to find them."""
    graphs = _open(target, values, strict=False).graphs()
    named = {graph.name: graph for graph in reversed(graphs)}
    if subgraph is not None and subgraph not in named:
        raise NotFound(f"{target} has no graph {subgraph!r}.{suggest(subgraph, named)}")
    return graphs[0] if subgraph is None else named[subgraph]


def _open(target: str, given: list[str] | None, *, strict: bool) -> WorkFile:
    values = {}
    for pair in given or ():
        name, equals, values[name] = pair.partition("=")
        if not equals:
            raise InvalidValue(f"--set takes NAME=VALUE, not {pair!r}.")
    return WorkFile(target, find_limits(None), values, strict=strict)
