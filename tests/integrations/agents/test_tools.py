"""A tool call, in both frameworks: done once, approved with its exact arguments, and never guessed at."""

import asyncio

import pytest
from pydantic import BaseModel

from ledgerwork import NOT_DONE, App, Context, Fail, InvalidValue, Refused, RunFailed
from ledgerwork.integrations.pydantic_ai import current_context, inline, repeatable
from ledgerwork.testing import Harness
from support.agent_runs import asked_of, cost_of, pending, told
from support.model_server import script
from support.waiting import PATIENCE, reaches, until


class Receipt(BaseModel):
    id: str
    cents: int


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(cents: int) -> str:
        """Pay the customer."""
        paid.append(cents)
        return f"payment {len(paid)}"

    return pay


@pytest.fixture
def refund(app, paid):
    @app.step(effect="once")
    def refund(ctx: Context, order: str, cents: int = 100) -> Receipt:
        """Refund an order."""
        if order == "missing":
            raise Fail("no_such_order", "It was never placed.")
        paid.append((ctx.idempotency_key, order, cents))
        return Receipt(id=f"re_{len(paid)}", cents=cents)

    @refund.reconcile
    def find(ctx: Context, cents: int):
        return Receipt(id="found", cents=cents) if any(ctx.idempotency_key in each for each in paid) else NOT_DONE

    @refund.compensate
    def take_back(order: str):
        paid.append(("undo", order))

    return refund


@pytest.fixture
def in_harness(app):
    def declare(ask):
        @app.durable
        async def talk(ctx, prompt: str):
            return await ask(prompt)

        return Harness(app)

    return declare


@pytest.mark.parametrize(("when", "answer", "calls"), [("after", "payment 1", 1), ("before", NOT_DONE, 0)])
def test_a_tool_that_says_nothing_is_unknown_after_a_crash(framework, in_harness, pay, paid, when, answer, calls):
    harness = in_harness(framework.agent(framework.tool(pay)))
    harness.crash("talk", when, call="pay")
    run = harness.client.start("talk", {"prompt": script(("pay", {"cents": 5}))})
    harness.advance("1d")
    assert (run.status(), run.info().standing, len(paid)) == ("blocked", "partial", calls)
    run.resolve("pay", answer)
    assert (told(run), paid, run.info().standing) == (["payment 1"], [5], "valid")
    harness.audit()


@pytest.mark.parametrize("by_name", [False, True])
def test_a_repeatable_tool_is_called_again_after_a_crash(framework, in_harness, pay, by_name):
    agent = framework.agent(framework.tool(pay if by_name else repeatable(pay)), repeatable=["pay"] * by_name)
    harness = in_harness(agent)
    harness.crash("talk", call="pay")
    assert told(harness.client.start("talk", {"prompt": script(("pay", {"cents": 5}))})) == ["payment 2"]


def test_a_tool_that_raises_is_unknown_until_a_person_has_said_what_it_did(framework, chat, paid):
    def pay(cents: int) -> str:
        paid.append(cents)
        if len(paid) == 1:
            raise TimeoutError("The bank did not answer.")
        return "paid"

    run = chat(framework.agent(framework.raising(pay)))(script(("pay", {"cents": 5})))
    assert reaches(run, "blocked").standing == "partial"
    with pytest.raises(Refused, match="pay"):
        run.retry()
    run.resolve("pay", NOT_DONE)
    with pytest.raises(RunFailed, match="The bank did not answer"):
        run.result(timeout=PATIENCE)
    run.retry()
    assert (told(run), paid) == (["paid"], [5, 5])


def test_a_sync_tool_that_ends_after_its_run_is_cancelled_is_recorded_as_done(framework, chat, paid):
    def pay(cents: int) -> str:
        paid.append(cents)
        until(lambda: current_context().cancelled)
        return "paid"

    run = chat(framework.agent(framework.tool(pay)))(script(("pay", {"cents": 5})))
    until(lambda: paid)
    run.cancel()
    assert reaches(run, "cancelled").standing == "valid"
    assert [each.state for each in run.effects()] == ["confirmed"]


def test_a_repeatable_tools_exception_reaches_the_function_as_it_is(framework, chat):
    @repeatable
    def look_up() -> str:
        raise KeyError("ada")

    agent = framework.agent(framework.raising(look_up))

    async def ask(prompt):
        try:
            return await agent(prompt)
        except Exception as error:
            return repr(error if isinstance(error, KeyError) else error.__cause__)

    assert chat(ask)(script(("look_up", {}))).result(timeout=PATIENCE) == "KeyError('ada')"


