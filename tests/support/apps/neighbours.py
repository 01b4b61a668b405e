"""Steps that could disturb others, for real worker processes."""

import asyncio
import contextvars
import ctypes
import decimal
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

from ledgerwork import App, Context, Fail
from support.stage import Stage

app, stage = App(), Stage()
local, variable = threading.local(), contextvars.ContextVar("variable")

# The app's own set-up, which every step is to start from.
variable.set("as set up")
decimal.getcontext().prec = 12


def look():
    return {
        "local": getattr(local, "tenant", None),
        "attribute": getattr(threading.current_thread(), "tenant", None),
        "variable": variable.get(None),
        "precision": decimal.getcontext().prec,
        "blocked": signal.SIGUSR2 in signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "profiled": sys.getprofile() is not None,
    }


def look_at_own_thread():
    try:
        loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = None
    return look() | {"loop": repr(loop), "niceness": os.nice(0), "processors": len(os.sched_getaffinity(0))}


MARKS = {
    "local": lambda: setattr(local, "tenant", "acme"),
    "attribute": lambda: setattr(threading.current_thread(), "tenant", "acme"),
    "variable": lambda: variable.set("acme"),
    "precision": lambda: setattr(decimal.getcontext(), "prec", 2),
    "blocked": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]),
    "profiled": lambda: sys.setprofile(lambda *_: None),
}
MARKS_OF_OWN_THREAD = MARKS | {
    "loop": lambda: asyncio.set_event_loop(asyncio.new_event_loop()),
    "running loop": lambda: asyncio._set_running_loop(asyncio.new_event_loop()),  # as Playwright's sync API does
    "niceness": lambda: os.nice(1),
    "processors": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
}


def look_and_mark(mark):
    found = look_at_own_thread()
    MARKS_OF_OWN_THREAD[mark]()
    return found


@app.step
def sync(mark: str) -> dict:
    return look_and_mark(mark)


@app.step
def inner(ctx: Context, mark: str) -> dict:
    return ctx.step("look", sync, mark=mark)


@app.step
async def on_the_loop(mark: str) -> dict:
    found = look()
    await asyncio.sleep(0)
    MARKS.get(mark, tuple)()
    return found


@app.step
async def to_thread(mark: str) -> dict:
    return await asyncio.to_thread(look_and_mark, mark)


@app.step
async def in_executor(mark: str) -> dict:
    return await asyncio.get_running_loop().run_in_executor(None, look_and_mark, mark)


def marking(step):
    """Each mark is left by a step of its own, and the result is what each step found as it began."""

    def define(flow):
        nodes = []
        for number, mark in enumerate([*MARKS_OF_OWN_THREAD] * 2):
            nodes.append(flow.step(step, mark=mark).named(f"n{number}").after(*nodes[-1:]))
        return nodes

    app.workflow(define, name=step.name)


for each in (sync, inner, on_the_loop, to_thread, in_executor):
    marking(each)


def linger(deaf=False):
    if deaf:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    stage.note(os.getpid())
    time.sleep(600)


def how_signals_stand():
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
    return handlers == [signal.SIG_DFL, signal.default_int_handler] and not signal.pthread_sigmask(signal.SIG_BLOCK, ())


@app.step
def leave_pool(method: str) -> bool:
    with multiprocessing.get_context(method).Pool(1) as pool:
        are_default = pool.apply(how_signals_stand)
        pool.apply_async(linger)
        while not stage.notes():
            time.sleep(0.02)
    return are_default


@app.step
def terminate_at_once() -> list:
    """The signal comes while the child is still being set up."""
    children = [multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)) for _ in range(10)]
    for child in children:
        child.start()
        child.terminate()
    return [child.join() or child.exitcode for child in children]


@app.step
def start_children() -> None:
    for method in ("fork", "spawn", "forkserver"):
        multiprocessing.get_context(method).Process(target=linger).start()
    multiprocessing.get_context("fork").Process(target=linger, args=(True,)).start()
    stage.note(subprocess.Popen(["sleep", "600"]).pid)
    stage.note(subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid)
    subprocess.run("sleep 600 & echo $! >> notes", shell=True, check=True)
    stage.wait_for("never")


@app.step
async def block(in_a_task: bool) -> None:
    async def hold():
        stage.note("blocking")
        while not os.path.exists("gate-unblock"):  # noqa: PTH110
            time.sleep(0.02)

    await (asyncio.create_task(hold()) if in_a_task else hold())


@app.step(timeout="500ms", effect="once")
async def punctual() -> int:
    stage.note("punctual")
    return os.getpid()


@app.step
def hold_the_lock(ctx: Context, ending: str) -> int:
    """Like a long call into C. Each attempt has a gate of its own."""
    stage.note(f"holding {ctx.attempt}")
    ctypes.PyDLL(None).system(f"until [ -e gate-{ctx.attempt} ]; do sleep 0.02; done".encode())
    if ending == "verdict":
        raise Fail("refused")
    return ctx.attempt


app.workflow(lambda flow: flow.step(leave_pool, method=flow.input), name="pooling")
app.workflow(lambda flow: flow.step(terminate_at_once), name="terminating")
app.workflow(lambda flow: flow.step(start_children), name="parenting")
app.workflow(lambda flow: flow.step(block, in_a_task=flow.input), name="blocking")
app.workflow(lambda flow: flow.step(punctual), name="punctual")
app.workflow(lambda flow: flow.step(hold_the_lock, ending=flow.input), name="holding")
