"""`WorkItem`: a handle on one work item."""

from collections.abc import Iterable
from typing import Any

from ledgerwork.api.authoring.options import check_choice
from ledgerwork.api.client import arguments
from ledgerwork.api.client.arguments import name, optional_name, optional_text
from ledgerwork.api.client.base import BaseClient
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance.drafts import Draft
from ledgerwork.engine.governance import actions
from ledgerwork.engine.governance.publisher import Author, Published, Taken
from ledgerwork.projections import read
from ledgerwork.projections.read.rows import WorkStory


class WorkItem:
    """Each method publishes as the client's identity, and has committed when it returns.

    An attempt that is not allowed raises nothing: it is stored, changes no state, and the answer's
    `standing` and `reasons` say so. Without `role`, a suitable role that the identity holds is claimed.
    """

    def __init__(self, client: BaseClient, work_id: str) -> None:
        self.id = name(work_id, "A work item's id")
        self._client = client

    def __repr__(self) -> str:
        return f"<work {self.id}>"

    def create(
        self,
        task: object = None,
        *,
        to: str | None = None,
        depends_on: Iterable[str] = (),
        parent: str | None = None,
        risk: str | None = None,
        lifecycle: str | None = None,
        role: str | None = None,
    ) -> Published:
        """Publish the work item's TASK, which is a title or any JSON. `to` addresses it to a role, for `app.dispatch`.

        Publishing the same task again changes nothing. A different task raises `IdConflict`.
        """
        body = arguments.body({"title": task} if isinstance(task, str) else task)
        if to is not None:
            if not isinstance(body, dict | None):
                raise InvalidValue("A task that is addressed with to= must be a title or a JSON object.")
            body = (body or {}) | {"recipient": name(to, "to")}
        needed = [name(id, "depends_on") for id in ([depends_on] if isinstance(depends_on, str) else depends_on)]
        fields: dict[str, Any] = {
            "role": optional_name(role, "A role"),
            "risk": arguments.risk(risk),
            "parent": optional_name(parent, "parent"),
            "lifecycle": optional_name(lifecycle, "lifecycle"),
        }

        def create(author: Author) -> Published | Taken:
            references = [("depends_on", id) for id in actions.carriers_of(author, needed)]
            return author.offer(Draft("TASK", body, self.id, references=references, **fields))

        return self._client._publish(create)

    def start(self, *, role: str | None = None) -> Published:
        return self.move("start", role=role)

    def report(self, result: object = None, *, submit: bool = True, role: str | None = None) -> Published:
        """Say what was done, in a sentence or any JSON, and submit the work for review."""
        body = arguments.body({"summary": result} if isinstance(result, str) else result)
        role = optional_name(role, "A role")

        def report(author: Author) -> Published:
            first = actions.report(author, self.id, body, role)
            return actions.then_move(author, first, self.id, "submit", role, first.id) if submit else first

        return self._client._publish(report)

    def review(
        self, decision: str, note: str | None = None, *, of: str | None = None, role: str | None = None
    ) -> Published:
        """Give an opinion, "approve" or "reject", of the latest report. The work's state does not change.

        Two reviews that disagree put the work in dispute.
        """
        check_choice("decision", decision, ("approve", "reject"))
        given = (optional_text(note), optional_name(role, "A role"), optional_name(of, "of"))
        return self._client._publish(lambda author: actions.review(author, self.id, decision, *given))

    def accept(self, note: str | None = None, *, role: str | None = None) -> Published:
        """Approve the latest report, which must be someone else's, and move the work to done."""
        return self._conclude("approve", note, role)

    def reject(self, note: str | None = None, *, role: str | None = None) -> Published:
        """Reject the latest report, and send the work back for another round."""
        return self._conclude("reject", note, role)

    def _conclude(self, decision: str, note: str | None, role: str | None) -> Published:
        given = (optional_text(note), optional_name(role, "A role"))
        return self._client._publish(lambda author: actions.conclude(author, self.id, decision, *given))

    def resolve(self, choice: str, note: str | None = None, *, role: str | None = None) -> Published:
        """As an authority, end a conflict.

        `choice` is the id of the review or transition that prevails, or for an id with several versions,
        the digest of the one to keep, or the start of it.
        """
        given = (name(choice, "The choice"), optional_text(note), optional_name(role, "A role"))
        return self._client._publish(lambda author: actions.resolve(author, self.id, *given))

    def approve(self, note: str | None = None, *, of: str | None = None, role: str | None = None) -> Published:
        """As an authority, give the human approval that a risky task, or the object `of`, waits for."""
        given = (optional_name(of, "of"), optional_text(note), optional_name(role, "A role"))
        return self._client._publish(lambda author: actions.approve(author, self.id, *given))

    def move(self, action: str, note: str | None = None, *, role: str | None = None) -> Published:
        """Take any action of its lifecycle, such as "cancel" or "archive"."""
        body = {"note": note} if optional_text(note) else None
        given = (name(action, "An action"), body, optional_name(role, "A role"))
        return self._client._publish(lambda author: actions.move(author, self.id, *given))

    def show(self) -> WorkStory:
        """The work item's state and standing, the reasons for them, and who may act next. Raises `NotFound`."""
        return self._client._query_governance(
            lambda governance, reads, survey: read.work.story_from(governance, reads, self.id, survey.profile)
        )
