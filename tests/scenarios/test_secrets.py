"""Plain text is masked wherever it is on its way to a secret, and so is what is made from one."""

from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from ledgerwork import Fail, InvalidValue, RunFailed
from support.waiting import PATIENCE

MARK = "zebrafinch"


@pytest.fixture
def got(app):
    found = []

    @app.step
    def use(token: SecretStr):
        found.append(token.get_secret_value())

    @app.step
    def issue() -> SecretStr:
        return SecretStr(f"ada:{MARK}")

    return SimpleNamespace(tokens=found, use=use)


def seen(run):
    return repr([run.info(), run.history(), run.steps(), run.attempts()])


def test_a_fallback_and_a_childs_result_are_masked_in_the_run_that_takes_them_as_secrets(world, app, got):
    @app.step
    def fetch():
        raise Fail("away")

    child = app.workflow(lambda flow: f"{MARK} child", name="child")

    @app.workflow
    def job(flow):
        first = flow.step(got.use, token=flow.step(fetch).fallback(flow.input["spare"]))
        flow.step(got.use, token=flow.call(child)).after(first)

    world.reaches(run := world.serve(app).start("job", {"spare": f"{MARK} spare"}), "succeeded")
    assert got.tokens == [f"{MARK} spare", f"{MARK} child"] and MARK not in seen(run)


def test_an_expression_masks_what_it_makes_a_secret_from_and_what_it_makes_from_one(world, app, got, tmp_path):
    (path := tmp_path / "job.bloge").write_text("""graph job {
        node issue : issue {}
        node use : use { input { token = "Bearer ${ctx.token}" } }
        transform parts {
            all = issue.output.split(":")
            last = issue.output.split(":")[1]
            long = issue.output.split(":").filter(part -> part.size > 3)
        }
    }""")
    app.load(path)
    world.reaches(run := world.serve(app).start("job", {"token": MARK, "user": "grace"}), "succeeded")
    assert got.tokens == [f"Bearer {MARK}"] and MARK not in seen(run) and "grace" in seen(run)


LITERALS = {
    "plain": 'node pay : pay { input { cents = 5  token = "MARK" } }',
    "computed": 'node pay : pay { input { cents = 5  token = ctx.missing ?? "MARK${ctx.suffix}" } }',
    "in a transform": """transform terms { cents = 5  token = "MARK" }
        node pay : pay { input { cents = terms.output.cents  token = terms.output.token } }""",
    "for an import": 'node pay : Given { input { token = "MARK" } }',
    "in an import": "node pay : Own { timeout = 1h }",
}


@pytest.mark.parametrize("nodes", LITERALS.values(), ids=LITERALS)
def test_a_literal_in_a_file_is_masked_if_a_step_takes_it_as_a_secret(site, app, tmp_path, nodes):
    @app.step(effect="once")
    def pay(cents: int, token: SecretStr) -> bool:
        return token.get_secret_value() == MARK

    files = {
        "given": "graph given { node pay : pay { input { cents = 5  token = ctx.token } } }",
        "own": f"graph own {{ {LITERALS['plain']} }}",
        "job": f'import "./given" as Given\nimport "./own" as Own\ngraph job {{ {nodes} }}',
    }
    for name, text in files.items():
        (tmp_path / f"{name}.bloge").write_text(text.replace("MARK", MARK))
    app.load(tmp_path / "job.bloge")
    site.worker(app)
    site.client.start("job", {"missing": None, "suffix": ""}).result(PATIENCE)
    assert site.sql("select inputs, receipt from ledger") == [({"cents": 5, "token": "*" * 10}, True)]
    assert MARK not in repr([site.sql(f"select * from {table}") for table in ("runs", "steps")])


def test_a_literal_is_masked_if_a_step_takes_it_as_a_secret_among_its_keywords(site, app, tmp_path):
    @app.step(effect="once")
    def pay(cents: int, **tokens: SecretStr) -> bool:
        return tokens["token"].get_secret_value() == MARK

    (path := tmp_path / "job.bloge").write_text(f"graph job {{ {LITERALS['plain']} }}".replace("MARK", MARK))
    app.load(path)
    site.worker(app)
    site.client.start("job", {}).result(PATIENCE)
    assert site.sql("select inputs, receipt from ledger") == [({"cents": 5, "token": "*" * 10}, True)]


