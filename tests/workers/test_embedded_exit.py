"""A program that exits abruptly hands its embedded worker's steps over, and fails none."""

import subprocess
import sys

import pytest

from support.fleet import outcomes
from support.waiting import PATIENCE

HOST = """
import asyncio, os, signal, sys, time
from ledgerwork import App

app, how, begun = App(), os.environ.get("HOW"), []


async def work():
    if how:
        begun.append(None)
        while len(begun) < 3:
            await asyncio.sleep(0.01)
        if how == "exit within a step" and len(begun) == 3:
            begun.append(None)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        await asyncio.Event().wait()
    return "done"


async def outer(ctx):
    return await ctx.step(work)


app.workflow(lambda flow, step=app.step(work): flow.step(step), name="step")
app.workflow(lambda flow, step=app.step(outer): flow.step(step), name="inner")
app.durable(outer, name="plain")


async def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    async with app.worker():
        while len(begun) < 3:
            await asyncio.sleep(0.01)
        if how == "cancel the others":
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            return
        if how == "exit":
            asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGTERM)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.mark.parametrize(("how", "status"), [("exit", 7), ("exit within a step", 7), ("cancel the others", 0)])
def test_the_steps_go_to_the_next_worker(site, how, status):
    (site.folder / "host.py").write_text(HOST)
    assert site.cli("register", "host:app").returncode == 0
    runs = [site.client.start(name) for name in ("step", "inner", "plain")]
    command, env = [sys.executable, "host.py"], site.environment() | {"HOW": how}
    ended = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == status, ended.stderr
    assert [[outcome for _, outcome in outcomes(run)] for run in runs] == [["released"]] * 3
    site.spawn("host:app")
    assert [run.result(PATIENCE) for run in runs] == ["done"] * 3
