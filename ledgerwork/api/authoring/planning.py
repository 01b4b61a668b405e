"""The planner prompt of an app: which of its steps are on offer, what they do, and the templates that they can run."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ledgerwork.api.authoring.programs import Agent, Check
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.work_graphs import TEMPLATE, WorkFile, host_of, templates
from ledgerwork.api.plain_calls import called
from ledgerwork.core.errors import InvalidValue, NotFound, suggest
from ledgerwork.core.formats.workgraph import prompt
from ledgerwork.core.formats.workgraph.compiler import Host
from ledgerwork.core.formats.workgraph.edges import as_document
from ledgerwork.core.formats.workgraph.plans import InvalidPlan, compile_plan
from ledgerwork.core.names import shorten
from ledgerwork.core.size_limits import Limits, positive_int

Agents = Collection[str | Step[..., Any]] | Mapping[str, str]

_LONGEST_SUMMARY = 400  # characters, so that one long docstring or prompt does not drown the list


def planner_prompt(
    declared: Collection[Step[..., Any]], agents: Agents | None, limits: Limits, max_backward: int
) -> str:
    positive_int(max_backward, "max_backward")
    steps = _offered({step.name: step for step in declared}, agents)
    about = {name: _summary(step) for name, step in steps.items()}
    for agent, text in agents.items() if isinstance(agents, Mapping) else ():
        if not isinstance(text, str):
            raise InvalidValue(f"Say in text what the agent {agent!r} does, not with {text!r}.")
        name = agent if isinstance(agent, str) else agent.name
        about[name] = " ".join(text.split()) or about[name]
    host = host_of(steps)
    return prompt.planner_prompt(host, about, dict(_templates(host, limits, max_backward)), limits, max_backward)


def _offered(declared: Mapping[str, Step[..., Any]], agents: Agents | None) -> dict[str, Step[..., Any]]:
    if agents is None:
        agents = [name for name, step in declared.items() if not step.unfit_as_node()]
    if isinstance(agents, str) or not isinstance(agents, Collection):
        raise InvalidValue(f"Give agents as a list of steps or of their names, not {agents!r}.")
    steps = {}
    for agent in agents:
        step = agent if isinstance(agent, Step) else declared.get(agent) if isinstance(agent, str) else None
        if step is None:
            raise NotFound(f"This app has declared no step or agent {agent!r}.{suggest(str(agent), declared)}")
        if why := step.unfit_as_node():
            raise InvalidValue(why)
        steps[step.name] = step
    if not steps:
        raise InvalidValue("A plan would have no agent to call. Declare the agents before asking for the prompt.")
    return steps


def _summary(step: Step[..., Any]) -> str:
    """The first paragraph of a function's docstring, or of a preset's prompt."""
    if isinstance(step, Check):
        return "Runs tests, and fails unless they pass."
    function = called(step.function.fn)
    text = step.program.prompt if isinstance(step, Agent) else inspect.isroutine(function) and inspect.getdoc(function)
    return shorten(" ".join((text or "").strip().partition("\n\n")[0].split()), _LONGEST_SUMMARY)


def _templates(host: Host, limits: Limits, max_backward: int) -> Iterator[tuple[str, prompt.Document]]:
    """Those that are valid as plans, and so call only steps that are on offer."""
    for name in templates():
        plan = as_document(WorkFile(TEMPLATE + name, Limits()).graphs())
        with suppress(InvalidPlan):
            compile_plan(plan, host, limits, max_backward)
            yield name, plan
