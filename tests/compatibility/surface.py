"""All that a program can rely on, as data. `make surface` records it for this release.

Each thing `has` facts, which may only grow, and `needs` arguments from its caller, which may only shrink.
"""

import dataclasses
import dis
import inspect
import json
import os
import pkgutil
import re
import tempfile
import typing
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from unittest import mock

import msgspec
import typer
from compatibility import archive

import ledgerwork.core.events
from ledgerwork.api.authoring.nodes import MapNode
from ledgerwork.api.client import starts
from ledgerwork.core.events.model import KNOWN
from ledgerwork.interfaces.cli import base
from ledgerwork.interfaces.http.mcp import add_mcp
from ledgerwork.interfaces.mcp import tools
from support.server import server
from support.site import Site
from support.web import Web

MODULES = ("ledgerwork", "ledgerwork.governance", "ledgerwork.testing", "ledgerwork.integrations.asgi")
MODULES += ("ledgerwork.integrations.django",)
RELATIONS = (
    *("events", "runs", "steps", "attempts", "effects", "deliveries", "inbox", "workflows", "pauses"),
    *("work", "objects", "links", "findings", "sources", "schedules", "schedule_slots", "channel_facts"),
    *("labels", "state_values", "approvals", "ledger", "run_transitions"),
)
_SPECIAL = {"__enter__", "__aenter__", "__await__", "__bool__", "__call__", "__getitem__", "__iter__"}
# Members without an underscore that only our own modules use. Of the classes in `_ONLY`, all but these are such.
_INTERNAL = {"compile", "link", "wait_ms", "text_bytes", "view_state", "as_changes", "records"}
_INTERNAL |= {"handlers", "subscriptions", "dispatchers", "channels", "functions"}
_ONLY = {"Step": ("name", "reconcile", "compensate", "__call__"), "Workflow": ("name",), "MemoryIndex": ()}
_SOURCES = ("core", "store", "engine", "ledgerwork", "workers", "ops", "interfaces")


def thing(has=(), needs=()):
    return {"has": sorted(set(has)), "needs": sorted(set(needs))}


def breaks(old, new):
    """Each way in which a program that was written against `old` could fail on `new`."""
    for name, was in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        yield from (f"{name} no longer has {fact}" for fact in was["has"] if fact not in new[name]["has"])
        yield from (f"{name} now needs {need}" for need in new[name]["needs"] if need not in was["needs"])


def survey(site, *, documented_only=False):
    """A column is public if the docs name it. Checking needs no such filter."""
    docs = [page.read_text() for page in (archive.ROOT / "docs").rglob("sql*.md")] if documented_only else []
    site.migrate()
    found = dict([*_python(), *_commands(typer.main.get_command(base.cli), "ledgerwork")])
    found |= dict([*_routes(site), *_relations(site, docs), *_events()])
    found |= {f"mcp {tool.__name__}": signature(tool, bound=True) for tool in (*tools.READING, *tools.WRITING)}
    code = (path.read_text() for folder in _SOURCES for path in (archive.ROOT / folder).rglob("*.py"))
    found["environment"] = thing(re.findall(r'"((?:LEDGERWORK|SLACK)_(?!DEMO)[A-Z_]+)"', "\n".join(code)))
    return dict(sorted(found.items()))


def _python():
    exported = {f"{module}.{name}": getattr(import_module(module), name) for module in MODULES for name in _all(module)}
    for name, value in (exported | {"ledgerwork.Flow.map()": MapNode}).items():
        if not inspect.isclass(value):
            yield f"python {name}", signature(value) if inspect.isfunction(value) else thing()
            continue
        made = signature(value) if _is_built_by_users(value) else thing()
        bases = [f"base {each.__name__}" for each in value.__mro__[1:] if _is_nameable(each, exported)]
        yield f"python {name}", thing([*made["has"], *bases], made["needs"])
        for member in (each for each in _members(value) if each in _ONLY.get(value.__name__, [each])):
            method = getattr(value, member, None)
            is_plain = inspect.isfunction(inspect.getattr_static(value, member, None))
            described = signature(method, bound=is_plain) if is_plain or inspect.ismethod(method) else thing()
            yield f"python {name}.{member}", described


def _all(module):
    return import_module(module).__all__


def _is_nameable(kind, exported):
    return kind is not object and (kind.__module__ == "builtins" or any(kind is each for each in exported.values()))


def _is_built_by_users(kind):
    """Handles come from a client, and errors from us, so how they are made is our own affair."""
    built = "App Budget Client AsyncClient Context Fail Harness Limit Limits Mention Remediation Retry"
    return kind.__name__ in (*built.split(), "SendSignal", "Signer", "StartRun", "Flake", "Debounce", "AsyncHarness")


def _members(kind):
    """Methods, properties, fields, and what the constructors set."""
    ours = [each for each in kind.__mro__ if each.__module__.startswith("ledgerwork")]
    names = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    for init in (each.__init__ for each in ours if inspect.isfunction(each.__init__)):
        names |= {step.argval for step in dis.get_instructions(init) if step.opname == "STORE_ATTR"}
    return sorted(name for name in names - _INTERNAL if not name.startswith("_") or name in _SPECIAL)


