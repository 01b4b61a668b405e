"""How a command that works on a database is declared, and the parameters that many commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ledgerwork.interfaces.cli.base import COMMON_OPTIONS
from ledgerwork.interfaces.cli.catalog import command_name
from ledgerwork.interfaces.cli.site import Site

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]


def command(fn: Callable[..., None]) -> Callable[..., None]:
    """Declare a command whose first parameter is a `Site`. It takes the common options in that place.

    To fail, it raises a `LedgerworkError` or `typer.Exit(1)`.
    """

    @functools.wraps(fn)
    def call(context: typer.Context, **given: Any) -> None:
        after, before = {name: given.pop(name) for name in COMMON_OPTIONS}, context.find_root().params
        with Site(**{name: before[name] if value is None else value for name, value in after.items()}) as site:
            fn(site, **given)

    named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    own = list(inspect.signature(fn).parameters.values())[1:]
    parameters = [
        named("context", annotation=typer.Context),
        *(named(each.name, default=each.default, annotation=each.annotation) for each in own),
        *(named(name, default=None, annotation=option) for name, option in COMMON_OPTIONS.items()),
    ]
    vars(call)["__signature__"] = inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def subcommand(group: typer.Typer) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The same, for a command of a group such as `token`."""
    return lambda fn: group.command(command_name(fn.__name__))(command(fn))
