"""Google's own clients, unmodified: gcloud, the Python client, OpenTofu's provider and DataprocSparkSession."""

import json
import os
import random
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import DEADLINE, run_fulmen
from workloads import LOCATION, REGION, Project

from controlplane import ControlPlane, dataproc_v1, service_account

pytestmark = pytest.mark.isolated

RUNTIME = "spark.dataproc.lightningEngine.runtime"
PREMIUM_NATIVE = {"dataproc.tier": "premium", RUNTIME: "native"}
QUERY = "SELECT concat('sum ', sum(id)) FROM range(100)"
PLAN = "EXPLAIN SELECT sum(id) FROM range(100)"
LINE_COUNT = """
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.appName("lines").getOrCreate()
lines = spark.read.text(sys.argv[1])
print("lines:", lines.count())
lines.groupBy().count().explain()
spark.stop()
"""


def installed(variable):
    assert variable in os.environ, f"{variable} is not set; scripts/test installs these clients and sets it"
    return Path(os.environ[variable])


def run(command, folder, plane, env):
    """Everything that Google's programs would ask of a metadata server, they ask of the control plane."""
    address = plane.http.partition("://")[2]
    offline = {"NO_GCE_CHECK": "true"} | {f"GCE_METADATA_{name}": address for name in ("HOST", "ROOT", "IP")}
    env = {"PATH": os.environ["PATH"], "HOME": folder} | offline | env
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def assert_ran_on(runtime, properties, output):
    assert (properties["spark.dataproc.engine"], properties[RUNTIME]) == ("lightningEngine", runtime)
    assert ("[native" in output) == (runtime == "native"), output


@pytest.fixture(scope="module")
def plane():
    running = ControlPlane()
    yield running
    running.stop()


@pytest.fixture
def gcloud(plane, tmp_path):
    settings = {
        "CONFIG": tmp_path / "gcloud",
        "CORE_PROJECT": "p",
        "DATAPROC_REGION": "r",
        "CORE_DISABLE_PROMPTS": "1",
        "AUTH_DISABLE_CREDENTIALS": "true",
        "CORE_CHECK_GCE_METADATA": "false",
        "METRICS_ENVIRONMENT": "local",
        "CORE_DISABLE_USAGE_REPORTING": "true",
        "COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "API_ENDPOINT_OVERRIDES_DATAPROC": f"{plane.http}/",
        "API_ENDPOINT_OVERRIDES_STORAGE": f"{plane.http}/storage/v1/",
        "API_ENDPOINT_OVERRIDES_COMPUTE": f"{plane.http}/compute/v1/",
        "PYTHON": installed("FULMEN_GOOGLE_TOOLS") / "bin/python",
    }
    env = {f"CLOUDSDK_{name}": value for name, value in settings.items()}

    def call(words, *more):
        """The result, and what was printed beside it."""
        program = installed("FULMEN_GOOGLE_TOOLS") / "bin/gcloud"
        done = run([program, "--format=json", *words.split(), *more], tmp_path, plane, env)
        return json.loads(done.stdout or "null"), done.stderr

    return call


