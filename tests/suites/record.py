"""A pytest plugin that writes each test's outcome to $OUTCOMES, and how many queries pgshoal relayed for it.

$CONSOLE is the connection string of pgshoal's console. A direct run has none.
"""

import json
import os
from collections.abc import Generator
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row


def goes_elsewhere(item: pytest.Item) -> bool:
    """Whether it would reach another server: a cluster of its own, or whatever has port 5432."""
    if "test_multiple_host_real_connect" in item.name:
        return not item.callspec.params["has_all_ports"]
    return "::TestConnectionAttributes::" in item.nodeid or "::TestGssAuthentication::" in item.nodeid


class Recorder:
    def __init__(self, path: Path, console: str | None) -> None:
        self.path = path
        self.tests: dict[str, dict] = {}
        self.console = psycopg.connect(console, autocommit=True, prepare_threshold=None) if console else None

    def relayed(self) -> int:
        if self.console is None:
            return 0
        rows = self.console.cursor(row_factory=dict_row).execute("SHOW STATS")
        return sum(int(row["total_query_count"]) for row in rows if row["database"] != "pgbouncer")

    def entry(self, name: str) -> dict:
        return self.tests.setdefault(name, {"outcome": "unfinished", "queries": 0, "error": ""})

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not goes_elsewhere(item)]

    # The queries of fixtures are left out, since they say nothing of the test itself.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        before = self.relayed()
        try:
            return (yield)
        finally:
            self.entry(item.nodeid)["queries"] = self.relayed() - before

    # A test has a report for its set-up, each subtest, its call and its teardown.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        entry = self.entry(report.nodeid)
        if entry["outcome"] == "failed":
            return
        if report.failed:
            entry.update(outcome="failed", error=report.longreprtext)
        elif report.skipped or report.when == "call":
            entry["outcome"] = report.outcome

    def pytest_sessionfinish(self) -> None:
        self.path.write_text(json.dumps(self.tests, indent=1))
        if self.console is not None:
            self.console.close()


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(Path(os.environ["OUTCOMES"]), os.environ.get("CONSOLE")))