@pytest.mark.parametrize("is_approved", [True, False])
def test_a_model_cannot_repeat_a_call_that_timed_out_without_a_person(framework, boss, chat, site, paid, is_approved):
    async def pay(cents: int) -> str:
        paid.append(cents)
        await asyncio.sleep(60 if len(paid) == 1 else 0)
        return "paid"

    run = chat(framework.agent(framework.timed(pay, 0.2)))(script(*[("pay", {"cents": 5})] * 2))
    [node], answer = pending(site), boss.run(run.id)
    assert paid == [5]
    answer.approve(node) if is_approved else answer.reject(node, "It went through.")
    assert ("paid" if is_approved else "It went through.") in told(run)[1]
    assert paid == [5] * (1 + is_approved)


def test_a_fork_does_not_repeat_a_tool_unasked(framework, chat, pay, paid, model):
    run = chat(framework.agent(framework.tool(pay)))(script(("pay", {"cents": 5})))
    assert told(run) == ["payment 1"]
    with pytest.raises(Refused, match="pay"):
        run.fork("clerk.model")
    assert (told(run.fork("clerk.model_2")), paid, len(model.answered)) == (["payment 1"], [5], 3)


def test_an_app_step_is_a_tool_with_its_reconciler(framework, in_harness, refund, paid, model):
    harness = in_harness(framework.agent(framework.step_tool(refund)))
    harness.crash(refund)
    run = harness.client.start("talk", {"prompt": script(("refund", {"order": "7", "cents": 5}))})
    assert "found" in told(run)[0]
    assert [each[1:] for each in paid] == [("7", 5)]
    [offered] = model.answered[0]["tools"]
    assert (offered["description"], [*offered["parameters"]["properties"]]) == ("Refund an order.", ["order", "cents"])


def test_an_app_step_is_undone_and_a_retry_asks_again_before_it_does_it_anew(
    framework, boss, chat, site, refund, paid, model
):
    model.faults.extend([None, (400, {})])
    run = chat(framework.agent(framework.step_tool(refund, approval=True)))(script(("refund", {"order": "7"})))
    boss.run(run.id).approve(*pending(site))
    reaches(run, "failed")
    run.retry()
    pending(site)
    assert [each[1] for each in paid] == ["7", "7"] and paid[1][0] == "undo"
    boss.run(run.id).approve("approve_refund")
    assert "re_3" in told(run)[0]


def test_a_steps_failure_goes_to_the_model(framework, chat, refund):
    run = chat(framework.agent(framework.step_tool(refund)))(script(("refund", {"order": "missing"})))
    assert "no_such_order: It was never placed." in told(run)[0]


def test_each_call_has_its_own_approval_and_a_rejections_note_goes_to_the_model(framework, boss, chat, site, pay, paid):
    calls = [("pay", {"cents": "5"}), ("pay", {"cents": 9000})]
    run = chat(framework.agent(framework.tool(pay, approval=True)))(script(calls, ("pay", {"cents": 5})))
    small, large = pending(site, 2)
    shown = asked_of(run)
    assert shown == [{"tool": "pay", "arguments": {"cents": cents}} for cents in (5, 9000)]
    boss.run(run.id).reject(large, note="Too much <b>")
    assert paid == []
    boss.run(run.id).approve(small)
    until(lambda: paid and pending(site) == ["approve_pay_3"])
    boss.run(run.id).reject("approve_pay_3")
    first, second, third = told(run)
    assert (first, paid) == ("payment 1", [5])
    assert "rejected" in second and "Too much <b>" in second and "rejected" in third


def test_an_approval_shows_defaults_and_supplied_inputs_which_the_model_cannot_set(
    framework, boss, chat, site, refund, paid
):
    agent = framework.agent(framework.step_tool(refund, approval=True, inputs={"order": lambda deps: deps["order"]}))
    run = chat(lambda prompt: agent(prompt, {"order": "mine"}))(script(("refund", {})))
    pending(site)
    assert asked_of(run)[0]["arguments"] == {"cents": 100, "order": "mine"}
    boss.run(run.id).approve("approve_refund")
    told(run)
    assert [each[1:] for each in paid] == [("mine", 100)]


