"""Send 200 clicks at once to `ledgerwork serve`, while Slack's API hangs and no worker runs.

Each is for another run, and has a connection of its own. The time of each counts from the moment that the first
was sent. Exits with 1 unless all are answered with 200 within Slack's 3 seconds, and are on record.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from harness import scalar
from slack_sdk.signature import SignatureVerifier

from ledgerwork.core.events.runs import StepId
from ledgerwork.ops.local_database import Cluster
from ledgerwork.workers.channels.buttons import Button, encode
from ledgerwork.workers.channels.slack.cards import ACTIONS

CLICKS, LIMIT_SECONDS, SECRET = 200, 3.0, "only-for-this-benchmark"


def click(number: int) -> bytes:
    value = encode(Button("approve", f"run-{number}", about=StepId("approval"), digest="sha256:" + "0" * 64))
    button = {"action_id": ACTIONS["approve"], "value": value}
    payload = {
        "type": "block_actions",
        "team": {"id": "T0"},
        "user": {"id": f"U{number}"},
        "channel": {"id": "C0RUNS"},
        "container": {"message_ts": f"1.{number:06}"},
        "message": {"text": "Slack sends the whole card back. " * 100, "blocks": [{"elements": [button]}]},
        "actions": [button | {"action_ts": f"2.{number:06}"}],
    }
    body, now = urlencode({"payload": json.dumps(payload)}), str(int(time.time()))
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body)
    head = f"Host: 127.0.0.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
    signing = f"X-Slack-Request-Timestamp: {now}\r\nX-Slack-Signature: {signature}\r\n"
    return f"POST /slack/interactivity HTTP/1.1\r\n{head}{signing}\r\n{body}".encode()


async def burst(port: int, requests: list[bytes]) -> list[tuple[int, float]]:
    began = time.perf_counter()

    async def send(request: bytes) -> tuple[int, float]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        answer = await reader.read()
        writer.close()
        return int(answer.split()[1]), time.perf_counter() - began

    return await asyncio.gather(*map(send, requests))


def main() -> int:
    with ExitStack() as stack:
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(cluster.stop, "immediate")
        url, _ = cluster.start()
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # it takes calls, and never answers
        api = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        settings = {"SLACK_SIGNING_SECRET": SECRET, "SLACK_BOT_TOKEN": "xoxb-none", "SLACK_API_URL": api}
        settings |= {"LEDGERWORK_DATABASE_URL": url, "LEDGERWORK_SCHEMA": "ledgerwork"}
        command = [sys.executable, "-m", "ledgerwork", "serve", "--port", "0"]
        server = stack.enter_context(
            subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True)
        )
        stack.callback(server.terminate)
        port = next(int(found[1]) for line in server.stderr if (found := re.search(r"http://127.0.0.1:(\d+)", line)))
        answers = asyncio.run(burst(port, [click(number) for number in range(CLICKS)]))
        server.terminate()
        server.communicate()
        recorded = scalar(url, "SELECT count(*) FROM ledgerwork.channel_facts WHERE state = 'acknowledged'")
    times = [seconds for status, seconds in answers if status == 200]
    print(f"{CLICKS} clicks at once: {len(times)} answered with 200, and {recorded} on record as acknowledged")
    if times:
        print(f"  median {median(times):.2f} s, slowest {max(times):.2f} s (at most {LIMIT_SECONDS:g})")
    return int(not len(times) == recorded == CLICKS or max(times) > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
