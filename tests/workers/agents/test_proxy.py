"""A sandbox reaches the hosts that it names, and no others. Every server here is the test's own, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ledgerwork import Sandbox
from support.agents import alone, script

# Each request is sent to the proxy, or with no proxy's method straight to the port. It gives the answers' last lines.
ASKS = """
import socket
from urllib.parse import urlsplit
proxy = urlsplit(os.environ["HTTPS_PROXY"])
def ask(port, request):
    try:
        with socket.create_connection(("127.0.0.1", port or proxy.port)) as connection:
            connection.sendall(request.encode())
            return connection.makefile().read().splitlines()[-1]
    except OSError as error:
        return type(error).__name__
answer("produced", output=[ask(*each) for each in task["input"]] + [proxy.password])
"""
GET = "GET /page HTTP/1.0\r\n\r\n"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.path} {self.headers['Proxy-Authorization']}".encode())

    do_CONNECT = do_GET


@pytest.fixture
def serve():
    servers = []

    def serve(address):
        servers.append(server := ThreadingHTTPServer((address, 0), Echo))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server.server_port

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def ask(app, harness):
    def ask(hosts, requests, **options):
        workflow = alone(app, app.agent("agent", script(ASKS), sandbox=Sandbox(hosts=hosts), **options))
        return harness(app).client.start(workflow, requests).result()

    return ask


def test_only_the_named_hosts_and_ports_are_reached(serve, ask):
    local, far, other = serve("127.0.0.1"), serve("127.0.0.2"), serve("127.0.0.1")
    expected = [
        (local, GET, "/page None"),
        (other, GET, "ConnectionRefusedError"),
        (None, f"GET http://127.0.0.2:{far}/page?a=1 HTTP/1.0\r\n\r\n", "/page?a=1 None"),
        (None, f"CONNECT 127.0.0.2:{far} HTTP/1.1\r\n\r\n{GET}", "/page None"),
        (None, f"CONNECT 127.0.0.1:{far} HTTP/1.1\r\n\r\n", f"The sandbox may not reach 127.0.0.1:{far}."),
        (None, f"CONNECT 127.0.0.1:{other} HTTP/1.1\r\n\r\n", "127.0.0.1 is not a public address"),
        (None, "hello\r\n\r\n", "That is not a request"),
    ]
    answers = ask([f"localhost:{local}", f"127.0.0.2:{far}", f"*:{other}"], [[*each[:2]] for each in expected])
    assert [answer[: len(each[2])] for answer, each in zip(answers, expected, strict=False)] == [
        each[2] for each in expected
    ]


def test_the_workers_own_proxy_is_used_and_its_password_stays_outside(serve, ask):
    outer = {"HTTPS_PROXY": f"http://ada:secret@127.0.0.1:{serve('127.0.0.1')}"}
    answers = ask(["127.0.0.2"], [[None, "CONNECT 127.0.0.2:443 HTTP/1.1\r\n\r\n"]], env=outer)
    assert answers == ["127.0.0.2:443 Basic YWRhOnNlY3JldA==", None]
