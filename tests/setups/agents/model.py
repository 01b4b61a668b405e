"""A scripted model on loopback, which speaks Anthropic's Messages API and OpenAI's Responses API.

Each request gets the next turn of the script. A turn may also be a function, which takes the request and gives a turn.
"""

import json
import ssl
import subprocess
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 10_000, 1_000  # of every answer


@dataclass
class Say:
    text: str


@dataclass
class Use:
    tool: str
    arguments: dict
    namespace: str | None = None


@dataclass
class Shell:
    command: str
    options: dict = field(default_factory=dict)


@dataclass
class Verdict:
    output: object = None
    verdict: str = "produced"
    fail_reason: str | None = None
    note: str | None = None
    target_node: str | None = None


@dataclass
class Refuse:
    status: int
    kind: str = "api_error"
    message: str = "The script says no."


@dataclass
class HangUp:
    """The connection is closed with no answer."""


@dataclass
class BreakOff:
    """The answer ends after its first event."""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def body_text(self):
        return json.dumps(self.body)


class Model:
    def __init__(self, address="127.0.0.1", authority=None):
        """With `authority`, it speaks TLS, and writes the certificate that vouches for it to that file."""
        self.script, self.requests = [], []
        self._server = ThreadingHTTPServer((address, 0), _Handler)
        self._server.model = self
        self.url = f"{'https' if authority else 'http'}://{address}:{self._server.server_port}"
        if authority:
            self._server.socket = _tls(address, authority).wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        self.requests.append(request)
        turn = self.script.pop(0) if self.script else Say("There is nothing more to say.")
        return turn(request) if callable(turn) else turn

    def heard(self):
        """The conversation in the last request, as text."""
        body = self.requests[-1].body
        return json.dumps(body.get("messages") or body["input"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        turn, is_openai = self.server.model.answer(request), self.path.endswith("/responses")
        if isinstance(turn, Refuse):
            error = {"type": turn.kind, "code": turn.kind, "message": turn.message}
            self._send(turn.status, "application/json", json.dumps({"type": "error", "error": error}))
        elif not isinstance(turn, HangUp):
            turn, most = (Say(""), 1) if isinstance(turn, BreakOff) else (turn, None)
            events = [*(_responses(turn) if is_openai else _messages(turn, body.get("model", "claude-opus-5-6")))][
                :most
            ]
            lines = (f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events)
            self._send(200, "text/event-stream", "".join(lines))

    def _send(self, status, kind, text):
        with suppress(ConnectionError):  # the program has been stopped
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _tls(address, authority):
    key, certificate, top_key = (authority.with_name(name) for name in ("key.pem", "certificate.pem", "top-key.pem"))
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"]
    signed = ["-CA", authority, "-CAkey", top_key, "-addext", f"subjectAltName=IP:{address}"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    for more in (
        ["-subj", "/CN=top", "-keyout", top_key, "-out", authority],
        ["-subj", "/CN=model", "-keyout", key, "-out", certificate, *signed],
    ):
        subprocess.run([*make, *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _messages(turn, model):
    if isinstance(turn, Verdict):
        turn = Use("StructuredOutput", vars(turn))
    elif isinstance(turn, Shell):
        turn = Use("Bash", {"command": turn.command, **turn.options})
    if isinstance(turn, Say):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn.text}, "end_turn"
    else:
        block, stop = {"type": "tool_use", "id": _id("toolu"), "name": turn.tool, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "content": []}
    yield "message_start", {"message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def _responses(turn):
    if isinstance(turn, Verdict):
        turn = Say(json.dumps(vars(turn)))
    elif isinstance(turn, Shell):
        turn = Use("exec_command", {"cmd": turn.command, **turn.options})
    if isinstance(turn, Say):
        content = [{"type": "output_text", "text": turn.text}]
        item = {"type": "message", "id": _id("msg"), "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": _id("call"), "name": turn.tool}
        item |= {"arguments": json.dumps(turn.arguments)} | ({"namespace": turn.namespace} if turn.namespace else {})
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    response = {"id": _id("resp")}
    yield "response.created", {"response": response}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": response | {"usage": usage}}
