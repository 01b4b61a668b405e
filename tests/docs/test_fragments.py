"""The fragments of code on the pages run too, given the names that they take for granted."""

import asyncio
import re
import textwrap
from contextlib import asynccontextmanager
from datetime import datetime

import httpx
import pydantic
import pytest
from sqlalchemy import create_engine, orm, text

import ledgerwork
from support import stock
from support.pages import blocks, python_blocks
from support.paths import ROOT
from support.waiting import PATIENCE, reaches, until

DOCS = ROOT / "docs"


@pytest.fixture
def names(app):
    """All that can be imported, an app, and steps that the pages do not spell out."""
    steps = {
        "extract": lambda item, language: f"{item} in {language}",
        "post": lambda order: "posted",
        "send_link": lambda order: "linked",
        "revise": lambda text: {"text": f"{text}!", "score": len(text) / 3},
        "remind": lambda: "reminded",
        "refund": lambda cents: cents,
        "ship": lambda charge_id: f"shipped for {charge_id}",
    }
    public = {name: getattr(ledgerwork, name) for name in ledgerwork.__all__}
    return public | {name: app.step(fn, name=name) for name, fn in steps.items()} | {"app": app}


@pytest.mark.parametrize(
    ("call", "given", "result"),
    [
        ("flow.map(", ["a"], [{"ok": True, "output": "a in en", "error": None}]),
        ("flow.branch(", {"kind": "download"}, "linked"),
        ("flow.loop(", {"text": "a"}, {"text": "a!!!", "score": 1.0}),
        ("flow.call(", {"customer": "ada"}, {"customer": "ada"}),
        ("flow.sleep(", None, "reminded"),
        ("flow.wait_for(", None, None),
        ("flow.approval(", {"cents": 5}, 5),
        ("flow.first(", None, "reminded"),
    ],
)
def test_each_construct_does_what_its_section_says(names, app, harness, call, given, result):
    block = next(block for block in python_blocks(DOCS / "reference/control-flow.md") if call in block)
    names["billing"] = app.workflow(lambda flow: flow.input, name="billing")
    *first, last = re.split(r"\n(?=[^\s)])", block.strip())
    body = ["paths = order = proposal = flow.input", "welcomed = invoice = flow.step(remind)", *first]
    body.append("return " + re.sub(r"^\w+ = ", "", last))
    exec("@app.workflow\ndef page(flow):\n" + textwrap.indent("\n".join(body), "    "), names)
    h = harness(app)
    run = h.client.start("page", given)
    h.drain()
    if "approval" in call:
        run.approve("approval")
    assert run.result() == result


def test_the_page_on_functions_refunds_after_an_approval_and_reminds_the_silent(names, harness):
    class Receipt(pydantic.BaseModel):
        cents: int

    names |= {"app": ledgerwork.App(), "Receipt": Receipt}
    names |= {"pay": lambda order, cents: Receipt(cents=cents), "remind": lambda order: None}
    exec(python_blocks("reference/functions.md")[0], names)
    h = harness(names["app"])
    run = h.client.start(names["refund"], {"order": "42", "cents": 9900})
    h.drain()
    run.approve("approval")
    assert run.result() == Receipt(cents=9900)
    assert [step.status for step in run.steps()[-3:]] == ["cancelled", "succeeded", "succeeded"]


def test_inner_steps_budgets_and_retrying_in_bulk(names, app, harness, capsys):
    inner, budget, bulk = python_blocks(DOCS / "reference/control-flow.md")[-3:]
    names |= {"search": lambda question, notes: len(notes), "write_answer": lambda notes: str(sum(notes))}
    exec(f"{inner}\n{budget}def ask(flow):\n    return flow.step(research, question='why')", names)
    app.workflow(lambda flow: flow.step(names["ship"], charge_id=1), name="order")
    h = harness(app)
    assert h.client.start("ask").result() == "45"
    h.stub("ship", lambda: 1 / 0)
    h.client.start("order", id="late")
    h.drain()
    exec(bulk, {"client": h.client})
    assert capsys.readouterr().out.startswith("late True")


