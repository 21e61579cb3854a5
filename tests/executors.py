"""Executors that a test starts by hand, and what they hold."""

import os
import re
from pathlib import Path
from urllib.request import urlopen

from conftest import DEADLINE, Process, Server


def shuffle_files(folder):
    return [name for _, _, names in os.walk(folder) for name in names if name.endswith(".shuffle")]


class Executor(Process):
    def __init__(self, scheduler, folder, *args, env=None):
        options = ["--driver", scheduler, "--cores", 1, "--work-dir", folder, "--metrics-port", 0]
        super().__init__("fulmen-executor", *options, "--conf", f"spark.local.dir={folder}", *args, env=env)
        self.folder = folder

    def join(self):
        self.metrics = self.wait_for(r"Metrics at (\S+)")[1]
        self.id = self.wait_for(r"Joined as executor (\d+)")[1]
        return self

    def metric(self, name):
        with urlopen(self.metrics, timeout=DEADLINE) as page:
            return int(re.search(rf"^fulmen_{name} (\d+)", page.read().decode(), re.MULTILINE)[1])

    def is_empty(self):
        # Spill files have no names.
        opened = [Path(os.path.realpath(link)) for link in Path(f"/proc/{self.pid}/fd").iterdir()]
        spills = [path for path in opened if self.folder in path.parents and not path.is_dir()]
        has_files = spills or shuffle_files(self.folder)
        return not (has_files or self.metric("executor_tasks_running") or self.metric("memory_reserved_bytes"))


class Manual:
    """A driver whose one-core executors the test starts."""

    def __init__(self, start, folder, *args):
        self.start, self.folder, self.started = start, folder, 0
        self.driver = start(Server, *args, by_hand=True)

    def executor(self, *args, folder=None, env=None):
        self.started += 1
        folder = folder or self.folder / str(self.started)
        return self.start(Executor, self.driver.scheduler, folder, *args, env=env).join()

    def state(self, executor):
        return next(state for state in self.driver.status()["executors"] if state["id"] == executor.id)
