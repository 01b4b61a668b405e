"""Records what a tool changes in the object that an agent's tools share, so that a replay can change it too.

Tools often keep notes in that object, such as the customer whom they have looked up. A replay does not call them, and
later tools would find the object as it was at the start. So what a tool changes is stored with its result.

If it can, the tool works on a copy, and the function makes the changes when it gets the result, the first time as in a
replay. The function's other tasks may then use the object meanwhile. But a service or a callback in the object may
manage a resource, or lead back to the original. Such an object is changed in place, and put back before another try.
"""

import gc
import inspect
from collections import deque
from collections.abc import Iterator, MappingView
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ledgerwork.core.errors import UsageError
from ledgerwork.integrations.agents import library_objects, trees
from ledgerwork.integrations.agents.linked_values import Reader, Unstorable, Writer
from ledgerwork.integrations.agents.trees import Node, Outside, Path

# Each is [kind, path, was, the form of what is new]. A "set" or a "drop" has the path of a part, and an "extend", a
# "splice" or a "refill" that of a collection. `was` is a digest of what was there, or for "extend" a length. What is
# new in a "splice" is [start, stop, items]. A "drop" has no form, and an "unstorable" or a "hidden" has a class's name
# in its place.
Change = list[Any]


class Snapshot:
    """`function` is the tool's own, which may be a method of one of the objects, or have one in its closure."""

    def __init__(self, shared: object, outside: Outside, function: object = None) -> None:
        self.shared, self._outside, self._function = shared, outside, function
        self._root = trees.grow(shared, outside, [])

    @cached_property
    def may_change(self) -> bool:
        return trees.may_change(self._root)

    @property
    def digest(self) -> str:
        return trees.digest(self._root)

    @cached_property
    def _objects(self) -> list[tuple[Path, Node]]:
        return [*trees.objects(self._root, [], set())]

    @property
    def changeable(self) -> set[int]:
        """The ids of the objects that a tool could change."""
        return {id(node.value) for _, node in self._objects if trees.may_change(node)}

    @cached_property
    def is_changed_in_place(self) -> bool:
        function = inspect.unwrap(self._function) if callable(self._function) else None
        cells = gc.get_referents(*getattr(function, "__closure__", None) or ())
        held = {*map(id, cells), id(getattr(function, "__self__", None))}
        return any(
            callable(node.value) or node.is_singleton or isinstance(node.value, MappingProxyType | MappingView)
            if node.parts is None
            else id(node.value) in held or not trees.is_data(node.value)
            for _, node in self._objects
        )

    def library_contents(self) -> dict[int, object]:
        """What is now inside each of the run's own objects that the tree does not follow, unless that is a resource."""
        followed = {id(node.value) for _, node in self._objects if not _is_opaque(node)}
        leaves = (holder for _, holder in self._library_objects() if id(holder) not in followed)
        return {id(each): found for each in leaves if (found := library_objects.contents(each, followed))}

    def hidden_changes(self, before: dict[int, object]) -> list[Change]:
        """`before` is what `library_contents` has returned."""
        now = self.library_contents() if before else {}
        return [
            ["hidden", [*map(str, path)], "", type(holder).__name__]
            for path, holder in self._library_objects()
            if id(holder) in before and now.get(id(holder), before[id(holder)]) != before[id(holder)]
            if not library_objects.is_global(holder)
        ]

    def _library_objects(self) -> Iterator[tuple[Path, object]]:
        for path, node in self._objects:
            holder = library_objects.holder_of(node.value)
            if _is_opaque(node) and not (node.is_singleton or node.value in self._outside or holder in self._outside):
                yield path, holder

    def for_a_try(self) -> "Snapshot":
        """Of the object that the tool is to get."""
        return Snapshot(self.shared if self.is_changed_in_place else trees.copy_of(self._root, {}), self._outside)

    def undo(self) -> None:
        """Put back what a try has changed in place."""
        for _, node in self._objects if self.is_changed_in_place else ():
            if not _has_changed(node):
                continue
            if node.parts is None:
                trees.refill(node.value, node.contents)
            else:
                trees.reset(node.value, {key: part.value for key, part in node.parts.items()}, node.contents)

    def changes(self) -> list[Change]:
        found = [change for path, node in self._objects if _has_changed(node) for change in _changes(path, node)]
        old = {id(node.value): path for path, node in self._objects}
        writer, changes = Writer(old, (value for change in found for value in change[3:])), []
        for kind, path, was, *new in found:
            try:
                if unstorable := [key for key in path if trees.text_of(key) is None or trees.unfit_member({key})]:
                    path = path[: path.index(unstorable[0])]
                    raise Unstorable(f"key of the class {type(unstorable[0]).__name__}")
                changes.append([kind, path, was, *map(writer.form, new)])
            except Unstorable as error:
                if not (kind == "set" and self._is_a_cache(path, found) and _is_a_client(new[0], self._outside)):
                    return [["unstorable", path, was, str(error)]]
        return changes

    def _is_a_cache(self, path: Path, changes: list[Change]) -> bool:
        """It is not one if a private flag has changed too, since that may say that this one is filled."""
        holder, node = self._follow(path)[-2:]
        beside = [each[-1] for kind, each, *_ in changes if kind == "set" and each[:-1] == path[:-1] and each != path]
        is_new = node is None or node.value is None
        has_flag = any(_is_private(holder, key) and _is_flag(holder, key) for key in beside)
        return is_new and _is_private(holder, path[-1]) and not has_flag

    def apply(self, tool: str, changes: list[Change]) -> None:
        """Make a tool's changes to the shared object. What else has been added to a list meanwhile is kept."""

        def old(path: Path) -> object:
            if (node := self._follow(path)[-1]) is None:
                raise _collision(tool, path)
            return node.value

        reader, made = Reader(old), []
        for kind, path, was, *forms in changes:
            is_of_a_part = kind in ("set", "drop")
            nodes = self._follow(own := path[:-1] if is_of_a_part else path)
            if _is_outside(nodes):
                continue
            if _is_in_empty_cache(nodes, own):
                if is_of_a_part and str(path[-1]).startswith("_"):  # the client's own affair, such as a token
                    continue
                raise _lost(tool, path, "which is in a cache that a replay does not fill")
            if not (node := nodes[-1]) or not self._is_as_found(kind, node, path, was):
                raise _collision(tool, path)
            made.append((kind, node.value, path, [*map(reader.value, forms)]))
        for kind, value, path, new in made:
            if kind == "extend":
                value.extend(*new)
            elif kind == "splice":
                (start, stop, items), whole = new[0], [*value]
                trees.refill(value, whole[:start] + items + whole[stop:])
            elif kind == "refill":
                trees.refill(value, *new)
            elif new or path[-1] in (trees.parts_of(value) or ()):
                trees.put(value, path[-1], new)

    def _is_as_found(self, kind: str, node: Node, path: Path, was: object) -> bool:
        """It must have been so when the tool was called, and no other task may have changed it since."""
        if kind in ("refill", "splice"):
            return trees.digest(node) == was and not _has_changed(node)
        if node.parts is None:
            return False
        if kind == "extend":
            return len(node.parts) == was and not (self.is_changed_in_place and _has_changed(node))
        then, now = node.parts.get(key := path[-1]), trees.parts_of(node.value) or {}
        return trees.digest(then) == was and (key in now and then.stands_for(now[key]) if then else key not in now)

    def _follow(self, path: Path) -> list[Node | None]:
        nodes: list[Node | None] = [self._root]
        for key in path:
            nodes.append(last.parts.get(key) if (last := nodes[-1]) and last.parts else None)
        return nodes


