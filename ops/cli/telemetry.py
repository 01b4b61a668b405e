"""Setting up a command's logs and traces, where the app has not done that itself."""

import logging
import os
from enum import StrEnum
from functools import cache
from typing import Annotated

import typer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Format(StrEnum):
    text = "text"
    json = "json"


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


LogFormat = Annotated[Format, typer.Option(envvar="LEDGERWORK_LOG_FORMAT", help="With json, a line is an object.")]
LogLevel = Annotated[
    Level | None,
    typer.Option(envvar="LEDGERWORK_LOG_LEVEL", help="For our lines and your steps'. Default: info."),
]


def set_up_logs(format: Format = Format.text, level: Level | None = None, **constant: str) -> None:
    from ledgerwork.ops.cli import log_setup

    log_setup.set_up(format is Format.json, level and level.upper(), constant)


@cache
def set_up_traces() -> None:
    """Export by OTLP over HTTP, if OpenTelemetry's own variables say where to and no provider has been set."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    from ledgerwork.engine.tracing import find_tracer

    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:  # the variable may be set for a whole cluster, so this stops nothing
        logging.getLogger("ledgerwork").warning("No traces are exported: the extra `otel` is not installed.")
        return
    if not find_tracer():
        named = Resource.create({"service.name": "ledgerwork"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=named)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
