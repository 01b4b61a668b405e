"""Time what durability adds to each tool call of a Pydantic AI agent, beside Pydantic AI's backend for DBOS.

The model answers at once, so the agent's own time, measured with no engine, is all that is not overhead.
"""

import asyncio
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import pairwise, product
from multiprocessing.connection import Connection
from typing import Any

import harness
import psycopg
import reporting
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import AgentInfo, FunctionModel
from reporting import Check, positive
from sites import SCHEMA

CALLS = 20
_WARMUP_RUNS = 3
_LOADS = {"one agent": 1, "25 at once": 25}
_SIZES = (20, 80)

Run = Callable[[int], Awaitable[object]]


async def respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    made, wanted = len(messages) // 2, int(messages[0].parts[0].content)
    return ModelResponse([ToolCallPart("look_up", {"number": made}) if made < wanted else TextPart(str(made))])


async def look_up(number: int) -> int:
    return number + 1


def agent_with(tool: Callable[..., Any], *capabilities: Any) -> Run:
    agent = Agent(FunctionModel(respond), name="clerk", tools=[tool], capabilities=capabilities)

    async def run(calls: int) -> str:
        return (await agent.run(str(calls), usage_limits=UsageLimits(request_limit=None))).output

    return run


async def no_engine(url: str, measure: Callable[[Run], Awaitable[Any]]) -> Any:
    return await measure(agent_with(look_up))


async def bare_inserts(url: str, measure: Callable[[Run], Awaitable[Any]]) -> Any:
    """The least that a durable backend can cost: Pydantic AI's own layer, and one INSERT for each result."""
    from pydantic_ai import durable_exec as durable

    class Backend(durable.JournalCallableOperationBackend[Any]):
        async def execute(self, *, body: Callable[[], Awaitable[object]], **_: object) -> object:
            connection.execute("INSERT INTO results VALUES (%s)", [json.dumps(result := await body())])
            return result

    class Inserting(durable.BaseDurabilityCapability[Any]):
        in_durable_context = True
        engine_spec = durable.DurabilityEngineSpec(
            engine_name="INSERT", durable_unit_noun="row", durable_container_noun="run", codec=durable.JSON_CODEC
        )

        def get_durable_operation_backend(self) -> Backend:
            config = durable.RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
            return Backend(agent_name=self.name, config=config)

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE results (result text)")
        return await measure(agent_with(look_up, Inserting()))


async def ledgerwork(url: str, measure: Callable[[Run], Awaitable[Any]]) -> Any:
    """`result` polls the database, which would slow a worker in the same process. So it is called only at the end."""
    from ledgerwork import App, AsyncClient
    from ledgerwork.integrations.pydantic_ai import LedgerworkDurability

    app, run_agent = App(), agent_with(look_up, LedgerworkDurability())
    loop, ended = asyncio.get_running_loop(), defaultdict[str, asyncio.Event](asyncio.Event)

    @app.durable
    async def clerk(ctx: Any, calls: int) -> Any:
        output = await run_agent(calls)
        loop.call_soon_threadsafe(ended[ctx.run_id].set)
        return output

    async def run(calls: int) -> object:
        started = await client.start(clerk, {"calls": calls})
        await ended[started.id].wait()
        return await started.result()

    async with app.worker(url, schema=SCHEMA), AsyncClient(url, schema=SCHEMA) as client:
        return await measure(run)


async def dbos(url: str, measure: Callable[[Run], Awaitable[Any]]) -> Any:
    """Its backend does not record a tool that is not a step, so a recovery would call that again."""
    from adapters.dbos import configure
    from dbos import DBOS, run_dbos_database_migrations
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    run_dbos_database_migrations(url)
    configure(url)
    run = DBOS.workflow(name="clerk")(agent_with(DBOS.step()(look_up), DBOSDurability()))
    DBOS.launch()
    return await measure(run)


_ENGINES = {"no engine": no_engine, "bare inserts": bare_inserts, "ledgerwork": ledgerwork, "dbos": dbos}


async def checked(run: Run, calls: int) -> None:
    if (output := await run(calls)) != str(calls):
        sys.exit(f"An agent of {calls} calls answered {output!r}.")


def time_calls(engine: str, url: str, runs: int, pipe: Connection) -> None:
    async def measure(run: Run) -> dict[str, float]:
        for _ in range(_WARMUP_RUNS):
            await checked(run, CALLS)
        found = {}
        for load, at_once in _LOADS.items():
            samples = []
            for _ in range(max(runs // at_once, 2)):
                began = time.perf_counter()
                await asyncio.gather(*(checked(run, CALLS) for _ in range(at_once)))
                samples.append((time.perf_counter() - began) * 1000 / CALLS / at_once)
            found[load] = statistics.median(samples)
        return found

    pipe.send(asyncio.run(_ENGINES[engine](url, measure)))


def weigh(url: str, pipe: Connection) -> None:
    async def measure(run: Run) -> list[int]:
        totals = [0]
        with psycopg.connect(url, autocommit=True) as connection:
            for calls in (1, *_SIZES):
                await checked(run, calls)
                totals += connection.execute(f"SELECT sum(octet_length(e::text)) FROM {SCHEMA}.events e").fetchone()
        return [after - before for before, after in pairwise(totals[1:])]

    pipe.send(asyncio.run(ledgerwork(url, measure)))


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="each figure is the median of this many")
    parser.add_argument("--runs", type=positive, default=20, help="lone agents in a round")
    options = parser.parse_args()
    rounds: dict[str, list[dict[str, float]]] = {engine: [] for engine in _ENGINES}
    with harness.server() as server:
        for _, engine in product(range(options.rounds), _ENGINES):
            with (
                harness.deadline(options.timeout, engine),
                harness.database(server) as url,
                harness.process(time_calls, engine, url, options.runs) as pipe,
            ):
                rounds[engine].append(pipe.recv())
            print(engine, *(f"{ms:.2f} ms" for ms in rounds[engine][-1].values()), file=sys.stderr)
        with harness.database(server) as url, harness.process(weigh, url) as pipe:
            small, large = pipe.recv()
    found = {engine: harness.medians(each) for engine, each in rounds.items()}
    checks = []
    for load in _LOADS:
        ours, theirs = (found[engine][load] - found["no engine"][load] for engine in ("ledgerwork", "dbos"))
        measured = f"{ours:.2f} ms / {theirs:.2f} ms = {ours / theirs:.2f}x"
        checks.append(Check(f"overhead of a call / DBOS's, {load}", measured, "at most 0.5x", ours <= theirs / 2))
    growth = f"{large / 1000:.0f} kB / {small / 1000:.0f} kB = {large / small:.2f}x"
    checks.append(Check(f"events of {_SIZES[1]} calls / of {_SIZES[0]}", growth, "at most 4.1x", large <= 4.1 * small))
    rows = [(engine, *(f"{ms:.2f}" for ms in figures.values())) for engine, figures in found.items()]
    table = reporting.table([("milliseconds a call", *_LOADS), *rows])
    reporting.conclude(checks, as_json=options.json, text=table, milliseconds=found)


if __name__ == "__main__":
    main()
