import pytest

from ledgerwork.core.size_limits import Limits
from support.bloge import EVERYTHING, compiled, mistakes

NODE = "node a : A {}"
WAIT = f"{NODE} wait w ="


def check(marked, message):
    """The one mistake stands where the text has a caret."""
    before, after = marked.split("^")
    (found,) = mistakes(before + after)
    assert message in found.detail
    assert (found.file, found.line, found.column) == (
        "main.bloge",
        before.count("\n") + 1,
        len(before.split("\n")[-1]) + 1,
    )


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (f"{NODE} ^stream node b : B {{}}", "`stream`"),
        (f"loop l {{ {NODE} ^stream node b : B {{}} }}", "`stream`"),
        ('node a : ^script { code = """ it\'s # """ }', "`script`"),
        ("^script s { }", "`script`"),
        (f"loop l {{ {NODE} until a.ok ^exit {{ exhausted -> a }} }}", "`exit`"),
        ("node a : A { execution_mode = ^remote }", "`execution_mode = remote`"),
        ("node a : A { ^worker_topic = 1 }", "'worker_topic' is not supported"),
        ("saga { mode = ^forward }", "`mode = forward`"),
        ("saga { on_failure = ^fail_fast }", "`on_failure = fail_fast`"),
        ("transform t { id = ^uuid() }", "'uuid' is neither built in"),
        ("transform t { x = ctx.xs.^map(x -> x) }", "'map' is not supported"),
        ('await w { mode = ^all event "e" }', "`mode = all`"),
        ("decision_table t() hit = ^priority -> Int {}", "`hit = priority`"),
        ('node s : subgraph("s") { retry = ^{ attempts: 1, strategy: jitter } }', "not supported on a subgraph"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(members, message):
    check(f"graph g {{\n  {members}\n}}", message)


@pytest.mark.parametrize("root", ["session", "state_machine", "agent"])
def test_other_roots_are_refused_by_name(root):
    check(f"// first\n^{root} s {{ }}", f"`{root}` is not supported")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("^ndoe a : A {}", "Did you mean 'node'"),
        ("node a : A { ^imput { x = 1 } }", "Did you mean 'input'"),
        ("node a : A { ^timout = 5s }", "Did you mean 'timeout'"),
        ("node a : A { retry = { attempts: 1, strategy: ^jiter } }", "Did you mean 'jitter'"),
        ("node fetch : A {} node b : B { depends_on = [^fetc] }", "Did you mean 'fetch'"),
        ('node fetch : A {} transform t { x = "a ${1 + ^fech.x}" }', "Did you mean 'fetch'"),
        ("node first : A {} branch on ctx.x { 1 -> ^frist }", "Did you mean 'first'"),
        ("transform t { total = 1 } transform u { x = t.output.^totl }", "Did you mean 'total'"),
        ("input { amount: Int } transform t { x = ctx.^amout }", "Did you mean 'amount'"),
        ("input { a: ^Strng }", "Did you mean 'String'"),
        ("decision_table t(kilos = 1) hit = first -> Int { rule (^kilo: 1) -> 1 }", "Did you mean 'kilos'"),
        ("node a ^A {}", "Expected ':', but found 'A'"),
        ("transform t { x = ^}", "Expected a value"),
        ('transform t { x = ^"open }', "not closed"),
        ("transform t { x = ^'a' }", "double quotes"),
        (r'transform t { x = "a^\q" }', "not a valid escape"),
        (r'transform t { x = "a^\ud800" }', "not a valid escape"),
        ("^/* open /* inner */", "never closed"),
        (f"{NODE} node ^a : B {{}}", "'a' is taken"),
        ("node a : A { input { x = 1 ^x = 2 } }", "given twice"),
        ("node a : A { timeout = 1s ^timeout = 2s }", "given twice"),
        ("node a : A { timeout = ^30 }", "needs a unit"),
        ("node a : A { timeout = ^5mo }", "no fixed length"),
        ("node a : A { timeout = ^5 minutes }", 'as 5minutes, or in quotes, as "5 minutes"'),
        ("node a : A { retry = { attempts: 1, backoff: ^2 s, strategy: fixed } }", "as 2s"),
        ("node a : A { timeout = ^ctx.t }", "must be a constant"),
        ("node a : A { retry = { attempts: ^-1 } }", "whole number from 0"),
        ('transform t { x: Int = ^"a" }', "declared as integer"),
        ("node ^a : A { depends_on = [b] }\nnode b : B { input { x = a.x } }", "a -> b -> a"),
        (f"foreach f : x in ctx.xs {{ {NODE} }} transform t {{ x = ^a.x }}", "only inside 'f'"),
        (f"{NODE} foreach f : x in ctx.xs {{ scope = isolated transform t {{ x = ^a.x }} }}", "isolated"),
        (f"{NODE} foreach f : x in ctx.xs {{ node b : B {{}} branch on x {{ 1 -> ^a }} }}", "beside it"),
        (f"^loop l {{ {NODE} }}", "needs `until`"),
        (f'{WAIT} cron(^"0 0 30 2 *") after a', "never fires"),
        (f'{WAIT} deadline(^"2030-01-01T00:00") after a', "with its offset"),
        ("schema S { next: ^S }", "contains itself"),
    ],
)
def test_a_mistake_has_its_place_and_what_was_probably_meant(members, message):
    check(f"graph g {{\n\t/* é\n */ {members}\n}}", message)


