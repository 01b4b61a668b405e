"""A scripted model on loopback, which speaks OpenAI's Responses API.

The user's last message is the script: a JSON list of turns, each a list of `[tool, arguments]`. The model makes those
calls, and then answers with the JSON list of what the tools have told it.
"""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


def script(*turns):
    """A turn is one call, as a tuple, or a list of calls that are made together."""
    return json.dumps([turn if isinstance(turn, list) else [turn] for turn in turns])


def follow_script(items):
    """Returns the calls to make, or the text to answer with."""
    start = max(at for at, item in enumerate(items) if item.get("role") == "user")
    told = [item["output"] for item in items[start:] if item.get("type") == "function_call_output"]
    made = 0
    for turn in json.loads(text_of(items[start])):
        if made >= len(told):
            return turn
        made += len(turn)
    return json.dumps(told, ensure_ascii=False)


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class ModelServer:
    def __init__(self, reply=follow_script):
        self.reply, self.answered, self.refused = reply, [], 0
        self.faults = deque()  # for the next requests: a status and headers, or "cut" or "failed" for a stream
        self.between_words = lambda word: None
        self.keeps_connections = self.reports_usage = True
        self._ids = count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"model": self}))
        self._server.handle_error = lambda *_: None  # a worker that is killed hangs up
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def response(self, request):
        items = request["input"]
        said = self.reply([{"role": "user", "content": items}] if isinstance(items, str) else items)
        if isinstance(said, str):
            content = [{"type": "output_text", "text": said, "annotations": []}]
            output = [{"type": "message", "id": f"msg_{next(self._ids)}", "role": "assistant", "content": content}]
        else:
            output = [each if isinstance(each, dict) else self._call(*each) for each in said]
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 1100}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        fixed = {"object": "response", "created_at": 1.8e9, "parallel_tool_calls": True, "tool_choice": "auto"}
        output = [item | {"status": "completed"} for item in output]
        own = {"id": f"resp_{next(self._ids)}", "model": request["model"], "output": output}
        own["usage"] = usage if self.reports_usage else None
        return fixed | own | {"status": "completed", "tools": []}

    def _call(self, name, arguments):
        number, text = next(self._ids), arguments if isinstance(arguments, str) else json.dumps(arguments)
        return {
            "type": "function_call",
            "id": f"fc_{number}",
            "call_id": f"call_{number}",
            "name": name,
            "arguments": text,
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        model, request = self.model, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = model.faults.popleft() if model.faults else None
        if isinstance(fault, tuple):
            model.refused += 1
            self._send(fault[0], {"error": {"message": "Not now.", "type": "error", "code": None}}, fault[1])
        elif request.get("stream"):
            self._stream(request, model.response(request), fault)
        else:
            response = model.response(request)
            model.answered.append(request)
            self._send(200, response, {})

    def _send(self, status, body, headers):
        data = json.dumps(body).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | ({} if self.model.keeps_connections else {"Connection": "close"})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, request, response, fault):
        numbers = count()

        def send(kind, **fields):
            event = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
            data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        send("created", response=response | {"status": "in_progress", "output": [], "usage": None})
        for index, item in enumerate(response["output"]):
            is_text = item["type"] == "message"
            send("output_item.added", output_index=index, item=item | ({"content": []} if is_text else {}))
            text = item["content"][0]["text"] if is_text else ""
            for at, word in enumerate(text.split(" ") if text else ()):
                place = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
                send("output_text.delta", delta=" " * bool(at) + word, **place)
                self.model.between_words(word)
                if fault == "failed":
                    error = {"code": "server_error", "message": "Something broke."}
                    send("failed", response=response | {"status": "failed", "output": [], "error": error})
                    self.wfile.write(b"0\r\n\r\n")
                    return
                if fault == "cut":
                    self.close_connection = True
                    return
            send("output_item.done", output_index=index, item=item)
        self.model.answered.append(request)
        send("completed", response=response)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