def refuse_unstorable(tool: str, changes: list[Change]) -> None:
    for kind, path, _, *new in changes:
        if kind == "unstorable":
            raise UsageError(
                f"The tool {tool} has put a {new[0]} in {_place(path)}. It cannot be stored, so a replay would lose "
                "it. Use JSON data, a dataclass or a model. Open a client in the app's lifespan, or keep it by itself "
                "in a field whose name begins with an underscore."
            )
        if kind == "hidden":
            raise _lost(tool, path, f"a {new[0]} whose contents cannot be stored")


def _lost(tool: str, path: Path, what: str) -> UsageError:
    return UsageError(
        f"The tool {tool} may have changed {_place(path)}, {what}, so a replay would lose the change. Keep such state "
        "in a list, a deque, a dict or a number there. If all runs share the object, make it in the app's lifespan."
    )


def _place(path: Path) -> str:
    return f"{'.'.join(map(str, path)) or 'the top'} of the agent's deps or context"


def _collision(tool: str, path: Path) -> UsageError:
    return UsageError(
        f"The tool {tool} has changed {_place(path)}, which no longer is as the tool found it, so one change would be "
        "lost. The other comes from another task or an inline tool, from new code, or from a retry that has kept this "
        "call. Give each its own field, or append to a list."
    )


