"""Runs clusters, jobs and batches on a control plane over REST, and finds their processes."""

import contextlib
import itertools
import json
import os
import signal
import uuid
from pathlib import Path
from urllib.parse import quote

from conftest import eventually

REGION = "/v1/projects/p/regions/r"
LOCATION = "/v1/projects/p/locations/r"
STAGED = {"spark.fulmen.execution": "staged"}
# Notes in the file `argv[1]` that it has begun, leaves a child in a session of its own, and waits for `argv[1].go`.
WAITING_JOB = """
import os, subprocess, sys, time
subprocess.Popen(["sleep", "1000"], start_new_session=True)
with open(sys.argv[1], "a") as runs:
    print("run", file=runs)
print("before")
while not os.path.exists(sys.argv[1] + ".go"):
    time.sleep(0.02)
print("after")
"""


def processes(folder, program=None):
    """The pids of the nodes and jobs that work under `folder`, and of all that they started."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = f"\0TMPDIR={folder}/".encode() in b"\0" + (process / "environ").read_bytes()
            if is_ours and program in (None, (process / "cmdline").read_text().split("\0")[0]):
                found.append(int(process.name))
    return found


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def runs(marker):
    return len(marker.read_text().split()) if marker.exists() else 0


def release(marker):
    Path(f"{marker}.go").touch()


def fresh_name():
    return f"n{uuid.uuid4().hex[:8]}"


class Project:
    """Starting something returns at once; `finish` and `job_end` wait."""

    def __init__(self, plane, token=None):
        self.plane, self.headers = plane, {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, method, path, data=None):
        headers = self.headers | {"Content-Type": "application/json"}
        status, _, content = self.plane.send(method, path, data, headers)
        return status, content

    def call(self, method, path, body=None):
        status, content = self.send(method, path, None if body is None else json.dumps(body).encode())
        assert status == 200, content
        return json.loads(content)

    def outcome(self, operation):
        return eventually(lambda: (now := self.call("GET", f"/v1/{operation['name']}")).get("done") and now)

    def finish(self, operation):
        outcome = self.outcome(operation)
        assert "error" not in outcome, outcome
        return outcome["response"]

    def stage(self, name, content):
        self.send("POST", "/storage/v1/b?project=p", b'{"name": "staged"}')
        name, data = f"{fresh_name()}/{name}", content.encode() if isinstance(content, str) else content
        status, reply = self.send("POST", f"/upload/storage/v1/b/staged/o?uploadType=media&name={quote(name)}", data)
        assert status == 200, reply
        return f"gs://staged/{name}"

    def read(self, uri):
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        status, content = self.send("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media")
        return content if status == 200 else None

    def output(self, resource):
        """What a job or batch has printed so far."""
        prefix = resource.get("driverOutputResourceUri") or resource["runtimeInfo"]["outputUri"]
        segments = (self.read(f"{prefix}.{index:09}") for index in itertools.count())
        return b"".join(itertools.takewhile(bool, segments)).decode()

    def create_cluster(self, name, properties=None, **config):
        software = {"properties": {f"spark:{key}": value for key, value in (properties or {}).items()}}
        config = {"engine": "LIGHTNING", "workerConfig": {"numInstances": 2}, "softwareConfig": software} | config
        return self.call("POST", f"{REGION}/clusters", {"clusterName": name, "config": config})

    def cluster(self, name):
        return self.call("GET", f"{REGION}/clusters/{name}")

    def delete_cluster(self, name):
        self.finish(self.call("DELETE", f"{REGION}/clusters/{name}"))

    def submit(self, cluster, **job):
        job = {"placement": {"clusterName": cluster}} | job
        return self.call("POST", f"{REGION}/jobs:submit", {"job": job})["reference"]["jobId"]

    def script(self, text, *args, **fields):
        return {"mainPythonFileUri": self.stage("job.py", text), "args": [str(arg) for arg in args]} | fields

    def job(self, job_id):
        return self.call("GET", f"{REGION}/jobs/{job_id}")

    def job_end(self, job_id, state="DONE"):
        job = eventually(lambda: (now := self.job(job_id)).get("done") and now)
        assert job["status"]["state"] == state, (job["status"], self.output(job))
        return job

    def run(self, cluster, **job):
        return self.output(self.job_end(self.submit(cluster, **job)))

    def sql(self, cluster, *queries, properties=None):
        return self.run(cluster, sparkSqlJob={"queryList": {"queries": queries}, "properties": properties or {}})

    def create_batch(self, name, properties=None, **batch):
        batch["runtimeConfig"] = {"version": "2.3", "properties": properties or {}}
        return self.call("POST", f"{LOCATION}/batches?batchId={name}", batch)

    def batch(self, name):
        return self.call("GET", f"{LOCATION}/batches/{name}")

    def create_session(self, name, properties=None):
        session = {"sparkConnectSession": {}, "runtimeConfig": {"properties": properties or {}}}
        return self.call("POST", f"{LOCATION}/sessions?sessionId={name}", session)

    def session(self, name):
        return self.call("GET", f"{LOCATION}/sessions/{name}")
