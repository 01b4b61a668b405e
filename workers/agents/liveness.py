"""Finds out whether a program has outlived its supervisor, and ends it if so.

A pid alone proves nothing: it is reused, and means another process after a reboot or in another container. A process
belongs to the session if its environment has the session's token, or if its group leader's pid and start time both
match.
"""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.events.agent_sessions import Place
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.workers.agents.supervisor import Process, look_up, processes, send

TOKEN_VARIABLE = "LEDGERWORK_SESSION_ID"
_PATIENCE_SECONDS = 5.0


class CannotTell(LedgerworkError):
    """The agent may still be running, so no other may start."""


class Leader(Struct):
    pid: int
    born: int | None


def here() -> Place:
    space = ""
    with suppress(OSError):
        space = f"{Path('/proc/self/ns/pid').readlink()} uid:{os.geteuid()}"
    machine = _read("/etc/machine-id")  # it is confidential, so only a digest goes on record
    boot = _read("/proc/sys/kernel/random/boot_id")
    return Place(socket.gethostname(), machine and derive("machine", machine), boot, space)


def can_see(place: Place) -> bool:
    """Whether that place's processes are in our /proc."""
    ours = here()
    return bool(ours.boot and ours.processes) and ours == place


def has_rebooted(place: Place, seconds_ago: float) -> bool:
    """Whether this is the same machine and has rebooted since. A clone that ran all along has not."""
    ours = here()
    same = ours.machine and (ours.host, ours.machine) == (place.host, place.machine)
    rebooted = same and ours.boot and place.boot and ours.boot != place.boot
    return bool(rebooted) and float(_read("/proc/uptime").split()[0]) < seconds_ago


def end_survivors(token: str, leader: Leader | None) -> None:
    """Kill every process of the session. Raises unless none is left."""
    mark, deadline = f"{TOKEN_VARIABLE}={token}".encode(), time.monotonic() + _PATIENCE_SECONDS
    now = look_up(leader.pid) if leader else None
    group_is_ours = bool(leader and now and now.born == leader.born)
    # A pid is not reused while a group has it. So if another process has it now, our group is gone.
    group = leader.pid if leader and (group_is_ours or not now) else None
    while True:
        alive = [process for process in processes() if not process.is_zombie]
        members = [process for process in alive if process.group == group]
        ours = [process for process in alive if _has(process, mark)]
        group_is_ours = group_is_ours or any(process in members for process in ours)
        if group_is_ours:
            ours += members
        elif members and not ours:
            raise CannotTell(f"Process {members[0].pid} is in the agent's old process group, and may be the agent's.")
        if not ours:
            return
        if time.monotonic() > deadline:
            raise CannotTell(f"Process {ours[0].pid} of the agent could not be killed.")
        for process in ours:
            send(process.pid, signal.SIGKILL)
        time.sleep(0.02)


def _has(process: Process, mark: bytes) -> bool:
    """A supervisor's environment is hidden, so it has the mark as the last argument of its script."""
    with suppress(OSError):
        words = Path(f"/proc/{process.pid}/cmdline").read_bytes().split(b"\0")
        if len(words) > 4 and words[-2] == mark and words[-4].endswith(b"/boot.py"):
            return True
        return mark in Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0")
    return False


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
