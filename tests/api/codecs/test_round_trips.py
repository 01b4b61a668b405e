import random
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest
from pydantic import BaseModel, Field

from ledgerwork.api.codecs import Codec
from ledgerwork.core import numerals, payloads
from ledgerwork.core.size_limits import Limits
from support.values import Generator, structure


@pytest.mark.parametrize("first", [0, 1000])
def test_a_generated_value_comes_back_in_the_same_structure(first):
    for seed in range(first, first + 150):
        generator = Generator(random.Random(seed))
        annotation, give = generator.make()
        value, validated, codec = give(), generator.validated, Codec(annotation)
        encoded = codec.encode(value, "value", Limits())
        for back in (codec.restore, codec.as_made):
            assert structure(back(payloads.load(encoded), "value")) == structure(value), seed
        assert (generator.validated, payloads.dump(payloads.load(encoded))) == (validated, encoded), seed
        assert b"hunter2" not in payloads.masked(encoded), seed


SPELLINGS = {
    0.0: "0.0",
    0.1: "0.1",
    100.0: "100.0",
    0.0001: "0.0001",
    0.00001: "0.00001",
    -0.000012345: "-0.000012345",
    0.000001: "1e-6",
    1.5e-7: "1.5e-7",
    5e-324: "5e-324",
    1e15: "1000000000000000.0",
    9999999999999998.0: "9999999999999998.0",
    1e16: "1e16",
    1.2345678901234568e17: "1.2345678901234568e17",
    1.7976931348623157e308: "1.7976931348623157e308",
}


def test_keys_spell_floats_as_the_first_release_did():
    assert payloads.spell([*SPELLINGS]).decode() == f"[{','.join(SPELLINGS.values())}]"
    assert numerals.spell_float(-0.0) == "-0.0"


def test_every_spelling_of_a_float_gives_it_back():
    chance = random.Random(0)
    numbers = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(5000)]
    numbers = [number for number in numbers if abs(number) < float("inf")]
    assert msgspec.json.decode(payloads.spell(numbers)) == numbers


class Invoice(BaseModel):
    number: UUID = Field(alias="invoiceNumber")
    total: Decimal
    due: datetime
    term: timedelta = timedelta(days=30)


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (
            Invoice,
            Invoice(invoiceNumber=UUID(int=1), total=Decimal("1.50"), due=datetime(2030, 1, 2, tzinfo=UTC)),
            b'{"invoiceNumber":"00000000-0000-0000-0000-000000000001","total":"1.50","due":"2030-01-02T00:00:00Z",'
            b'"term":"P30D"}',
        ),
        (dict[int, tuple[bytes, set[int]]], {1: (b"text", {2, 1})}, b'{"1":["text",[1,2]]}'),
        (dict, {"$lw": "decimal", "value": "1"}, b'{"$lw":"decimal","value":"1"}'),
    ],
)
def test_what_the_first_release_stored_still_reads_and_gives_the_same_keys(annotation, value, stored):
    codec = Codec(annotation)
    assert codec.restore(payloads.load(stored), "value") == codec.as_made(payloads.load(stored), "value") == value
    assert payloads.canonical(codec.encode(value, "value", Limits())) == payloads.canonical(stored)