def test_erasing_and_starting_in_a_session(site, client, names, app):
    app.workflow(lambda flow: flow.input, name="order")
    site.worker(app)
    exec(*python_blocks(DOCS / "operations/erasure.md"), {"client": client})
    assert site.sql("SELECT subject, erased_at FROM runs") == [("customer-17", None)]

    class Base(orm.DeclarativeBase): ...

    class Order(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        item: orm.Mapped[str]

    engine = create_engine("postgresql+psycopg://", creator=lambda: site.connect(autocommit=False))
    Base.metadata.create_all(engine)
    (lent,) = (block for block in python_blocks(DOCS / "reference/python.md") if "connection=" in block)
    exec(lent, {"Session": orm.Session, "engine": engine, "client": client, "order": Order(id=7, item="teapot")})
    engine.dispose()
    assert client.run("order-7").result(PATIENCE) == {"item": "teapot"}


def test_the_governance_page_publishes_and_dispatches(site, client, monkeypatch, capsys):
    for name, value in site.environment().items():
        monkeypatch.setenv(name, value)
    for identity, role in (("pat", "planner"), ("eve", "executor")):
        client.grant(identity, role)
    publishing, dispatching = python_blocks(DOCS / "concepts/governance.md")
    exec(publishing, {})
    assert "guide" in capsys.readouterr().out
    exec(dispatching, page := {})
    site.worker(page["app"])
    ledgerwork.Client(identity="pat").work("faq").create("Write the FAQ", to="writer")
    (run,) = until(lambda: [info for info in client.runs() if info.work_id == "faq"])
    assert reaches(client.run(run.id), "succeeded")
    assert client.run(run.id).result() == "Write the FAQ, after 0 reviews"


def test_every_query_runs(site):
    queries = [found for page in DOCS.rglob("*.md") for found in blocks(page, "sql")]
    assert queries
    for query in queries:
        assert site.sql(query.replace("ledgerwork.", "")) == []


def test_the_page_on_values_validates_once_and_masks_the_token(names, harness):
    names |= {name: getattr(pydantic, name) for name in ("BaseModel", "Field", "SecretStr", "field_validator")}
    names |= {"datetime": datetime}
    exec(*python_blocks("concepts/values.md"), names)
    run = harness(names["app"]).client.start("pay", {"euros": 5, "due": "2030-01-01T09:00Z", "token": "hunter2"})
    assert run.result() == {"charged": 500, "token": pydantic.SecretStr("hunter2")}
    assert "hunter2" not in repr(run.history())


def test_the_page_on_embedding_runs_its_step_with_the_lifespan_s_client(site, names, monkeypatch, capsys):
    for name, value in site.environment().items():
        monkeypatch.setenv(name, value)
    exec(
        *python_blocks("reference/embedding.md"),
        names := names | {"httpx": httpx, "asynccontextmanager": asynccontextmanager},
    )
    asyncio.run(names["main"]())
    assert capsys.readouterr().out == "https://api.example.com\n"


def test_the_page_on_transactions_takes_stock_until_there_is_too_little(names, harness, tmp_path):
    stock.fill(engine := create_engine(f"sqlite:///{tmp_path}/shop.db"))
    exec(*python_blocks("reference/transactions.md"), names | {"engine": engine, "Session": orm.Session, "text": text})
    client = harness(names["app"]).client
    assert [client.start("order", {"units": 6}).wait() for _ in range(2)] == ["succeeded", "failed"]
    assert stock.units_in(engine) == 4
    engine.dispose()


def test_the_page_on_asking_prints_what_its_comments_say(names, harness, capsys):
    declared, asked = python_blocks("reference/asking.md")
    exec(declared, names)
    exec(asked, names | {"client": harness(names["app"]).client})
    assert capsys.readouterr().out.splitlines() == re.findall("# (.*)", asked)
