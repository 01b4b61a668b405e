"""The metrics and health checks of several worker processes, for their parent to serve on one port."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from ledgerwork.ops.process_link import Topic
from ledgerwork.ops.process_manager import ProcessManager

_LABEL = "worker_process"
# Half of Prometheus's default timeout, so that one frozen process does not cost the others' series.
_ANSWER_SECONDS = 5.0


def snapshot() -> list[tuple[str, str, str, str, list[Sample]]]:
    """This process's metrics, with no class of the app's in them."""
    return [(each.name, each.documentation, each.type, each.unit, each.samples) for each in REGISTRY.collect()]


class ProcessMonitor(Collector):
    def __init__(self, manager: ProcessManager, count: int) -> None:
        self._manager, self._count = manager, count

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for number, found in self._ask(Topic.METRICS, None).items():
            for name, documentation, type, unit, samples in found or ():
                family = families.setdefault(name, Metric(name, documentation, type, unit))
                family.samples += [each._replace(labels=each.labels | {_LABEL: str(number)}) for each in samples]
        yield from families.values()

    def why_dead(self) -> str | None:
        """A process that is being replaced is no reason to restart the others, which may hold results."""
        return _by_process(self._ask(Topic.WHY_DEAD, "It does not answer."))

    def why_unready(self) -> str | None:
        if self._manager.stopping:
            return "It is stopping."
        absent = dict.fromkeys(range(1, self._count + 1), "It is starting.")
        return _by_process(absent | self._ask(Topic.WHY_UNREADY, "It does not answer."))

    def _ask(self, topic: Topic, silence: object) -> dict[int, Any]:
        """The answer of each process that runs a worker, by its number. It is `silence` if none comes in time."""
        running = [child for child in self._manager.children if child.has_said(Topic.RUNNING)]
        asked = {child: child.link.ask(topic) for child in running if child.process.returncode is None}
        deadline, answers = time.monotonic() + _ANSWER_SECONDS, {}
        for child, answer in asked.items():
            wait([answer, child.link[Topic.CLOSED]], max(deadline - time.monotonic(), 0), FIRST_COMPLETED)
            if not child.has_said(Topic.CLOSED):
                answers[child.number] = answer.result() if answer.done() else silence
        return answers


def _by_process(problems: dict[int, str | None]) -> str | None:
    return "\n".join(f"Process {number}: {problem}" for number, problem in problems.items() if problem) or None
