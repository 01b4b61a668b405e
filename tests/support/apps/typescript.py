"""The app that the TypeScript client's tests call. Their worker runs its remote steps."""

from ledgerwork import App, Budget, Context, Fail, Retry

app = App()


@app.step
def same(value):
    return value


@app.step
def refuse():
    raise Fail("out_of_stock")


@app.step(effect="once")
def time_out():
    raise TimeoutError("the provider did not answer")


@app.step
def spell(ctx: Context, words):
    for word in words:
        ctx.stream("a/b").write(word)


app.workflow(name="echo")(lambda flow: flow.step(same, value=flow.input))
app.workflow(name="broken")(lambda flow: flow.step(refuse))
app.workflow(name="doubtful")(lambda flow: flow.step(time_out))


@app.durable
async def tally(ctx, total: int):
    """Adds up what it is sent, until that is 0."""
    while True:
        request = await ctx.receive("add")
        ctx.set_state("sum so/far", total := total + request.payload)
        await request.reply(total)
        if not request.payload:
            return total


@app.durable
async def talk(ctx, words: list):
    await ctx.step(spell, words)
    await ctx.step(spell, await ctx.wait_for("more"))


def remote(name, budget=None, **options):
    """A remote step, and a workflow of the same name that only runs it."""
    step = app.remote(name, queue="node", **options)
    app.workflow(name=name, budget=budget)(lambda flow: flow.step(step, value=flow.input))


TWICE = Retry(max_attempts=2, backoff="10ms")
remote("lossy")
remote("costly", Budget(cost=1))
remote("crowded")
remote("isolated")
remote("hasty", timeout="300ms")
remote("once", effect="once", retry=TWICE)
remote("slow", effect="once")
remote("undoable", effect="once", compensate=True)
remote("asked", effect="once", reconcile=True, settle="10ms", max_asks=1, retry=TWICE)