def signature(function, *, bound=False):
    has, needs = ["async"] * inspect.iscoroutinefunction(function), []
    hints = {} if inspect.isclass(function) else _hints(function)
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[bound:]):
        if each.kind is each.VAR_KEYWORD and typing.get_origin(hints.get(each.name)) is typing.Unpack:
            options = typing.get_args(hints[each.name])[0]
            has += [f"{option}=" for option in options.__annotations__]
            if options.__module__ == starts.__name__:
                given = starts.new_runs.__kwdefaults__
                has += [f"{option} defaults to {given.get(option)!r}" for option in options.__annotations__]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            has.append("*" if each.kind is each.VAR_POSITIONAL else "**")
        else:
            name = f"#{place}" if each.kind is each.POSITIONAL_ONLY else each.name
            has += [f"{name}="] * (each.kind is not each.POSITIONAL_ONLY)
            has += [f"{name} at {place}"] * (each.kind is not each.KEYWORD_ONLY)
            if each.default is each.empty:
                needs.append(name)
            elif isinstance(each.default, str | int | float | None):
                has.append(f"{name} defaults to {each.default!r}")
    return thing([*has, *_fields(hints.get("return"), "returns ")], needs)


def _hints(value):
    names = {name: getattr(ledgerwork, name) for name in ledgerwork.__all__}
    try:
        return typing.get_type_hints(value, localns=names)
    except NameError:  # it names something that is imported only for the type checker
        return {}


def _fields(hint, prefix, around=()):
    """The fields of the rows that a call returns, whose classes have no public name."""
    for argument in typing.get_args(hint):
        yield from _fields(argument, prefix, around)
    is_row = dataclasses.is_dataclass(hint) or hasattr(hint, "_fields") or hasattr(hint, "__struct_fields__")
    if is_row and inspect.isclass(hint) and len(around) < 2:
        for name, inner in _hints(hint).items():
            if not name.startswith("_"):
                yield f"{prefix}.{name}"
                yield from _fields(inner, f"{prefix}.{name}", (*around, hint))


def _commands(command, path):
    has, needs = [], []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        names = [f"argument {arguments.index(each)}"] if each in arguments else [*each.opts, *each.secondary_opts]
        has += [name if getattr(each, "is_flag", True) else f"{name} VALUE" for name in names]
        has += [f"{names[0]} {choice}" for choice in type(each.default)] if isinstance(each.default, StrEnum) else []
        has += [f"{names[0]} repeats"] * (each.multiple or each.nargs == -1)
        needs += names[:1] * each.required
    yield f"command {path}", thing(has, needs)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _routes(site):
    with mock.patch.dict(os.environ, SLACK_SIGNING_SECRET="any"):
        web = Web(site)
    add_mcp(web.app)
    document, http = web.app.openapi(), web.http()
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            query = [each for each in operation.get("parameters", ()) if each["in"] != "path"]
            has = [fact for each in query for fact in _shape(each["schema"], f"{each['in']} {each['name']}", schemas)]
            needs = [f"{each['in']} {each['name']}" for each in query if each.get("required")]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                has += _shape(content["schema"], "body", schemas, needs)
            for status, answer in operation["responses"].items():
                for content in answer.get("content", {}).values() if status.startswith("2") else ():
                    has += _shape(content.get("schema", {}), status, schemas)
            needs += [f"role {operation['x-role']}"] if "x-role" in operation else []
            yield f"route {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}", thing(has, needs)
    # Those that the document leaves out. Each refuses a stranger, and that shows it to be there.
    for path in ("/slack/events", "/slack/interactivity", "/webhooks/{}", "/mcp"):
        if http.post(path).status_code == 401:
            yield f"route POST {path}", thing()
    web.close()


def _shape(schema, path, schemas, needs=None, around=()):
    """A JSON Schema as facts. Of the fields, those that must be sent are added to `needs`."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return [] if name in around else _shape(schemas[name], path, schemas, needs, (*around, name))
    found = [path] if "type" not in schema else [path, f"{path}: {schema['type']}"]
    found += [f"{path} = {choice}" for choice in schema.get("enum", ())]
    inner = [(path, each) for each in schema.get("anyOf", ())]
    inner += [(path, schema["contentSchema"])] if "contentSchema" in schema else []
    inner += [(f"{path}[]", schema["items"])] if "items" in schema else []
    inner += [(f"{path}.{field}", each) for field, each in schema.get("properties", {}).items()]
    if needs is not None and "." not in path:  # a new optional field may have required ones inside it
        needs += [f"{path}.{field}" for field in schema.get("required", ())]
    return found + [fact for place, each in inner for fact in _shape(each, place, schemas, needs, around)]


def _relations(site, docs):
    query = "SELECT column_name, data_type FROM information_schema.columns WHERE (table_schema, table_name) = (%s, %s)"
    sections = [section for text in docs for section in re.split(r"^#+ ", text, flags=re.MULTILINE)]
    for relation in RELATIONS:
        own = "".join(section for section in sections if f"`{relation}`" in section.partition("\n")[0])
        if columns := site.sql(query, site.schema, relation):
            yield f"sql {relation}", thing(f"{name} {kind}" for name, kind in columns if not own or f"`{name}`" in own)


def _events():
    """A stored event must still decode, so a field may be added only with a default."""
    for module in pkgutil.iter_modules(ledgerwork.core.events.__path__):
        import_module(f"ledgerwork.core.events.{module.name}")
    for (name, version), fact in KNOWN.items():
        fields = msgspec.structs.fields(fact)
        needs = [field.encode_name for field in fields if field.required]
        yield f"event {name} {version}", thing([field.encode_name for field in fields], needs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, server(Path(scratch, "postgres")) as url:
        site = Site(url, "ledgerwork_surveyed", Path(scratch))
        try:
            found = survey(site, documented_only=True)
        finally:
            site.close()
    path = archive.current() / archive.SURFACE
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in found.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {path.relative_to(archive.ROOT)}: {len(found):,} things.")
