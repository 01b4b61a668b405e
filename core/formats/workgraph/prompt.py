"""The prompt that teaches a model to write a plan.

Its fields, rules and limits are read from the definitions that the validator itself works from: `fields.py`,
`core/graphs/rules.py` and `bounds.py`. Only the advice and the examples are written here.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import inspect

from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.formats.workgraph.compiler import Host
from ledgerwork.core.formats.workgraph.fields import NOT_IN_PLANS, Contract, FileEdge, FileGraph, FileNode, Shape
from ledgerwork.core.graphs.edge_rules import as_written
from ledgerwork.core.graphs.nodes import BREAKER_TRIPPED, INVALID_PLAN
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.graphs.rules import Rule
from ledgerwork.core.names import LONGEST_NAME
from ledgerwork.core.size_limits import Limits

Document = dict[str, Any]

_SHAPES: dict[str, type[Shape]] = {"graph": FileGraph, "node": FileNode, "edge": FileEdge, "contract": Contract}
_TYPES = {
    inspect.StrType: "text",
    inspect.IntType: "whole number",
    inspect.ListType: "list",
    inspect.DictType: "object",
}

_TASK = f"""\
# Write a plan

You are the planner. Do not do the work yourself. Write a plan for it: a graph whose nodes call agents, and whose \
edges say what runs next and where a failure goes. Your output is the plan alone, as one JSON object.

A validator checks the plan before anything runs. If you get a `remediation` with the reason `{INVALID_PLAN}`, its \
note lists each rule that your last plan broke: mend them all. With any other reason, its note says what went wrong in \
the work, so plan around that.

Each agent gets the run's `input`, and as `upstream` the outputs of the nodes before it, by node name. It also learns \
its node's name, so choose names that say what the node is for. Its `upstream` may also hold the outputs \
from before the plan, your plan among them. Do not count on an agent reading that.

## The order of the work

Order the nodes as research, plan, execute, verify.

1. Research finds the facts that the work depends on.
2. Plan turns those facts into a design, with a way to tell whether the result is right.
3. Execute makes the thing. Split it into branches only where they do not depend on each other.
4. Verify checks the result against the design. Give it to another agent than the one that made the result.

Leave a stage out only if the input already has its result, or no agent can do it. Use as few nodes as will do.

## Failure edges

A success edge leads on to the next node. A node that several lead to waits for them all. A failure edge, with \
`"condition": "fail"`, says who deals with a node's failure. Without one, the work stops until a person comes.

- Send a failure to the node that can mend its cause. Failed tests go back to whoever wrote the code. Requirements \
that are too thin go back to whoever wrote them.
- A backward edge runs an earlier node again, and tells it the failure's reason and note. Everything downstream of \
that node then runs again too, so go back no further than you must.
- A forward failure edge leads to a node that handles the failure, and skips what would have followed a success.
- An edge with a `failReason` takes only failures with that reason. The default edge has none, and takes all the rest. \
Name only a reason that you know the agent gives.
- Where branches join, lead the default edge back to the node at which they split.
- The entry has nothing upstream, so it needs no failure edge. Do not add edges for outages: those are retried in place.
- `maxLoops` and `maxBackward` are breakers. When one trips, the work stops until a person comes. If it trips inside a \
subgraph, an edge from the subgraph's node with the reason `{BREAKER_TRIPPED}` takes over instead.
- If the entry of a subgraph fails, the subgraph's node fails only if its graph has `"onDeadEnd": "compensate"`.

## Keys

A `key` names the field of the input that identifies an effect. An agent performs its effect once for each value, \
whichever node calls it, and a later call only gets the first one's output. Give a key only where an agent needs one.

- To have an agent act twice, as for staging and production, use two nodes whose keys have different values.
- Going back does not perform a keyed effect again, so put every check that may send work back before that node. \
From a node after it, lead a failure forward to a handler, or back no further than the keyed node.
- A new plan does not perform it again either. Keep the node's name and key, or leave the node out."""


def _calls(**agents: str) -> list[Document]:
    return [{"nodeName": name, "agent": agent} for name, agent in agents.items()]


def _path(*names: str) -> list[Document]:
    return [{"from": name, "to": following} for name, following in pairwise(names)]


_BUILD = {
    "onDeadEnd": "compensate",
    "nodes": _calls(execute="BUILDER", test="TESTER"),
    "edges": [*_path("execute", "test"), as_written("test", "execute")],
}
_EXAMPLES: dict[str, Document] = {
    "Four stages in a row. A verifier that finds the design too thin sends the work back to `plan`": {
        "nodes": _calls(research="RESEARCHER", plan="DESIGNER", execute="BUILDER", verify="REVIEWER"),
        "edges": [
            *_path("research", "plan", "execute", "verify"),
            as_written("plan", "research"),
            as_written("execute", "plan"),
            as_written("verify", "execute"),
            as_written("verify", "plan") | {"failReason": "input_underspecified"},
        ],
    },
    "Two branches. One is a subgraph with a loop of its own, and is planned anew, once, if that loop gets nowhere": {
        "nodes": [
            *_calls(research="RESEARCHER", plan="DESIGNER", manual="BUILDER"),
            {"nodeName": "code", "nodeType": "subgraph", "graph": _BUILD},
            *_calls(verify="REVIEWER"),
        ],
        "edges": [
            *_path("research", "plan", "manual", "verify"),
            *_path("plan", "code", "verify"),
            as_written("plan", "research"),
            as_written("manual", "plan"),
            as_written("code", "plan"),
            as_written("code", "plan") | {"failReason": BREAKER_TRIPPED, "maxLoops": 1},
            as_written("verify", "plan"),
        ],
    },
}


