import json
import os
import runpy
from pathlib import Path

import pytest

from ledgerwork import RunFailed
from support import launcher
from support.paths import EXAMPLES
from support.waiting import PATIENCE

APP = """from ledgerwork import App
app = App()
@app.step
def greet(name): ...
@app.workflow
def hello(flow):
    return flow.step(greet, {}=1)
"""


@pytest.fixture
def offline(tmp_path):
    """Run a command with no database, and see that it starts none."""

    def run(*arguments):
        return launcher.run([*map(str, arguments)], env=dict(os.environ), cwd=tmp_path)

    yield run
    assert not (tmp_path / ".ledgerwork").exists()


def test_validate_reports_a_files_mistakes_with_their_places(offline, tmp_path):
    (tmp_path / "bad.bloge").write_text("graph g {\n  node b : B { depends_on = [bb] }\n}")
    done = offline("validate", "bad.bloge", "--json")
    detail = "There is no node or variable 'bb'. Did you mean 'b'?"
    mistake = {"rule": "unknown-node", "node": "b", "detail": detail, "file": "bad.bloge", "line": 2, "column": 30}
    assert (done.returncode, json.loads(done.stdout)) == (1, {"errors": [mistake]})
    assert offline("validate", "bda.bloge").returncode == 2


def test_validate_reports_a_python_apps_mistake_with_its_line(offline, tmp_path):
    (tmp_path / "bad.py").write_text(APP.format("nmae"))
    done = offline("validate", "bad:app", "--json")
    (mistake,) = json.loads(done.stdout)["errors"]
    assert (done.returncode, Path(mistake["file"]).name, mistake["line"]) == (1, "bad.py", 7)
    assert "Did you mean 'name'?" in mistake["detail"]


def test_the_example_is_valid(offline):
    done = offline("validate", EXAMPLES / "order_saga.py")
    assert (done.returncode, done.stdout.split(" is ")[-1]) == (0, "valid: order_saga.\n")


def test_graph_draws_a_file_or_an_apps_workflow(offline, tmp_path):
    (tmp_path / "good.py").write_text(APP.format("name"))
    assert offline("graph", "good:app", "hello").stdout == 'flowchart TD\n  n0["greet"]\n'
    assert offline("graph", EXAMPLES / "order_saga.bloge", "--format", "dot").stdout.startswith(
        'digraph "order_saga" {'
    )


def test_the_order_saga_undoes_a_failed_order_and_its_run_is_drawn(site, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site.worker(runpy.run_path(str(EXAMPLES / "order_saga.py"))["app"])
    good = client.start("order_saga", {"order": "A1", "item": "teapot", "cents": 1999})
    assert good.result(PATIENCE) == {"confirmation": {"cents": 2494, "text": "Order A1 goes by bicycle."}}

    bad = client.start("order_saga", {"order": "A2", "item": "anvil", "cents": 9000}, id="order:A2")
    with pytest.raises(RunFailed, match="too heavy"):
        bad.result(PATIENCE)
    assert [attempt.node for attempt in bad.attempts() if attempt.kind == "compensate"] == ["charge", "reserve"]
    keys = {path.read_text().strip(): path.name for path in (tmp_path / "shop").iterdir()}
    undone = {f"refunded {keys['charged 9000 for A2']}", f"released {keys['reserved anvil for A2']}"}
    assert len(keys) == 6 and undone < set(keys)

    drawn = site.cli("graph", "order:A2").stdout
    assert '["ship<br>book_courier<br>failed"]:::failed' in drawn and '["confirmation<br>not_reached"]' in drawn
    assert '["ship<br>book_courier"]\n' in site.cli("graph", "order_saga").stdout


def test_a_python_maps_items_are_counted_without_their_inner_steps(site, app, client):
    @app.step
    def square(ctx, item):
        return ctx.step("inner", lambda: item * item)

    app.workflow(name="squares")(lambda flow: flow.map(square, over=[1, 2, 3]))
    site.worker(app)
    assert client.start("squares", {}, id="r").result(PATIENCE) == [1, 4, 9]
    drawn = site.cli("graph", "r").stdout
    assert '[["square<br>for each item<br>succeeded"]]' in drawn and '["square<br>3 succeeded"]' in drawn
