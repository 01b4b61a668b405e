from ledgerwork.core.events.chain import Head
from ledgerwork.core.replay import NOTHING, Replayed
from ledgerwork.projections import cache as caching


def of(events):
    return Replayed(object(), Head(events, b"hash"), 0)


def test_a_state_that_goes_unused_is_dropped_and_a_costly_one_later(monkeypatch):
    cache, now = caching.Cache(2**30), caching.time.monotonic()

    def kept_after(seconds):
        with monkeypatch.context() as patch:
            patch.setattr(caching.time, "monotonic", lambda: now + seconds)
            cache.put("busy", of(5))
        return [stream for stream in ("short", "long", "busy") if cache.get(stream) is not NOTHING]

    cache.put("short", of(5))
    cache.put("long", of(10_000))
    assert [kept_after(seconds) for seconds in (20, 60, 2000)] == [
        ["short", "long", "busy"],
        ["long", "busy"],
        ["busy"],
    ]


def test_the_least_recently_used_state_makes_room():
    cache = caching.Cache(15_000)
    for stream in ("a", "b", "a", "c"):
        cache.put(stream, of(10))
    assert [stream for stream in "abc" if cache.get(stream) is not NOTHING] == ["a", "c"]
