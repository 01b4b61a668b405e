"""A worker's own metrics. Only its coordinator counts, so a count is a plain addition, with no lock to take."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TypeVar

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ledgerwork.workers.runtime.committer import Committer
from ledgerwork.workers.runtime.slots import Slots
from ledgerwork.workers.telemetry.health import Health

# A step may be a lookup or an agent's whole session.
_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0)
_PREFIX = "ledgerwork_worker_"

K = TypeVar("K", bound=tuple[str, ...])


class Durations:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts, self.total = [0] * (len(_BOUNDS) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds

    def buckets(self) -> list[tuple[str, float]]:
        return list(zip([*map(str, _BOUNDS), "+Inf"], accumulate(self.counts), strict=True))


class Meter(Collector):
    def __init__(self, slots: Slots, committer: Committer, health: Health) -> None:
        self._slots, self._committer, self._health = slots, committer, health
        self.attempts = Counter[tuple[str, str, str]]()
        self.attempt_seconds = defaultdict[str, Durations](Durations)
        self.runs_ended = Counter[tuple[str, str]]()
        self.commit_seconds = Durations()
        self.leases_lost = self.late_reports = 0

    def collect(self) -> Iterator[Metric]:
        """Called on another thread, so it copies each table in one step before it walks it."""
        slots = self._slots
        yield GaugeMetricFamily(_PREFIX + "ready", "1 if it can take work.", int(not self._health.why_unready()))
        yield GaugeMetricFamily(_PREFIX + "slots", "The most steps that it runs at once.", slots.concurrency)
        yield GaugeMetricFamily(_PREFIX + "running_steps", "Steps that are running.", len(slots.running))
        yield GaugeMetricFamily(_PREFIX + "abandoned_steps", "Timed out, and still in their call.", slots.abandoned)
        yield GaugeMetricFamily(_PREFIX + "unsaved_reports", "Results that await a commit.", len(slots.finished))
        yield _counter("attempts", "Attempts whose end is on record.", ["step", "kind", "outcome"], self.attempts)
        ended = self.runs_ended
        yield _counter("runs_ended", "Runs that this worker brought to an end.", ["workflow", "status"], ended)
        yield CounterMetricFamily(_PREFIX + "leases_lost", "Expired leases that it took over.", self.leases_lost)
        yield CounterMetricFamily(_PREFIX + "late_reports", "Answers that came after a timeout.", self.late_reports)
        yield CounterMetricFamily(_PREFIX + "failed_commits", "Transactions that failed.", self._committer.failures)
        steps = HistogramMetricFamily(_PREFIX + "attempt_seconds", "From start to end, on record.", labels=["step"])
        for step, durations in self.attempt_seconds.copy().items():
            steps.add_metric([step], durations.buckets(), durations.total)
        yield steps
        commits = self.commit_seconds
        yield HistogramMetricFamily(_PREFIX + "commit_seconds", "Transactions.", commits.buckets(), commits.total)


def _counter(name: str, help: str, labels: list[str], counts: Mapping[K, int]) -> Metric:
    family = CounterMetricFamily(_PREFIX + name, help, labels=labels)
    for values, count in dict(counts).items():
        family.add_metric(values, count)
    return family
