"""A control plane on loopback, and a small client for its REST API."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

CLUSTERS = "/v1/projects/bench/regions/local/clusters"
BATCHES = "/v1/projects/bench/locations/local/batches"
# The largest nodes that can be asked for. The control plane scales them down to the host.
WHOLE_HOST = {
    "dataproc.tier": "premium",
    "spark.dataproc.lightningEngine.runtime": "native",
    "spark.dynamicAllocation.enabled": "false",
    "spark.executor.instances": str(max(2, -(-(os.cpu_count() or 1) // 16))),
    **{f"spark.{role}.cores": "16" for role in ("driver", "executor")},
    **{f"spark.{role}.memory": "256g" for role in ("driver", "executor")},
}


class Client:
    def __init__(self, address: str) -> None:
        self.connection = HTTPConnection(address)

    def call(self, method: str, path: str, body: str | None = None) -> bytes:
        self.connection.request(method, path, body and body.encode(), {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} failed: {content.decode()}")
        return content

    def finish(self, method: str, path: str, body: Any = None) -> Any:
        """Makes a call, and returns the response of its operation."""
        operation, start = json.loads(self.call(method, path, body and json.dumps(body))), time.monotonic()
        while not operation.get("done"):
            # Polling adds about a hundredth to a long run.
            time.sleep(0.005 + (time.monotonic() - start) / 100)
            operation = json.loads(self.call("GET", f"/v1/{operation['name']}"))
        if "error" in operation:
            raise RuntimeError(operation["error"]["message"])
        return operation["response"]

    def run_batch(self, script: str) -> str:
        """Runs SQL as a premium batch with native execution on all cores, and returns the driver's output."""
        name = f"run-{time.time_ns()}"
        self.call("POST", f"/upload/storage/v1/b/bench/o?uploadType=media&name={name}.sql", script)
        batch = {
            "sparkSqlBatch": {"queryFileUri": f"gs://bench/{name}.sql"},
            "runtimeConfig": {"version": "2.3", "properties": WHOLE_HOST},
        }
        uri = self.finish("POST", f"{BATCHES}?batchId={name}", batch)["runtimeInfo"]["outputUri"]
        bucket, _, prefix = uri.removeprefix("gs://").partition("/")
        segments, objects = list[bytes](), f"/storage/v1/b/{bucket}/o/{quote(prefix, safe='')}"
        while segment := self.call("GET", f"{objects}.{len(segments):09}?alt=media"):
            segments.append(segment)
        return b"".join(segments).decode()


@contextmanager
def control_plane(binary: Path, options: Sequence[str] = ()) -> Iterator[Client]:
    """Starts the control plane that lies beside the `fulmen` binary, with a scratch data directory."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(binary.with_name("fulmen-controlplane")), "--grpc-port=0", "--http-port=0"]
        with subprocess.Popen([*command, "--data-dir", folder, *options], stdout=subprocess.PIPE, text=True) as plane:
            try:
                matches = (re.search(r"REST on http://(\S+)", line) for line in plane.stdout or [])
                address = next((match[1] for match in matches if match), None)
                if address is None:
                    raise RuntimeError("the control plane did not start")
                client = Client(address)
                client.call("POST", "/storage/v1/b?project=bench", json.dumps({"name": "bench"}))
                yield client
            finally:
                plane.terminate()
