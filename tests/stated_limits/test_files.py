"""Work graphs, agents, `.bloge` and FCoP workspaces."""

import json
import sys
from functools import reduce

import pytest

from ledgerwork import App, RunFailed
from ledgerwork.core.formats.fcop import front_matter
from ledgerwork.interfaces.cli import fcop_workspace
from ledgerwork.testing import Harness
from support import bloge
from support.trials import Past, trial


def loaded(folder, name, text, size=None, **options):
    """A harness with the file's workflow, as `w`. Past 32 MiB, a file is mostly a hole."""
    with (folder / name).open("w") as file:
        file.write(text.ljust(min(size or 0, 2**25)))
        file.truncate(size)
    app = App()
    app.step(lambda: 1, name="a")
    app.load(file.name, **options)
    return Harness(app)


def result(folder, name, text, size=None, input=None, **options):
    return loaded(folder, name, text, size, **options).client.start("w", input).result()


ONE = {"nodes": [{"nodeName": "a"}]}


@trial("A graph", "10,000 nodes|the limit is 10,000", far=20, large=True)
def test_a_chain_of_contracts_in_yaml(n, tmp_path):
    node = "- {{nodeName: n{0}, agent: a, contracts: [{{name: x, role: {1}}}]}}\n".format
    edge = "- {{from: n{0}, to: n{1}}}\n- {{from: n{1}, to: n{0}, condition: fail, edgeKind: backward}}\n".format
    nodes = "".join(node(at, "needs" if at else "produces") for at in range(n))
    edges = "".join(edge(at - 1, at) for at in range(1, n))
    assert len(result(tmp_path, "w.yaml", f"nodes:\n{nodes}edges:\n{edges}")) == n


@trial("A work-graph file", "past what a graph of 10,000 nodes takes", far=1000)
def test_a_long_file(n, tmp_path):
    assert result(tmp_path, "w.json", json.dumps(ONE), n) == {"a": 1}


@trial("A work-graph file", "past what a graph of 10,000 nodes takes", margin=0.01, far=1000)
def test_aliases_of_text(n, tmp_path):
    text = f"nodes: [{{nodeName: a}}]\nx-a: &a {'x' * 50_000}\nx-b: [{'*a,' * (n // 50_000 - 1)}]"
    assert result(tmp_path, "w.yaml", text) == {"a": 1}


@trial("A work-graph file", "past what a graph of 10,000 nodes takes", margin=0.1, far=2, large=True)
def test_many_placeholders_and_many_subgraphs(n, tmp_path):
    count = n // 2600
    inner = {"nodeType": "subgraph", "graph": ONE}
    nodes = [{"nodeName": f"n{at}"} | inner for at in range(count)]
    edges = [{"from": "n0", "to": f"n{at}"} for at in range(1, count)]
    placeholders = {f"{at:018}": 1 for at in range(count * 100)}
    loaded(tmp_path, "w.json", json.dumps({"nodes": nodes, "edges": edges, "placeholders": placeholders}))


@trial("A YAML file's values", "past what a graph of 10,000 nodes takes", margin=0.01)
def test_aliases_of_values(n, tmp_path):
    text = f"nodes: [{{nodeName: a}}]\nx-a: &a [{'1,' * 4999}]\nx-b: [{'*a,' * (n // 5000 - 1)}]"
    assert result(tmp_path, "w.yaml", text) == {"a": 1}


@trial("A YAML file's nesting", "more than 64 levels|maximum nesting", far=10_000)
def test_yaml_nesting(n, tmp_path):
    assert result(tmp_path, "w.yaml", f"nodes: [{{nodeName: a}}]\nx-a: {'[' * n}{']' * n}") == {"a": 1}


@trial("Subgraphs within subgraphs", "nested (more than 16|too) deep", far=1000)
def test_subgraphs(n, tmp_path):
    text = '{"nodes": [{"nodeName": "a", "nodeType": "subgraph", "graph": ' * n + json.dumps(ONE) + "}]}" * n
    assert result(tmp_path, "w.json", text) == reduce(lambda inner, _: {"a": inner}, range(n + 1), 1)


@trial("A plan's `maxBackward`", "at most 10")
def test_a_plan(n):
    app = App()
    a, plan = app.step(lambda: 1, name="a"), app.step(lambda: ONE | {"maxBackward": n}, name="plan")
    app.workflow(lambda flow: flow.run_plan(flow.step(plan), [a]), name="w")
    assert Harness(app).client.start("w").result() == {"a": 1}


def program(kind, code, **options):
    app = App()
    step = getattr(app, kind)("p", command=[sys.executable, "-IS", "-c", f"import os\n{code}"], **options)
    app.workflow(lambda flow: flow.step(step), name="w")
    return Harness(app).client.start("w").result()


@trial("A verdict's output", "the limit is 4,194,304", far=25, large=True)
def test_a_verdict(n):
    verdict = f"""'{{"verdict": "produced", "output": "%s"}}' % ('x' * {n - 2})"""
    assert program("agent", f"open(os.environ['LEDGERWORK_VERDICT_FILE'], 'w').write({verdict})") == "x" * (n - 2)


@trial("An integer in a request", "the limit is 100,000", far=30)
def test_an_integer_in_a_verdict(n):
    verdict = f"""'{{"verdict": "produced", "output": 1%s}}' % ('0' * {n - 1})"""
    assert program("agent", f"open(os.environ['LEDGERWORK_VERDICT_FILE'], 'w').write({verdict})") == 10 ** (n - 1)


