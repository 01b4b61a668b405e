"""A process that ends whatever a worker's steps have started, once the worker has exited or died.

By then those processes have a new parent, and perhaps their own session and environment, but they keep their resource
limits. So the worker sets the limit on file locks, which Linux ignores, to a random number, and the reaper ends every
process with that number. An agent's supervisor must survive, so it resets the limit.

It runs as a script, on Linux only, and imports only the standard library.
"""

import fcntl
import os
import resource
import signal
import sys
import time
from contextlib import suppress

_RLIMIT_LOCKS = 10
_GRACE_SECONDS = 2.0  # between SIGTERM and SIGKILL
_LOOK_SECONDS = 0.05


def start() -> None:
    """Covers each process that this one starts from now on. Raises OSError if the system does not allow it."""
    if sys.platform != "linux":
        return
    import subprocess  # the reaper itself starts faster without

    _, most = resource.getrlimit(_RLIMIT_LOCKS)
    if most != resource.RLIM_INFINITY:
        raise OSError("the hard limit on file locks is not `unlimited`")
    mark = 1 << 62 | int.from_bytes(os.urandom(7))
    # The system frees this kind of lock when its process ends. A pipe would be kept open by a fork.
    lock = _nameless_file()
    fcntl.lockf(lock, fcntl.LOCK_EX)
    command = [sys.executable, "-I", "-S", __file__, str(lock), str(mark), str(os.getpid())]
    nowhere = subprocess.DEVNULL
    # An agent may be able to read this process's environment, so it gets only what Python needs to start.
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    if status := subprocess.call(
        command,
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        cwd="/",
        env=env,
        pass_fds=[lock],
        start_new_session=True,
    ):
        raise OSError(f"{__file__} exited with {status}")
    resource.setrlimit(_RLIMIT_LOCKS, (mark, most))


def _nameless_file() -> int:
    """In memory if this build of Python can, since the file system may be read-only."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("ledgerwork-worker")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _run(lock: int, mark: int, worker: int) -> None:
    _, most = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (most, most))  # its worker may have been started by a step of another
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager may send it to every process
    if os.fork():  # so that a step which waits for all of its children does not wait for this one
        return
    fcntl.lockf(lock, fcntl.LOCK_EX)
    kill_at, asked, killed = time.monotonic() + _GRACE_SECONDS, set[int](), {worker}
    while left := _marked(mark) - killed:
        number, told = (signal.SIGKILL, killed) if time.monotonic() > kill_at else (signal.SIGTERM, asked)
        for pid in left - told:
            with suppress(OSError):
                os.kill(pid, number)
        told |= left
        time.sleep(_LOOK_SECONDS)


def _marked(mark: int) -> set[int]:
    found = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with suppress(OSError):  # it has ended, or is another user's
            if sys.platform == "linux" and resource.prlimit(pid, _RLIMIT_LOCKS)[0] == mark:
                found.add(pid)
    return found


if __name__ == "__main__":
    _run(*map(int, sys.argv[1:]))
