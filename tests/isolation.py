"""A pytest plugin that runs the tests marked `isolated` in a network namespace that has only loopback.

Browsers and Google's clients reach for the network unasked. The marked tests run last, in a second pytest process,
whose reports are replayed in this one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict

import pytest

# Set only within the namespace.
REPORTS = os.environ.get("FULMEN_ISOLATED_REPORTS")
ENTER = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Inside:
    def __init__(self, config):
        self.config = config

    def pytest_runtest_logreport(self, report):
        with open(REPORTS, "a") as file:
            print(
                json.dumps(self.config.hook.pytest_report_to_serializable(config=self.config, report=report)), file=file
            )


class Outside:
    def __init__(self):
        self.reports = None
        self.output = ""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items.sort(key=is_isolated)

    def run_all(self, session):
        self.reports = defaultdict(list)
        if missing := [tool for tool in ("unshare", "ip") if not shutil.which(tool)]:
            self.output = f"These tests need {' and '.join(missing)}, from util-linux and iproute2."
            return
        config, tests = session.config, [item.nodeid for item in session.items if is_isolated(item)]
        options = [
            "-q",
            "-p",
            "no:cacheprovider",
            f"--maxfail={config.option.maxfail or 0}",
            f"--tb={config.option.tbstyle}",
        ]
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        with tempfile.NamedTemporaryFile("r") as file:
            environment["FULMEN_ISOLATED_REPORTS"] = file.name
            command = [*ENTER, sys.executable, "-m", "pytest", *options, *tests]
            done = subprocess.run(
                command, cwd=config.rootpath, env=environment, capture_output=True, text=True, check=False
            )
            self.output = done.stdout + done.stderr
            for line in file:
                report = config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
                self.reports[report.nodeid].append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if not is_isolated(item):
            return None
        if self.reports is None:
            self.run_all(item.session)
        reports = self.reports[item.nodeid]
        if not any(report.when == "teardown" for report in reports):
            reason = f"The test did not run to its end:\n{self.output}"
            reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed", reason, "call")]
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def is_isolated(item):
    return item.get_closest_marker("isolated") is not None


def pytest_configure(config):
    config.addinivalue_line("markers", "isolated: runs in a network namespace that has only loopback")
    config.pluginmanager.register(Inside(config) if REPORTS else Outside())
