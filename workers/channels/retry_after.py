"""Reading `Retry-After`."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

# A receiver's mistake must not delay a run's messages for ever.
_LONGEST_SECONDS = 86_400.0


def retry_after(header: str | None) -> float | None:
    """The seconds that it asks for, as a number or a date. None if it is absent or unreadable."""
    text = (header or "").strip()
    try:
        if text.isdecimal():
            seconds = float(text)
        else:
            moment = parsedate_to_datetime(text)
            seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_SECONDS)
