"""An app for real worker processes, whose database clock is ahead by whatever the table `shift` says."""

from ledgerwork import App
from ledgerwork.store import log

log.TRANSACTION_CONTEXT = log.TRANSACTION_CONTEXT.replace(
    "clock_timestamp()", "clock_timestamp() + (SELECT ahead FROM {s}.shift)"
)

app = App()


@app.step
def stamp(ctx):
    return ctx.slot.isoformat()


app.schedule(app.workflow(lambda flow: flow.step(stamp), name="tick"), "* * * * *", "Asia/Kathmandu", missed="all")
