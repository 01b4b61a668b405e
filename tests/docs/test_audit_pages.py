"""The commands of the page on auditing run as they are written."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta

from support.pages import blocks, python_blocks
from support.waiting import PATIENCE, until

PAGE = "how-to/audit-a-quarter.md"


def run(site, line):
    """A line of shell, with variables before the command and a redirection after it. The auditor has no database."""
    today = datetime.now(UTC).date()
    line = line.replace("2030-01-01", str(today - timedelta(2))).replace("2030-04-01", str(today + timedelta(2)))
    words = shlex.split(line, comments=True)
    variables, arguments = words[: words.index("ledgerwork")], words[words.index("ledgerwork") + 1 :]
    environment = site.environment() | {"LEDGERWORK_IDENTITY": "tester"} | dict(each.split("=") for each in variables)
    if arguments[0] == "verify":
        environment["LEDGERWORK_DATABASE_URL"] = "not a URL"
    is_redirected = arguments[-2:-1] in ([">"], [">>"])
    done = site.cli(*(arguments[:-2] if is_redirected else arguments), env=environment)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    if is_redirected:
        with (site.folder / arguments[-1]).open("a") as file:
            file.write(done.stdout)
    return done.stdout


def test_a_quarter_is_audited_as_the_page_says(site):
    exec(python_blocks("how-to/approvals.md")[0], names := {"__name__": "payouts"})
    site.worker(names["app"])
    printed = ""
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        printed += run(site, line)
        if " start " in line:
            until(site.client.inbox)
        elif " approve " in line:
            site.client.run("payout-1").result(PATIENCE)

    (entry,) = blocks(PAGE, "text")
    assert re.search(re.sub(r"2030\S*Z|(\\\.){3}|\bsam\b", r"\\S+", re.escape(entry)), printed), printed
    (approval,) = json.loads((site.folder / "report.json").read_text())["approvals"]
    assert (approval["decided_by"], approval["params"], approval["proof"]["method"]) == ("fay", None, "key")
