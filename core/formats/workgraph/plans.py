"""A work graph that a step has returned."""

import re
from collections.abc import Mapping

from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.workgraph.compiler import Compiler, Host
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, Graph
from ledgerwork.core.graphs.nodes import INVALID_PLAN
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.graphs.validator import spell_problems
from ledgerwork.core.size_limits import Limits


class InvalidPlan(InvalidValue):
    reason = INVALID_PLAN


def compile_plan(plan: object, steps: Mapping[str, Policy], limits: Limits, max_backward: int) -> list[Graph]:
    """The graph and its subgraphs, from a document or from its text. It can use these steps, and no file."""
    text = plan.encode() if isinstance(plan, str) else payloads.show(plan)
    # Not all JSON is YAML: an escaped pair of surrogates, as json.dumps writes an emoji, is not.
    file = "plan.yaml" if isinstance(plan, str) and not re.match(r'\s*\{\s*"', plan) else "plan.json"
    graphs, problems, _ = Compiler(Host(steps), limits, strict=True, planned=True).compile(file, text, {})
    if problems:
        raise InvalidPlan(f"The planned graph is not valid.\n{spell_problems(problems)}")
    most = max(max_backward, DEFAULT_MAX_BACKWARD)  # or a planner could lift its own limit on backward edges
    if any(graph.max_backward > most for graph in graphs):
        raise InvalidPlan(f"The planned graph is not valid: maxBackward may be at most {most:,}.")
    return graphs
