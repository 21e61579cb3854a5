"""Spark SQL and PySpark without a JVM. `fulmen.session()` gives a SparkSession on a server of its own."""

import os
import sys
import threading
from collections.abc import Mapping

from fulmen._server import Server

# PySpark takes a main module without a file, as under `python -c`, for one of its own tests.
_main = vars(sys.modules["__main__"])
_has_file = "__file__" in _main
_main.setdefault("__file__", "")
try:
    from pyspark.sql.connect.session import SparkSession
finally:
    if not _has_file:
        del _main["__file__"]

__all__ = ["Server", "server_of", "session"]

_lock = threading.RLock()
# By the arguments that started them.
_running: dict[str, tuple[SparkSession, Server]] = {}


def session(
    executors: int = 0,
    *,
    conf: Mapping[str, object] | None = None,
    tables: str | os.PathLike[str] | None = None,
) -> SparkSession:
    """Starts Fulmen on this host and connects to it. It ends with the session's `stop()`, or with this process.

    `executors` is the number of executor processes, `conf` holds Spark settings, and each folder and Parquet file in
    `tables` becomes a view. Until it is stopped, the same arguments give the same session.

    Where SPARK_REMOTE names another server, as it does under `fulmen submit` and in a Dataproc job, the session is on
    that one, and `executors` has no effect.
    """
    settings = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in (conf or {}).items()
    }
    with _lock:
        remote = os.environ.get("SPARK_REMOTE")
        if remote and all(server.url != remote for _, server in _running.values()):
            if tables is not None:
                raise ValueError("SPARK_REMOTE names a running server, so give it the tables with --tables")
            return _submitted(settings)
        key = repr((executors, sorted(settings.items()), tables and os.path.abspath(tables)))
        if key in _running and not _running[key][1].is_running():
            _running[key][0].stop()
        if key not in _running:
            _running[key] = _connect(key, Server(executors, settings, tables))
        return _running[key][0]


def server_of(spark: SparkSession) -> Server:
    """The server that `session` started for `spark`."""
    with _lock:
        for candidate, server in _running.values():
            if candidate is spark:
                return server
    raise ValueError("fulmen.session() did not start this session's server, or it has been stopped")


def _submitted(settings: dict[str, str]) -> SparkSession:
    # `fulmen submit` prepares the sessions of this builder.
    from pyspark.sql import SparkSession as AnySession

    return AnySession.builder.config(map=settings).getOrCreate()


def _connect(key: str, server: Server) -> tuple[SparkSession, Server]:
    spark = SparkSession.builder.remote(server.url).create()
    # Nothing would restart the server, and PySpark would go on trying for ten minutes.
    spark.client.set_retry_policies([])
    # With these, `SparkSession.builder.getOrCreate()` and PySpark's functions use the session too.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    os.environ.setdefault("SPARK_REMOTE", server.url)
    release = spark.stop

    def stop() -> None:
        with _lock:
            if key in _running and _running[key][1] is server:
                del _running[key]
            if os.environ.get("SPARK_REMOTE") == server.url:
                del os.environ["SPARK_REMOTE"]
        spark.release_session_on_close = False
        release()
        server.stop()

    spark.stop = stop
    return spark, server
