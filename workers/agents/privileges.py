"""Keeps a program out of other processes' environments and memory, which /proc shows to anyone who may trace them.

Three things are needed on Linux. A process that is not dumpable cannot be traced by its own user. Root can trace it
all the same, unless it gives up three capabilities. And a process in a Landlock domain can trace nothing outside that
domain, which also covers the user's other processes, such as the shell that started the worker.

The supervisor uses this module, so it imports only the standard library.
"""

import ctypes
import os
import struct
import sys

_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
_CAPABILITIES_V3 = 0x20080522
# CAP_SYS_PTRACE, CAP_SYS_ADMIN and CAP_PERFMON. Any one of them is enough to read an environment.
_TRACING = 1 << 19 | 1 << 21 | 1 << 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
# A domain has to restrict something. A rule about files would forbid mounts, which Codex's own sandbox needs.
_SCOPE_ABSTRACT_SOCKETS = 1


def hide_this_process() -> None:
    """From now on only root can trace this process or its forks, and they leave no core dumps."""
    if sys.platform == "linux":
        _prctl(_PR_SET_DUMPABLE, 0)


def restrict_children() -> None:
    """What this thread starts can trace no hidden process, and can never gain the right to. Raises OSError."""
    if sys.platform == "linux":
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _drop_capabilities()
        _enter_landlock_domain()


def _drop_capabilities() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _check(libc.capget(header, sets))
    if any(sets):
        for index in range(6):  # the effective, permitted and inheritable sets: their low halves, then their high ones
            sets[index] &= ~(_TRACING >> 32 * (index // 3))
        _check(libc.capset(header, sets))


def _enter_landlock_domain() -> None:
    """Does nothing where Landlock is off, or older than Linux 6.12's."""
    libc, number = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    rules = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS)
    if (ruleset := libc.syscall(number(_LANDLOCK_CREATE_RULESET), rules, number(len(rules)), number(0))) >= 0:
        _check(libc.syscall(number(_LANDLOCK_RESTRICT_SELF), number(ruleset), number(0)))
        os.close(ruleset)


def _prctl(option: int, value: int) -> None:
    _check(ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _check(result: int) -> None:
    if result:
        code = ctypes.get_errno()
        raise OSError(code, f"The program could not be isolated from the worker: {os.strerror(code)}")
