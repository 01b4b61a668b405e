"""What a file needs from outside: other files, and the app's steps, workflows and functions."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import Policy

# From a file's name and a path that it imports, to that file's name and bytes. It may raise `OSError`.
# One file must always get the same name.
Read = Callable[[str, str], tuple[str, bytes]]


class Operator(NamedTuple):
    """`check` says what is wrong with calling it with inputs of these names, if anything."""

    policy: Policy
    check: Callable[[Collection[str]], str | None]


class Host(NamedTuple):
    """What a file can use of an app. Each function maps an argument count to an error, or None."""

    operators: Mapping[str, Operator]
    workflows: Mapping[str, Callable[[], Graph]]
    functions: Mapping[str, Callable[[int], str | None]]
