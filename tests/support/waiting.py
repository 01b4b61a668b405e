import time

# Far beyond what anything takes on a busy machine. It ends a test that hangs, and measures nothing.
PATIENCE = 40


def until(check, what="the condition"):
    """Wait for `check()` to give something true, and return that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def reaches(run, *statuses):
    """Wait for the run to have one of the statuses, and return its row."""
    try:
        return until(lambda: (info := run.info()).status in statuses and info)
    except AssertionError:
        raise AssertionError(f"the run never became {statuses}: {run.info()}") from None
