"""Two workflows in which every kind of value holds a marker, for the tests of what a token must not see."""

import asyncio

from ledgerwork import App, Context, Fail, Retry
from ledgerwork.core.events.catalog import StreamQuarantined
from support.waiting import reaches, until

app = App()
WORKFLOWS = ["shop", "payroll"]


@app.step(effect="once")
def pay(ctx, word):
    ctx.progress(f"{word} stage", {"fact": word})
    ctx.set_state("note", f"{word} state")
    ctx.stream("log").write(f"{word} chunk")
    ctx.emit("paid", f"{word} message")
    return f"{word} receipt"


@app.subscriber("paid", retry=Retry(max_attempts=1))
def tell(message):
    raise Fail(f"{message} bounced")


@app.step(effect="once", retry=Retry(max_attempts=1))
def hang(item):
    raise TimeoutError(f"{item} timed out")


def _declare(name):
    @app.durable(name=name)
    async def function(ctx: Context, word: str, do: str) -> str:
        match do:
            case "fail":
                raise Fail(f"{word} error")
            case "ask":
                await ctx.approval(f"{word} title", params={"amount": word}, role="finance")
            case "pay":
                await ctx.step(pay, word=word)
            case "hang":
                await asyncio.gather(ctx.step(hang, item=f"{word} 1"), ctx.step(hang, item=f"{word} 2"))
            case "call":
                await ctx.call(_functions["payroll"], word="harmless", do="nothing")
        return f"{word} output"

    return function


_functions = {name: _declare(name) for name in WORKFLOWS}


@app.workflow
def spread(flow):
    return flow.map(hang, over=flow.input)


@app.step
def same(input):
    return input


@app.workflow
def planning(flow):
    return flow.run_plan(flow.step(same, input=flow.input), steps=[same])


def plant(site, workflow, word):
    """Runs in each state, whose ids begin with the workflow's name. All their values hold the word."""
    client = site.client
    states = {"fail": "failed", "ask": "waiting", "pay": "succeeded", "hang": "blocked", "call": "succeeded"}
    for do in states:
        terms = {"labels": {"who": word, word: "x"}, "subject": word}
        client.start(workflow, {"word": word, "do": do}, id=f"{workflow}-{do}", **terms)
    for do, status in states.items():
        reaches(client.run(f"{workflow}-{do}"), status)
    until(lambda: [each for each in client.run(f"{workflow}-pay").deliveries() if each.state == "failed"])
    until(lambda: len([item for item in client.inbox() if item.run_id == f"{workflow}-hang"]) == 2)
    client.run(f"{workflow}-pay").signal("late", f"{word} signal")
    client.run(f"{workflow}-ask").signal("early", f"{word} signal")
    return [f"{workflow}-{do}" for do in states]


def quarantine(site, *streams):
    """Two streams that are no runs, at one instant."""
    site.audited = False
    facts = {f"quarantine/{stream}": StreamQuarantined(f"{stream} is broken.") for stream in streams}
    site.engine.transact(lambda tx: [tx.record(name, fact) for name, fact in facts.items()])


for _name in WORKFLOWS:
    app.schedule(_name, cron="0 6 1 1 *", input={"word": f"SECRET-{_name}", "do": "nothing"}, name=f"{_name}-yearly")
