"""Plans: work graphs that a step returns at run time."""

import re
from collections.abc import Sequence

from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.workgraph.compiler import Compiler, Host
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import INVALID_PLAN
from ledgerwork.core.graphs.rules import Problem
from ledgerwork.core.graphs.validator import spell_problems
from ledgerwork.core.size_limits import Limits

_FENCE = "```"


class InvalidPlan(InvalidValue):
    reason = INVALID_PLAN


def compile_plan(plan: object, host: Host, limits: Limits, max_backward: int) -> list[Graph]:
    """Compile a plan that is given as data or as text. `max_backward` is that of the graph that runs it."""
    if isinstance(plan, str):
        plan = _unfenced(plan)
    text = plan.encode() if isinstance(plan, str) else payloads.show(plan)
    # Not all JSON is YAML: an escaped pair of surrogates, as json.dumps writes an emoji, is not.
    file = "plan.yaml" if isinstance(plan, str) and not re.match(r'\s*\{\s*"', plan) else "plan.json"
    graphs, problems, _ = Compiler(host, limits, strict=True, parents_backward=max_backward).compile(file, text, {})
    refuse(problems)
    return graphs


def refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InvalidPlan(f"The planned graph is not valid.\n{spell_problems(problems)}")


def _unfenced(text: str) -> str:
    """Models often answer in a Markdown code block. Neither JSON nor YAML can begin like one."""
    opening, _, rest = text.strip().partition("\n")
    return rest.removesuffix(_FENCE) if opening.startswith(_FENCE) and rest.endswith(_FENCE) else text
