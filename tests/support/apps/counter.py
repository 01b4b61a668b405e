"""The app behind the command line's tests. What a step does is decided by its input, or by a file."""

import threading
from pathlib import Path

from ledgerwork import App, Context, Fail, Retry

app = App()


@app.step
def give(value):
    return value


@app.workflow
def echo(flow):
    return flow.step(give, value=flow.input)


@app.step(effect="once", retry=Retry(max_attempts=2, backoff=0))
def charge(ctx: Context, answers: bool):
    if not answers and ctx.attempt == 1:
        raise ConnectionError("no answer")
    return {"id": "ch_1"}


@charge.compensate
def refund(receipt):
    pass


@app.step(queue="depot")
def ship(receipt):
    return receipt


@app.workflow
def order(flow):
    return flow.step(ship, receipt=flow.step(charge, answers=flow.input))


@app.step
def need(path: str, complaint: str):
    if not Path(path).exists():
        raise Fail(complaint)
    return "found"


@app.workflow
def fussy(flow):
    return flow.step(need, path=flow.input["path"], complaint=flow.input["complaint"])


@app.step
def announce(ctx: Context, path: str):
    ctx.emit("news", path)


@app.subscriber("news", retry=Retry(max_attempts=1))
def reader(path: str):
    need(path, "nobody is home")


@app.workflow
def publish(flow):
    return flow.step(announce, path=flow.input)


@app.step
def hang():
    stuck = threading.Thread(target=threading.Event().wait, daemon=False)
    stuck.start()
    Path("hanging").touch()
    stuck.join()


@app.workflow
def stuck(flow):
    return flow.step(hang)