def test_the_mistakes_of_all_members_are_reported_at_once():
    found = mistakes("graph g {\nnode a : A { retry = 3 }\nnode b : B { input { x = c } }\n}")
    assert [(each.node, each.line, each.rule) for each in found] == [
        ("a", 2, "invalid-value"),
        ("b", 3, "unknown-node"),
    ]


def test_an_import_is_reported_in_its_own_file():
    (found,) = mistakes('import "./part" as Part graph g {}', part="graph p {\n  node a A {} }")
    assert str(found) == "part.bloge:2:10: Expected ':', but found 'A'."


def test_imports_must_exist_and_form_no_circle():
    importing = 'import "./{}" as Other graph g {{}}'.format
    assert "./gone.bloge cannot be read" in mistakes(importing("gone"))[0].detail
    circle = mistakes(importing("part"), part=importing("main"), main="")
    assert "main.bloge -> part.bloge -> main.bloge" in circle[0].detail


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("  ", "\t").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(resave):
    assert compiled(resave(EVERYTHING)).digest == compiled(EVERYTHING).digest
    (found,) = mistakes(resave("graph g {\n\nnode a A {} }"))
    assert (found.line, found.column) == (3, 8)


def test_bytes_that_are_not_text_are_refused_with_their_place():
    assert str(mistakes("graph g {\n// café\n}".encode("latin-1"))[0]).startswith("main.bloge:2:7: This is not valid")


def test_keywords_may_be_names():
    graph = compiled(
        "graph graph { node node : input { input { input = 1 rule = 2 } } transform wait { let = node.after } }"
    )
    assert graph.parents == {"node": (), "wait": ("node",)}


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        pytest.param("graph g {}" + " " * 2**20, "file-size", id="size"),
        pytest.param("graph g { transform t { x = " + "(" * 5000 + "1" + ")" * 5000 + "} }", "nesting", id="brackets"),
        pytest.param("graph g { transform t { x = " + "1 + " * 5000 + "1 } }", "nesting", id="operators"),
        pytest.param("graph g {" + "loop l {" * 500 + "}" * 501, "nesting", id="bodies"),
        pytest.param("graph g { transform t { x = " + "9" * 5000 + "} }", "word-length", id="digits"),
        pytest.param("graph g {" + "".join(f"node n{n} : A {{}}" for n in range(11)) + "}", "graph-size", id="nodes"),
    ],
)
def test_what_is_too_large_is_refused(text, rule):
    assert [found.rule for found in mistakes(text, Limits(nodes=10))] == [rule]
