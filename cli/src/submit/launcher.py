"""Runs a PySpark script against the server in SPARK_REMOTE: `python -c THIS OPTIONS_JSON SCRIPT [ARGUMENT]...`"""

import json
import os
import runpy
import sys
import traceback
from typing import Any

# PySpark takes a main module without a file for one of its own tests.
__file__ = sys.argv[2]

from pyspark.sql import SparkSession  # noqa: E402
from pyspark.sql.connect.session import SparkSession as ConnectSession  # noqa: E402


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

    def prepared(session: Any, *args: Any, **options: Any) -> None:
        create(session, *args, **options)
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
    options, script = json.loads(sys.argv[1]), sys.argv[2]
    ignore_masters()
    prepare_sessions(os.environ["SPARK_REMOTE"], options["conf"], options["artifacts"])
    libraries = [os.path.dirname(path) if path.endswith(".py") else path for path in options["artifacts"]["pyfile"]]
    sys.argv, sys.path[:1] = sys.argv[2:], [os.path.dirname(os.path.abspath(script)), *libraries]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


main()
