import subprocess
import sys

import pytest

ENDS_TWICE = """
from ledgerwork.core.events.chain import seal
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.runs import RunStarted, RunSucceeded
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.replay import NOTHING, replay

graph, records, head = Graph(name="empty", nodes=()), [], NOTHING.head
for fact in (RunStarted(graph.name, graph.digest), RunSucceeded(), RunSucceeded()):
    records.append(seal("run/r", head, Event(fact, 1, "ada"), b""))
    head = records[-1].head
found = replay("run/r", records, lambda digest: graph)
print(found.head.seq, found.error)
"""


@pytest.mark.parametrize("flags", [[], ["-O"]])
def test_an_impossible_history_is_refused_with_or_without_assertions(flags):
    said = subprocess.check_output([sys.executable, *flags, "-c", ENDS_TWICE], text=True)
    assert said.startswith("2 ")
    assert "ImpossibleEvent in _finished (a run has one ending)" in said
