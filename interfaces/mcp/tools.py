"""What an agent can do. Nothing here accepts work, decides a request, settles an effect or gives a role.

The docstrings are what the agent reads.
"""

from collections.abc import Callable
from typing import Annotated, Any

from mcp.types import ToolAnnotations
from pydantic import Field

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import act_in_governance, engine_of, read_governance
from ledgerwork.api.context import to_millionths
from ledgerwork.core.errors import InvalidValue, NotFound, PayloadError, Refused
from ledgerwork.core.events.streams import RUN, WORKFLOW
from ledgerwork.core.progress import encode_stage
from ledgerwork.engine.governance import work_sessions
from ledgerwork.interfaces.reads import RunProgress, read_page, read_run, run_page, workflow_names
from ledgerwork.projections.read import events, progress, steps
from ledgerwork.projections.read.details import detail
from ledgerwork.projections.read.paging import Text, page
from ledgerwork.projections.read.work import Assignment, agenda
from ledgerwork.store.connections.session import Session

# A page has to fit in the agent's context, with room to spare.
_PAGE = 50

After = Annotated[str | None, Field(description="The `next` of the page before.")]
Cost = Annotated[
    float | None, Field(strict=True, description="All that you have spent on this work item so far, if you know it.")
]
Filter = Annotated[str | list[str] | None, Field(description="One value, or a list for any of several.")]


# A request is a run of its own, so it is decided like any other approval. It has no step, and needs no worker.
@App().workflow(name="approval_request")
def _approval_request(flow: Flow) -> object:
    return flow.approval(flow.input["title"], params=flow.input["params"])


def list_work(client: Client, after: After = None) -> object:
    """Your unfinished work items, each with its task and why it is yours. `identity` is who you are."""

    def fetch(last: str | None, count: int) -> list[Assignment]:
        return read_governance(client, lambda s, survey: agenda(s, survey.profile, client.identity, last or "", count))

    found = page(fetch, lambda work: work.id, Text, after, _PAGE)
    return {"identity": client.identity, **vars(found)}


def show_work(client: Client, work: str) -> object:
    """A work item: its state and standing, why, who may do what next, and every task, report and review in it."""
    return client.work(work).show()


def start_work(client: Client, work: str) -> object:
    """Say that you have begun a work item. It counts only if `standing` is "valid"; `reasons` say why not."""
    return client.work(work).start()._asdict()


def report_progress(
    client: Client, work: str, stage: str | None = None, fact: Any = None, total_cost: Cost = None
) -> object:
    """Tell people what you are doing in a work item, and what it has cost. Call it whenever your stage changes.

    `stage` is a few words, such as "Running the tests", and `fact` may say more. If the answer's `stop` is true, do no
    more of the work: `reason` says whether the budget is used up, a person has stopped you or the work has moved on.
    """
    if stage == "" or (stage is None and (fact is not None or total_cost is None)):
        raise InvalidValue("Give `stage`, `total_cost` or both. `fact` goes with `stage`.")
    work_id = client.work(work).id
    encoded = None if stage is None else encode_stage(stage, fact, engine_of(client).limits)
    total = None if total_cost is None else to_millionths(total_cost)
    done = act_in_governance(client, lambda author: work_sessions.report(author, work_id, encoded, total, _budget_of))
    left = None if done.budget_left is None else done.budget_left / 1e6
    costs = {"total_cost": done.total_cost / 1e6, "budget_left": left}
    return {"stop": done.stop is not None, "reason": done.stop, **costs, "run": done.run_id}


def _budget_of(task: object) -> int | None:
    given = task.get("cost_budget") if isinstance(task, dict) else None
    try:
        return None if given is None else to_millionths(given)
    except PayloadError as error:
        raise Refused(f"The task's cost_budget cannot be used. {error} Tell whoever wrote the task.") from None


def publish_report(
    client: Client, work: str, summary: str, details: dict[str, Any] | None = None, submit: bool = True
) -> object:
    """Say what you did, and submit the work for someone else's review. With `submit` false, only report.

    It counts only if `standing` is "valid"; `reasons` say why not.
    """
    body = {"summary": summary} | ({} if details is None else {"details": details})
    return client.work(work).report(body, submit=submit)._asdict()


