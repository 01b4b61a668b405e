"""A work session is the run that holds an outside agent's stages and cost, for one round of one work item.

The run has no steps, and only waits until the work leaves its executor's hands. So it needs no worker, and whatever
shows, follows, budgets or cancels a run does the same for the agent.
"""

from ledgerwork.core.governance.canonical import digest
from ledgerwork.core.governance.dispatch import readable
from ledgerwork.core.graphs.model import Allowance, Graph
from ledgerwork.core.graphs.nodes import Expected, Wait

WORK_SESSION = "(work session)"
ID_PREFIX = "session/"
NODE = "agent"
SIGNAL = "submitted"


def session_id(work_id: str, round_: int, identity: str) -> str:
    unique = digest([work_id, identity]).removeprefix("sha256:")[:12]
    return f"{ID_PREFIX}{readable(work_id)}/{round_}/{unique}"


def session_graph(most_cost: int | None) -> Graph:
    budget = None if most_cost is None else Allowance(cost=most_cost)
    return Graph(name=WORK_SESSION, nodes=(Wait(name=NODE, signals=(Expected(signal=SIGNAL),)),), budget=budget)
