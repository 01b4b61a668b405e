"""Pydantic AI's own suite for durable engines, on Postgres. No cell is declared less than supported."""

import asyncio
import uuid

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from ledgerwork import App
from ledgerwork.integrations.pydantic_ai import LedgerworkDurability
from support.waiting import PATIENCE, reaches, until


class Engine:
    """A run waits at its end, so that a new worker can recover it from its whole record.

    A fork recovers it from the first part of that record.
    """

    name = "Ledgerwork"

    def __init__(self, site):
        self._site, self._worker, self._outputs = site, None, []

    def durability(self):
        return LedgerworkDurability()

    async def run(self, agent, prompt):
        self._app = App()

        @self._app.durable
        async def suite(ctx, prompt: str):
            try:
                output = (await agent.run(prompt)).output
            except Exception as error:
                output = error
            self._outputs.append(output)
            await ctx.wait_for("end", name="end")

        return await asyncio.to_thread(self._start, suite, prompt)

    async def recover(self, run, *, after=None):
        return await asyncio.to_thread(self._recover, self._site.client.run(run.id), after)

    def _start(self, suite, prompt):
        self._new_worker()
        return self._record(reached(self._site.client.start(suite, {"prompt": prompt}, id=uuid.uuid4().hex)))

    def _recover(self, run, after):
        self._new_worker()
        self._outputs.clear()
        if after is None:
            run.signal("end")
            run.result(timeout=PATIENCE)
            return self._record(run)
        fork = run.fork(self._units(run)[after].node, repeat=True)
        fork.signal("end")
        fork.result(timeout=PATIENCE)
        return self._record(fork)

    def _new_worker(self):
        if self._worker:
            self._site.stop(self._worker)
        self._worker = self._site.worker(self._app, poll="100ms")

    def _units(self, run):
        return [step for step in run.steps() if step.node not in ("suite", "end") and step.node[0] != "("]

    def _record(self, run):
        nodes = {status: [] for status in ("succeeded", "failed", "cancelled")}
        for step in self._units(run):
            nodes[step.status].append(step.node)
        return EngineRun(run.id, self._outputs[-1], nodes["succeeded"], failed=nodes["failed"])


def reached(run):
    until(lambda: any(step.node == "end" for step in run.steps()))
    reaches(run, "waiting")
    return run


class TestLedgerwork(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, site, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine(site)
