"""Starts `python -m ledgerwork` as a real process, by forking one that has done the slow imports.

The suite starts hundreds of commands and workers, and importing would be most of its time. The tests of the
demo, the local database and the wheel still start Python afresh.
"""

import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading

PRELOADED = (
    *("alembic.command", "pydantic.main", "pydantic.fields", "pydantic.type_adapter", "rich.console", "rich.table"),
    *(
        "ledgerwork.api.authoring.app",
        "ledgerwork.api.client.client",
        *(f"ledgerwork.interfaces.cli.{name}" for name in ("tables", "worker")),
        "ledgerwork.workers.worker",
    ),
)
# Python reads these as it starts, so each setting of them has a server of its own.
STARTUP_VARIABLES = ("PYTHON", "LC_", "LANG", "TZ")
_sending = threading.Lock()


class Process:
    """As much of `subprocess.Popen` as tests need."""

    def __init__(self, arguments, *, env, cwd, stdin=None, stdout, stderr):
        self.args, self.returncode = ["ledgerwork", *arguments], None
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        server = _server(frozenset(item for item in env.items() if item[0].startswith(STARTUP_VARIABLES)))
        with theirs, tempfile.TemporaryFile("w+") as request, open(os.devnull) as nothing, _sending:  # noqa: PTH123
            json.dump([arguments, dict(env), str(cwd)], request)
            request.seek(0)
            files = (theirs, request, stdin or nothing, stdout, stderr)
            socket.send_fds(server, [b"!"], [file.fileno() for file in files])
        self.pid = int(self._socket.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._socket], [], [], timeout)[0]:
            with self._socket:
                self.returncode = int(self._socket.recv(32))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, *, env, cwd, input="", timeout=100):
    """Run a command to its end, like `subprocess.run` with text and captured output."""
    file = functools.partial(tempfile.TemporaryFile, "w+", encoding="utf-8")
    with file() as stdin, file() as stdout, file() as stderr:
        stdin.write(input)
        stdin.seek(0)
        process = Process(arguments, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout.read(), stderr.read())


@functools.cache
def _server(startup):
    """A socket to a fork server, which exits when the socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = {name: value for name, value in os.environ.items() if not name.startswith(STARTUP_VARIABLES)}
    with theirs:
        command = [sys.executable, "-P", __file__]
        os.posix_spawn(
            sys.executable,
            command,
            env | dict(startup),
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 3),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ],
        )
    return ours


def _serve():
    """Returns only in a new process, with its files. Between the two is one that reports how it ended."""
    with socket.socket(fileno=3) as requests:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while (descriptors := socket.recv_fds(requests, 1, 5)[1]) and os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
    if not descriptors:
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    status, *files = descriptors
    if pid := os.fork():
        try:
            os.write(status, b"%d" % pid)
            os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.close(status)
    return files


def _become(request, *streams):
    with os.fdopen(request) as file:
        arguments, env, cwd = json.load(file)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    sys.orig_argv[1:] = ["-m", "ledgerwork", *arguments]
    sys.path.insert(0, cwd)
    runpy.run_module("ledgerwork", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    _become(*_serve())