@trial("A program's output on record", "bytes left out", far=1000)
def test_a_flood(n):
    printed = program("agent", f"print(end='x' * {n})")["stdout"]
    assert len(printed) < 2**16 + 100
    if printed != "x" * n:
        raise Past(printed)


@trial("`max_output=`", "the limit is 262,144")
def test_the_most_output(n):
    assert program("agent", f"print(end='\\1' * {n})", max_output=n)["stdout"] == "\1" * n


def passed(report, size=None):
    code = f"file = open(os.environ['LEDGERWORK_JUNIT_FILE'], 'w')\nfile.write({report})\nfile.truncate({size})"
    return program("check", code)["passed"]


@trial("A JUnit report", "the limit is 67,108,864", large=True)
def test_a_long_report(n):
    count = (n - 7) // 20 if n <= 2**26 else 0
    report = f"""('<a>' + '<testcase name="t"/>' * {count} + '</a>').ljust({n if count else 0})"""
    assert passed(report, n) == count


@trial("A JUnit report's nesting", "more than 100 levels", far=50_000)
def test_a_deep_report(n):
    assert passed(f"""'<a>' * {n - 1} + '<testcase name="t"/>' + '</a>' * {n - 1}""") == 1


def test_a_report_cannot_expand_through_entities():
    with pytest.raises(RunFailed, match="declares an entity"):
        passed(repr('<!DOCTYPE a [<!ENTITY e "t">]><a><testcase name="&e;"/></a>'))


@trial("A `.bloge` file", "limit of 1,048,576 bytes", far=1000, large=True)
def test_a_long_bloge_file(n, tmp_path):
    count = min(n // 115, 10_000)
    nodes = "".join(f"node n{at + 1:040} : a {{ depends_on = [n{at:040}] }}\n" for at in range(count))
    assert result(tmp_path, "w.bloge", f"graph w {{ node n{0:040} : a {{}} {nodes} }}"[:n], n) == {f"n{count:040}": 1}


@trial("A graph", "10,000", far=4, large=True)
def test_a_fan_in_bloge(n, tmp_path):
    assert len(result(tmp_path, "w.bloge", f"graph w {{ {''.join(f'node n{at} : a {{}} ' for at in range(n))} }}")) == n


@trial("Blocks, brackets and operators within one another", "more than 64 levels", margin=0.1, far=200)
def test_bloge_nesting(n):
    assert bloge.result("[" * n + "]" * n, {})


@trial("A name or a number in a file", "at most 100 characters", far=5000)
def test_a_word(n):
    assert bloge.result(f"{'9' * n} + ctx.{'x' * n}", {"x" * n: 1}) == 10**n


@trial("Imports within imports", "more than 16 deep")
def test_imports(n):
    files = {f"f{at}": f'import "./f{at + 1}" as Next graph g{at} {{ node a : Next {{}} }}' for at in range(n)}
    assert bloge.compiled(files["f0"], **files | {f"f{n}": "graph last { node a : A {} }"})


@trial("Types within types", "16 levels", far=100)
def test_types(n):
    schemas = "".join(f"schema S{at} {{ a: S{at + 1} }} " for at in range(1, n))
    assert bloge.compiled(f"graph g {{ {schemas} schema S{n} {{ a: Int }} node a : A {{}} }}")


@trial("The fields of a file's types", "100,000 fields", margin=0.02, far=100, large=True)
def test_fields(n):
    def fields(count, kind):
        return " ".join(f"f{at}: {kind}" for at in range(count))

    schemas = f"schema A {{ {fields(998, 'Int')} }} schema B {{ {fields(n // 1000 - 1, 'A')} }}"
    assert bloge.compiled(f"graph g {{ {schemas} node a : A {{}} }}")


@trial("A count in a file", "1,000,000,000", far=10**20)
def test_attempts(n, tmp_path):
    assert result(tmp_path, "w.bloge", f"graph w {{ node a : a {{ retry = {{ attempts: {n} }} }} }}") == {"a": 1}


@trial("The work of one expression", "more than 2,000,000 operations", margin=0.05, far=100, large=True)
def test_work(n):
    given = {"rows": [0] * (n // 1000), "row": [0] * 1000}
    assert bloge.result("ctx.rows.count(a -> max(ctx.row) == 0)", given) == n // 1000


@trial("A number in arithmetic", "too large", far=1000)
def test_digits(n):
    assert bloge.result("ctx.n * 1", {"n": 10 ** (n - 1)}) == 10 ** (n - 1)


def fields(header):
    return front_matter.split(f"---\n{header}\n---\n")[0]


@trial("Front matter", "the limit is 262,144", margin=0.001, large=True)
def test_front_matter(n):
    assert len(fields(f"a: [{'1,' * (n // 2)}]")["a"]) == n // 2


@trial("Front matter with its aliases written out", "over 1,048,576", margin=0.02, far=100)
def test_front_matter_aliases(n):
    assert fields(f"a: &a {'x' * 9999}\nb: [{'*a,' * (n // 10_000 - 1)}]")


@trial("Front matter's nesting", "more than 32 levels|maximum nesting", far=1000)
def test_front_matter_nesting(n):
    assert fields(f"a: {'[' * (n - 1)}{']' * (n - 1)}")


@trial("A workspace's folders", "more than 32 folders", far=10)
def test_folders(n, tmp_path, monkeypatch):
    monkeypatch.setattr(fcop_workspace, "SETTLE_SECONDS", 0)
    folder = tmp_path.joinpath(str(n), "tasks", *"d" * (n - 1))
    folder.mkdir(parents=True)
    (folder / "TASK-1.md").touch()
    scan = fcop_workspace.scan(tmp_path / str(n))
    if not scan.files:
        raise Past(*scan.skipped.values())
