"""An exception that a step has caught and gone on from, stored so that a replay can raise the same one.

No class is ever imported by a stored name: only those that the process has loaded are looked at. The exception keeps
its cause, and each argument and attribute that is a value or another exception. Of any other object in it, such as an
HTTP response, only the numbers are kept, so that `error.response.status_code` works and no header is stored.

Any of this may quote a secret, so it goes in an excluded field of the error's record, which no reader shows.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from inspect import ismemberdescriptor
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import pydantic
from pydantic_core import ErrorDetails, PydanticCustomError

from ledgerwork.api.codecs import ANY, decoder
from ledgerwork.api.codecs.classes import with_subclasses
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.size_limits import Limits
from ledgerwork.core.typed import Typed
from ledgerwork.workers.execution import errors, redaction

# The most members of a group, and the deepest nesting of exceptions.
_MOST_MEMBERS, _MOST_LEVELS = 100, 4
# Python's own flag, and the object that an `AttributeError` is about.
_NOT_KEPT = {(BaseException, "__suppress_context__"), (AttributeError, "obj")}

_SOURCES: tuple[Literal["python", "json"], ...] = ("python", "json")

State = dict[str, Any]


class Timing(NamedTuple):
    after_seq: int  # the last event of the run that the attempt had heard of
    cancelled_after: float | None  # if the step cancelled the call, how many seconds into the attempt


def store(error: BaseException, given: list[Any], limits: Limits, timing: Timing, reason: str = "error") -> bytes:
    """The secrets in `given`, the step's inputs, are masked in the text."""
    fields = payloads.decode(redaction.without_secrets(errors.record(error, reason), given))
    state = _Store(limits).state(error, _MOST_LEVELS) | timing._asdict()
    return payloads.dump(Typed("record", fields | {"exception": state}, keys={"exception": None}))


def is_stored(error: bytes) -> bool:
    """Whether this record of an error holds the exception itself."""
    return "exception" in typed.fields(payloads.load(error))


def restore(stored: bytes) -> BaseException:
    """Rebuild the exception as its own class, or else as the nearest base that this process can make."""
    return _restore(_state_in(stored))


def timing(stored: bytes) -> Timing:
    return Timing(*map(_state_in(stored).get, Timing._fields))  # type: ignore[arg-type]


def _state_in(stored: bytes) -> State:
    return typed.fields(payloads.load(stored))["exception"]  # type: ignore[no-any-return]


class _Store:
    """All the stored values share the size limit of one payload."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def state(self, error: BaseException, levels: int) -> State:
        classes = [_name(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
        found: State = {"classes": classes, "args": [{"value": errors.text_of(error)}], "attributes": {}}
        if isinstance(error, BaseExceptionGroup):
            held = error.exceptions if levels > 0 else errors.members(error)
            found["members"] = [self.state(member, levels - 1) for member in held[:_MOST_MEMBERS]]
        with suppress(Exception):  # reading an attribute may run the user's code
            args = (error.message,) if isinstance(error, BaseExceptionGroup) else error.args
            found["args"] = [self._part_or_text(arg, levels) for arg in args]
            parts = ((name, self._part(value, levels) or _numbers(value)) for name, value in _attributes(error).items())
            found["attributes"] = {name: part for name, part in parts if part}
            if isinstance(error, pydantic.ValidationError):
                problems = [self._problem(each) for each in error.errors()]
                found |= {"text": errors.text_of(error), "title": error.title, "problems": problems}
        return found

    def _problem(self, problem: ErrorDetails) -> State:
        parts = {name: self._part_or_text(part, 1) for name, part in problem.get("ctx", {}).items()}
        given = self._part_or_text(problem["input"], 0)
        return {"type": problem["type"], "msg": problem["msg"], "loc": [*problem["loc"]], "input": given, "ctx": parts}

    def _part_or_text(self, value: object, levels: int) -> State:
        return self._part(value, levels) or {"value": errors.text_of(value)}

    def _part(self, value: object, levels: int) -> State | None:
        if isinstance(value, BaseException):
            return {"error": self.state(value, levels - 1)} if levels > 0 else None
        with suppress(Exception):
            encoded = ANY.encode(value, "value", self._limits, {})
            self._limits = replace(self._limits, payload_bytes=max(self._limits.payload_bytes - len(encoded), 1))
            return {"value": payloads.load(encoded)}
        return None


def _attributes(error: BaseException) -> dict[str, Any]:
    """Includes slots, where built-in exceptions keep fields such as `errno`. Theirs are None if never set."""
    slots = {
        name: getattr(error, name)
        for kind in type(error).__mro__
        for name, member in vars(kind).items()
        if ismemberdescriptor(member) and (kind, name) not in _NOT_KEPT and kind is not BaseExceptionGroup
        if hasattr(error, name) and (getattr(error, name) is not None or kind.__module__ != "builtins")
    }
    return slots | vars(error) | ({"__cause__": error.__cause__} if error.__cause__ else {})


def _numbers(value: object) -> State | None:
    if not hasattr(value, "__dict__") or isinstance(value, BaseException):
        return None
    numbers: State = {}
    for name, part in vars(value).items():
        with suppress(PayloadError):
            numbers |= {name: payloads.load(payloads.dump(part))} if isinstance(part, int | float) else {}
    return {"numbers": numbers}


def _restore(state: State) -> BaseException:
    if "problems" in state:
        return _validation_error(state)
    args = [_restore_part(part) for part in state["args"]]
    needed = [args[0], [_restore(member) for member in state["members"]]] if "members" in state else []
    loaded = {_name(kind): kind for kind in with_subclasses(BaseException)}
    error = next(_blanks((loaded[name] for name in state["classes"] if name in loaded), needed))
    object.__setattr__(error, "args", tuple(needed or args))
    for name, part in state["attributes"].items():
        with suppress(AttributeError, TypeError):
            object.__setattr__(error, name, _restore_part(part))  # it may be a frozen dataclass
    return error


def _validation_error(state: State) -> pydantic.ValidationError:
    """Pydantic does not expose the error's input mode or `hide_input`, so try each and compare the text."""
    made = [
        pydantic.ValidationError.from_exception_data(
            state["title"], [_restore_problem(each, source) for each in state["problems"]], source, hides
        )
        for source in _SOURCES
        for hides in (False, True)
    ]
    return next((error for error in made if errors.text_of(error) == state["text"]), made[0])


def _restore_problem(problem: State, source: Literal["python", "json"]) -> Any:
    context = {name: _restore_part(part) for name, part in problem["ctx"].items()}
    found: Any = {"type": problem["type"], "loc": (*problem["loc"],), "input": _restore_part(problem["input"])}
    found |= {"ctx": context} if context else {}
    with suppress(KeyError, TypeError):  # its type is none of pydantic's own
        if pydantic.ValidationError.from_exception_data("", [found], source).errors()[0]["msg"] == problem["msg"]:
            return found
    return found | {"type": PydanticCustomError(problem["type"], problem["msg"], context or None)}


def _restore_part(part: State) -> Any:
    if "error" in part:
        return _restore(part["error"])
    if "numbers" in part:
        return SimpleNamespace(**part["numbers"])
    try:
        return decoder.original(part["value"], ANY.shape, "value")
    except PayloadError:  # new code no longer has its class
        return typed.shown(part["value"], reveal=True)


def _blanks(kinds: Iterator[type[BaseException]], needed: list[Any]) -> Iterator[BaseException]:
    """Made without `__init__`, whose arguments are not known."""
    for kind in kinds:
        with suppress(TypeError):
            yield kind.__new__(kind, *needed)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