def test_gcloud_runs_jobs_on_a_lightning_cluster_and_a_premium_batch(gcloud, plane, tmp_path, background):
    (tmp_path / "lines.py").write_text(LINE_COUNT)
    (tmp_path / "query.sql").write_text(f"{QUERY};\n{PLAN}")
    (tmp_path / "three.txt").write_text("one\ntwo\nthree\n")
    # Large enough for a resumable upload.
    (tmp_path / "large.bin").write_bytes(random.Random(1).randbytes(6 << 20))
    properties = ",".join(f"{key}={value}" for key, value in PREMIUM_NATIVE.items())
    batch = background(
        gcloud,
        "dataproc batches submit spark-sql query.sql --batch=nightly --deps-bucket=deps --version=2.3",
        f"--properties={properties}",
    )

    create = "dataproc clusters create fast --engine=lightning --image-version=2.3 --num-workers=2"
    cluster, printed = gcloud(create, f"--properties=spark:{RUNTIME}=native,core:fs.gs.client.type=STORAGE_CLIENT")
    assert (cluster["config"]["engine"], cluster["status"]["state"]) == ("LIGHTNING", "RUNNING")
    assert "fs.gs.client.type has no effect" in printed
    plane.rest("POST", "/storage/v1/b?project=p", {"name": "data"})
    gcloud("storage cp three.txt gs://data/three.txt")
    gcloud("storage cp gs://data/three.txt copy.txt")
    assert (tmp_path / "copy.txt").read_text() == "one\ntwo\nthree\n"

    def submit(runtime):
        flags = ["--cluster=fast", *([f"--properties={RUNTIME}=default"] if runtime == "default" else [])]
        job, printed = gcloud("dataproc jobs submit spark-sql", *flags, f"--execute={QUERY}; {PLAN}")
        assert "sum 4950" in printed
        assert_ran_on(runtime, job["sparkSqlJob"]["properties"], printed)
        job, printed = gcloud(
            "dataproc jobs submit pyspark lines.py --files=large.bin", *flags, "--", "gs://data/three.txt"
        )
        assert "lines: 3" in printed
        assert_ran_on(runtime, job["pysparkJob"]["properties"], printed)

    for submitted in [background(submit, runtime) for runtime in ("native", "default")]:
        submitted.result()
    (operation,), _ = gcloud("dataproc operations list --cluster=fast --state-filter=inactive")
    assert operation["metadata"]["operationType"] == "CREATE"
    gcloud("dataproc clusters delete fast")
    assert plane.rest("GET", f"{REGION}/clusters/fast")["error"]["status"] == "NOT_FOUND"

    (_, printed), described = batch.result(), plane.rest("GET", f"{LOCATION}/batches/nightly")
    assert described["state"] == "SUCCEEDED" and "sum 4950" in printed
    assert_ran_on("native", described["runtimeConfig"]["properties"], printed)


@pytest.mark.parametrize("transport", ["grpc", "rest"])
def test_the_python_client_runs_jobs_on_a_lightning_cluster_and_a_premium_batch(plane, transport):
    clusters, jobs, batches = (
        plane.client(getattr(dataproc_v1, f"{kind}ControllerClient"), transport) for kind in ("Cluster", "Job", "Batch")
    )
    files, place = Project(plane), {"project_id": "p", "region": "r"}
    config = {"engine": "LIGHTNING", "software_config": {"image_version": "2.3-debian12"}}
    cluster = clusters.create_cluster(**place, cluster={"cluster_name": transport, "config": config}).result()
    assert (cluster.config.engine.name, len(cluster.config.worker_config.instance_names)) == ("LIGHTNING", 2)

    count = {
        "main_python_file_uri": files.stage("lines.py", LINE_COUNT),
        "args": [files.stage("three.txt", "a\nb\nc\n")],
    }
    programs = [
        ("spark_sql_job", {"query_list": {"queries": [QUERY, PLAN]}}, "sum 4950"),
        ("pyspark_job", count, "lines: 3"),
    ]
    for kind, program, answer in programs:
        for runtime, properties in [("default", {}), ("native", {RUNTIME: "native"})]:
            properties["spark.hadoop.fs.gs.client.type"] = "STORAGE_CLIENT"
            job = {"placement": {"cluster_name": transport}, kind: program | {"properties": properties}}
            job = jobs.submit_job_as_operation(**place, job=job).result()
            output = files.output({"driverOutputResourceUri": job.driver_output_resource_uri})
            assert answer in output
            assert_ran_on(runtime, getattr(job, kind).properties, output)
    clusters.delete_cluster(**place, cluster_name=transport).result()
    assert not list(clusters.list_clusters(**place, filter=f"clusterName = {transport}"))

    batch = {"pyspark_batch": count, "runtime_config": {"version": "2.3", "properties": PREMIUM_NATIVE}}
    batch = batches.create_batch(parent="projects/p/locations/r", batch=batch).result()
    output = files.output({"driverOutputResourceUri": batch.runtime_info.output_uri})
    assert batch.state.name == "SUCCEEDED" and "lines: 3" in output
    assert_ran_on("native", batch.runtime_config.properties, output)


