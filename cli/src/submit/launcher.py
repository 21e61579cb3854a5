"""`python -c THIS SCRIPT [ARGUMENT]...` runs a PySpark script against SPARK_REMOTE, as FULMEN_SUBMIT's JSON says."""

import atexit
import contextlib
import cProfile
import json
import logging
import os
import pstats
import runpy
import sys
import traceback
from collections.abc import Iterator
from typing import Any

# PySpark takes a main module without a file for one of its own tests.
__file__ = sys.argv[1]

from pyspark.sql import SparkSession  # noqa: E402
from pyspark.sql.connect.session import SparkSession as ConnectSession  # noqa: E402

LEVELS = {"ALL": 1, "TRACE": 5, "OFF": logging.CRITICAL + 1}


def set_log_level(package: str, level: str) -> None:
    logging.getLogger(package).setLevel(LEVELS.get(level.upper(), level.upper()))


class Context:
    """What scripts without RDDs ask of a SparkContext. The rest raises PySpark's own error."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self.applicationId, self.appName = session.session_id, session.conf.get("spark.app.name", "")

    def setLogLevel(self, logLevel: str) -> None:
        set_log_level("pyspark", logLevel)

    def __getattr__(self, name: str) -> Any:
        return self._session.__getattr__("sparkContext")


@contextlib.contextmanager
def profiled(folder: str) -> Iterator[None]:
    profile = cProfile.Profile()
    try:
        with profile:
            yield
    finally:
        profile.dump_stats(os.path.join(folder, "python.pstats"))
        with open(os.path.join(folder, "python.txt"), "w") as report:
            pstats.Stats(profile, stream=report).sort_stats("cumulative").print_stats(100).sort_stats(
                "time"
            ).print_stats(30)


def release(sessions: list[Any]) -> None:
    """A server that outlives the script would keep their queries and caches until they time out."""
    for session in sessions:
        with contextlib.suppress(Exception):
            session.client.set_retry_policies([])
            session.client.release_session()


def ignore_masters() -> None:
    """Scripts often name a master, which PySpark refuses beside a remote."""
    config = SparkSession.Builder.config

    def without_master(builder: Any, *args: Any, **options: Any) -> Any:
        remote = os.environ.pop("SPARK_REMOTE", None)
        try:
            return config(builder, *args, **options)
        finally:
            builder._options.pop("spark.master", None)
            os.environ.update({"SPARK_REMOTE": remote} if remote else {})

    SparkSession.Builder.config = without_master


def prepare_sessions(remote: str, conf: list[list[str]], artifacts: dict[str, list[str]]) -> None:
    create, get_or_create = ConnectSession.__init__, SparkSession.Builder.getOrCreate
    sessions: list[Any] = []
    atexit.register(release, sessions)

    def prepared(session: Any, *args: Any, **options: Any) -> None:
        create(session, *args, **options)
        sessions.append(session)
        for key, value in conf:
            session.conf.set(key, value)
        for kind, paths in artifacts.items():
            if paths:
                session.addArtifacts(*paths, **{kind: True})

    def connected(builder: Any) -> Any:
        # Stopping a session unsets this, and a script may go on to start another.
        os.environ["SPARK_REMOTE"] = remote
        return get_or_create(builder)

    ConnectSession.__init__, SparkSession.Builder.getOrCreate = prepared, connected


def main() -> None:
    options, script = json.loads(os.environ.pop("FULMEN_SUBMIT")), sys.argv[1]
    for package, level in options["log_levels"]:
        set_log_level(package, level)
    ConnectSession.sparkContext = property(Context)
    ignore_masters()
    prepare_sessions(os.environ["SPARK_REMOTE"], options["conf"], options["artifacts"])
    libraries = [os.path.dirname(path) if path.endswith(".py") else path for path in options["artifacts"]["pyfile"]]
    sys.argv, sys.path[:1] = sys.argv[1:], [os.path.dirname(os.path.abspath(script)), *libraries]
    try:
        with profiled(options["profile"]) if options["profile"] else contextlib.nullcontext():
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


main()