def test_what_a_files_compensator_takes_as_a_secret_is_masked(world, app, got, shop, tmp_path):
    (path := tmp_path / "job.bloge").write_text("""graph job {
        node book : book { compensate : use { input { token = ctx.token } } }
        node last : last { depends_on = [book] }
    }""")
    app.load(path)
    world.reaches(run := world.serve(app).start("job", {"token": MARK}), "failed")
    assert got.tokens == [MARK] and MARK not in seen(run)


class Pin(BaseModel):
    digits: int


@pytest.mark.parametrize("read", [int, lambda text: Pin(digits=text), lambda text: Pin(digits={"pin": text})])
def test_an_error_that_quotes_a_secret_cut_short_is_masked(world, app, read):
    @app.step
    def parse(token: SecretStr):
        read(token.get_secret_value())

    app.workflow(lambda flow: flow.step(parse, token=flow.input), name="job")
    run = world.serve(app).start("job", f"{MARK}{'-0123456789' * 30}{MARK}")
    with pytest.raises(RunFailed, match=r"\*{10}"):
        run.result(PATIENCE)
    assert MARK not in seen(run) and "012" not in str(run.steps()[0].error)


class Login(BaseModel):
    user: str
    token: SecretStr


def test_a_conflict_over_a_secret_names_its_field(world, app, shop):
    tokens = iter([MARK, f"{MARK} rotated"])

    @app.step
    def log_in() -> Login:
        return Login(user="ada", token=next(tokens))

    enrol = app.step(lambda login: None, name="enrol", effect="once")
    app.workflow(lambda flow: flow.step(shop.last).after(flow.step(enrol, login=flow.step(log_in))), name="job")
    world.reaches(run := world.serve(app).start("job"), "failed")
    run.retry("log_in")
    assert "with another login.token behind what is shown" in world.asks("inputs_changed").reason
    assert MARK not in seen(run)


def test_a_mask_that_was_copied_from_a_page_is_not_taken_for_the_secret(world, app, got):
    @app.step(effect="once")
    def renew() -> Login:
        raise TimeoutError

    @app.workflow(input=Login)
    def job(flow):
        return [flow.step(got.use, token=source["token"]) for source in (flow.step(renew), flow.wait_for("login"))]

    client, copied = world.serve(app), {"user": "ada", "token": "*" * 10}
    run = client.start("job", copied | {"token": MARK})
    world.asks("unknown_effect")
    for give, name in ((client.start, "job"), (run.signal, "login"), (run.resolve, "renew")):
        with pytest.raises(InvalidValue, match="That is only its mask"):
            give(name, copied)


def test_a_secret_in_a_persons_receipt_stays_one_on_its_way_through_the_model(world, app):
    class Key(BaseModel):
        token: str

    @app.step(effect="once")
    def renew() -> Key:
        raise TimeoutError

    @app.step
    def use(token: SecretStr):
        raise Fail("refused", f"{token.get_secret_value()} has expired")

    app.workflow(lambda flow: flow.step(use, token=flow.step(renew)["token"]), name="job")
    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    run.resolve("renew", {"token": MARK})
    assert "********** has expired" in world.reaches(run, "failed").reason and MARK not in seen(run)


class Credentials(BaseModel):
    token: SecretStr


@pytest.mark.parametrize("given", [[{"token": MARK}], f'{{"token": "{MARK}"}}'], ids=["in a list", "encoded twice"])
def test_the_refusal_of_a_value_of_the_wrong_shape_quotes_no_secret(world, app, given):
    @app.step(effect="once")
    def renew() -> Credentials:
        raise TimeoutError

    app.workflow(lambda flow: flow.step(renew), name="job", input=Credentials)
    run = world.serve(app).start("job", {"token": "another"})
    world.asks("unknown_effect")
    for give in (lambda: run.resolve("renew", given), lambda: world.client.start("job", given)):
        with pytest.raises(InvalidValue, match="is not of type 'object'") as refusal:
            give()
        assert MARK not in str(refusal.value)
