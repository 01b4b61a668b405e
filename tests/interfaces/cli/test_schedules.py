import asyncio
import json

from ledgerwork import AsyncClient

APP = """
from ledgerwork import App
app = App()
app.workflow(lambda flow: flow.input, name="report")
"""


def test_preview_needs_no_database(site, cli, refusal):
    nowhere = {"env": {key: value for key, value in site.environment().items() if not key.startswith("LEDGERWORK")}}
    arguments = ["0 0 * * *", "--timezone", "America/New_York", "--from", "2026-03-08", "--count", 3, "--json"]
    times = json.loads(cli("schedule", "preview", *arguments, **nowhere).stdout)
    assert times == ["2026-03-08T00:00:00-05:00", "2026-03-09T00:00:00-04:00", "2026-03-10T00:00:00-04:00"]
    assert not (site.folder / ".ledgerwork").exists()
    assert "never fires" in refusal("schedule", "preview", "0 0 30 2 *")
    assert "no time zone" in refusal("schedule", "preview", "@daily", "--timezone", "Mars/Olympus")
    assert "--from='noon' is not a time" in refusal("schedule", "preview", "@daily", "--from", "noon")


def test_a_schedule_is_registered_paused_backfilled_and_removed(site, cli, report, refusal):
    site.migrate()
    (site.folder / "new.py").write_text(APP + 'app.schedule("report", "0 9 1 1 *", "Europe/Berlin")')
    (site.folder / "newer.py").write_text(APP)
    assert report("register", "new:app")["schedules"] == [{"name": "report", "state": "active"}]
    assert cli("schedule", "pause", "report").stdout == "The schedule 'report' is paused.\n"
    span = ("schedule", "backfill", "report", "--from", "2020-01-01", "--to", "2021-06-01")
    assert "Would start 2 runs for 2 slots" in cli(*span, "--dry-run").stderr
    assert [each["run_id"] for each in report(*span)] == [f"report@{year}-01-01T08:00:00Z" for year in (2020, 2021)]
    assert "2021-01-01T09:00:00+01:00  backfilled" in cli("schedule", "show", "report").stdout
    assert report("schedule", "resume", "report")["next_at"].endswith("-01-01T08:00:00Z")
    assert "Did you mean 'report'" in refusal("schedule", "show", "reprot")

    async def pause():
        async with AsyncClient(site.url, schema=site.schema) as client:
            return await client.schedule("report").pause(), await client.schedules()

    paused, listed = asyncio.run(pause())
    assert (paused.state, listed) == ("paused", [paused])
    assert "report (removed)" in cli("register", "newer:app").stdout
    assert [each["state"] for each in report("schedule", "list")] == ["removed"]
