"""A JSON output is validated by its step's model before anything reads it.

A person or a remote worker can give only JSON, and only a Python worker has the model. So a step that is about to
succeed with such an output first waits for a step of the role "validation", whose output then becomes its own.
Conditions, approvals, maps and later steps thus all read one value. The effect's receipt stays as it was given,
and the worker of a compensator or a hook passes it through the model again.
"""

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import ENGINE, Policy
from ledgerwork.core.runs.state import RunState, Step


def step_id_for(step: Step) -> StepId:
    return step.id._replace(role="validation")


def policy_for(policy: Policy) -> Policy:
    """A remote step's name and queue are for remote workers, so any Python worker of the app takes its validation."""
    if policy.remote:
        return Policy(step=f"(model) {policy.step}", version=policy.version, queue=ENGINE)
    return Policy(step=policy.step, version=policy.version, queue=policy.queue)


def applies(graph: Graph, policy: Policy) -> bool:
    """A workflow of remote steps is not made to need a Python worker for a model that only declares fields."""
    return policy.model == "validators" or (policy.model is not None and graph.has_local_steps)


def is_needed(state: RunState, step: Step, output: bytes | None) -> bool:
    """For an output that may have come from anywhere. No validator runs again on what it has seen."""
    has_model = step.id.role == "step" and applies(state.graph, step.policy)
    return has_model and output is not None and not payloads.is_object(output)
