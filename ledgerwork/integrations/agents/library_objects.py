"""Tells whether a tool has changed the data inside a library's object, such as a queue, an iterator or an array.

Such a change cannot be stored, so it is refused. A client, a pool or a lock changes too, but a replay's new one is as
good as the old. The two kinds are told apart by what an object is made of: a *resource* can be closed or entered, has
a part that can, or cannot be pickled. Pickle is used only to walk an object, and nothing is unpickled.
"""

import asyncio
import concurrent.futures
import gc
import io
import itertools
import pickle
import queue
import sys
import threading
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Set, Sized
from functools import cached_property
from hashlib import sha256
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

_CODE = (type, ModuleType, FunctionType, CodeType, FrameType)
_GENERATORS = (GeneratorType, AsyncGeneratorType)
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_WAYS_TO_RELEASE = ("close", "aclose", "__exit__", "__aexit__")


class _Unreadable(Exception):
    pass


def holder_of(value: object) -> object:
    """A method stands for its object."""
    is_method = isinstance(value, MethodType | BuiltinMethodType | MethodWrapperType)
    return getattr(value, "__self__", None) if is_method else value


def has_native_state(value: object) -> bool:
    """Whether it extends a class that is written in C, as `Random` does, so that its attributes are not all of it."""
    return any(isinstance(vars(base).get("__new__"), BuiltinMethodType) for base in type(value).__mro__[:-1])


def contents(value: object, followed: Collection[int] = ()) -> object:
    """Equal for as long as the data is, and None for a resource. `followed` are the ids of objects to leave out."""
    is_iterator = isinstance(value, Iterator | AsyncIterator)
    if _is_closable(value):
        return None
    try:
        is_container = is_iterator or isinstance(value, (Sized, *_QUEUES))
        _Walk(sink := _Sink(), followed, skips_resources=is_container).dump(value)
    except Exception:  # a library's class may raise anything
        if is_iterator:
            return object()  # it does not show its place, so it may always have moved
        return [len(value)] if isinstance(value, Mapping | Set) else None
    return sink.hash.digest()


def is_global(value: object) -> bool:
    """It looks through every module, so it is slow."""
    namespaces = (getattr(module, "__dict__", {}) for module in [*sys.modules.values()])
    return any(each is value for namespace in namespaces for each in [*namespace.values()])


def _is_closable(value: object) -> bool:
    """A mock stands in for a client."""
    if type(value).__module__ == "unittest.mock":
        return True
    return any(hasattr(type(value), name) for name in _WAYS_TO_RELEASE) and _shown(value) is None


def _shown(value: Any) -> list[object] | None:
    """The state of the standard library's objects that pickle cannot read, or that look like resources."""
    if isinstance(value, queue.Queue | asyncio.Queue):
        return [*(value.queue if isinstance(value, queue.Queue) else vars(value)["_queue"])]
    if isinstance(value, queue.SimpleQueue):
        return [value.qsize()]
    if isinstance(value, _GENERATORS):
        frame = value.gi_frame if isinstance(value, GeneratorType) else value.ag_frame
        return [frame.f_lasti, *gc.get_referents(value)] if frame else []
    if isinstance(value, io.StringIO | io.BytesIO):
        return [] if value.closed else [value.tell(), value.getvalue()]
    if isinstance(value, io.IOBase) and not value.closed and value.readable() and value.seekable():
        return [_place_in(value)]
    if isinstance(value, threading.Event | asyncio.Event):
        return [value.is_set()]
    if isinstance(value, asyncio.Future | concurrent.futures.Future):
        return [value.done()]
    if type(value).__module__ == "itertools":  # pickle warns of these, or refuses them
        return [repr(value), *gc.get_referents(value)]
    if isinstance(value, memoryview):
        return [value.tobytes()]
    return [value.digest()] if type(value).__module__ in ("_hashlib", "_blake2") else None


def _place_in(file: io.IOBase) -> int | None:
    try:
        return file.tell()
    except OSError:  # a text file cannot say, once it has been iterated over
        return None


class _Sink:
    def __init__(self) -> None:
        self.hash = sha256()

    def write(self, data: bytes) -> None:
        self.hash.update(data)


class _Walk(pickle.Pickler):
    """A container is data even if resources are among its items, as in a queue that serves as a pool."""

    def __init__(self, sink: _Sink, followed: Collection[int], *, skips_resources: bool) -> None:
        super().__init__(sink, protocol=5)
        self._followed, self._skips_resources = followed, skips_resources

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, _CODE) or id(value) in self._followed:
            return tuple, ()
        if isinstance(value, itertools.cycle):  # after its first round, nothing shows its place
            raise _Unreadable
        if (shown := _shown(value)) is not None:
            return tuple, (), shown
        if _is_closable(value):
            if self._skips_resources:
                return tuple, ()
            raise _Unreadable
        kind: Any = type(value)
        if type(own := getattr(value, "__dict__", None)) is dict and kind.__reduce_ex__ is object.__reduce_ex__:
            cached = {name for name in own if isinstance(getattr(kind, name, None), cached_property)}
            if len(reduced := value.__reduce_ex__(5)) > 2 and type(reduced[2]) is dict:
                return (*reduced[:2], {k: v for k, v in reduced[2].items() if k not in cached}, *reduced[3:])
        return NotImplemented