def _is_private(holder: Node | None, key: object) -> bool:
    if holder is None or isinstance(holder.value, dict) or not isinstance(key, str):
        return False
    return key.startswith("_") or isinstance(getattr(type(holder.value), key, None), cached_property)


def _is_flag(holder: Node | None, key: str) -> bool:
    return holder is not None and isinstance(getattr(holder.value, key), bool)


def _is_opaque(node: Node) -> bool:
    if node.parts is None:
        return node.contents is None
    return not trees.is_data(node.value) and library_objects.has_native_state(node.value)


def _is_a_client(value: object, outside: Outside) -> bool:
    """Whether it holds a resource or something of all runs, and besides that only what looks like its settings."""
    nodes = [node for _, node in trees.objects(trees.grow(value, outside, []), [], set())]
    leaves = [node.value for node in nodes if node.parts is None and node.contents is None]
    own = [each for each in leaves if not (each in outside or callable(each))]
    has_state = any(library_objects.contents(each) for each in own) or any(map(_holds_data, nodes))
    return bool(leaves) and not has_state


def _holds_data(node: Node) -> bool:
    """A dict of texts may be a client's headers."""
    parts = (node.parts or {}).values()
    if isinstance(node.value, dict):
        return any(part.text is not None and not isinstance(part.value, str) for part in parts)
    if isinstance(node.value, list | deque):
        return any(part.text is not None or trees.is_data(part.value) for part in parts)
    return isinstance(node.value, set | bytearray) and bool(node.value)


def _is_outside(nodes: list[Node | None]) -> bool:
    """Whether the path leads into an object that belongs to other runs too."""
    return any(node and node.parts is None and node.text is None and node.contents is None for node in nodes)


def _is_in_empty_cache(nodes: list[Node | None], path: Path) -> bool:
    steps = zip(nodes, path, nodes[1:], strict=False)
    return any(_is_private(holder, key) and not (node and node.value is not None) for holder, key, node in steps)


def _has_changed(node: Node) -> bool:
    """Its own parts, and not those within them."""
    if node.parts is None:
        return node.contents is not None and node.contents != node.value
    now = trees.parts_of(node.value) or {}
    if [*now] != [*node.parts] or (node.contents is not None and node.contents != node.value.model_fields_set):
        return True
    return not all(part.stands_for(now[key]) for key, part in node.parts.items())


def _changes(path: Path, node: Node) -> Iterator[Change]:
    """With values in place of their forms."""
    value, then = node.value, node.parts
    if then is None:
        yield ["refill", path, trees.digest(node), trees.storable({*value} if isinstance(value, set) else value)]
        return
    now = trees.parts_of(value) or {}
    changed = [key for key, part in now.items() if key not in then or not then[key].stands_for(part)]
    if isinstance(value, list | deque):
        if changed and changed[0] == len(then):
            yield ["extend", path, len(then), [now[key] for key in changed]]
        else:
            start, kept = changed[0] if changed else len(now), 0
            room = min(len(then), len(now)) - start
            while kept < room and then[len(then) - 1 - kept].stands_for(now[len(now) - 1 - kept]):
                kept += 1
            items = [*now.values()][start : len(now) - kept]
            yield ["splice", path, trees.digest(node), [start, len(then) - kept, items]]
    elif isinstance(value, dict) and [*now] != [key for key in then | now if key in now]:
        yield ["refill", path, trees.digest(node), now]
    else:
        given = sorted(value.model_fields_set - node.contents - {*changed}) if node.contents is not None else []
        yield from (["drop", [*path, key], trees.digest(old)] for key, old in then.items() if key not in now)
        yield from (["set", [*path, key], trees.digest(then.get(key)), now[key]] for key in (*changed, *given))
