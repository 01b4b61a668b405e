"""What the routes that send server-sent events share."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse

from ledgerwork.interfaces.http.api.common import OR_DURATION

EVENT_STREAM = "text/event-stream"
# A comment this often keeps a proxy from taking a quiet stream for a dead one.
PING, PING_SECONDS = b":\n\n", 15

StayOpen = Annotated[float, Query(ge=0, le=3600, description="Seconds, or a duration, to stay open for."), OR_DURATION]


def event_stream(messages: AsyncIterator[bytes]) -> StreamingResponse:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(messages, headers=headers, media_type=EVENT_STREAM)