def planner_prompt(
    host: Host, about: Mapping[str, str], templates: Mapping[str, Document], limits: Limits, max_backward: int
) -> str:
    """`about` says what the host's steps do. `templates` are valid plans that call only those steps."""
    sections = [
        _TASK,
        "## Agents\n\nOnly these are on offer.\n\n"
        + "\n".join(_agent(policy, about.get(name), host) for name, policy in (host.steps or {}).items()),
        f"## Fields\n\nA name has 1 to {LONGEST_NAME} characters. Any object may have a `description`, for people.",
        *(f"Each {what}:\n\n" + "\n".join(_fields(shape)) for what, shape in _SHAPES.items()),
        "## Rules\n\nA plan may be run again as a whole, so any of its nodes may run again.\n\n"
        + "\n".join(f"- `{rule.code}`: {rule.value}" for rule in Rule),
        "## Limits\n\n" + "\n".join(_limits(limits, max_backward)),
        "## Examples\n\nThe names in capitals are not on offer. Put agents from the list above in their place.",
        *(f"{title}:\n\n{_block(plan)}" for title, plan in _EXAMPLES.items()),
    ]
    if templates:
        sections.append("## Templates\n\nEach is a valid plan for your agents. Copy one, whole or as a subgraph.")
        sections += [f"`{name}`:\n\n{_block(plan)}" for name, plan in templates.items()]
    return "\n\n".join(sections) + "\n"


def _agent(policy: Policy, about: str | None, host: Host) -> str:
    effect = "It has an effect, which may be repeated." if policy.effect else None
    if policy.is_once_only:
        effect = "Its effect must not be repeated, so its node needs a `key`."
    if effect and policy.step not in host.without_upstream:
        effect += " It reads `upstream`."
    name, said = json.dumps(policy.step, ensure_ascii=False), " ".join(filter(None, [about, effect]))
    return f"- {name}: {said}" if said else f"- {name}"


def _fields(shape: type[Shape]) -> Iterator[str]:
    for field, kind, meta in _described(shape):
        if meta.extra != NOT_IN_PLANS:
            default = "required" if field.required else field.default and f"default {json.dumps(field.default)}"
            facts = ", ".join(filter(None, [_spell(kind), default]))
            yield f"- `{field.encode_name}` ({facts}): {(meta.extra_json_schema or {})['description']}"


def _limits(limits: Limits, max_backward: int) -> Iterator[str]:
    """A plan is also a step's output, so it must fit in a payload."""
    bounds = Bounds.of(limits, max_backward)
    bounds = msgspec.structs.replace(
        bounds, bytes=min(bounds.bytes, limits.payload_bytes), nesting=min(bounds.nesting, limits.depth)
    )
    for field, _, meta in _described(Bounds):
        yield f"- At most {getattr(bounds, field.name):,} {(meta.extra_json_schema or {})['description']}."


def _described(struct: type[msgspec.Struct]) -> Iterator[tuple[inspect.Field, inspect.Type, inspect.Metadata]]:
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        if not isinstance(field.type, inspect.Metadata):
            raise TypeError(f"{struct.__name__}.{field.name} needs a description, for the planner prompt.")
        yield field, field.type.type, field.type


def _spell(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.UnionType):
        return " or ".join(_spell(each) for each in kind.types if not isinstance(each, inspect.NoneType))
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(map(json.dumps, kind.values))
    least = f" from {kind.ge}" if isinstance(kind, inspect.IntType) and kind.ge else ""
    return _TYPES[type(kind)] + least


def _block(plan: Document) -> str:
    return f"```json\n{_laid_out(plan, '')}\n```"


def _laid_out(graph: Document, margin: str) -> str:
    """JSON with each node and edge on a line of its own."""

    def line(item: Document) -> str:
        if "graph" not in item:
            return json.dumps(item, ensure_ascii=False)
        rest = json.dumps({key: value for key, value in item.items() if key != "graph"}, ensure_ascii=False)
        return f'{rest[:-1]}, "graph": {_laid_out(item["graph"], margin + "    ")}}}'

    def spelled(value: object) -> str:
        if not (isinstance(value, list) and value):
            return json.dumps(value, ensure_ascii=False)
        return "[\n" + ",\n".join(f"{margin}    {line(item)}" for item in value) + f"\n{margin}  ]"

    fields = ",\n".join(f'{margin}  "{key}": {spelled(value)}' for key, value in graph.items())
    return f"{{\n{fields}\n{margin}}}"