def test_a_call_that_nobody_approves_in_time_is_not_made(framework, in_harness, pay, paid):
    harness = in_harness(framework.agent(framework.tool(pay, approval=True), approval_timeout="1h"))
    run = harness.client.start("talk", {"prompt": script(("pay", {"cents": 5}))})
    assert "in time" in run.result() and paid == []


@pytest.mark.parametrize("sent", [{"order": "7", "cents": "lots"}, {}, '{"order": ', "[1]"])
def test_arguments_that_do_not_validate_go_back_to_the_model(framework, chat, site, refund, paid, sent):
    run = chat(framework.agent(framework.step_tool(refund, approval=True)))(script(("refund", sent)))
    assert len(told(run)) == 1 and paid == []
    assert site.sql("SELECT DISTINCT node FROM steps WHERE node LIKE '%%refund'") == []


@pytest.mark.parametrize("is_inline", [True, False])
def test_a_tool_can_run_another_agent_whose_cost_counts(framework, chat, site, model, is_inline):
    helper = framework.agent(name="helper")

    async def delegate() -> str:
        current_context().progress("delegating")
        return await helper(script())

    run = chat(framework.agent(framework.tool(inline(delegate) if is_inline else delegate)))(
        script(("delegate", {})), pause=True
    )
    reaches(run, "waiting")
    run.signal("go")
    assert (told(run), len(model.answered), cost_of(run)) == (["[]"], 3, pytest.approx(0.0105))
    assert bool(site.sql("SELECT 1 FROM steps WHERE node = 'helper.model'")) == is_inline


def test_an_approval_within_a_tool_that_is_not_inline_names_the_remedy(framework, chat, pay, paid):
    helper = framework.agent(framework.tool(pay, approval=True), name="helper")

    @repeatable
    async def delegate() -> str:
        return await helper(script(("pay", {"cents": 5})))

    with pytest.raises(RunFailed, match="@inline"):
        chat(framework.agent(framework.tool(delegate)))(script(("delegate", {}))).result(timeout=PATIENCE)
    assert paid == []


def test_a_slow_tool_keeps_its_clients_while_its_function_is_put_aside(framework, chat, site, pay):
    async def slow() -> str:
        await asyncio.to_thread(until, lambda: site.sql("SELECT 1 FROM attempts WHERE outcome = 'suspended'"))
        return "done"

    agent = framework.agent(framework.tool(slow))

    async def ask(prompt):
        async with asyncio.timeout(3600):
            return await agent(prompt)

    assert told(chat(ask)(script(("slow", {})))) == ["done"]


def test_cancelling_a_run_cancels_its_model_call(framework, chat, model, site):
    model.reply = lambda items: until(lambda: run.status() == "cancelled") and "Too late."
    run = chat(framework.agent())("Hello")
    until(lambda: site.sql("SELECT 1 FROM attempts WHERE node = 'clerk.model'"))
    run.cancel()
    assert reaches(run, "cancelled").standing == "valid"


def test_new_code_that_no_longer_makes_a_call_blocks_the_run_and_undoes_nothing(framework, site, model, pay, paid):
    def version(prompt):
        app, ask = App(), framework.agent(framework.tool(pay))

        @app.durable
        async def talk(ctx):
            return await ask(prompt)

        return site.worker(app, poll="100ms")

    model.faults.extend([None, (503, {"Retry-After": 1})])
    old, run = version(prompt := script(("pay", {"cents": 5}))), site.client.start("talk")
    until(
        lambda: (
            (model.refused and run.status() != "running")
            or site.sql("SELECT 1 FROM attempts WHERE outcome = 'suspended'")
        )
    )
    site.stop(old)
    new = version(script())
    reaches(run, "blocked")
    site.stop(new)
    version(prompt)
    run.retry()
    assert (told(run), paid) == (["payment 1"], [5])


def test_mistakes_name_their_remedy(framework, refund):
    with pytest.raises(InvalidValue, match=r"ordr.*order"):
        framework.step_tool(refund, inputs={"ordr": str})
    with pytest.raises(InvalidValue, match=r"@app\.step"):
        framework.step_tool(len)
    with pytest.raises(InvalidValue, match="async def"):
        inline(lambda: None)
    with pytest.raises(InvalidValue, match="stream"):
        framework.agent(steam="answer")
