"""The contributors' pages say what the code does."""

import re
import shlex
import signal
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.model import KNOWN
from ledgerwork.core.events.runs import Outcome
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.replay import fold_for
from ledgerwork.core.runs import status
from ledgerwork.core.runs.state.step import EffectState
from ledgerwork.store import log
from simulation.world import World
from support.waiting import PATIENCE

ROOT = Path(__file__).parents[2]
TRACED, TRANSITIONS = ROOT / "docs/internals/traced-run.md", ROOT / "docs/internals/transitions.md"
PAGES = [ROOT / "CONTRIBUTING.md", ROOT / "docs/glossary.md", *sorted((ROOT / "docs/internals").glob("*.md"))]
FOLDERS = {"core", "store", "migrations", "projections", "engine", "ledgerwork", "workers", "ops", "interfaces"}
FOLDERS |= {"tests", "docs", "scripts", "benchmarks", "examples"}
SEEDS = range(300)

RUNS, ATTEMPTS, EFFECTS = "A run's status", "An attempt's outcome", "An effect's state"
OWN_STEPS, OTHER_STEPS = "Events that name the step", "Events about the run or another step"


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def table(page, heading):
    """The cells of each row under the heading, without the table's own head."""
    section = page.read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:2] == "| "][1:]


def listed(heading):
    """Every (from, event, to) that the table allows. None stands for "none"."""
    rows = table(TRANSITIONS, heading)
    return {
        transition
        for before, events, after, *_ in rows
        for transition in product(quoted(before) + [None] * before.startswith("none"), quoted(events), quoted(after))
    }


def fold(records, find_graph):
    """Each event of one run, with the states before and after it."""
    evolve, before = fold_for(records[0].stream, find_graph), None
    for event in verify(records, Head()):
        after = evolve(before, event)
        yield before, event, after
        before = replace(after, changed=())


def states(before, event, after):
    """For the run, and whatever the event has touched: the table that covers it, and its old and new state."""
    yield RUNS, before and status.status(before), status.status(after)
    for key in set(after.changed):
        if isinstance(key, int):
            old = before.attempts.get(key)
            yield ATTEMPTS, old and (old.outcome or "open"), after.attempts[key].outcome or "open"
        else:
            old, new = before and before.steps.get(key), after.steps[key]
            heading = OWN_STEPS if getattr(event.data, "step_id", None) == key else OTHER_STEPS
            yield heading, old and status.step_status(old), status.step_status(new)
            yield EFFECTS, old and old.effect_state, new.effect_state


def simulated(seed):
    world, runs = World(seed), defaultdict(list)
    world.run()
    for record in world.database.log:
        if record.stream.startswith(RUN):
            runs[record.stream].append(record)
    for records in runs.values():
        for before, event, after in fold(records, world.database.graph):
            for heading, old, new in states(before, event, after):
                if old != new:
                    yield heading, (old, event.data.type, new)


def test_every_simulated_transition_is_on_the_page():
    allowed = {heading: listed(heading) for heading in (RUNS, OWN_STEPS, OTHER_STEPS, ATTEMPTS, EFFECTS)}
    seen = {found: seed for seed in SEEDS for found in simulated(seed)}
    assert {heading for heading, _ in seen} == allowed.keys()
    assert {(heading, move): seed for (heading, move), seed in seen.items() if move not in allowed[heading]} == {}


def test_the_page_of_transitions_has_every_outcome_and_every_state_of_an_effect():
    assert {after for *_, after in listed(ATTEMPTS)} == {"open", *get_args(Outcome)}
    assert {after for *_, after in listed(EFFECTS)} == {*get_args(EffectState)}


@pytest.mark.parametrize("page", [TRACED, TRANSITIONS], ids=lambda page: page.name)
def test_every_event_that_is_named_exists(page):
    dotted = {name for name in quoted(page.read_text()) if re.fullmatch(r"[a-z]+\.[a-z_]+", name)}
    assert dotted - {"ctx.step", "shop.py", "charges.txt"} <= {name for name, _ in KNOWN}


def test_the_traced_run_has_the_history_on_its_page(site):
    program, commands = re.findall(r"```(?:python|sh)\n(.*?)```", TRACED.read_text(), re.DOTALL)
    register, start, ann, bob, history = (shlex.split(line)[1:] for line in commands.splitlines())
    (site.folder / "shop.py").write_text(program)
    assert [site.cli(*command).returncode for command in (register, start)] == [0, 0]
    assert site.cli(*ann).returncode == -signal.SIGKILL
    site.spawn(*bob[1:])
    assert site.client.run("order-1").result(timeout=PATIENCE) == "paid"
    assert len((site.folder / "charges.txt").read_text().splitlines()) == 1

    rows = table(TRACED, "The history")
    printed = site.cli(*history).stdout.splitlines()[1:]
    # The events of one transaction have the same instant.
    query = "SELECT dense_rank() OVER (ORDER BY at) FROM events WHERE stream = 'run/order-1' ORDER BY seq"
    replay = site.engine.read(partial(replayed, site))
    for row, line, (number,), state in zip(rows, printed, site.sql(query), replay, strict=True):
        seq, transaction, actor, event, node, data, *shown = (cell.replace("`", "") for cell in row)
        said = line.split()
        assert (said[0], *said[2:5], str(number)) == (seq, event, node or "-", actor, transaction)
        assert set(data.split()) <= set(said)
        charge = state.latest("charge")
        assert shown == [status.status(state), status.standing(state), (charge and charge.effect_state) or ""]


def replayed(site, session):
    """The state after each event of the traced run."""
    records = log.read(session, {RUN + "order-1": 0})[RUN + "order-1"]
    return [after for *_, after in fold(records, site.engine.loader(session).graph)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_that_is_named_exists(page):
    paths = [name for name in quoted(page.read_text()) if "/" in name and name.split("/")[0] in FOLDERS]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_test_that_contributors_are_pointed_to_exists():
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = [name for name in quoted((ROOT / "CONTRIBUTING.md").read_text()) if re.fullmatch(r"test_\w+", name)]
    assert named
    assert [name for name in named if f"def {name}(" not in source] == []
