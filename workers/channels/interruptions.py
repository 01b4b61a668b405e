"""What a Stop button cannot interrupt, in words for the person who presses it.

Stopping a run cancels an async step's task, and ends the program of an agent or a check. A sync step or a remote one
is only told, and may take no notice.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ledgerwork.api.authoring.programs import Agent, Check
from ledgerwork.api.authoring.steps import Step
from ledgerwork.core.governance.work_sessions import WORK_SESSION
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Call, StepNode, shown
from ledgerwork.core.graphs.policy import Policy, handler
from ledgerwork.core.names import shorten
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.containers import resident

_MOST_NAMED = 3
_LONGEST_NAME = 30
_OUTSIDE_AGENT = "The agent cannot be interrupted. It is told to stop when it next reports its progress."


class Interruptions:
    def __init__(self, handlers: Mapping[str, Step[..., Any]]) -> None:
        self._handlers = handlers

    def warning(self, graph: Graph) -> str | None:
        """For before the button is pressed, when any of the workflow's steps may be running."""
        if graph.name == WORK_SESSION:
            return _OUTSIDE_AGENT
        nodes = graph.by_name.values()
        if graph.is_function or any(isinstance(node, Call) for node in nodes):  # its steps are not known ahead
            return "A sync or remote step cannot be interrupted. If one is running, it may go on to its end."
        names = _listed(node.name for node in nodes if isinstance(node, StepNode) and self._goes_on(node.policy))
        return names and f"{names} cannot be interrupted once begun, and may go on to the end."

    def aftermath(self, stopped: Iterable[RunState]) -> str | None:
        """For a run that has just been stopped, and those of its children that were stopped with it."""
        states = list(stopped)
        if any(state.graph.name == WORK_SESSION for state in states):
            return _OUTSIDE_AGENT
        running = (
            step for state in states for step in resident(state.steps) if step.attempt and step.id.role == "step"
        )
        names = _listed(step.id.node for step in running if self._goes_on(step.policy))
        return names and (
            f"Nothing more will start, but {names} cannot be interrupted, and may still take effect. "
            "The run stops when that has ended."
        )

    def _goes_on(self, policy: Policy) -> bool:
        """A step that only another worker's app has is taken to be sync."""
        if policy.remote or policy.durable or policy.agent:
            return policy.remote
        step = self._handlers.get(handler(policy, "step"))
        return not (isinstance(step, Agent | Check) or (step and step.function.is_async))


def _listed(nodes: Iterable[str]) -> str | None:
    names = [repr(shorten(name, _LONGEST_NAME)) for name in sorted({*map(shown, nodes)})]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1:,} other steps"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:]))) or None