def request_approval(client: Client, title: str, params: dict[str, Any] | None = None) -> object:
    """Ask a person to approve an act. Give its exact parameters, and poll check_approval with the answer's `id`."""
    return check_approval(client, client.start(_approval_request, {"title": title, "params": params or {}}).id)


def check_approval(client: Client, id: str) -> object:
    """Whether your request is "pending", "approved" or "refused". Only the `params` given here are approved."""
    run = read_run(client, detail, id)
    (first,) = engine_of(client).read(lambda session: events.history(stream=RUN + id).all(session, 1, stored=True))
    if (run.workflow, first.actor) != (_approval_request.name, client.identity):
        raise NotFound(f"You have made no request {id!r}.")
    decision = "approved" if run.status == "succeeded" else "refused" if run.finished_at else "pending"
    return {"id": id, "decision": decision, "params": run.output, "reason": run.reason}


def list_workflows(client: Client) -> object:
    """The workflows that can be started, each with the JSON Schema of its input if it declares one."""

    def read(session: Session) -> list[dict[str, Any]]:
        loader = engine_of(client).loader(session)
        graphs = [loader.graph(loader.state(WORKFLOW + name)[-1]) for name in names]
        return [{"name": graph.name, "input_schema": graph.input_schema} for graph in graphs]

    names = workflow_names(client)
    return {"items": engine_of(client).read(read)}


def start_run(
    client: Client,
    workflow: str,
    input: Any = None,
    id: str | None = None,
    work: str | None = None,
    labels: dict[str, str] | None = None,
) -> object:
    """Start a run, whose steps may do what cannot be undone, such as charging a card or sending a message.

    Give an `id`, and calling again starts no second one. With `work`, it reports there as you.
    """
    return client.start(workflow, input, id, work=work, labels=labels).info()


def show_run(client: Client, run: str) -> object:
    """A run's status, the reason for it, its input, latest stage and cost, and its output or error at its end."""

    def read(session: Session, run_id: str) -> RunProgress | None:
        if (found := detail(session, run_id)) is None:
            return None
        stage, cost = progress.latest_stage(session, run_id), progress.cost(session, run_id)
        return RunProgress(**vars(found), stage=stage, cost=cost / 1e6)

    return read_run(client, read, run)


def list_runs(
    client: Client,
    workflow: Filter = None,
    status: Filter = None,
    after: After = None,
    labels: dict[str, str] | None = None,
) -> object:
    """Newest first. A status is queued, running, waiting, blocked, compensating, succeeded, failed or cancelled."""
    return run_page(client, after, _PAGE, labels=labels, workflow=workflow, status=status)


def list_attempts(client: Client, run: str, after: After = None) -> object:
    """Each attempt at a step of a run, oldest first, with how it ended."""
    return read_page(client, steps.numbered_attempts(run_id=client.run(run).id), after, _PAGE)


# An agent's program goes by these hints when it decides whether to ask its user before a call.
_READS = ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False)
# Each call adds to the record, even one that changes no state, and takes nothing away.
_RECORDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False)
_RECORDS_ONCE = _RECORDS.model_copy(update={"idempotent_hint": True})
# A workflow may do anything, and each call without an `id` starts it again.
_ACTS = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True)

HINTS: dict[Callable[..., object], ToolAnnotations] = {
    list_work: _READS,
    show_work: _READS,
    start_work: _RECORDS,
    report_progress: _RECORDS_ONCE,
    publish_report: _RECORDS,
    request_approval: _RECORDS,
    check_approval: _READS,
    list_workflows: _READS,
    start_run: _ACTS,
    show_run: _READS,
    list_runs: _READS,
    list_attempts: _READS,
}
READING = tuple(tool for tool, hints in HINTS.items() if hints.read_only_hint)
WRITING = tuple(tool for tool in HINTS if tool not in READING)
# Over HTTP, any other tool is refused to the role `status`, and to a token that is limited to workflows.
FOR_STATUS = (show_run, list_runs, list_attempts)
BY_WORKFLOW = (*FOR_STATUS, list_workflows, start_run, request_approval, check_approval)
