"""Python's garbage collector, in a process that works through events by the thousand."""

import gc

# More objects than a batch or a portion makes, so that the collector does not walk what is about to be freed anyway.
_OBJECTS_A_COLLECTION = 50_000


def collect_less_often() -> None:
    """For the rest of the process. It is left as it is if it has been switched off."""
    if threshold := gc.get_threshold()[0]:
        gc.set_threshold(max(threshold, _OBJECTS_A_COLLECTION))
