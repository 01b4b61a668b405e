import shlex

import pytest

from ledgerwork import RunFailed
from support.pages import blocks

BOOKED = ["book a flight to Atlantis", "book a room at the Grand", "charge 90000"]
UNDONE = ["refund 90000", "cancel the room at the Grand", "cancel the flight to Atlantis"]


def actions(folder):
    return [line.split(" ", 1)[1] for line in (folder / "providers.log").read_text().splitlines()]


def test_one_trip_takes_the_second_hotel_and_the_other_is_undone_in_reverse(site, serve):
    serve("saga")
    commands = blocks("how-to/saga.md", "sh")[0].splitlines()
    assert [site.cli(*shlex.split(line)[1:]).returncode for line in commands] == [0, 1]
    oslo = ["book a flight to Oslo", "book a room at the Station", "charge 90000", "issue the tickets"]
    assert actions(site.folder) == oslo + BOOKED + UNDONE


def test_crashes_repeat_nothing_and_leave_nothing_booked(example, tmp_path):
    h = example("saga")
    for step in ("trip", "book_flight", "charge"):
        h.crash(step, when="after")
    with pytest.raises(RunFailed, match="no_such_airport"):
        h.client.start("trip", {"city": "Atlantis", "cents": 90000}).result()
    assert (actions(tmp_path), len(h.calls("charge"))) == (BOOKED + UNDONE, 1)


def test_a_retry_books_again_what_was_undone(example, tmp_path):
    h = example("saga")
    run = h.client.start("trip", {"city": "Atlantis", "cents": 90000})
    h.drain()
    h.stub("issue_tickets", "issued")
    run.retry()
    assert (run.result(), actions(tmp_path)) == ("issued", BOOKED + UNDONE + BOOKED)
