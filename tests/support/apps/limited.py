"""The app of a worker that gets killed while it holds a slot."""

from ledgerwork import App, Context, Limit
from support.stage import Stage

app, stage = App(), Stage()
ONE = Limit(1, name="one")


def enter(ctx: Context, hang: bool) -> None:
    if hang and ctx.attempt == 1:
        stage.note(ctx.run_id)
        stage.wait_for("never")


plain = app.step(enter, name="plain", limit=ONE)
once = app.step(enter, name="once", limit=ONE, effect="once")
app.workflow(lambda flow: flow.step(plain, hang=flow.input), name="plain")
app.workflow(lambda flow: flow.step(once, hang=flow.input), name="once")
