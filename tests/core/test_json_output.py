"""Outward JSON keeps each value's meaning and spelling."""

import json
import logging
from dataclasses import make_dataclass
from datetime import datetime, timedelta
from functools import reduce

import pytest
from pydantic import SecretStr

from ledgerwork.api.codecs import ANY
from ledgerwork.core import payloads
from ledgerwork.core.json_output import Stored, exact_json, spaced
from ledgerwork.workers.telemetry.logs import JsonFormatter

MOMENT = datetime.fromisoformat("2030-01-31T09:00:00.001+01:00")
CASES = {
    "long integers": ([2**64, -(2**63) - 1, True], b"[18446744073709551616,-9223372036854775809,true]"),
    "a huge integer": (10**5000, b"1" + b"0" * 5000),
    "floats": ([1e16, 1.5e-7, -0.0, 1.0, float("nan")], b"[1e16,1.5e-7,-0.0,1.0,null]"),
    "stored numbers": ({"a": Stored("[1e400,1E+2,-0.0,1.10]")}, b'{"a":[1e400,1E+2,-0.0,1.10]}'),
    "stored line breaks": (Stored(b'[\r\n"\\n"]'), b'["\\n"]'),
    "lone surrogates": ({"\ud800": "\udfff", "é": "é\0"}, '{"\\ud800":"\\udfff","é":"é\\u0000"}'.encode()),
    "keys": ({1: 1, 2**64: 2, None: 3}, b'{"1":1,"18446744073709551616":2,"null":3}'),
    "times": ((MOMENT, timedelta(seconds=90.5)), b'["2030-01-31T08:00:00.001000Z","PT90.5S"]'),
    "a dataclass": (make_dataclass("Row", ["n"])(2**64), b'{"n":18446744073709551616}'),
    "deep nesting": (reduce(lambda inner, _: [inner], range(300), 0), b"[" * 300 + b"0" + b"]" * 300),
}


@pytest.mark.parametrize("case", CASES)
def test_a_value_keeps_its_spelling(case):
    value, text = CASES[case]
    assert exact_json(value) == text
    assert spaced(text, 2).translate(None, b" \n") == text


def test_a_stored_secret_is_masked():
    stored = ANY.encode({"key": SecretStr("hunter2")}, "input", payloads.UNLIMITED)
    assert b"hunter2" in stored
    for text in (stored, stored.decode()):
        assert json.loads(exact_json(Stored(text))) == {"key": "**********"}


def test_no_field_loses_a_log_line():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    (loop := []).append(loop)
    fields = {"loop": loop, "nan": [float("nan")], "big": 2**70, "at": MOMENT, "keys": {1: "\ud800"}}
    text = JsonFormatter().format(logging.makeLogRecord({"msg": "é😀\udc80\x7f", "odd": Unprintable(), **fields}))
    line = json.loads(text)
    assert text.isascii() and text.isprintable()
    assert line["message"] == "é😀\udc80\x7f" and "Unprintable" in line["odd"]
    assert [line[name] for name in fields] == ["[[...]]", "[nan]", 2**70, str(MOMENT), {"1": "\ud800"}]
