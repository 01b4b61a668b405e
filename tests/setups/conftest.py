"""Set-ups that are slow, or need programs that `make setups` fetches. Each starts servers of its own."""

from collections import Counter
from contextlib import ExitStack

import pytest

from setups.servers import Servers


@pytest.fixture
def servers(tmp_path):
    with ExitStack() as stack:
        yield Servers(tmp_path, stack)


def pytest_terminal_summary(terminalreporter):
    """One verdict for each set-up. A test that was skipped has not passed."""
    verdicts = {}
    for outcome, verdict in {"passed": "passed", "skipped": "NOT RUN", "failed": "FAILED", "error": "FAILED"}.items():
        for report in terminalreporter.stats.get(outcome, ()):
            why = f": {report.longrepr[2].removeprefix('Skipped: ')}" if outcome == "skipped" else ""
            about = "".join(f" ({value})" for name, value in getattr(report, "user_properties", ()) if name == "about")
            verdicts.setdefault(report.nodeid.partition("::")[0], Counter())[verdict + why + about] += 1
    terminalreporter.section("set-ups")
    for path, said in sorted(verdicts.items()):
        terminalreporter.line(f"{path}: {'; '.join(f'{count} {verdict}' for verdict, count in said.items())}")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter.stats.get("skipped") and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
