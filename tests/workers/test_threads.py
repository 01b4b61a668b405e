"""The pool that runs sync steps and sync durable functions."""

import threading

from ledgerwork.workers.execution.threads import Threads
from support.waiting import PATIENCE


def test_calls_share_a_thread_when_the_system_has_none_to_spare(monkeypatch):
    start, asked, pool = threading.Thread.start, [], Threads()

    def grant_only_the_first(thread):
        asked.append(thread)
        if len(asked) > 1:
            raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", grant_only_the_first)
    calls = [pool.submit(threading.current_thread) for _ in range(3)]
    start(asked[0])
    assert [call.result(PATIENCE) for call in calls] == [asked[0]] * 3
    assert len(asked) > 1
    pool.shutdown()
