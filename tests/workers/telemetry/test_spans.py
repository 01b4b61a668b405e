"""One trace runs from `start` through every attempt, and nothing is stored unless someone is tracing."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ledgerwork import AsyncClient, IdConflict
from ledgerwork.workers.runtime.registration import register
from support.apps.watched import app as watched
from support.fleet import Workload
from support.paths import SUPPORT
from support.waiting import PATIENCE, reaches, until
from support.web import Web

APP = "support.apps.watched:app"
PROTOCOL, TRACES_PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"


@pytest.fixture
def provide(monkeypatch):
    """Sets this process's provider for one test, and gives a function that lists the spans that have ended."""

    def provide(**options):
        provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
        return exporter.get_finished_spans

    return provide


@pytest.fixture
def collector():
    """An OTLP endpoint on loopback: the variables that lead to it, and the spans that it has received."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(
                s for resource in request.resource_spans for scope in resource.scope_spans for s in scope.spans
            )
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}, spans
        server.shutdown()


@pytest.fixture
def grpc_collector(collector):
    """The same, at an endpoint that speaks only gRPC."""
    variables, spans = collector
    command = [sys.executable, SUPPORT / "programs" / "grpc_collector.py", variables["OTEL_EXPORTER_OTLP_ENDPOINT"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        endpoint = f"http://127.0.0.1:{int(process.stdout.readline())}"
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}, spans


def called_with(tracestate):
    """The span of a request that came with that header."""
    headers = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": tracestate}
    return trace.get_tracer("web").start_as_current_span("request", TraceContextTextMapPropagator().extract(headers))


def stored_traces(site):
    return [row[0] for row in site.sql("SELECT data->>'trace' FROM events WHERE type = 'run.started'")]


def test_a_trace_runs_from_the_caller_through_retries_and_children_to_a_steps_own_spans(site, provide):
    ended = provide()
    worker = site.worker(watched)

    async def request():
        async with AsyncClient(site.url, schema=site.schema) as client:
            with trace.get_tracer("web").start_as_current_span("request"):
                run = await client.start("parent", id="r")
            await run.result(PATIENCE)

    asyncio.run(request())
    site.stop(worker)
    names = {span.context.span_id: span.name for span in ended()}
    assert len({span.context.trace_id for span in ended()}) == 1
    assert sorted((span.name, span.parent and names[span.parent.span_id]) for span in ended()) == [
        ("own span", "run fetch"),
        ("request", None),
        ("run fetch", "start parent"),
        ("run flaky", "start parent"),
        ("run flaky", "start parent"),
        ("start parent", "request"),
    ]
    failed, succeeded, of_child = (span for span in ended() if span.name.startswith("run "))
    assert (failed.status.is_ok, failed.attributes["error.type"], succeeded.status.is_ok) == (False, "ValueError", True)
    assert (succeeded.attributes["ledgerwork.attempt.number"], of_child.attributes["ledgerwork.parent.id"]) == (2, "r")
    assert not any("Wilhelmina" in span.to_json() for span in ended())  # ids and times can hold any digits


def test_only_a_start_that_happened_has_a_span_and_each_of_many_has_its_own_trace(site, client, provide):
    ended, quick = provide(), Workload().quick
    site.migrate()
    client.start_many(quick, [1, 2], ids=["m", "n"])
    client.start(quick, 1, id="m")
    with pytest.raises(IdConflict):
        client.start_many(quick, [0, 0], ids=["a", "m"])
    with site.connect(autocommit=False) as connection:
        client.start(quick, 3, id="o", connection=connection)
    assert [span.attributes["ledgerwork.run.id"] for span in ended()] == ["m", "n", "o"]
    assert len({span.context.trace_id for span in ended()}) == 3


def test_a_request_joins_its_callers_trace_and_no_span_holds_a_query(site, client, provide):
    ended, caller = provide(), "0af7651916cd43dd8448eb211c80319c"
    with closing(Web(site)) as web:
        site.stop(site.worker(Workload().app))
        http, headers = web.http("otto", "operator"), {"traceparent": f"00-{caller}-b7ad6b7169203331-01"}
        headers["tracestate"] = "rojo=1"
        assert http.post("/api/v1/runs", json={"workflow": "quick", "input": 2}, headers=headers).is_success
        assert http.get("/api/v1/runs", params={"work_id": "Wilhelmina"}).status_code == 422
        http.get("/sign-in", params={"code": "Wilhelmina"})
    [start] = [span.context for span in ended() if span.name == "start quick"]
    assert (start.trace_id, start.trace_state.to_header()) == (int(caller, 16), "rojo=1")
    assert not any("Wilhelmina" in span.to_json() for span in ended())


def test_an_attempt_that_times_out_has_one_span(site, client, app, provide):
    ended, gate = provide(), threading.Event()
    slow = app.step(lambda: gate.wait(PATIENCE), name="slow", timeout="10ms")
    app.workflow(lambda flow: flow.step(slow), name="slow")
    worker = site.worker(app)
    reaches(run := client.start("slow"), "failed")
    gate.set()
    until(lambda: run.attempts()[0].late_outcome)
    site.stop(worker)
    assert [span.attributes.get("ledgerwork.attempt.outcome") for span in ended()] == [None, "timed_out"]


def test_workers_follow_the_callers_choice_not_to_sample(site, client, provide):
    ended = provide()
    worker = site.worker(watched)
    provide(sampler=sampling.ALWAYS_OFF)
    client.start("child").result(PATIENCE)
    site.stop(worker)
    assert ended() == ()


def test_without_a_provider_nothing_is_stored_and_nothing_is_imported(site, client):
    code = "import sys; from ledgerwork import App; app = App()\n"
    code += "look = app.step(lambda: [m for m in sys.modules if 'opentelemetry' in m], name='look')\n"
    (site.folder / "plain.py").write_text(code + "app.workflow(lambda flow: flow.step(look), name='look')")
    site.spawn("plain:app")
    assert (client.start("look").result(PATIENCE), stored_traces(site)) == ([], [None])


def test_the_commands_export_by_otlp_and_a_killed_workers_attempt_is_in_the_trace(site, client, collector):
    variables, spans = collector
    victim = site.spawn(APP, "--lease", "1s", name="victim")
    assert site.cli("start", "crashing", "--id", "r", env=site.environment() | variables).returncode == 0
    victim.wait(PATIENCE)
    heir = site.spawn(APP, "--log-format", "json", name="heir", env=variables)
    client.run("r").result(PATIENCE)
    client.start("child").result(PATIENCE)
    heir.terminate()
    heir.wait(PATIENCE)

    start, lost, second, *untraced = spans
    facts = [{a.key: a.value.string_value for a in span.attributes} for span in (lost, second)]
    assert [(f["ledgerwork.worker"], f["ledgerwork.attempt.outcome"]) for f in facts] == [
        ("victim", "lost"),
        ("heir", "succeeded"),
    ]
    assert {(span.trace_id, span.parent_span_id) for span in (lost, second)} == {(start.trace_id, start.span_id)}
    [logged] = [line for line in map(json.loads, heir.log.read_text().splitlines()) if line["logger"] == "shop"]
    [fetch] = [span for span in untraced if span.name == "run fetch"]
    assert (logged["trace_id"], logged["span_id"], fetch.parent_span_id) == (
        fetch.trace_id.hex(),
        fetch.span_id.hex(),
        b"",
    )


def test_the_callers_tracestate_reaches_every_attempt_and_what_a_childs_step_traces(site, client, provide):
    ended = provide()
    worker = site.worker(watched)
    with called_with("ot=th:8,rojo=00f067aa0ba902b7"):
        run = client.start("parent")
    run.result(PATIENCE)
    site.stop(worker)
    assert {"run flaky", "run fetch", "own span"} < {span.name for span in ended()}
    assert {span.context.trace_state.to_header() for span in ended()} == {"ot=th:8,rojo=00f067aa0ba902b7"}


def test_a_long_tracestate_loses_its_long_entries_and_then_its_last(site, client, provide):
    provide()
    short = [f"{key}={'x' * 100}" for key in "abcde"]
    with called_with(",".join([f"long={'x' * 200}", *short])):
        client.start(Workload().quick, 1)
    assert site.sql("SELECT data->>'trace_state' FROM events WHERE type = 'run.started'") == [(",".join(short[:4]),)]


def test_a_worker_exports_by_grpc_when_that_is_the_protocol(site, client, grpc_collector, provide):
    variables, spans = grpc_collector
    provide()
    worker = site.spawn(APP, env=variables | {PROTOCOL: "grpc"})
    with called_with("rojo=1"):
        client.start("child").result(PATIENCE)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert [(span.name, span.trace_state) for span in spans] == [("own span", "rojo=1"), ("run fetch", "rojo=1")]


@pytest.mark.parametrize(
    ("chosen", "endpoint", "warning"),
    [
        ({PROTOCOL: "http/protobuf", TRACES_PROTOCOL: "gRPC"}, "grpc_collector", ""),
        ({PROTOCOL: "grpc", TRACES_PROTOCOL: "http/protobuf"}, "collector", ""),
        ({PROTOCOL: "grpc", TRACES_PROTOCOL: ""}, "grpc_collector", ""),
        ({PROTOCOL: "grpc", TRACES_PROTOCOL: "http/json"}, "collector", "Traces go by http/protobuf"),
        ({PROTOCOL: "thrift"}, "collector", f"{PROTOCOL}='thrift' is ignored"),
    ],
)
def test_the_protocol_is_chosen_as_the_specification_says(site, request, chosen, endpoint, warning):
    variables, spans = request.getfixturevalue(endpoint)
    register(site.engine, watched, take_back=True)
    done = site.cli("start", "child", env=site.environment() | variables | chosen)
    assert (done.returncode, [span.name for span in spans]) == (0, ["start child"]), done.stderr
    assert warning in done.stderr if warning else "OTEL" not in done.stderr
