import random
import struct

import msgspec
import pytest
from values.generating import Generator, structure

from ledgerwork.api.codecs import Codec
from ledgerwork.core import numerals, payloads
from ledgerwork.core.limits import Limits


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_a_generated_value_comes_back_in_the_same_structure(first):
    for seed in range(first, first + 200):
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
