"""Long waits that Ctrl-C and SIGTERM can always end.

Python runs a signal's handler in the main thread, and only once that thread's system call has returned. A signal does
not interrupt the call if it came just before it, or went to another thread. So no single call may wait for long.
"""

import math
import time
from collections.abc import Callable

_LONGEST_CALL_SECONDS = 0.2


def wait_interruptibly(wait: Callable[[float], object], seconds: float | None = None) -> bool:
    """Call `wait` with short timeouts until it gives something true. False means that `seconds` passed first."""
    end = math.inf if seconds is None else time.monotonic() + seconds
    while not wait(min(max(end - time.monotonic(), 0), _LONGEST_CALL_SECONDS)):
        if time.monotonic() >= end:
            return False
    return True
