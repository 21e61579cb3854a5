"""Times a two-worker cluster from its request to RUNNING, and a SQL batch from its request to its result.

It starts a control plane of its own on loopback, and fails if any run takes a second or more.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bench.__main__ import BINARY

LIMIT_SECONDS = 1.0
PATIENCE_SECONDS = 60
CLUSTERS = "/v1/projects/bench/regions/local/clusters"
BATCHES = "/v1/projects/bench/locations/local/batches"
QUERY, ANSWER = "SELECT sum(id) FROM range(1000000)", "499999500000"


class Client:
    def __init__(self, address: str) -> None:
        self.connection = HTTPConnection(address)

    def call(self, method: str, path: str, body: Any = None) -> str:
        self.connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} failed: {text}")
        return text

    def finish(self, method: str, path: str, body: Any = None) -> Any:
        """Makes a call, and returns the response of its operation."""
        operation, deadline = json.loads(self.call(method, path, body)), time.monotonic() + PATIENCE_SECONDS
        while not operation.get("done") and time.monotonic() < deadline:
            time.sleep(0.005)
            operation = json.loads(self.call("GET", f"/v1/{operation['name']}"))
        if "response" not in operation:
            raise RuntimeError(f"{method} {path} did not succeed: {operation}")
        return operation["response"]


def time_cluster(client: Client, name: str) -> float:
    config = {"engine": "LIGHTNING", "workerConfig": {"numInstances": 2}}
    start = time.perf_counter()
    cluster = client.finish("POST", CLUSTERS, {"clusterName": name, "config": config})
    seconds = time.perf_counter() - start
    if cluster["status"]["state"] != "RUNNING" or len(cluster["config"]["workerConfig"]["instanceNames"]) != 2:
        raise RuntimeError(f"the cluster is not running with two workers: {cluster}")
    client.finish("DELETE", f"{CLUSTERS}/{name}")
    return seconds


def time_batch(client: Client, name: str) -> float:
    start = time.perf_counter()
    client.connection.request("POST", f"/upload/storage/v1/b/bench/o?uploadType=media&name={name}.sql", QUERY)
    client.connection.getresponse().read()
    batch = {
        "sparkSqlBatch": {"queryFileUri": f"gs://bench/{name}.sql"},
        "runtimeConfig": {"version": "2.3", "properties": {"dataproc.tier": "premium"}},
    }
    uri = client.finish("POST", f"{BATCHES}?batchId={name}", batch)["runtimeInfo"]["outputUri"]
    bucket, _, prefix = uri.removeprefix("gs://").partition("/")
    output = client.call("GET", f"/storage/v1/b/{bucket}/o/{quote(prefix, safe='')}.000000000?alt=media")
    seconds = time.perf_counter() - start
    if ANSWER not in output:
        raise RuntimeError(f"the batch's output lacks {ANSWER}: {output}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--runs", type=int, choices=range(1, 1000), metavar="N", default=10, help="(default: 10)")
    parser.add_argument("--etcd", metavar="URLS", help="a scratch etcd to use instead of the embedded store")
    arguments = parser.parse_args()
    cases: dict[str, Callable[[Client, str], float]] = {"two-worker cluster": time_cluster, "SQL batch": time_batch}
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        command = [
            BINARY.with_name("fulmen-controlplane"),
            "--grpc-port=0",
            "--http-port=0",
            "--data-dir",
            Path(folder),
        ]
        store = ["--etcd", arguments.etcd] if arguments.etcd else []
        with subprocess.Popen([*command, *store], stdout=subprocess.PIPE, text=True) as plane:
            try:
                matches = (re.search(r"REST on http://(\S+)", line) for line in plane.stdout or [])
                client = Client(next(match[1] for match in matches if match))
                for label, case in cases.items():
                    times = [case(client, f"run-{time.time_ns()}") for _ in range(arguments.runs)]
                    slowest = max(slowest, *times)
                    print(
                        f"{label}: first {times[0]:.3f} s, median {statistics.median(times):.3f} s, slowest {max(times):.3f} s"
                    )
            finally:
                plane.terminate()
    return int(slowest >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
