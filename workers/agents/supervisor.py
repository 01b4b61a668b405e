"""The supervisor: a process that runs an agent's program and outlives the worker.

It starts the program in its own process group, keeps both ends of its output, ends it on request or timeout, ends
whatever it left behind, and only then writes the exit file. It holds the folder's lock while it lives. It communicates
only through that folder, so after a crash a worker needs no pid to stop it or read the result.

It runs as a script, once for each attempt, and so imports only the standard library.
"""

import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ORDER, LOCK, STDIN, STOP, LEADER, EXIT = "order.json", "lock", "stdin", "stop", "leader.json", "exit.json"
LOG = "keeper.log"
STREAMS = ("stdout", "stderr")
# Between SIGTERM and SIGKILL. A stopping worker waits four seconds for its steps to be handed over.
GRACE_SECONDS = 2.0
_LOOK_SECONDS = 0.05
_PIPE_BYTES = 1 << 20  # the most that a pipe holds
_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    born: int  # in ticks since boot. With the pid it names one process for good.
    is_zombie: bool


def look_up(pid: int) -> Process | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return Process(pid, int(fields[1]), int(fields[2]), int(fields[19]), fields[0] == b"Z")


def processes() -> Iterator[Process]:
    """Empty on a system without /proc."""
    return filter(None, (look_up(int(entry.name)) for entry in Path("/proc").glob("[0-9]*")))


def send(pid: int, number: int) -> bool:
    """Signal a process or, with a negative pid, a group. False if there is none."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class Stream:
    """The first bytes go to the file at once, for the worker to follow. The last are added at the end."""

    def __init__(self, path: Path, keep: int) -> None:
        self.reader, self.writer = os.pipe()
        self.size, self._keep, self._tail = 0, keep, bytearray()
        self._file = path.open("wb")

    def read(self) -> bool:
        """False at the end."""
        chunk = os.read(self.reader, _PIPE_BYTES)
        room = max(self._keep - self.size, 0)
        self.size += len(chunk)
        self._file.write(chunk[:room])
        self._file.flush()
        self._tail += chunk[room:]
        del self._tail[: -self._keep]
        return bool(chunk)

    def close(self) -> None:
        self._file.write(self._tail)
        self._file.close()


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self._folder, self._order = folder, json.loads((folder / ORDER).read_bytes())
        self._streams = [Stream(folder / name, self._order["keep"]) for name in STREAMS]
        self._open = {stream.reader: stream for stream in self._streams}
        self._pid, self._has_group, self._told_to_stop = 0, True, False
        self._exit_status: int | None = None
        self._alarm, ring = os.pipe()
        os.set_blocking(ring, False)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_told_to_stop", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the worker's thread may have had some blocked
        os.set_inheritable(self._order["lock"], False)
        if sys.platform == "linux":  # orphans become our children, even those that have left the group
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def run(self) -> None:
        result = {"why": "stopped"} if self._must_stop() else self._run_program()
        for stream in self._streams:
            stream.close()
        for path in self._folder.iterdir():  # a power cut must not keep the exit file and lose the verdict
            with suppress(OSError):
                os.fsync(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        self._write(EXIT, result | {"status": self._exit_status, "sizes": [stream.size for stream in self._streams]})
        if self._is_orphaned():
            from shutil import rmtree  # nobody else would remove the folder; too slow to import every time

            rmtree(self._folder)

    def _run_program(self) -> dict[str, Any]:
        command, seconds = self._order["command"], self._order["seconds"]
        files: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, str(self._folder / STDIN), os.O_RDONLY, 0)]
        files += [(os.POSIX_SPAWN_DUP2, stream.writer, number) for number, stream in enumerate(self._streams, 1)]
        try:
            os.chdir(self._order["cwd"])
            ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # by Python, and so by its children
            self._pid = os.posix_spawnp(
                command[0], command, os.environ, file_actions=files, setpgroup=0, setsigdef=ignored
            )
        except (OSError, ValueError) as error:
            return {"why": "not_started", "error": str(error)}
        leader = look_up(self._pid)
        self._write(LEADER, {"pid": self._pid, "born": leader and leader.born})
        for stream in self._streams:
            os.close(stream.writer)
        deadline, why = time.monotonic() + (seconds or float("inf")), None
        while not why:
            self._wait(_LOOK_SECONDS)
            if self._exit_status is not None:
                why = "exited"
            elif time.monotonic() > deadline:
                why = "timeout"
            elif self._must_stop():
                why = "stopped"
        self._end_all()
        self._wait(0)
        return {"why": why}

    def _must_stop(self) -> bool:
        return self._told_to_stop or self._is_orphaned() or (self._folder / STOP).exists()

    def _is_orphaned(self) -> bool:
        return self._order["tied_to"] not in (None, os.getppid())

    def _wait(self, seconds: float) -> bool:
        """Read any output and reap dead children. False if no child is left."""
        for ready in select.select([self._alarm, *self._open], [], [], seconds)[0]:
            if ready == self._alarm:
                os.read(ready, 4096)
            elif not self._open[ready].read():
                del self._open[ready]
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._pid and self._exit_status is None:
                    self._exit_status = os.waitstatus_to_exitcode(found[1])
        except ChildProcessError:
            return False
        return True

    def _end_all(self) -> None:
        kill_at, look_at, asked = time.monotonic() + GRACE_SECONDS, 0.0, set[int]()
        while True:
            has_children = self._wait(_LOOK_SECONDS if look_at else 0)
            # Once the group has been empty, its id may be reused.
            self._has_group = self._has_group and send(-self._pid, 0)
            if not (has_children or self._has_group):
                return
            if (now := time.monotonic()) < look_at:
                continue
            look_at = now + _LOOK_SECONDS
            strays = {p.pid for p in processes() if p.parent == os.getpid() and p.group != self._pid}
            targets = strays | ({-self._pid} if self._has_group else set())
            for target in targets if now > kill_at else targets - asked:
                send(target, signal.SIGKILL if now > kill_at else signal.SIGTERM)
            asked |= targets

    def _write(self, name: str, value: object) -> None:
        draft = self._folder / f"{name}.new"
        draft.write_text(json.dumps(value))
        draft.rename(self._folder / name)


if __name__ == "__main__":
    if sys.platform == "linux":  # clear the mark that would have `runtime/process_reaper.py` end this process
        resource.setrlimit(_RLIMIT_LOCKS, (resource.getrlimit(_RLIMIT_LOCKS)[1],) * 2)
    Supervisor(Path(sys.argv[1])).run()
