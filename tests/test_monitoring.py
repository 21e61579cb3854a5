"""Traces, metrics, health checks and logs, of all three servers."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest
import requests
from conftest import Process, Server, eventually, rows, run_fulmen
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from pyspark.errors import PySparkException

from controlplane import ControlPlane

pytestmark = pytest.mark.isolated

STAGED = {"spark.fulmen.execution": "staged"}
GROUPS = "SELECT id % 7 AS k, count(*) FROM range(100000) GROUP BY k"
PROMPT = {"OTEL_BSP_SCHEDULE_DELAY": "20"}
JSON_LOGS = {"FULMEN_LOG": "fulmen=debug", "FULMEN_LOG_FORMAT": "json"}
JAEGER = "http://127.0.0.1:16686"
REGION = "/v1/projects/p/regions/r"


def printed(process, pattern):
    return eventually(lambda: re.search(pattern, "".join(process.output)))[1]


def metrics(url):
    """Each sample's value, by its name and its labels' values."""
    families = text_string_to_metric_families(requests.get(url).text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def is_healthy(address):
    with grpc.insecure_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


def logged(process, message):
    """The first such line of the log."""

    def find():
        return [
            entry
            for line in process.output
            if line.startswith("{")
            if (entry := json.loads(line))["message"] == message
        ]

    return eventually(find)[0]


@pytest.fixture
def jaeger():
    """The variables that send spans to a real Jaeger. This one is too old for OTLP."""
    program = shutil.which("jaeger-all-in-one")
    assert program, "This test needs Jaeger, which scripts/test installs."
    command = [program, "--collector.zipkin.host-port=127.0.0.1:9411"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

        def is_ready():
            assert process.poll() is None
            with suppress(requests.ConnectionError):
                return requests.get("http://127.0.0.1:14269").ok

        try:
            eventually(is_ready)
            yield PROMPT | {
                "OTEL_TRACES_EXPORTER": "zipkin",
                "OTEL_EXPORTER_ZIPKIN_ENDPOINT": "http://127.0.0.1:9411/api/v2/spans",
            }
        finally:
            process.kill()


@pytest.fixture
def otlp():
    """The variables that send spans to an OTLP server, and the spans that it has had."""
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(
                span for process in request.resource_spans for scope in process.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield PROMPT | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}, spans
    server.stop(None)


def lineages():
    """For each trace in Jaeger that has a task, the service and name of each span from a task's up to the root."""

    def lineage(trace, span):
        parents = [
            other for link in span["references"] for other in trace["spans"] if other["spanID"] == link["spanID"]
        ]
        own = f"{trace['processes'][span['processID']]['serviceName']}:{span['operationName']}"
        return (own, *(lineage(trace, parents[0]) if parents else ()))

    traces = requests.get(f"{JAEGER}/api/traces", params={"service": "fulmen-executor"}).json()["data"] or []
    tasks = ({lineage(trace, span) for span in trace["spans"] if span["operationName"] == "task"} for trace in traces)
    return sorted(map(sorted, tasks))


def test_each_job_is_one_trace_across_all_three_servers(jaeger, start, tmp_path):
    plane = start(ControlPlane, env=jaeger)
    place = {"project_id": "p", "region": "r"}
    plane.clusters.create_cluster(**place, cluster={"cluster_name": "c"}).result()
    program = {"query_list": {"queries": [GROUPS, GROUPS]}, "properties": STAGED}
    plane.jobs.submit_job(**place, job={"placement": {"cluster_name": "c"}, "spark_sql_job": program})
    script = tmp_path / "job.py"
    script.write_text(
        f"from pyspark.sql import SparkSession\nSparkSession.builder.getOrCreate().sql({GROUPS!r}).show()"
    )
    # These nodes send their spans only as they stop.
    late = {
        f"{prefix}.OTEL_BSP_SCHEDULE_DELAY": "600000" for prefix in ("spark.executorEnv", "spark.dataproc.driverEnv")
    }
    batch = {"pysparkBatch": {"mainPythonFileUri": script.as_uri()}, "runtimeConfig": {"properties": STAGED | late}}
    assert requests.post(f"{plane.http}/v1/projects/p/locations/r/batches", json=batch).ok

    inner = ("fulmen-executor:task", "fulmen-driver:stage", "fulmen-driver:execute", "fulmen-driver:query")
    roots = ["POST batches", "SubmitJob"]
    expected = [[(*inner, "fulmen-controlplane:job", f"fulmen-controlplane:{root}")] for root in roots]
    eventually(lambda: lineages() == expected)


