"""Updates equal the full Reader, and touch only what new evidence can affect."""

import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledgerwork.core.governance import MemoryIndex, Record, Work, head_references, read, update
from support.governance import BUILTIN, CASES, PLAIN, Log, assert_equal, codes, sources_of
from support.governance_worlds import PROFILE, world

seeds = given(st.integers(0, 2**32))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def arrive(sources, profile, rng):
    """Deliver the sources in batches, comparing with the full Reader after each."""
    index, done = MemoryIndex(), 0
    while done < len(sources):
        batch = sources[done : done + rng.choice([1, 1, 1, 2, 5])]
        done += len(batch)
        index.apply(update(batch, index, profile))
        assert_equal(index, read(sources[:done], profile))
    return index


@seeded
@seeds
def test_updates_equal_the_full_reader_in_any_arrival_order(seed):
    rng = random.Random(seed)
    sources = world(rng)
    if rng.random() < 0.7:
        rng.shuffle(sources)
    index = arrive(sources, PROFILE, rng)
    again = update(sources, index, PROFILE)
    assert (again.records, again.works) == ([], [])


@seeded
@seeds
def test_any_order_of_the_same_sources_gives_the_same_bytes(seed):
    rng = random.Random(seed)
    sources = world(rng)
    assert read(rng.sample(sources, len(sources)), PROFILE).to_json() == read(sources, PROFILE).to_json()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_every_case_can_arrive_piecemeal(case):
    rng, sources = random.Random(case["name"]), sources_of(case)
    arrive(rng.sample(sources, len(sources)), PLAIN, rng)


def test_records_and_work_items_survive_storage_as_json():
    for seed in range(30):
        reading = read(world(random.Random(seed)), PROFILE)
        for kind, values in ((Record, reading.records), (Work, reading.works)):
            assert msgspec.json.decode(msgspec.json.encode(values), type=dict[str, kind]) == values


def test_a_late_object_of_other_work_can_order_two_transitions():
    log = Log().staff()
    log.task("a")
    log.task("b")
    log.move("go", "start", "eve/executor", "a")
    log.add("after-go", "ISSUE", "eve/executor", "b")
    log.add("before-stop", "ISSUE", "pat/planner", "b", "follows:bridge")
    log.move("stop", "cancel", "pat/planner", "a")
    assert log.read().works["a"].standing == "disputed"
    log.add("bridge", "ISSUE", "sam/guest", "b", "follows:after-go")
    reading = log.read()
    assert (reading.works["a"].state, codes(reading)) == ("active", ["LIFECYCLE_UNDETERMINED"])
    log.add("bridge", "ISSUE", "sam/guest", "b", body="another version")
    assert log.read().works["a"].standing == "disputed"


class Counting:
    """Counts the look-ups made of an index, and the rows that they return."""

    def __init__(self, index):
        self.index, self.calls, self.rows = index, 0, 0

    def any_tangled(self):
        self.calls += 1
        return self.index.any_tangled()

    def __getattr__(self, name):
        def lookup(arguments):
            assert arguments
            rows = list(getattr(self.index, name)(arguments))
            self.calls, self.rows = self.calls + 1, self.rows + len(rows)
            return rows

        return lookup


def costs_of_publishing(tasks):
    """One stream holds every task, all share grants, a parent and a dependency, and one has a fork."""
    log, one = Log().staff(), {"stream": "one"}
    log.task("epic", **one)
    log.task("forked", **one)
    log.move("go", "start", "eve/executor", "forked", **one)
    log.move("stop", "cancel", "pat/planner", "forked")
    for number in range(tasks):
        log.task(
            f"t{number}",
            f"depends_on:epic depends_on:{f't{number - 1}' if number else 'forked'}",
            parent_id="epic",
            **one,
        )
        log.submit(f"t{number}", **one)
    index = MemoryIndex(read(log.sources, BUILTIN))
    heads = " ".join(":".join(reference) for reference in head_references(index.work["forked"], BUILTIN))
    published = len(log.sources)
    log.accept("t0", **one)
    log.task("fresh", "depends_on:t1", parent_id="epic", **one)
    log.add("remark", "ISSUE", "eve/executor", "epic", **one)
    log.add("review", "REVIEW", "rob/reviewer", "t1", "reviews:t1-report", {"decision": "reject"}, **one)
    log.grant("new/reviewer")
    log.move("again", "start", "eve/executor", "forked", heads, **one)
    log.add("rule", "DECISION", "root/admin", "forked", "resolves:go resolves:stop", {"selects": "go"}, **one)
    costs = []
    for source in log.sources[published:]:
        counting = Counting(index)
        index.apply(update([source], counting, BUILTIN))
        costs.append((counting.calls, counting.rows))
    assert_equal(index, read(log.sources, BUILTIN))
    return costs


def test_one_publish_touches_as_few_objects_in_a_large_log_as_in_a_small_one():
    costs = costs_of_publishing(1000)
    assert costs == costs_of_publishing(10)
    assert max(rows for _, rows in costs) < 50
    assert max(calls for calls, _ in costs) < 20
