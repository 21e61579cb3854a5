"""Times a two-worker cluster from its request to RUNNING, and a SQL batch from its request to its result.

It starts a control plane of its own on loopback, and fails if any run takes a second or more.
"""

import argparse
import statistics
import sys
import time

from bench.__main__ import BINARY
from bench.dataproc import CLUSTERS, Client, control_plane

LIMIT_SECONDS = 1.0
QUERY, ANSWER = "SELECT sum(id) FROM range(1000000)", "499999500000"


def time_cluster(client: Client) -> float:
    name, config = f"run-{time.time_ns()}", {"engine": "LIGHTNING", "workerConfig": {"numInstances": 2}}
    start = time.perf_counter()
    cluster = client.finish("POST", CLUSTERS, {"clusterName": name, "config": config})
    seconds = time.perf_counter() - start
    if cluster["status"]["state"] != "RUNNING" or len(cluster["config"]["workerConfig"]["instanceNames"]) != 2:
        raise RuntimeError(f"the cluster is not running with two workers: {cluster}")
    client.finish("DELETE", f"{CLUSTERS}/{name}")
    return seconds


def time_batch(client: Client) -> float:
    start = time.perf_counter()
    output = client.run_batch(QUERY)
    seconds = time.perf_counter() - start
    if ANSWER not in output:
        raise RuntimeError(f"the batch's output lacks {ANSWER}: {output}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench startup", description=__doc__)
    parser.add_argument("--runs", type=int, choices=range(1, 1000), metavar="N", default=10, help="(default: 10)")
    parser.add_argument("--etcd", metavar="URLS", help="a scratch etcd to use instead of the embedded store")
    arguments = parser.parse_args()
    slowest = 0.0
    with control_plane(BINARY, ["--etcd", arguments.etcd] if arguments.etcd else []) as client:
        for label, case in {"two-worker cluster": time_cluster, "SQL batch": time_batch}.items():
            times = [case(client) for _ in range(arguments.runs)]
            slowest = max(slowest, *times)
            print(
                f"{label}: first {times[0]:.3f} s, median {statistics.median(times):.3f} s, slowest {max(times):.3f} s"
            )
    return int(slowest >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
