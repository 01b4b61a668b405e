"""A function that answers requests, with state and a stream."""

from ledgerwork import App, Context

app = App()


@app.durable(signals={"say": str})
async def chat(ctx: Context):
    turns, said = 0, ""
    while said != "bye":
        ctx.set_state("turns", turns)
        request = await ctx.receive("say")
        turns, said = turns + 1, request.payload
        for word in said.split(" "):
            ctx.stream("words").write(word)
        ctx.set_state("last", said)
        await request.reply(said.upper())
