"""Annotations and values of them, made from a seed, and a description of a value that shares no code with the codec."""

import dataclasses
import enum
import uuid
from collections import Counter, OrderedDict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, SecretBytes, SecretStr

BERLIN = ZoneInfo("Europe/Berlin")
Pair = namedtuple("Pair", "left right")


class Colour(enum.Enum):
    RED, BLUE = 1, "blue"


class Size(enum.StrEnum):
    SMALL, LARGE = "s", "l"


class Array:
    """Like NumPy's, it gives no plain answer to `==`."""

    def __init__(self, numbers):
        self.numbers = list(numbers)

    def __eq__(self, other):
        return Array([1])

    def __bool__(self):
        raise ValueError("The truth value of an array is ambiguous.")


OwnArray = Annotated[
    Array, PlainValidator(lambda v: v if isinstance(v, Array) else Array(v)), PlainSerializer(lambda a: a.numbers)
]

LEAVES = [
    (int, [0, -1, 2**70]),
    (float, [0.1, -0.0, 1e22, 1.0]),
    (bool, [True, False]),
    (str, ["", "é😀\0", "1.50", "2030-01-01T00:00:00Z", '{"$lw":"secret"}']),
    (bytes, [b"", b"text", b"%PDF\xff\x00"]),
    (Decimal, [Decimal("1.50"), Decimal("-0"), Decimal("1E+30")]),
    (date, [date(2030, 1, 2), date.min]),
    (time, [time(9, 30, 0, 5), time(2, 30, tzinfo=BERLIN, fold=1), time(1, tzinfo=UTC)]),
    (timedelta, [timedelta(0), timedelta(days=400, microseconds=1), timedelta(seconds=-1.5)]),
    (
        datetime,
        [
            datetime(2030, 1, 2, 3, 4, 5, 6),
            datetime(2030, 1, 2, tzinfo=UTC),
            datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1),
            datetime(1890, 1, 1, tzinfo=BERLIN),
            datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30), "IST")),
            pydantic.TypeAdapter(datetime).validate_python("2030-01-01T10:00+02:00"),
        ],
    ),
    (pydantic.AwareDatetime, [datetime(2027, 3, 27, 9, tzinfo=BERLIN)]),
    (uuid.UUID, [uuid.UUID(int=7)]),
    (Colour, list(Colour)),
    (Size, list(Size)),
    (SecretStr, [SecretStr("hunter2")]),
    (SecretBytes, [SecretBytes(b"\xffkey")]),
    (Path, [Path("a/b c.txt")]),
    (IPv4Address, [IPv4Address("192.0.2.1")]),
    (Pair, [Pair(1, "a")]),
    (Counter[str], [Counter("hello")]),
    (OwnArray, [Array([1.5, 2.0])]),
    (dict, [{"$lw": "decimal", "value": "1"}, {"a": [1, None]}]),
    (str | datetime | Decimal, ["2030-01-01T00:00:00", datetime(2030, 1, 1), Decimal(1)]),
    (Any, [Decimal("2.50"), (1, 2), {1: "a", None: "b"}, b"\xfe", Colour.RED, {"at": date(2030, 1, 2)}]),
]
KEYS = [
    (str, ["a", "$lw"]),
    (int, [1, 20]),
    (date, [date(2030, 1, 2)]),
    (Size, list(Size)),
    (tuple[int, int], [(1, 2)]),
]


class Generator:
    """`validated` counts the calls of the validators, none of which may be applied twice to one value."""

    def __init__(self, random):
        self.random, self.validated, self._names = random, 0, 0

    def make(self, depth=3):
        """An annotation, and a function that gives a value of it."""
        if depth == 0 or self.random.random() < 0.2:
            return self._pick(LEAVES)
        return self.random.choice([self._model, self._model, self._dataclass, self._container])(depth - 1)

    def _pick(self, table):
        annotation, values = self.random.choice(table)
        return annotation, lambda: self.random.choice(values)

    def _container(self, depth):
        (inner, give), (key, give_key) = self.make(depth), self._pick(KEYS)

        def some():
            return [give() for _ in range(self.random.randint(0, 2))]

        return self.random.choice(
            [
                (list[inner], some),
                (tuple[inner, ...], lambda: tuple(some())),
                (tuple[key, inner], lambda: (give_key(), give())),
                (deque[inner], lambda: deque(some())),
                (dict[key, inner], lambda: {give_key(): each for each in some()}),
                (OrderedDict[str, inner], lambda: OrderedDict(z=give(), a=give())),
                (set[key], lambda: {give_key(), give_key()}),
                (frozenset[key], lambda: frozenset({give_key()})),
                (list[inner] | None, lambda: self.random.choice([None, some()])),
            ]
        )

    def _name(self):
        self._names += 1
        return f"Made{self._names}"

    def _doubled(self, number):
        self.validated += 1
        return number * 2

    def _dataclass(self, depth):
        inner, give = self.make(depth)

        def post_init(made):
            object.__setattr__(made, "count", self._doubled(made.count))

        frozen, slots = (self.random.random() < 0.5 for _ in range(2))
        fields, more = [("held", inner), ("count", int)], {"__post_init__": post_init}
        cls = dataclasses.make_dataclass(self._name(), fields, namespace=more, frozen=frozen, slots=slots)
        return cls, lambda: cls(give(), 3)

    def _model(self, depth):
        chance, (inner, give) = self.random.random, self.make(depth)
        aliases = self.random.choice(
            [{}, {"alias": "heldAs"}, {"validation_alias": "in"}, {"serialization_alias": "out"}]
        )
        body = {
            "__annotations__": {
                "held": inner,
                "cents": int,
                "tip": Annotated[int, AfterValidator(lambda number: self._doubled(number))],
                "note": str | None,
                "gift": bool,
            },
            "held": Field(**aliases),
            "note": None,
            "gift": Field(False, exclude=True),
            "model_config": {"extra": self.random.choice(["ignore", "forbid", "allow"]), "frozen": chance() < 0.3},
            "to_cents": pydantic.field_validator("cents")(lambda number: self._doubled(number)),
            "__module__": __name__,
        }
        if chance() < 0.5:
            body["shown"] = pydantic.field_serializer("cents")(lambda _, cents: f"{cents} c")
        if chance() < 0.5:
            body["total"] = pydantic.computed_field(property(lambda made: made.cents + made.tip), return_type=int)
        if chance() < 0.5:

            def remember(made):
                made._seen = self._doubled(made._seen)
                return made

            body |= {"_seen": pydantic.PrivateAttr(1), "remember": pydantic.model_validator(mode="after")(remember)}
        cls = type(pydantic.BaseModel)(self._name(), (pydantic.BaseModel,), body)

        def instance():
            given = {aliases.get("alias") or aliases.get("validation_alias") or "held": give(), "cents": 5, "tip": 7}
            given |= self.random.choice([{}, {"note": None}, {"gift": True}])
            return cls(**given | ({"other": Decimal(1)} if cls.model_config["extra"] == "allow" else {}))

        return cls, instance


def structure(value):
    """Equal for two values only if nothing that a program could ask tells them apart."""
    if isinstance(value, pydantic.BaseModel):
        parts = [vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    elif isinstance(value, dict):
        parts = [part for pair in value.items() for part in pair]
    elif isinstance(value, list | tuple | deque):
        parts = value
    elif isinstance(value, SecretStr | SecretBytes):
        parts = [value.get_secret_value()]
    elif isinstance(value, Array):
        parts = value.numbers
    else:
        return type(value), repr(value)
    return type(value), [structure(part) for part in parts]
