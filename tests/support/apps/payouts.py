"""Payouts that need an approval, for the tests of evidence bundles."""

from pydantic import SecretStr

from ledgerwork import App, Context, Fail

app = App()


@app.step(effect="once")
def pay(order: dict) -> str:
    return f"paid {order['to']}"


@app.step
def look_up(to: str) -> str:
    return f"account of {to}"


@app.step
def check(item: str) -> bool:
    return bool(item)


@app.step(effect="once")
def reserve(to: str) -> str:
    return f"reserved for {to}"


@reserve.compensate
def release(receipt: str) -> None: ...


@app.step
def refuse(account: str) -> None:
    raise Fail("closed")


@app.step(effect="once")
def enrol(to: str) -> str:
    return "enrolled"


@app.step
def sign_in(password: SecretStr, user: str) -> str:
    return f"welcome, {user}"


@app.workflow
def screening(flow):
    return flow.step(look_up, to=flow.input["to"])


@app.workflow
def payout(flow):
    screened = flow.call(screening, to=flow.input["to"])
    approved = flow.approval("Pay?", {"to": flow.input["to"], "account": screened}, role="finance")
    return flow.step(pay, order=approved)


@app.workflow
def review(flow):
    return flow.step(look_up, to=flow.approval("Look?", flow.input["to"], role="finance"))


@app.workflow
def booking(flow):
    return flow.step(reserve, to=flow.input["to"])


@app.workflow(on_dead_end="block")
def closing(flow):
    return flow.step(refuse, account=flow.call(booking, to=flow.input["to"]))


@app.workflow
def enrolment(flow):
    return flow.step(enrol, to=flow.input["to"]).key("one for all", ignore=["to"])


@app.workflow
def batch(flow):
    return flow.map(check, over=flow.input["all"])


@app.workflow
def session(flow):
    return flow.step(sign_in, password=flow.input["password"], user="uma")


@app.workflow
def fixed_session(flow):
    return flow.step(sign_in, password="hunter23", user="uma")


@app.durable
async def refund(ctx: Context, to: str) -> str:
    approved = await ctx.approval("Refund?", params={"to": to}, role="finance")
    return await ctx.step(pay, order=approved.params)
