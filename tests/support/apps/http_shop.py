"""An app for the server's tests."""

from ledgerwork import App, Context

app = App()


@app.step
def same(value):
    return value


@app.step
def each(item):
    return item


@app.step
def explode():
    raise RuntimeError("no")


@app.step(effect="once")
def charge(ctx: Context):
    raise TimeoutError("the provider did not answer")


@app.workflow
def echo(flow):
    return flow.step(same, value=flow.input)


@app.workflow
def broken(flow):
    return flow.step(explode).after(flow.step(same, value=1))


@app.workflow
def pay(flow):
    return flow.step(charge)


@app.workflow
def refund(flow):
    return flow.approval("Refund?", params={"cents": flow.input}, role="finance")


@app.workflow
def patient(flow):
    return flow.wait_for("go")


@app.workflow
def wide(flow):
    return flow.map(each, over=flow.input)
