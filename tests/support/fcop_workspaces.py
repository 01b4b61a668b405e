"""Workspaces written by FCoP's own library, with the same verbs in each format."""

import importlib.abc
import importlib.resources.abc
import shutil
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import fcop
from fcop.compatibility.v3.project import Project as LegacyProject
from fcop.lifecycle import atomic, migrate
from fcop.lifecycle.events import TransitionEvent
from fcop.lifecycle.state import Stage

from ledgerwork.core.formats.fcop import translate
from ledgerwork.core.governance import read
from support.governance import BUILTIN

# FCoP's library imports this name from a module that has lost it in Python 3.14.
importlib.abc.Traversable = importlib.resources.abc.Traversable

TARGETS = {
    "claim": "active",
    "submit": "review",
    "finish": "done",
    "approve": "done",
    "reject": "active",
    "reopen": "active",
    "archive": "archive",
}


class Workspace:
    """`imported()` translates without a database, and remembers what it stored."""

    def __init__(self, folder):
        self.folder, self.root, self.stored = folder, folder / "fcop", []
        folder.mkdir(exist_ok=True)

    def path(self, id):
        (path,) = self.root.rglob(f"{id}*.md")
        return path

    def copy(self, id, folder, name=None):
        path = self.path(id)
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(path, self.root / folder / (name or path.name)))

    def edit(self, id, old, new):
        path = self.path(id)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}

    def imported(self):
        self.last = translate(self.files(), self.stored)
        self.stored += self.last.sources
        assert translate(self.files(), self.stored).sources == []
        return read(self.stored, BUILTIN)

    def outcome(self, id):
        work = self.imported().works[id]
        return work.state, work.acceptance, work.standing


class V3(Workspace):
    def __init__(self, folder):
        super().__init__(folder)
        LegacyProject(folder).init(deploy_role_templates=False)

    @property
    def project(self):
        return LegacyProject(self.folder)

    def task(self, body="Add the export button.", **fields):
        fields = {"sender": "PM", "recipient": "DEV", "priority": "P1", "subject": "Export"} | fields
        return self.project.write_task(body=body, **fields).task_id

    def report(self, task, by="DEV", **fields):
        return self.project.write_report(
            task_id=task, reporter=by, recipient="PM", body="It works.", **fields
        ).path.name[:19]

    def review(self, subject, decision="approved", by="QA"):
        return self.project.write_review(
            reviewer_role=by,
            subject_type=subject.partition("-")[0].lower(),
            subject_ref=subject,
            decision=decision,
            required_changes=["Add a test."] if decision == "needs_changes" else [],
        ).review_id

    def move(self, task, verb, by="DEV"):
        path, to = self.path(task), Stage(TARGETS[verb])
        event = TransitionEvent(datetime.now(UTC), Stage(path.parent.name), to, by, f"{verb}_task")
        atomic.commit(path, to, event, project_root=self.root)

    def submit(self, task):
        report = self.report(task)
        self.move(task, "submit")
        return report

    def accepted(self, task=None):
        task = task or self.task()
        self.move(task, "claim")
        self.submit(task)
        self.move(task, "approve", "QA")
        return task


class Flat(V3):
    def __init__(self, folder):
        super().__init__(folder)
        shutil.rmtree(self.root / "_lifecycle")
        for name in ("tasks", "log"):
            (self.root / name).mkdir(exist_ok=True)

    def accepted(self):
        task = self.task()
        self.review(self.report(task))
        self.project.archive_task(task)
        return task

    def migrate(self):
        migrate.apply(migrate.plan(self.folder))


class V4(Workspace):
    def __init__(self, folder):
        super().__init__(folder)
        self.project = fcop.Project(folder, trusted_profiles={"open": lambda **_: "AUTHORIZED"})
        self.id = self.project.create_workspace(profiles=["open"])["workspace_id"]
        self.reports = {}

    def task(self, body="Add the export button.", **fields):
        fields = {"sender": "PM", "recipient": "DEV", "subject": "Export"} | fields
        return self.project.create_task(workspace_id=self.id, operation_id=uuid4().hex, body=body, **fields)["task_id"]

    def _about(self, task, by):
        attempt = self.project.inspect_state(task_id=task)["current_attempt_id"]
        return {"workspace_id": self.id, "sender": by, "recipient": "PM", "subject_ref": task, "attempt_id": attempt}

    def report(self, task, by="DEV", replacing=None):
        kind = {"report_kind": "replacement", "references": [replacing]} if replacing else {"report_kind": "final"}
        written = self.project.write_report(**self._about(task, by), **kind, body="It works well.", result="done")
        self.reports[task] = written["report_id"]
        return written["report_id"]

    def review(self, task, kind, decision, by="QA", **fields):
        fields |= self._about(task, by) | {"review_kind": kind, "decision": decision}
        return self.project.write_review(body="Checked.", references=[self.reports[task]], **fields)["review_id"]

    def move(self, task, verb, by="DEV", reviewer=None):
        edge = {"from": self.path(task).parent.name, "to": TARGETS[verb]}
        evidence = {}
        kinds = {
            "approve": ("acceptance", "approved"),
            "reject": ("rejection", "rejected"),
            "reopen": ("reopen", "approved"),
        }
        if verb in kinds:
            evidence["review_ref"] = self.review(task, *kinds[verb], reviewer or by)
        if verb in (*kinds, "archive"):
            evidence["authorization_ref"] = self.review(
                task,
                "authorization",
                "authorize",
                "ADMIN",
                profile_ref="open",
                transition=edge,
                issued_at=datetime.now(UTC).isoformat(),
                authorization_scope="single_use",
                operation_kind="lifecycle_transition",
                issuer_proof="said so",
            )
        stages = {"from_stage": edge["from"], "to_stage": edge["to"]}
        self.project.transition(task_id=task, tool=f"{verb}_task", actor=by, **stages, **evidence)

    submit, accepted = V3.submit, V3.accepted


FORMATS = {"flat": Flat, "v3": V3, "v4": V4}
