"""Setting up a command's logs and traces, where the app has not done that itself."""

import logging
import os
from enum import StrEnum
from functools import cache
from typing import Annotated

import typer

from ledgerwork.ops.cli import output

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
# At `info` one narrates its own set-up, and the other prints URLs, which may hold secrets.
_TALKATIVE = ("alembic", "httpx")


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


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        from_a_step = {"run_id", "node"} <= fields.keys() and not record.name.startswith("ledgerwork.")
        place = f"[{fields['run_id']} {fields['node']}] " if from_a_step else ""
        return output.printable(f"{self.formatTime(record)} {record.levelname} {place}{record.message}")

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(output.printable, super().format(record).split("\n")))  # with its traceback


def set_up_logs(format: Format = Format.text, level: Level | None = None, **constant: str) -> None:
    """An app that has set logging up keeps its handlers and its level, unless a format or level is asked for."""
    from ledgerwork.workers.observing.logs import JsonFormatter, add_step_fields

    root, ours = logging.getLogger(), logging.getLogger("ledgerwork")
    if untouched := not root.handlers:
        root.addHandler(logging.StreamHandler())
        root.handlers[0].setFormatter(_TextFormatter())
    if level or (untouched and root.level == logging.WARNING):
        root.setLevel((level or Level.info).upper())
        for library in map(logging.getLogger, _TALKATIVE):
            library.setLevel(library.level or max(root.level, logging.WARNING))
    elif not ours.level:
        ours.setLevel(logging.INFO)
    if format is Format.json:
        logging.captureWarnings(True)
        terminals = [handler for handler in root.handlers if type(handler) is logging.StreamHandler]
        for terminal in terminals or [logging.StreamHandler()]:
            terminal.setFormatter(JsonFormatter(**constant))
            root.addHandler(terminal)
    for handler in root.handlers:
        handler.addFilter(add_step_fields)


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