CONFIGURATION = """
terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }
}
provider "google" {
  project                  = "p"
  access_token             = "local"
  dataproc_custom_endpoint = "URL/v1/"
  storage_custom_endpoint  = "URL/storage/v1/"
  compute_custom_endpoint  = "URL/compute/v1/"
}
resource "google_dataproc_cluster" "declared" {
  name   = "declared"
  region = "r"
  labels = { team = "etl" }
  cluster_config {
    engine = "LIGHTNING"
    software_config {
      image_version       = "2.3-debian12"
      override_properties = { "spark:spark.dataproc.lightningEngine.runtime" = "native" }
    }
  }
}
"""


@pytest.fixture
def refusing_proxy():
    """The provider asks Google who its user is. It goes on after a refusal, but waits minutes for a network."""
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{proxy.server_port}"
    proxy.shutdown()


def test_opentofu_creates_a_lightning_cluster_sees_no_drift_and_deletes_it(plane, refusing_proxy, tmp_path):
    tools = installed("FULMEN_GOOGLE_TOOLS")
    (tmp_path / "main.tf").write_text(CONFIGURATION.replace("URL", plane.http))

    def tofu(*words):
        run([tools / "bin/tofu", *words, "-no-color"], tmp_path, plane, {"https_proxy": refusing_proxy})

    tofu("init", f"-plugin-dir={tools}/plugins")
    tofu("apply", "-auto-approve")
    config = plane.rest("GET", f"{REGION}/clusters/declared")["config"]
    assert (config["engine"], config["softwareConfig"]["properties"][f"spark:{RUNTIME}"]) == ("LIGHTNING", "native")
    tofu("plan", "-detailed-exitcode")
    tofu("destroy", "-auto-approve")
    assert plane.rest("GET", f"{REGION}/clusters/declared")["error"]["status"] == "NOT_FOUND"


NOTEBOOK = f"""
from google.cloud.dataproc_spark_connect import DataprocSparkSession

builder = DataprocSparkSession.builder.config("spark.dataproc.engine", "lightningEngine").config("{RUNTIME}", "native")
spark = builder.getOrCreate()
print(spark.sql("{QUERY}").first()[0], spark.sql("{PLAN}").first()[0])
print("rows", spark.range(300_000).toArrow().num_rows)
spark.stop()
"""


def test_dataproc_spark_session_runs_a_query_through_the_bridge(start, tmp_path):
    run_fulmen("certs", tmp_path / "certs")
    key = json.loads(service_account(tmp_path, "me@p.example", "").read_text())
    (tmp_path / "access").write_text("me@p.example editor p key=account.pub")
    plane = start(ControlPlane, "--certs", tmp_path / "certs", "--access-file", tmp_path / "access", "--bridge-port", 0)
    (tmp_path / "account.json").write_text(json.dumps(key | {"token_uri": f"{plane.http}/token"}))
    trust = ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]
    env = dict.fromkeys(trust, tmp_path / "certs/ca.pem") | {
        "GOOGLE_CLOUD_PROJECT": "p",
        "GOOGLE_CLOUD_REGION": "r",
        "GOOGLE_CLOUD_DATAPROC_API_ENDPOINT": plane.grpc,
        "GOOGLE_APPLICATION_CREDENTIALS": "account.json",
        "wss_proxy": re.search(r"Bridge proxy on (\S+)", "".join(plane.output))[1],
    }
    output = run([installed("FULMEN_SPARK_SESSION_ENV") / "bin/python", "-c", NOTEBOOK], tmp_path, plane, env).stdout
    assert "sum 4950" in output and "rows 300000" in output
    (session,) = plane.rest("GET", f"{LOCATION}/sessions", token=(tmp_path / "certs/token").read_text().strip())[
        "sessions"
    ]
    assert session["creator"] == "me@p.example" and session["state"] in ("TERMINATING", "TERMINATED")
    assert_ran_on("native", session["runtimeConfig"]["properties"], output)
