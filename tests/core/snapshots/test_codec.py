"""Paged maps are held against plain ones."""

import random
from hashlib import sha256

import pytest
from rpds import HashTrieMap, HashTrieSet

from ledgerwork import App
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import CONTROL, Policy
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.containers import Fifo, load, resident
from ledgerwork.core.snapshots import codec, tree
from ledgerwork.core.snapshots.layout import layout
from ledgerwork.core.snapshots.maps import PagedMap


class Pages:
    """Pages in memory, with a cache that only reading fills."""

    def __init__(self, graph):
        self.codec, self.stored, self.cached, self.statements = codec.Codec(graph), {}, {}, 0

    def is_cached(self, digest):
        return digest in self.cached

    def read(self, digests):
        missing = [digest for digest in digests if digest not in self.cached]
        self.statements += bool(missing)
        self.cached |= {digest: self.codec.decode(self.stored[digest], self)[0] for digest in missing}
        return [self.cached[digest] for digest in digests]

    def write(self, page, may_refuse=False):
        encoded = self.codec.encode(page, self)
        if may_refuse and len(encoded) > 5000:
            return None
        self.stored[digest := sha256(encoded).digest()] = encoded
        return digest

    def saved(self, value):
        encoded = self.codec.encode(value, self)
        self.cached, self.statements = {}, 0
        return self.codec.decode(encoded, self)[0]


@pytest.fixture
def graph():
    return App().workflow(lambda flow: flow.sleep("1s"), name="nap").graph


@pytest.fixture
def pages(graph):
    return Pages(graph)


def ended(number, node="work"):
    return Step(StepId(node, str(number)), CONTROL, number, outcome="succeeded", output=b"%d" % number)


KEYS = {
    "numbers": lambda number: number,
    "steps": lambda number: StepId(f"node_{number % 3}", f"{number % 7}/{number:0{number % 5}}"),
    "names": lambda number: ("".join(chr(97 + int(digit)) for digit in str(number)), ""),
    "digests": lambda number: sha256(b"%d" % number).hexdigest()[:32],
}


@pytest.mark.parametrize("key_of", KEYS.values(), ids=KEYS)
def test_every_version_of_a_paged_map_behaves_as_a_plain_one(pages, monkeypatch, key_of):
    monkeypatch.setattr(tree, "WIDTH", 4)
    monkeypatch.setattr(codec, "MOST_INLINE", 2)
    chance, plain, paged, versions = random.Random(1), HashTrieMap(), HashTrieMap(), []
    for turn in range(2400):
        key = key_of(chance.randrange(500))
        assert (paged.get(key), key in paged) == (plain.get(key), key in plain)
        if chance.random() < (0.8 if turn < 1200 else 0.2):
            value = chance.choice([turn, b"x" * 3000, HashTrieSet(range(turn % 40))])
            plain, paged = plain.insert(key, value), paged.insert(key, value)
        else:
            plain, paged = plain.discard(key), paged.discard(key)
        if turn % 100 == 99:
            assert (len(paged), bool(paged)) == (len(plain), bool(plain))
            versions.append((plain, paged := pages.saved(paged)))
    assert all(isinstance(paged, PagedMap) and paged == plain for plain, paged in versions)
    for key in plain:
        paged = paged.remove(key)
    assert not paged and pages.saved(paged).insert(key, 1) == {key: 1}
    with pytest.raises(KeyError):
        paged.remove(key)


def test_live_steps_and_new_keys_need_no_read_and_many_keys_need_few(pages):
    live = Step(StepId("work", "17"), CONTROL, 0)
    steps = pages.saved(HashTrieMap({step.id: step for step in [*map(ended, range(5000)), live]}))
    assert [*resident(steps)] == [live] == [steps[live.id]]
    assert StepId("work", "5000") not in steps and StepId("other", "3") not in steps
    assert len(steps.insert(StepId("work", "5001"), live)) == 5001
    pages.saved(None)
    assert steps[live.id] == live and StepId("work", "5000") not in steps and pages.statements == 0
    load(steps, wanted := [StepId("work", str(number)) for number in range(0, 5000, 9)])
    assert [steps[key].id for key in wanted] == wanted and pages.statements <= 5


def test_a_later_snapshot_writes_only_the_pages_that_have_changed(pages):
    steps = pages.saved(HashTrieMap({step.id: step for step in map(ended, range(5000))}))
    before = len(pages.stored)
    assert len(pages.saved(steps.insert(StepId("work", "5000"), ended(5000)))) == 5001
    assert len(pages.stored) - before <= 2 * steps.tree.top.height


def test_a_fifo_keeps_its_order_when_its_first_member_is_passed_over(pages):
    fifo = Fifo()
    for number in range(1000):
        fifo = fifo.add(StepId("go", str(number)))
    fifo = pages.saved(fifo)
    for place in range(1, 998):
        fifo = fifo.remove(place)
    assert [member.path for member in fifo] == ["0", "998", "999"]
    assert (fifo.remove(0).first, len(fifo), bool(fifo.remove(0).remove(999).remove(998))) == (998, 3, False)


def test_a_policy_or_a_large_value_is_stored_once_and_an_integer_may_have_any_size(pages, graph):
    large, policies = random.randbytes(1000), [Policy(step="pay", receipt_schema="x" * 1000) for _ in range(20)]
    steps = {n: Step(StepId("pay"), policy, -(10**30), output=large) for n, policy in enumerate(policies)}
    state = RunState("run", graph, steps=HashTrieMap(steps))
    assert len(pages.codec.encode(state, pages)) < 3500
    assert pages.saved(state) == state and pages.saved(state).graph is graph


COLUMNS = {
    "equal scalars of different classes": [1, True, 1.0, 0, False, 0.0, None, "", b""] * 2,
    "integers of any size": [0, -(2**63), 2**64, 7, -(10**30)],
    "short and long bytes": [b"a", b"b" * 1000, b"", b"c" * 1000],
    "keys": [StepId("work", str(number), role="check") for number in range(5)] + [("work", str(n)) for n in range(5)],
    "tuples of different lengths": [(), (1,), (1, 2), (1, 2, 3), (1,) * 9],
    "sets": [HashTrieSet(), HashTrieSet([1]), HashTrieSet(), HashTrieSet(range(9))],
    "steps": [*map(ended, range(5)), Step(StepId("map"), CONTROL, 0, sessions=(1, 2))],
    "structs that have only defaults": [Fifo() for _ in range(5)],
}


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
def test_the_members_of_a_container_keep_their_values_and_classes(pages, values):
    for column in (values, values * 2, values[:1] * 5, [values, [*values]]):
        assert [*map(type, found := pages.saved(column))] == [*map(type, column)] and found == column


def test_containers_that_share_steps_still_share_them_when_loaded(pages):
    steps = [*map(ended, range(10))]
    first, second, last = pages.saved([steps[:8], steps[2:], steps[0]])
    assert [first, second] == [steps[:8], steps[2:]]
    assert first[2] is second[0] and first[0] is last


def test_the_layout_follows_every_annotation_of_the_state():
    assert {"Fifo", "Notice", "SessionEnded", "Quota", "Message"} <= {kind.__name__ for kind in layout().classes}
    assert "0x" not in layout().description  # an address would give each process a format of its own