def test_a_clients_trace_continues_over_otlp(otlp, start):
    (environment, spans), trace, parent = otlp, "5" * 32, "6" * 16
    server = start(Server, "--executors", 1, env=environment)
    server.url += f"/;traceparent=00-{trace}-{parent}-01"
    spark = server.session(STAGED)
    assert len(rows(spark.sql(GROUPS))) == 7
    with pytest.raises(PySparkException):
        rows(spark.sql("SELECT 1 / id, 'password=hunter2' FROM range(3)"))

    def failed(name):
        return [span for span in spans if span.name == name and span.status.code == span.status.STATUS_CODE_ERROR]

    assert "DIVIDE_BY_ZERO" in eventually(lambda: failed("task"))[0].status.message
    assert eventually(lambda: failed("query"))[0].parent_span_id.hex() == parent
    assert {span.trace_id.hex() for span in spans} == {trace}
    assert GROUPS in str(spans) and "hunter2" not in str(spans)


def test_a_missing_collector_is_reported_and_fails_nothing(start):
    server = start(Server, env=PROMPT | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"})
    assert len(rows(server.session().sql(GROUPS))) == 7
    server.wait_for("Spans are not reaching the collector")


def test_a_driver_and_an_executor_have_metrics_health_and_logs(start):
    driver = start(Server, by_hand=True, env=JSON_LOGS)
    executor = start(Process, "fulmen-executor", "--driver", driver.scheduler, "--metrics-port", 0, env=JSON_LOGS)
    executor.wait_for("Joined as")
    assert len(rows(driver.session(STAGED).sql(GROUPS))) == 7
    assert logged(driver, "A query ended")["state"] == "Succeeded"
    assert logged(executor, "A task ended")["state"] == "succeeded"

    console = printed(driver, r"Console at (\S+)")
    of_driver, of_executor = metrics(f"{console}/metrics"), metrics(printed(executor, r"Metrics at (\S+)"))
    assert of_driver["fulmen_queries_total", "succeeded"] == of_driver["fulmen_executors",] == 1
    assert of_driver["fulmen_tasks_total", "succeeded"] == of_executor["fulmen_executor_tasks_total", "succeeded"] > 0
    assert of_driver["fulmen_memory_limit_bytes",] > 0 < of_executor["fulmen_process_resident_memory_bytes",]

    [member] = requests.get(f"{console}/api/driver").json()["executors"]
    assert all(map(is_healthy, [driver.url.removeprefix("sc://"), driver.scheduler, member["address"]]))


def test_the_control_plane_has_metrics_health_and_logs(start):
    plane = start(ControlPlane, "--no-local-nodes", env=JSON_LOGS)
    assert requests.post(f"{plane.http}{REGION}/clusters", json={"clusterName": "c"}).ok
    assert requests.get(f"{plane.http}{REGION}/clusters/other").status_code == 404
    assert len(list(plane.clusters.list_clusters(project_id="p", region="r"))) == 1
    found = metrics(f"{plane.http}/metrics")
    assert found["fulmen_resources", "clusters", "CREATING"] == 1
    for labels in [("rest", "ok"), ("rest", "refused"), ("grpc", "ok")]:
        assert found["fulmen_api_requests_total", *labels] == 1
    assert logged(plane, "A request was answered")["path"] == f"{REGION}/clusters"
    assert is_healthy(plane.grpc)


def test_health_needs_no_token(start, tmp_path):
    (tmp_path / "token").write_text("a-token-of-some-length")
    assert is_healthy(start(Server, "--token-file", tmp_path / "token").url.removeprefix("sc://"))
    assert is_healthy(start(ControlPlane, "--token-file", tmp_path / "token").grpc)


def test_sparks_log_level_applies(start):
    server = start(Server, "--conf", "spark.log.level=INFO")
    server.session().range(1).count()
    server.wait_for("INFO.*A query ended")
    assert "must be one of" in run_fulmen("sql", "--conf", "spark.log.level=LOUD", "-e", "SELECT 1", check=False).stderr
