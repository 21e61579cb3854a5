"""Fixtures that start real Fulmen processes and connect real PySpark sessions to them."""

import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from pyspark.sql.connect.session import SparkSession

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BIN = Path(os.environ.get("FULMEN_BIN_DIR", TARGET / "release")).resolve()

# Servers run Python functions with the packages that the tests have.
os.environ["PYSPARK_PYTHON"] = sys.executable

# Only a hung process should ever reach this.
DEADLINE = 180

MODES = {
    "standard": {"spark.dataproc.engine": "default"},
    "lightning": {"spark.dataproc.engine": "lightningEngine", "spark.dataproc.lightningEngine.runtime": "default"},
    "native": {"spark.dataproc.engine": "lightningEngine", "spark.dataproc.lightningEngine.runtime": "native"},
}


def run_fulmen(*args, stdin="", check=True):
    """Runs the `fulmen` command to its end."""
    command = [BIN / "fulmen", *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert not check or done.returncode == 0, done.stderr
    return done


def rows(frame):
    return [tuple(row) for row in frame.collect()]


@contextmanager
def raises(exception, condition, *fragments):
    """Expects Spark's error `condition`, with each of `fragments` in its message."""
    with pytest.raises(exception) as caught:
        yield caught
    assert caught.value.getCondition() == condition, str(caught.value)
    for fragment in fragments:
        assert fragment in str(caught.value)


def eventually(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Process:
    """One of the binaries, running. Its standard output and error are read as one."""

    def __init__(self, binary, *args, env=None):
        self.process = subprocess.Popen(
            [BIN / binary, *map(str, args)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | (env or {}),
        )
        self.pid = self.process.pid
        self.output = []
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.output.append(line)
            self._lines.put(line)
        self._lines.put(None)

    def wait_for(self, pattern):
        """Returns the match in the next line of output that has one."""
        while (line := self._lines.get(timeout=DEADLINE)) is not None:
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"the process ended without printing {pattern!r}:\n{''.join(self.output)}")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(DEADLINE)
        finally:
            self.process.kill()


class Server(Process):
    """A driver on a free port: `fulmen serve`, or `fulmen-driver` if `by_hand`.

    `url` is for clients. `scheduler` is the address for `fulmen-executor --driver`, if it takes executors.
    `executor_pids` are the processes that `--executors` started.
    """

    def __init__(self, *args, by_hand=False, env=None):
        command = ["fulmen-driver", "--scheduler-port", 0] if by_hand else ["fulmen", "serve"]
        self._warehouse = tempfile.TemporaryDirectory()
        warehouse = ["--conf", f"spark.sql.warehouse.dir={self._warehouse.name}"]
        super().__init__(*command, "--port", 0, *warehouse, *args, env=env)
        self._sessions = []
        try:
            self.url = self.wait_for(r"Listening on (sc://\S+)")[1]
        except BaseException:
            self.process.kill()
            raise
        output = "".join(self.output)
        self.scheduler = next(iter(re.findall(r"Executors register at (\S+)", output)), None)
        self.executor_pids = [int(pid) for pid in re.findall(r"Started executor with pid (\d+)", output)]

    def session(self, conf=None):
        """A new PySpark session, which fails at once instead of retrying if the server is gone."""
        spark = SparkSession(self.url)
        spark.client.set_retry_policies([])
        self._sessions.append(spark)
        for key, value in (conf or {}).items():
            spark.conf.set(key, value)
        return spark

    def status(self, *args):
        """What `fulmen executors list` says of this driver."""
        return json.loads(run_fulmen("executors", "list", "--json", "--driver", self.scheduler, *args).stdout)

    def stop(self):
        for spark in self._sessions:
            spark.client.close()
        super().stop()
        self._warehouse.cleanup()


@pytest.fixture
def start():
    """`start(Server, *args)` or `start(Process, binary, *args)`, stopped when the test ends."""
    started = []

    def start_one(kind, *args, **options):
        started.append(kind(*args, **options))
        return started[-1]

    yield start_one
    for process in reversed(started):
        process.stop()


@pytest.fixture
def background():
    """`background(function, *args)` calls it on another thread, and returns a future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture(scope="session")
def tpch(tmp_path_factory):
    """A folder of TPC-H tables at scale 0.01."""
    folder = tmp_path_factory.mktemp("tpch")
    run_fulmen("datagen", "tpch", "--scale", 0.01, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def server():
    """A driver without executors, shared by all tests."""
    shared = Server()
    yield shared
    shared.stop()


@pytest.fixture
def spark(server):
    session = server.session()
    yield session
    session.stop()


@pytest.fixture(params=MODES)
def mode(request):
    """The settings of each of the three modes in turn."""
    return MODES[request.param]
