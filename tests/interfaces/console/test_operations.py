import pytest

from support.waiting import PATIENCE


def test_a_queue_without_a_worker_says_so_on_both_pages(shop, client, ada):
    client.start_many("poster", [None] * 3)
    assert "imaging no worker 3" in ada.get("/queues").text
    workers = ada.get("/workers").text
    assert "worker-1 alive default" in workers
    assert ("1 with no worker" in workers, "Workers render 1 imaging no worker 3 3 0" in workers) == (True, True)


@pytest.mark.parametrize(("kind", "name"), [("queue", "default"), ("workflow", "archive")])
def test_a_pause_holds_new_runs_and_says_who_and_why(shop, client, ada, sign_in, kind, name):
    assert sign_in("vic", "viewer").get("/queues").buttons == ["Sign out"]
    page = ada.get("/queues").press(f"Pause the {kind}", note="The disk is full")
    assert (f"{name} paused by ada" in page.text, "The disk is full" in page.text) == (True, True)
    assert [(each.kind, each.name, each.paused_by) for each in client.pauses()] == [(kind, name, "ada")]
    run = client.start("archive", [1])
    assert "The disk is full" in ada.get(f"/runs/{run.id}").text
    assert page.press("Resume", name="nothing").status == 404
    assert "is resumed" in page.press("Resume").text
    assert run.result(PATIENCE)
