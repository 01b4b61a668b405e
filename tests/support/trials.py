"""Trying a stated limit at its number, just past it and far past it, under a cap on memory and CPU time."""

import functools
import inspect
import os
import re
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ledgerwork import LedgerworkError
from support.paths import ROOT

PAGE = ROOT / "docs" / "reference/limits.md"
_UNITS = {"": 1, " KiB": 2**10, " MiB": 2**20}
STATED = {
    what: int(number.replace(",", "")) * _UNITS[unit]
    for what, number, unit in re.findall(r"^\|[^|]*\| ([^|]+) \| ([\d,]+)( [KM]iB)?", PAGE.read_text(), re.MULTILINE)
}
TRIED = set()
EVERYTHING = bool(os.environ.get("LEDGERWORK_TEST_ALL_LIMITS"))

# These catch a cost that runs away, and measure nothing. They include making the input.
_MEMORY_BYTES = 2**30
_CPU_SECONDS, _LARGE_CPU_SECONDS = 10, 240
_MOST_GROWTH, _NOISE_SECONDS = 20, 0.5


class Past(LedgerworkError):
    """For a refusal that is not an exception: a status, a finding, or text that was cut."""


@contextmanager
def capped(seconds):
    def overdue(*_):
        pytest.fail(f"It took more than {seconds} s of CPU.")

    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    usual, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, overdue)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + _MEMORY_BYTES, usual[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, usual)


def trial(what, says, *, far=100, margin=0.0, large=False):
    """Make a test of a function that does a job of size `n`, and past the limit raises what `says` matches.

    `margin` is the share by which `n` may miss what the limit counts. A `large` job is left to `make limits`.
    """
    limit = STATED[what]
    under, over = limit - int(limit * margin), limit + 1 + int(limit * margin)
    TRIED.add(what)

    def declare(job):
        def cost(n, seconds, fixtures):
            began = time.process_time()
            with capped(seconds):
                if n <= limit:
                    job(n, **fixtures)
                else:
                    with pytest.raises(LedgerworkError, match=says):
                        job(n, **fixtures)
            print(f"{what}, {n:,}: {(spent := time.process_time() - began):.2f} s of CPU")
            return spent

        @functools.wraps(job)
        def test(**fixtures):
            if not large:
                cost(under, _CPU_SECONDS, fixtures)
            elif EVERYTHING:
                tenth, whole = (cost(n, _LARGE_CPU_SECONDS, fixtures) for n in (under // 10, under))
                assert whole <= _MOST_GROWTH * tenth + _NOISE_SECONDS
            cost(over, _CPU_SECONDS, fixtures)
            if EVERYTHING or not large:
                cost(limit * far, _CPU_SECONDS, fixtures)

        test.__signature__ = inspect.Signature(list(inspect.signature(job).parameters.values())[1:])
        return test

    return declare


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels - 1), [])
