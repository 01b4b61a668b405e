"""The measures of each channel, as gauges. A channel with nothing to measure has no sample."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from ledgerwork.projections.read import channel_metrics
from ledgerwork.store.connections.session import Session

_PERCENTILES = [f"{quantile * 100:g}" for quantile in channel_metrics.QUANTILES]


def measure(session: Session) -> Iterator[Metric]:
    rows = channel_metrics.measures(session)

    def gauge(name: str, help: str) -> Metric:
        return _family(name, help, {(row.channel,): getattr(row, name) for row in rows})

    def percentiles(name: str, help: str) -> Metric:
        """Prometheus reserves the label `quantile` for summaries, and these are gauges."""
        found = {(r.channel, p): v for r in rows for p, v in zip(_PERCENTILES, getattr(r, name) or (), strict=False)}
        return _family(name, help, found, "percentile")

    yield percentiles("acknowledge_seconds", "From a request's arrival to our answer, in the last hour.")
    yield gauge("unacknowledged", "Requests of the last hour that were answered late, or perhaps never.")
    yield percentiles("first_progress_seconds", "From the start to the first stage, for runs of the last hour.")
    yield gauge("longest_silence_seconds", "The longest gap between messages, for runs of the last hour.")
    yield gauge("stages_delivered_ratio", "The share of the last hour's stages that reached the thread.")
    repeats = {(row.channel, of): getattr(row, f"repeated_{of}s") for of in ("request", "stage") for row in rows}
    yield _family("repeats_dropped", "Requests and stages of the last hour that came again.", repeats, "of")
    yield gauge("results_undelivered", "Runs whose result has not reached the thread.")
    yield gauge("cards_left_open", "Cards that may have buttons which do nothing.")


def _family(name: str, help: str, samples: Mapping[Any, float | None], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"ledgerwork_channel_{name}", help, labels=["channel", *labels])
    for values, sample in samples.items():
        if sample is not None:
            family.add_metric(values, sample)
    return family
