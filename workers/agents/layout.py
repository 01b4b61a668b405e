"""Where agents' folders are, and which run each belongs to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.workers.runtime.jobs import Job

FOLDER_VARIABLE = "LEDGERWORK_AGENT_FOLDER"
_DEFAULT_FOLDER = ".ledgerwork/agents"
# In a run's folder, the file that holds its id. No node's folder has such a name.
_RUN_ID = "run-id"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,40}-[0-9a-f]{16}")


def root() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER).absolute()


def node_folder(job: Job) -> Path:
    """The same for every attempt and visit of a node, and for no other node, item, run or database."""
    top = job.agent_folder or root()
    with suppress(FileExistsError):
        top.mkdir(mode=0o700, parents=True)
        (top / ".gitignore").write_text("*\n")
    state, step = job.state, job.step.id
    (folder := top / folder_name(state.id, state.origin.created_at)).mkdir(exist_ok=True)
    if run_of(folder) is None:
        mark(folder, state.id)
    return folder / folder_name(step.node, step.path)


def run_folders(top: Path) -> list[str]:
    try:
        with os.scandir(top) as entries:
            return [each.name for each in entries if _NAME.fullmatch(each.name) and each.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []


def mark(folder: Path, run_id: str) -> None:
    (folder / _RUN_ID).write_bytes(run_id.encode() + b"\n")


def run_of(folder: Path) -> str | None:
    """The run's id, or None if its file is missing or incomplete."""
    try:
        line = (folder / _RUN_ID).read_bytes().decode()
    except (OSError, UnicodeError):
        return None
    return line[:-1] if line.endswith("\n") and "\0" not in line else None


def folder_name(text: str, distinction: str | int) -> str:
    """Takes a run's id and creation time, or a node's name and path."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', text[:40])}-{derive(text, distinction)[:16]}"
