import dataclasses
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from ledgerwork import App, Client, Limits, PayloadError, Retry, RunFailed
from support.waiting import PATIENCE


class Score(BaseModel):
    score: float


@dataclasses.dataclass
class Stamp:
    at: datetime
    price: Decimal


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def pipe(app, produce):
    """A workflow that hands a value from one step to the next. The list gets what arrived."""
    arrived = []
    first = app.step(produce, name="first", retry=Retry(3, 0))
    second = app.step(lambda value: arrived.append(value), name="second")

    @app.workflow
    def flow(flow):
        produced = flow.step(first)
        flow.step(second, value=produced)
        return produced

    return arrived


def test_awkward_values_round_trip_with_their_types(site, client, app):
    values = [2**256, -(10**140_000), 1.0, -0.0, 1e22, 5e-324, True, None, "a\0b\\u0000", {"\0": "é😀", "": nested(98)}]
    arrived = pipe(app, lambda: values)
    site.worker(app)
    run = client.start("flow", values, id="ünï çödé/'; -- \"")
    for copy in (run.result(PATIENCE), arrived[0], run.history()[0].payload):
        assert copy == values
        assert [repr(item) for item in copy[2:]] == [repr(item) for item in values[2:]]
    assert site.sql("SELECT output->>8 FROM runs") == [("a\ufffdb\\u0000",)]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (tuple[int, str], (1, "a")),
        (dict[int, set[str]], {1: {"a"}}),
        (Stamp, Stamp(datetime(2030, 1, 2, tzinfo=UTC), Decimal("0.10"))),
        (list[Score], [Score(score=1.5)]),
    ],
)
def test_an_annotation_restores_what_json_cannot_hold(site, client, app, annotation, value):
    def produce() -> annotation:
        return value

    arrived = pipe(app, produce)
    site.worker(app)
    client.start("flow").result(PATIENCE)
    assert arrived == [value]


def cyclic():
    value = []
    value.append(value)
    return value


def exploding():
    value = "x"
    for _ in range(60):
        value = [value, value]
    return value


def test_a_value_that_would_change_fails_once_and_names_the_place(site, client, app):
    cases = {
        r"output\.score is NaN": lambda: {"score": float("nan")},
        r"output\.score is NaN, which": lambda: Score(score=float("nan")),
        r"output\[1\] is of type object": lambda: [1, object()],
        r"output\[0\] contains itself": cyclic,
        r"output\.pair\[1\] is of type range": lambda: {"pair": (1, range(2))},
        r"output takes at least": lambda: (["x" * 2**20] * 1000,),
        r"output\['a b'\] holds a lone surrogate": lambda: {"a b": "\ud800"},
        r"at least 101 levels deep; the limit is 100": lambda: nested(100_000),
        r"takes 4,194,306 bytes as JSON; the limit is 4,194,304": lambda: "x" * 2**22,
        r"takes at least [\d,]+ bytes as JSON; the limit is 4,194,304": lambda: ["x" * 2**22] * 1000,
    }
    pipe(app, lambda ctx: cases[ctx.run_id]())
    site.worker(app)
    for message, run in zip(cases, client.start_many("flow", [None] * len(cases), ids=cases), strict=True):
        with pytest.raises(RunFailed, match=message):
            run.result(PATIENCE)
        assert len(run.attempts()) == 1


def test_a_loose_annotation_does_not_let_a_value_change(site, client, app):
    def produce() -> dict:
        return {"at": datetime(2030, 1, 1)}

    arrived = pipe(app, produce)
    site.worker(app)
    assert client.start("flow").result(PATIENCE) == {"at": "2030-01-01T00:00:00"}
    assert arrived == [{"at": datetime(2030, 1, 1)}]


def test_any_error_is_recorded_and_the_rest_of_the_batch_commits(site, client, app):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    errors = {"nul": ValueError("a\0b\ud800"), "mute": Unprintable(), "long": ValueError("x" * 10**7)}

    def produce(ctx):
        if ctx.run_id in errors:
            raise errors[ctx.run_id]
        return "fine"

    pipe(app, produce)
    site.worker(app)
    *failed, fine = client.start_many("flow", [None] * 4, ids=[*errors, "fine"])
    recorded = []
    for run in failed:
        with pytest.raises(RunFailed) as failure:
            run.result(PATIENCE)
        assert "in produce" in failure.value.error["traceback"]
        recorded.append(next(e.payload for e in run.history() if e.type == "attempt.ended"))
    assert [error["type"] for error in recorded] == ["ValueError", "Unprintable", "ValueError"]
    assert (recorded[0]["message"], fine.result(PATIENCE)) == ("a\0b\\ud800", "fine")


def test_limits_are_configurable_and_an_input_past_one_starts_nothing(site, monkeypatch):
    monkeypatch.setenv("LEDGERWORK_MAX_PAYLOAD_BYTES", "10")
    assert App().limits == Limits(payload_bytes=10)
    client = Client(site.url, schema=site.schema)
    with pytest.raises(PayloadError, match=r"inputs\[1\] takes 11 bytes as JSON; the limit is 10"):
        client.start_many("flow", ["12345678", "123456789"])
    with pytest.raises(PayloadError, match="at least"):
        client.start("flow", exploding())
