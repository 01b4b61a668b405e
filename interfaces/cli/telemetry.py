"""Sets up a command's logs and traces, unless the app has done that itself."""

import logging
import os
from enum import StrEnum
from functools import cache
from importlib import import_module
from typing import Annotated

import typer

from ledgerwork.engine.tracing import find_tracer
from ledgerwork.interfaces.cli import log_setup

_log = logging.getLogger("ledgerwork")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")  # the first overrides the second
_DEFAULT_PROTOCOL = "http/protobuf"
_EXPORTERS = {
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
}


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
    Level | None, typer.Option(envvar="LEDGERWORK_LOG_LEVEL", help="For our lines and your steps'. Default: info.")
]


def set_up_logs(format: Format = Format.text, level: Level | None = None, **constant: str) -> None:
    log_setup.set_up(format is Format.json, level and level.upper(), constant)


@cache
def set_up_traces() -> None:
    """Export by OTLP, if OpenTelemetry's own variables say where to and no provider has been set."""
    if not any(map(os.environ.get, _ENDPOINTS)) or _choice("OTEL_TRACES_EXPORTER") == "none" or find_tracer():
        return
    try:  # these come with the extra `otel`
        from opentelemetry import trace
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        exporters = import_module(_EXPORTERS[_protocol()])
    except ImportError as error:  # the variable may be set for a whole cluster, so this stops nothing
        _log.warning("No traces are exported, since %s is missing. Install the extra `otel`.", error.name)
        return
    named = Resource.create({"service.name": "ledgerwork"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=named)
    provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _protocol() -> str:
    """An unknown value is ignored with a warning, as OpenTelemetry's specification requires."""
    for variable in _PROTOCOLS:
        chosen = _choice(variable)
        if chosen in _EXPORTERS:
            return chosen
        if chosen == "http/json":  # which is optional, and has the same endpoint
            _log.warning("%s is http/json, which we do not send. Traces go by %s.", variable, _DEFAULT_PROTOCOL)
            break
        if chosen:
            _log.warning("%s=%r is ignored. Set it to %s.", variable, chosen, " or ".join(_EXPORTERS))
    return _DEFAULT_PROTOCOL


def _choice(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
