"""Imports a user's `App` from MODULE:APP, and explains what is wrong when that fails."""

import importlib
import pkgutil
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

from ledgerwork.api.authoring.app import App
from ledgerwork.core.errors import InvalidValue, LedgerworkError, NotFound, suggest
from ledgerwork.interfaces.cli import log_setup


def split_target(target: str) -> tuple[str, str]:
    """The module's name and the attribute's, which is empty if it was left out."""
    name, _, attribute = target.partition(":")
    if name.endswith(".py") or "/" in name or "\\" in name:
        raise InvalidValue(f"{name!r} is a path, and MODULE:APP needs a module. {_module_hint(name, attribute)}")
    if not all(name.split(".")) or ":" in attribute:
        raise InvalidValue(f"{target!r} is not MODULE:APP. For `app = App()` in shop.py, write shop:app.")
    return name, attribute


def load_app(target: str) -> App:
    """Import from the current folder or the Python path. `:APP` may be left out if the module has one app."""
    name, attribute = split_target(target)
    log_setup.keep_enabled()
    module = _import(name)
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    found = getattr(module, attribute, None)
    if isinstance(found, App):
        return found
    if not apps:
        hint = f" There is no App in {getattr(module, '__file__', None) or name}: add `app = App()`."
    else:
        hint = suggest(target, [f"{name}:{key}" for key in apps])
    if not attribute:
        raise InvalidValue(f"{target!r} does not say which app to use: write MODULE:APP.{hint}")
    if found is None:
        raise NotFound(f"The module {name!r} has no attribute {attribute!r}.{hint}")
    raise InvalidValue(f"{target} is of type {type(found).__name__}, not a Ledgerwork App.{hint}")


def _module_hint(path: str, attribute: str) -> str:
    file = Path(path.replace("\\", "/").removesuffix(".py")).resolve()
    parts = file.relative_to(Path.cwd()).parts if file.is_relative_to(Path.cwd()) else ()
    if parts and all(part.isidentifier() for part in parts):
        return f"Write {'.'.join(parts)}:{attribute or 'app'}."
    return f"Run the command in {file.parent}, and write {file.name}:{attribute or 'app'}."


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise NotFound(_missing(error.name or name)) from None
        raise InvalidValue(f"The module {name!r} cannot be imported. {_failure(error)}") from None


def _missing(name: str) -> str:
    parent = name.rpartition(".")[0]
    if parent and not hasattr(sys.modules[parent], "__path__"):
        return f"There is no module {name!r}. Did you mean {parent}:{name.rpartition('.')[2]}, with a colon?"
    places = sys.modules[parent].__path__ if parent else [str(Path.cwd())]
    nearby = [module.name for module in pkgutil.iter_modules(places, f"{parent}." if parent else "")]
    hint = suggest(name, nearby) or " Run the command in the folder that holds it."
    return f"There is no module {name!r} in {Path.cwd()} or on the Python path.{hint}"


def _failure(error: BaseException) -> str:
    """Describe the error, with the last line of the user's own code in its traceback."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    libraries = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("ledgerwork", "importlib")
    ]
    places = [place for place in places if not place[0].startswith(libraries)] or places
    message = " ".join("".join(traceback.format_exception_only(error)).split())
    if isinstance(error, LedgerworkError):
        message = str(error)
    elif isinstance(error, ModuleNotFoundError):
        message += f". Install it for {sys.executable}."
    if not places or message.startswith(places[-1][0]):
        return message
    return f"{places[-1][0]}:{places[-1][1]}: {message}"
