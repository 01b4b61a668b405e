"""The tables' `jsonb` respells NUL, huge floats and huge integers. This takes such a value from its event instead."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Any

from sqlalchemy import any_, cast, func, select

from ledgerwork.core import payloads
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.projections.read.sql import RUN_ID, param
from ledgerwork.projections.write.rows import jsonb
from ledgerwork.store.schema.tables import TEXT, TEXTS, events

# Finding the events reads the run's whole stream, so a number that fits in 64 bits, as many ids do, is left as it is.
_RESPELLED = re.compile(rb'\xef\xbf\xbd|(?:^|[:,\[])(?:-?\d{20}|"-?\d{9999})')
_parsed = partial(json.loads, parse_float=Decimal, parse_int=Decimal)
AT_PATHS = select(*(cast(events.c[name], TEXT).label(name) for name in ("data", "payload"))).order_by(events.c.seq)
AT_PATHS = AT_PATHS.where(events.c.stream == RUN + RUN_ID, events.c.payload.is_not(None))
AT_PATHS = AT_PATHS.where(func.coalesce(events.c.data["path"].astext, "") == any_(param("paths", TEXTS)))


def restore(rows: list[dict[str, Any]], read: Callable[[list[str]], Iterable[dict[str, Any]]]) -> None:
    """Correct rows of steps or effects. `read` gives the `data` and `payload`, as text, of the events at some paths."""
    doubted: dict[tuple[str, str, int], list[tuple[dict[str, Any], str, bytes]]] = {}
    for row in rows:
        for name in ("output", "error", "receipt", "undo_receipt"):
            if row.get(name) is not None and _RESPELLED.search(text := payloads.dump(row[name])):
                doubted.setdefault((row["node"], row["path"], row["visit"]), []).append((row, name, text))
    for event in read([path for _, path, _ in doubted]) if doubted else ():
        data = data if isinstance(data := payloads.decode(event["data"]), dict) else {}  # it may be forged
        place = shown(str(data.get("node"))), str(data.get("path", "")), data.get("visit", 1)
        for row, name, text in doubted.get(place, ()) if isinstance(place[2], int) else ():
            if _parsed(jsonb(event["payload"].encode()) or "null") == _parsed(text):
                row[name] = payloads.decode(event["payload"])
