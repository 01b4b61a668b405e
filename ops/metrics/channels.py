"""The measures of each channel, as gauges. A channel with nothing to measure has no sample."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from ledgerwork.projections.read import channel_metrics
from ledgerwork.store.connections.session import Session


def measure(session: Session) -> Iterator[Metric]:
    answers, stages = channel_metrics.acknowledgements(session), channel_metrics.stages(session)
    waits, unfinished = channel_metrics.waits(session), channel_metrics.unfinished(session)
    yield _percentiles("acknowledge_seconds", "From a request's arrival to our answer, in the last hour.", answers)
    yield _gauge("unacknowledged", "Requests of the last hour that were answered late, or perhaps never.", answers, 2)
    yield _percentiles("first_progress_seconds", "From the start to the first stage, for runs of the last hour.", waits)
    yield _gauge("longest_silence_seconds", "The longest gap between messages, for runs of the last hour.", waits, 2)
    yield _gauge("stages_delivered_ratio", "The share of the last hour's stages that reached the thread.", stages, 1)
    repeats = _family("repeats_dropped", "Requests and stages of the last hour that came again.", "of")
    for kind, rows in (("request", answers), ("stage", stages)):
        for row in rows:
            repeats.add_metric([row[0], kind], row[-1])
    yield repeats
    seen = {row[0]: (row[0], 0, 0) for row in (*answers, *waits)} | {row[0]: row for row in unfinished}
    yield _gauge("results_undelivered", "Runs whose result has not reached the thread.", [*seen.values()], 1)
    yield _gauge("cards_left_open", "Cards that may have buttons which do nothing.", [*seen.values()], 2)


def _family(name: str, help: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"ledgerwork_channel_{name}", help, labels=["channel", *labels])


def _gauge(name: str, help: str, rows: channel_metrics.Rows, column: int) -> Metric:
    family = _family(name, help)
    for row in rows:
        if row[column] is not None:
            family.add_metric([row[0]], row[column])
    return family


def _percentiles(name: str, help: str, rows: channel_metrics.Rows) -> Metric:
    """Prometheus reserves the label `quantile` for summaries, and these are gauges."""
    family = _family(name, help, "percentile")
    for row in rows:
        values: Sequence[float] = row[1] or ()
        for quantile, value in zip(channel_metrics.QUANTILES, values, strict=False):
            family.add_metric([row[0], f"{quantile * 100:g}"], value)
    return family
