"""A user's function that expressions call, with its arguments by position."""

import inspect
from collections.abc import Callable
from typing import Any

from ledgerwork.api.functions import Function
from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.bloge.values import FUNCTIONS
from ledgerwork.core.limits import Limits


class ExpressionFunction:
    """Calling it takes and gives stored values."""

    def __init__(self, fn: Callable[..., Any], name: str | None, limits: Limits) -> None:
        self._function, self._limits = Function(fn, name), limits
        self._signature = inspect.signature(fn)
        self.name = self._function.name
        if not (isinstance(self.name, str) and self.name.isidentifier()) or self.name in FUNCTIONS:
            raise InvalidValue(f"{self.name!r} is built in, or is not a word. Give the function another name=.")
        if self._function.is_async or self._function.wants_context:
            raise InvalidValue(f"The function {self.name} must be a plain `def` without ctx. For more, use a step.")

    def check(self, arguments: int) -> str | None:
        """What is wrong with calling it with that many arguments, if anything."""
        try:
            self._signature.bind(*range(arguments))
        except TypeError as error:
            return f"{self.name} cannot be called with {arguments} arguments: {error}."
        return None

    def __call__(self, *arguments: Any) -> Any:
        function, bound = self._function, self._signature.bind(*arguments)
        for name, value in bound.arguments.items():
            bound.arguments[name] = function.codec(name).restore(value, f"{self.name}({name})")
        return payloads.load(function.returns.encode(function.fn(*bound.args), f"{self.name}()", self._limits))
