"""Records what a tool changes in the object that an agent's tools share, so that a replay can change it too.

Tools often keep notes in that object, such as the customer whom they have looked up. A replay does not call them, and
later tools would find the object as it was at the start. So a tool works on a copy, and what it changes there is stored
with its result. The function makes those changes when it gets the result, the first time as in a replay.
An object that cannot be copied (`trees.py`) is changed in place, and put back before another try.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

from ledgerwork.core.errors import UsageError
from ledgerwork.integrations.agents import trees
from ledgerwork.integrations.agents.trees import Node, Outside, Path

# Each is [kind, path, what was there, what is there now]. What was there is a digest, or for "extend" a length. A "set"
# has the new value, a "refill" a collection's contents, an "extend" the added items, and an "unstorable" a class's
# name. A "drop" has nothing.
Change = list[Any]

_OF_A_CLIENT = ("close", "aclose", "__enter__", "__aenter__")


class Snapshot:
    def __init__(self, shared: object, outside: Outside) -> None:
        self.shared, self._outside = shared, outside
        self._root = self._now()

    @property
    def may_change(self) -> bool:
        return trees.may_change(self._root)

    @property
    def digest(self) -> str:
        return trees.digest(self._root)

    def copy(self) -> "Snapshot":
        """Of a new object, which is as the shared one was."""
        return Snapshot(trees.copy_of(self._root, {}), self._outside)

    def changes(self) -> list[Change]:
        return [*_changes([], self._root, self._now())]

    def undo_changes_in_place(self) -> None:
        for node in trees.not_copied(self._root):
            trees.restore(node)

    def apply(self, tool: str, changes: list[Change], *, has_run_here: bool = False) -> None:
        """Make a tool's changes to the shared object. What else has been added to a list meanwhile is kept."""
        root, made = self._now() if changes else self._root, {}
        for kind, path, was, *new in changes:
            then, now = trees.follow(self._root, path), trees.follow(root, path)
            if any(node and node.parts is None and node.text is None for node in now[: len(path) + (kind != "set")]):
                continue  # it has turned out to belong to other runs too
            if has_run_here and any(node and node.is_changed_in_place for node in then[:-1]):
                continue
            at = -1 if kind in ("extend", "refill") else -2
            target, known = now[at], then[at]
            if not (target and known and target.value is known.value):
                raise _collision(tool, path)
            if (len(known.parts or ()) if kind == "extend" else trees.digest(now[-1])) != was:
                raise _collision(tool, path)
            if at == -1 or new or now[-1]:  # two paths may lead to one object
                made[id(target.value), path[-1] if at == -2 else kind] = kind, target.value, path, new
        for kind, value, path, new in made.values():
            if kind == "extend":
                value.extend(*new)
            else:
                trees.refill(value, *new) if kind == "refill" else trees.put(value, path[-1], new)

    def _now(self) -> Node:
        return trees.grow(self.shared, self._outside, [])


def _place(path: Path) -> str:
    return f"{'.'.join(map(str, path)) or 'the top'} of the agent's deps or context"


def _collision(tool: str, path: Path) -> UsageError:
    return UsageError(
        f"The tool {tool} has changed {_place(path)}, which no longer is as the tool found it. Another task, an inline "
        "tool, another run or new code has changed it too, and one change would be lost. Give each its own field, or "
        "append to a list."
    )


def refuse_unstorable(tool: str, changes: list[Change]) -> None:
    for kind, path, _, *new in changes:
        if kind == "unstorable":
            raise UsageError(
                f"The tool {tool} has put a {new[0]} in {_place(path)}. It cannot be stored, so a replay would lose "
                "it. Use JSON data, a dataclass or a model."
            )


def _changes(path: Path, before: Node | None, after: Node) -> Iterator[Change]:
    if before is None or before.parts is None or after.parts is None or before.value is not after.value:
        is_same_object = before is not None and before.value is after.value
        if before is None or trees.plain(before) != trees.plain(after) or not (is_same_object or after.text):
            yield from _stored("refill" if is_same_object else "set", path, trees.digest(before), after.value)
    elif isinstance(after.value, list | deque):
        yield from _list_changes(path, before, after)
    else:
        yield from (
            ["drop", [*path, key], trees.digest(old)] for key, old in before.parts.items() if key not in after.parts
        )
        for key, part in after.parts.items():
            yield from _changes([*path, key], before.parts.get(key), part)


def _list_changes(path: Path, before: Node, after: Node) -> Iterator[Change]:
    assert before.parts is not None and after.parts is not None
    length = len(before.parts)
    if len(after.parts) < length or any(part.value is not after.parts[at].value for at, part in before.parts.items()):
        yield from _stored("refill", path, trees.digest(before), [*after.value])
        return
    for at, part in before.parts.items():
        yield from _changes([*path, at], part, after.parts[at])
    if added := [*after.value][length:]:
        yield from _stored("extend", path, length, added)


def _stored(kind: str, path: Path, was: object, value: Any) -> Iterator[Change]:
    """A client that a tool has opened and kept is left out, since the next tool can open another."""
    if trees.text_of(value) is not None:
        yield [kind, path, was, value]
    elif not any(hasattr(value, name) for name in _OF_A_CLIENT):
        culprit = next((each for each in value if trees.text_of(each) is None), value) if type(value) is list else value
        yield ["unstorable", path, was, type(culprit).__name__]
