"""The stored form of what a tool has put in the agent's deps, in which one object in two places stays one object.

A form is one of these:

- `["old", path]` for an object that the deps held already,
- `["first", number, form]` and then `["again", number]` for a new object that occurs more than once,
- `["list", forms]`, `["tuple", forms]` or `["dict", [key, form] pairs]` for a collection that holds any of those, and
- `["value", value, [key, form] pairs]` for the rest. The pairs replace those of its parts that hold any of those.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ledgerwork.integrations.agents import trees
from ledgerwork.integrations.agents.trees import Path

Form = list[Any]


class Unstorable(Exception):
    """Its argument is the name of the value's class."""


class Writer:
    """`old` has the paths of the deps' objects by their ids. `values` are all that will be written."""

    def __init__(self, old: Mapping[int, Path], values: Iterable[object]) -> None:
        self._old, self._counts = old, Counter[int]()
        self._numbers: dict[int, int] = {}
        for value in values:
            self._count(value)

    def _count(self, value: object) -> None:
        if id(value) not in self._old and (trees.is_data(value) or isinstance(value, set)):
            self._counts[id(value)] += 1
            for part in (trees.parts_of(value) or {}).values() if self._counts[id(value)] == 1 else ():
                self._count(part)

    def form(self, value: object, above: tuple[int, ...] = ()) -> Form:
        if id(value) in self._old:
            return ["old", self._old[id(value)]]
        if id(value) in above:
            raise Unstorable(f"{type(value).__name__} that holds itself")
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        form = self._new(value, (*above, id(value)))
        if self._counts[id(value)] > 1:
            return ["first", self._numbers.setdefault(id(value), len(self._numbers)), form]
        return form

    def _new(self, value: object, above: tuple[int, ...]) -> Form:
        if (member := trees.unfit_member(value)) is not None:
            raise Unstorable(f"{type(member).__name__} as a set's member or a dict's key")
        parts = trees.parts_of(value) if trees.is_data(value) else None
        forms = [[key, self.form(part, above)] for key, part in (parts or {}).items()]
        linked = [[key, form] for key, form in forms if form[0] != "value" or form[2]]
        if linked and type(value) in (list, tuple):
            return [type(value).__name__, [form for _, form in forms]]
        if linked and type(value) is dict:
            return ["dict", forms]
        if trees.text_of(value) is None:
            raise Unstorable(type(value).__name__)
        return ["value", value, linked]


class Reader:
    def __init__(self, old: Callable[[Path], object]) -> None:
        self._old = old
        self._numbered: dict[int, object] = {}

    def value(self, form: Form) -> Any:
        match form:
            case ["old", path]:
                return self._old(path)
            case ["first", number, inner]:
                return self._numbered.setdefault(number, self.value(inner))
            case ["again", number]:
                return self._numbered[number]
            case ["list" | "tuple" as kind, forms]:
                return (list if kind == "list" else tuple)(map(self.value, forms))
            case ["dict", pairs]:
                return {key: self.value(inner) for key, inner in pairs}
        _, value, pairs = form
        linked = {key: self.value(inner) for key, inner in pairs}
        if linked and isinstance(value, tuple):
            return tuple.__new__(type(value), (dict(enumerate(value)) | linked).values())
        for key, part in linked.items():
            trees.put(value, key, [part])
        return value
