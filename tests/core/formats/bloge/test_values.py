import pytest

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from support.bloge import computed, mistakes, result

CTX = {
    "n": 7,
    "name": "Ada",
    "zip": "10115",
    "none": None,
    "tags": ["a", "b", "c"],
    "box": {"size": "XL", "odd key": 1},
    "rows": [{"kg": 1, "parts": [1, 5]}, {"kg": 4, "parts": []}, {"kg": 9, "parts": [9, 10]}],
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - 4", 3),
        ("10 - 4 - 3", 3),
        ("(1 + 2) * -3", -9),
        ("[7 / 2, 8 / 2, -7 % 3, 1.5e2]", [3.5, 4, -1, 150.0]),
        ("[0.1 + 0.2, 19.99 * 100, 1.1 - 1, 0.3 / 0.1, 0.3 % 0.1]", [0.3, 1999.0, 0.1, 3.0, 0.0]),
        ('["1" + 2, "${ctx.zip}" + 1, ctx.name + ctx.zip, "${ctx?.missing}"]', ["12", "101151", "Ada10115", ""]),
        ('"n" + ctx.n + true', "n7true"),
        ("true || false && false", True),
        ("!ctx.none && 1 < 2 == true", True),
        ("false && ctx.missing", False),
        ("[1 == 1.0, 1 == true, [1] == [true], {a: 1, b: 2} == {b: 2, a: 1}]", [True, False, False, True]),
        ("[2 <= ctx.n < 9, 2 <= ctx.n < 7]", [True, False]),
        ('["b" in ctx.tags, "size" in ctx.box, "x" in ctx.name, true in [1]]', [True, True, False, False]),
        ('ctx.n > 9 ? "big" : ctx.n > 5 ? "medium" : ctx.missing', "medium"),
        ("ctx.missing.deep ?? ctx.none ?? 0 ?? 1", 0),
        ("ifNull(ctx.missing, ctx.n)", 7),
        ("[ctx.missing == null, null != ctx.n]", [True, True]),
        ('[ctx.none?.a.b, ctx.none?[0], ctx.tags?[9], ctx.none?.split(","), ctx.none?.count()]', [None] * 5),
        ('[ctx.tags[-1], ctx.tags[ctx.n - 7], ctx.box["odd key"], ctx.rows[-1].parts[0]]', ["c", "a", 1, 9]),
        ("[ctx.tags.size, ctx.name.size, ctx.box.size, {a: 1}.size]", [3, 3, "XL", 1]),
        ('"${ctx.name}:${ctx.none}:${ctx.tags}:${ctx.none ?? "}"} $5 \\${x}"', 'Ada::["a","b","c"]:} $5 ${x}'),
        (r'"a\tb\"\u00e9\ud83d\ude00 // no /* comment"', 'a\tb"é😀 // no /* comment'),
        ('when { ctx.n < 5 -> "low"  ctx.n < 8 -> "mid"  otherwise -> "high" }', "mid"),
        ('[when ctx.name { "Bo" -> 1, "Ada" -> 2 }, when ctx.n { 1 -> 1 }]', [2, None]),
        ("ctx.rows.filter(r -> r.kg > 2)[0].kg", 4),
        ("ctx.rows.count((r) -> r.parts.count(p -> p > r.kg) > 0)", 2),
        ('"a.b..c".split(".")', ["a", "b", "", "c"]),
        ("[max(1, ctx.n, 2.5), max(ctx.rows[0].parts)]", [7, 5]),
        ('[duration("PT1M30S"), 250ms, 2h > 90m]', [90, 0.25, True]),
        ('{node: 1 input: 2 when: 3 "a b": 4}', {"node": 1, "input": 2, "when": 3, "a b": 4}),
    ],
)
def test_an_expression_has_its_documented_value(expression, expected):
    assert payloads.dump(result(expression, CTX)) == payloads.dump(expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ctx.nmae", "Did you mean 'name'"),
        ('"Dear ${ctx.nmae}"', "Did you mean 'name'"),
        ("ctx.zip + 1", "Declare it as Decimal"),
        ("ctx.none.a", "input.none is null"),
        ("ctx.tags[ctx.n]", "ctx.tags is a list of 3"),
        ("ctx.tags[1.5]", "text or a whole number"),
        ("ctx.n / 0", "divide by zero"),
        ("ctx.n * ctx.name", "needs numbers"),
        ("1e308 * 10", "too large"),
        ("ctx.none < 1", "cannot be compared"),
        ("ctx.name ? 1 : 2", "must be true, false or null"),
        ("ctx.n.filter(x -> true)", "Only a list"),
        ("duration(ctx.name)", "duration needs text"),
    ],
)
def test_data_that_does_not_fit_is_named(expression, message):
    with pytest.raises(PayloadError, match=message):
        result(expression, CTX)


