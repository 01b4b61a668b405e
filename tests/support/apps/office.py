"""An app that is followed in Slack. Real workers import it too."""

import threading

from ledgerwork import App, Context, Retry

USERS = {"U0FAY": "fay", "U0SAM": "sam", "U0ROOT": "tester", "U0ADA": "ada"}


def build(channel="C0RUNS", **options):
    app = App()
    app.dug, app.gate, app.paid = threading.Event(), threading.Event(), []

    @app.step(effect="once")
    def pay(order):
        app.paid.append(order)
        return {"paid": order}

    @app.step
    def dig(ctx: Context, text):
        for stage in ("reading", "reading", "thinking", "writing"):
            ctx.progress(stage, {"pages": 3} if stage == "reading" else None)
        app.dug.set()
        app.gate.wait()
        return f"About {text}"

    @app.workflow
    def payout(flow):
        return flow.step(pay, order=flow.approval("Pay this supplier?", params=flow.input, role="finance"))

    app.workflow(lambda flow: flow.step(dig, text=flow.input["text"]), name="research")
    app.workflow(lambda flow: flow.wait_for("go"), name="idle")
    quick = {"settle": "10ms", "retry": Retry(max_attempts=2, backoff="10ms"), "users": USERS, "mention": "research"}
    app.slack(channel, **quick | options)
    return app


app = build()
