"""The supervisor: a process that runs an agent's program and outlives the worker.

It starts the program in its own process group, keeps both ends of its output, ends it on request or timeout, ends
whatever it left behind, and only then writes the exit file. It holds the folder's lock while it lives. It communicates
only through that folder, so after a crash a worker needs no pid to stop it or read the result.

`boot.py` runs it, once for each attempt, with nothing but the standard library and the modules beside it.
"""

import ctypes
import json
import math
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ledgerwork.workers.agents import privileges
from ledgerwork.workers.agents.monitors import MONITORS

ORDER, LOCK, STDIN, STOP, LEADER, EXIT = "order.json", "lock", "stdin", "stop", "leader.json", "exit.json"
LOG, PROGRESS = "keeper.log", "progress.jsonl"
# The only part of the folder that a sandboxed program can write to. Its verdict and its reports go there.
OUTBOX = "outbox"
# The loader's variables begin with this. They may name what a sandbox can write, so they are set only inside it.
LOADER = "LD_"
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
        self.sift: Callable[[bytes], bytes] = lambda chunk: chunk  # gives what to keep

    def read(self) -> bool:
        """False at the end."""
        chunk = os.read(self.reader, _PIPE_BYTES)
        self.add(self.sift(chunk))
        return bool(chunk)

    def add(self, chunk: bytes) -> None:
        room = max(self._keep - self.size, 0)
        self.size += len(chunk)
        self._file.write(chunk[:room])
        self._file.flush()
        self._tail += chunk[room:]
        del self._tail[: -self._keep]

    def close(self) -> None:
        self._file.write(self._tail)
        self._file.close()


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self._folder, self._order = folder, json.loads((folder / ORDER).read_bytes())
        self._streams = [Stream(folder / name, self._order["keep"]) for name in STREAMS]
        self._open = {stream.reader: stream for stream in self._streams}
        self._monitor = None
        if settings := self._order["monitor"]:
            self._monitor = MONITORS[settings["preset"]](folder / PROGRESS, (folder / STDIN).read_bytes(), settings)
            self._streams[0].sift = self._monitor.feed
        self._input: int | None = None  # the pipe on which the monitor writes to the program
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
        if self._monitor:
            self._streams[0].add(self._monitor.finish())
        for stream in self._streams:
            stream.close()
        # A power cut must not keep the exit file and lose the verdict.
        for path in (*self._folder.iterdir(), *self._folder.glob(f"{OUTBOX}/attempt-*.json")):
            with suppress(OSError):
                os.fsync(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW))
        self._write(EXIT, result | {"status": self._exit_status, "sizes": [stream.size for stream in self._streams]})
        if self._is_orphaned():
            from shutil import rmtree  # nobody else would remove the folder; too slow to import every time

            rmtree(self._folder)

    def _run_program(self) -> dict[str, Any]:
        try:
            has_begun = self._start_in_sandbox() if self._order["sandbox"] else self._start()
        except (OSError, ValueError) as error:
            return {"why": "not_started", "error": str(error)}
        deadline, why = time.monotonic() + (self._order["seconds"] or math.inf), None
        while not why:
            self._wait(_LOOK_SECONDS)
            if self._exit_status is not None or (self._monitor and time.monotonic() >= self._monitor.ends_at):
                why = "exited"
            elif time.monotonic() > deadline:
                why = "timeout"
            elif self._must_stop():
                why = "stopped"
        self._end_all()
        self._wait(0)
        if why == "exited" and not has_begun():
            said = (self._folder / STREAMS[1]).read_bytes()[-2000:].decode(errors="replace").strip().rstrip(".")
            return {"why": "not_started", "error": f"bubblewrap could not make its sandbox. {said}".strip()}
        return {"why": why}

    def _start(self) -> Callable[[], bool]:
        if not self._order["privileged"]:
            privileges.restrict_children()
        self._spawn(self._order["command"], dict(os.environ))
        return lambda: True

    def _start_in_sandbox(self) -> Callable[[], bool]:
        """Gives a function that says whether the sandbox got as far as the program."""
        from ledgerwork.workers.agents.proxy import Proxy  # too slow to import every time

        sandbox = self._order["sandbox"]
        # The way to any outer proxy is ours to take, so its password stays out of the sandbox.
        kept = (name for name in os.environ if not (name.lower().endswith("_proxy") or name.startswith(LOADER)))
        environment = {name: os.environ[name] for name in kept}
        proxy = Proxy(sandbox["rules"])
        with proxy.entrance() as channel:
            self._spawn([*sandbox["command"], str(channel), sandbox["ports"], *self._order["command"]], environment)
        return proxy.was_entered

    def _spawn(self, command: list[str], environment: dict[str, str]) -> None:
        if self._monitor:
            stdin, self._input = os.pipe()
            os.set_blocking(self._input, False)
        else:
            stdin = os.open(self._folder / STDIN, os.O_RDONLY)
        ends = [stdin, *(stream.writer for stream in self._streams)]
        files = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends)]
        os.chdir(self._order["cwd"])
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # by Python, and so by its children
        self._pid = os.posix_spawnp(
            command[0], command, environment, file_actions=files, setpgroup=0, setsigdef=ignored
        )
        leader = look_up(self._pid)
        self._write(LEADER, {"pid": self._pid, "born": leader and leader.born})
        for end in ends:
            os.close(end)

    def _must_stop(self) -> bool:
        return self._told_to_stop or self._is_orphaned() or (self._folder / STOP).exists()

    def _is_orphaned(self) -> bool:
        return self._order["tied_to"] not in (None, os.getppid())

    def _wait(self, seconds: float) -> bool:
        """Read any output and reap dead children. False if no child is left."""
        writers = [self._input] if self._input is not None and self._monitor and self._monitor.unsent else []
        for ready in select.select([self._alarm, *self._open], writers, [], seconds)[0]:
            if ready == self._alarm:
                os.read(ready, 4096)
            elif not self._open[ready].read():
                del self._open[ready]
        self._converse()
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._pid and self._exit_status is None:
                    self._exit_status = os.waitstatus_to_exitcode(found[1])
        except ChildProcessError:
            return False
        return True

    def _converse(self) -> None:
        if not (monitor := self._monitor):
            return
        monitor.look()
        if self._input is None:
            return
        try:
            del monitor.unsent[: os.write(self._input, monitor.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            monitor.unsent.clear()
        if not (monitor.unsent or monitor.has_more_to_send):
            os.close(self._input)
            self._input = None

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


def main(folder: Path) -> None:
    privileges.hide_this_process()
    if sys.platform == "linux":  # clear the mark that would have `runtime/process_reaper.py` end this process
        resource.setrlimit(_RLIMIT_LOCKS, (resource.getrlimit(_RLIMIT_LOCKS)[1],) * 2)
    Supervisor(folder).run()