@pytest.mark.parametrize(("first", "grow"), [('"ab"', "X + X"), ("[1]", "[X, X]"), ("3", "X * X")])
def test_a_value_cannot_double_without_bound(first, grow):
    lets = " ".join(f"let v{n + 1} = {grow.replace('X', f'v{n}')}" for n in range(60))
    with pytest.raises(PayloadError, match=r"more than 2,000,000 operations|too large"):
        computed(f"transform t {{ let v0 = {first} {lets} it = v60 }}", {})


def test_lambdas_cannot_multiply_work_without_bound():
    with pytest.raises(PayloadError, match="more than 2,000,000 operations"):
        result("ctx.xs.count(a -> ctx.xs.count(b -> max(ctx.xs) > 0) > 0)", {"xs": list(range(2000))})


def test_a_typed_field_is_held_to_its_type():
    member = "transform t { n: Int = ctx.n  note: String? = ctx.note }"
    assert computed(member, {"n": 2}) == {"n": 2, "note": None}
    with pytest.raises(PayloadError, match=r"t\.n is declared as integer, but is a value of type float"):
        computed(member, {"n": 2.5})


def amount(expression, a, b):
    members = f"input {{ a: Decimal, b: Decimal? }} transform t {{ let c = ctx.a  it = {expression} }}"
    return computed(members, {"a": a, "b": b})


@pytest.mark.parametrize(
    ("expression", "a", "b", "expected"),
    [
        ("ctx.a + ctx.b", "10.10", "5.20", 15.3),
        ("c + (ctx.b ?? 0)", "10.10", None, 10.1),
        ("[ctx.a > ctx.b, ctx.a == 10, max(ctx.a, ctx.b), -ctx.b]", "10.00", "9.00", [True, True, 10, -9]),
        ("ctx.a * ctx.b", "123456789012345678", 10, 1234567890123456780),
        ('[ctx.a, "${ctx.a}"]', "0.12345678901234567890", None, ["0.12345678901234567890"] * 2),
    ],
)
def test_an_amount_keeps_its_digits(expression, a, b, expected):
    assert amount(expression, a, b) == {"it": expected}


@pytest.mark.parametrize(
    ("expression", "a", "named"),
    [("ctx.a + 1", "0.12345678901234567890", "ctx.a is"), ("c * c", 1234567.891, "c * c is")],
)
def test_an_amount_that_would_lose_digits_is_refused_by_name(expression, a, named):
    with pytest.raises(PayloadError, match="more than 15 digits") as raised:
        amount(expression, a, None)
    assert str(raised.value).startswith(named)


def test_a_rounded_number_is_no_amount():
    with pytest.raises(PayloadError, match=r"t\.share is declared as Decimal, but has more than 15 digits"):
        computed("transform t { share: Decimal = ctx.total / 3 }", {"total": 10})
    assert "would lose digits" in mistakes("graph g { transform t { x = 12345678901234567.89 } }")[0].detail


def table(hit, otherwise=""):
    return f"""decision_table fee(kg = ctx.kg, zone = ctx.zone) hit = {hit} -> Int {{
        rule (kg: kg < 2, zone: "home") -> 3
        rule (kg: 1 <= kg < 9) -> kg * 2
        {otherwise}
    }}"""


@pytest.mark.parametrize(
    ("hit", "otherwise", "kg", "expected"),
    [
        ("first", "", 1, {"value": 3}),
        ("first", "otherwise -> 99", 9, {"value": 99}),
        ("unique", "", 4, {"value": 8}),
        ("unique", "otherwise -> 99", 9, {"value": 99}),
        ("collect", "otherwise -> 99", 1, {"items": [3, 2]}),
        ("collect", "otherwise -> 99", 9, {"items": [99]}),
        ("collect", "", 9, {"items": []}),
    ],
)
def test_a_table_follows_its_hit_policy(hit, otherwise, kg, expected):
    assert computed(table(hit, otherwise), {"kg": kg, "zone": "home"}) == expected


@pytest.mark.parametrize(
    ("hit", "kg", "reason", "message"),
    [("first", 9, "no_match", '"kg":9'), ("unique", 9, "no_match", "No rule"), ("unique", 1, "not_unique", r"\[1,2\]")],
)
def test_a_table_fails_with_a_reason(hit, kg, reason, message):
    with pytest.raises(PayloadError, match=message) as raised:
        computed(table(hit), {"kg": kg, "zone": "home"})
    assert raised.value.reason == reason


def test_a_table_of_objects_is_not_wrapped():
    member = "decision_table t(n = ctx.n) hit = first -> { fee: Int } { rule (n: n > 0) -> { fee: n } }"
    assert computed(member, {"n": 5}) == {"fee": 5}
