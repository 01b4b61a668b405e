import asyncio
from contextlib import suppress

from django.db import IntegrityError, connection, transaction

from depot.models import Item
from ledgerwork import Fail
from ledgerwork.integrations.django import App, get_client
from support.stage import Stage

app = App()


def count(using):
    return Item.objects.using(using).filter(name="none").count()


async def acount(using):
    return await Item.objects.using(using).filter(name="none").acount()


@app.step
def sync_step(using):
    return count(using)


@app.step
async def async_step(using):
    return await acount(using)


@app.step
def decorated_step(using):
    return acount(using)


@app.step
def sync_with_inner(ctx, using):
    return ctx.step(acount, using=using)


@app.step
async def async_with_inner(ctx, using):
    return await ctx.step(count, using=using)


ALIASES = ("default", "brief", "kept", "pooled")
IN_ATOMIC = {using: app.transaction(using, name=f"count_{using}")(count) for using in ALIASES}
READERS = (sync_step, async_step, decorated_step, sync_with_inner, async_with_inner, count, acount)


@app.durable
async def read_async(ctx, using):
    return sum(await asyncio.gather(*(ctx.step(each, using=using) for each in (*READERS, IN_ATOMIC[using]))))


@app.durable
def read_sync(ctx, using):
    return ctx.step(count, using=using) + ctx.step(acount, using=using)


def take(name, using="default"):
    item, _ = Item.objects.using(using).select_for_update().get_or_create(name=name)
    item.taken += 1
    item.save()
    return item.taken


@app.transaction
def misbehave(name, how):
    take(name)
    match how:
        case "raise":
            raise ValueError("out of luck")
        case "nested":
            with suppress(IntegrityError), transaction.atomic():
                take(name)
                Item.objects.create(name=name)
        case "caught":
            with suppress(IntegrityError):
                Item.objects.create(name=name)
        case "set_rollback":
            transaction.set_rollback(True)
        case "commit":
            transaction.commit()
        case "commit_in_sql":
            connection.cursor().execute("COMMIT")
        case "hook":
            transaction.on_commit(lambda: Stage().note(f"hook of {name}"))
            transaction.on_commit(lambda: 1 / 0)
        case "cut" if not Stage().is_open(name):
            Stage().open(name)
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        case "start" | "start_and_raise":
            get_client().start(echo, id=f"from-{name}")
            if how == "start_and_raise":
                raise Fail("changed_my_mind")
        case "model":
            return Item.objects.get(name=name)
    return "done"


@app.durable
def attempt(ctx, name, how):
    return ctx.step(misbehave, name=name, how=how)


def taker(using):
    step = app.transaction(using, name=f"take_{using}")(lambda name: take(name, using))
    step.compensate(lambda name: Item.objects.using(using).filter(name=name).update(taken=0))
    return step


TAKE = {using: taker(using) for using in ("default", "other", "lite")}


@app.durable
def take_from(ctx, name, using, then_fail=False):
    taken = ctx.step(TAKE[using], name=name)
    if then_fail:
        raise Fail("changed_my_mind")
    return taken


@app.transaction(queue="risky")
def pause_at_commit(name):
    def pause():
        Stage().note(name)
        Stage().wait_for("killed")

    taken = take(name)
    pause() if name == "before" else transaction.on_commit(pause)
    return taken


@app.durable
def risky(ctx, name):
    return ctx.step(pause_at_commit, name=name)


@app.durable
async def echo(ctx):
    return await ctx.wait_for("say")


@app.durable
async def ask(ctx):
    return (await ctx.approval("May I?")).by
