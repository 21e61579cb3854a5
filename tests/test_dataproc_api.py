"""What the API promises besides its rules: states, operations, request ids, pages, filters and limits."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT
from google.api_core import exceptions
from google.protobuf import descriptor_pool
from workloads import LOCATION, REGION, Project, fresh_name

from controlplane import ControlPlane, dataproc_v1

pytestmark = pytest.mark.isolated

SQL_JOB = {"spark_sql_job": {"query_list": {"queries": ["SELECT 1"]}}}
SQL_BATCH = {"spark_sql_batch": {"query_file_uri": "gs://b/q.sql"}}
# Its master is all that starts.
SINGLE_NODE = {"cluster_type": "SINGLE_NODE"}


@pytest.fixture(scope="module")
def idle():
    """Without nodes, so whatever is made stays pending."""
    plane = ControlPlane("--no-local-nodes")
    yield plane
    plane.stop()


@pytest.fixture(scope="module")
def plane():
    running = ControlPlane()
    yield running
    running.stop()


@pytest.fixture(params=["grpc", "rest"])
def transport(request):
    return request.param


@pytest.fixture
def place():
    return {"project_id": fresh_name(), "region": "r"}


def parent(place):
    return f"projects/{place['project_id']}/locations/r"


def test_every_field_has_googles_name_and_number():
    checked = 0
    for file in (ROOT / "proto/dataproc/google").glob("*.proto"):
        scopes = [re.search(r"^package (.*);", file.read_text(), re.M)[1]]
        for line in map(str.strip, file.read_text().splitlines()):
            name = ".".join(filter(None, scopes))
            if opened := re.fullmatch(r"(message|enum|oneof|service) (\w+) \{", line):
                scopes.append("" if opened[1] == "oneof" else opened[2])
            elif line == "}":
                scopes.pop()
            elif value := re.fullmatch(r"(\w+) = (\d+);", line):
                assert descriptor_pool.Default().FindEnumTypeByName(name).values_by_name[value[1]].number == int(
                    value[2]
                )
            elif field := re.fullmatch(r".* (\w+) = (\d+);", line):
                assert descriptor_pool.Default().FindFieldByName(f"{name}.{field[1]}").number == int(field[2]), line
                checked += 1
    assert checked > 400


def test_a_cluster_is_resized_stopped_started_and_deleted(plane, place, transport):
    clusters, named = plane.client(dataproc_v1.ClusterControllerClient, transport), place | {"cluster_name": "c"}
    made = clusters.create_cluster(**place, cluster={"cluster_name": "c", "config": SINGLE_NODE}).result()
    assert (made.status.state.name, made.config.worker_config.num_instances) == ("RUNNING", 0)

    change = {"labels": {"team": "etl"}, "config": {"worker_config": {"num_instances": 1}}}
    mask = {"paths": ["labels", "config.worker_config.num_instances"]}
    resized = clusters.update_cluster(**named, cluster=change, update_mask=mask).result()
    assert (dict(resized.labels), resized.config.worker_config.instance_names) == ({"team": "etl"}, ["c-w-0"])
    archive = clusters.diagnose_cluster(**named).result().output_uri.removeprefix("gs://").replace("/", "/o/", 1)
    assert plane.send("GET", f"/storage/v1/b/{archive}?alt=media")[2].startswith(b"\x1f\x8b")

    with pytest.raises(exceptions.BadRequest, match="RUNNING, but must be STOPPED"):
        clusters.start_cluster(named)
    assert clusters.stop_cluster(named).result().status.state.name == "STOPPED"
    with pytest.raises(exceptions.BadRequest, match="STOPPED, but must be RUNNING"):
        plane.jobs.submit_job(**place, job={"placement": {"cluster_name": "c"}} | SQL_JOB)
    states = [status.state.name for status in clusters.start_cluster(named).result().status_history]
    assert states == ["CREATING", "RUNNING", "UPDATING", "RUNNING", "STOPPING", "STOPPED", "STARTING"]

    with pytest.raises(exceptions.NotFound):
        clusters.delete_cluster(named | {"cluster_uuid": "another"})
    clusters.delete_cluster(named | {"cluster_uuid": made.cluster_uuid}).result()
    with pytest.raises(exceptions.NotFound):
        clusters.get_cluster(**named)


def test_a_deletion_ends_the_creation_that_it_interrupts(idle, place):
    creation = idle.clusters.create_cluster(**place, cluster={"cluster_name": "c"})
    with pytest.raises(exceptions.AlreadyExists):
        idle.clusters.create_cluster(**place, cluster={"cluster_name": "c"})
    idle.clusters.delete_cluster(**place, cluster_name="c").result()
    assert isinstance(creation.exception(), exceptions.Aborted)


def test_a_repeated_request_id_does_nothing_more(idle, place, transport):
    clusters, jobs, batches = (
        idle.client(getattr(dataproc_v1, f"{kind}ControllerClient"), transport) for kind in ("Cluster", "Job", "Batch")
    )
    job = {"placement": {"cluster_name": "c"}} | SQL_JOB
    calls = [
        lambda key: clusters.create_cluster(place | key | {"cluster": {"cluster_name": "c"}}).operation.name,
        lambda key: jobs.submit_job(place | key | {"job": job}).reference.job_id,
        lambda key: batches.create_batch(key | {"parent": parent(place), "batch": SQL_BATCH}).operation.name,
        lambda key: clusters.delete_cluster(place | key | {"cluster_name": "c"}).operation.name,
    ]
    with ThreadPoolExecutor(4) as pool:
        for call in calls:
            assert len(set(pool.map(call, [{"request_id": "same"}] * 8))) == 1
    assert len(list(jobs.list_jobs(**place))) == len(list(batches.list_batches(parent=parent(place)))) == 1


def test_pages_hold_still_while_resources_come_and_go(idle, place, transport):
    batches, request = idle.client(dataproc_v1.BatchControllerClient, transport), {"parent": parent(place)}

    def create(name, **labels):
        batches.create_batch(**request, batch=SQL_BATCH | {"labels": labels}, batch_id=name)

    def names(**options):
        return [batch.name.rsplit("-")[-1] for batch in batches.list_batches(request | options)]

    for letter in "cadeb":
        create(f"batch-{letter}", vowel=str(letter in "ae").lower())
    first = next(batches.list_batches(request | {"page_size": 2}).pages)
    create("batch-f")
    assert len(first.batches) == 2 and names(page_size=2, page_token=first.next_page_token) == list("dac")
    assert names(page_size=4, order_by="batch_id") == list("abcdef")
    assert names(filter="labels.vowel = true OR batch_id = batch-f", order_by="batch_id desc") == list("fea")
    assert names(filter='state = PENDING AND create_time < "2020-01-01T00:00:00Z"') == []
    for bad in [{"page_size": -1}, {"page_token": "stale"}, {"filter": "size = 3"}, {"order_by": "size"}]:
        with pytest.raises(exceptions.BadRequest, match=str(*bad.values())):
            names(**bad)


def test_jobs_are_placed_listed_labelled_cancelled_and_deleted(idle, place, transport):
    jobs = idle.client(dataproc_v1.JobControllerClient, transport)
    for name in ("one", "two"):
        idle.clusters.create_cluster(**place, cluster={"cluster_name": name, "labels": {"pool": name}})
        job = {"reference": {"job_id": name}, "placement": {"cluster_labels": {"pool": name}}} | SQL_JOB
        operation = jobs.submit_job_as_operation(**place, job=job)
    with pytest.raises(exceptions.BadRequest, match="cancel it first"):
        jobs.delete_job(**place, job_id="two")
    assert jobs.cancel_job(**place, job_id="two").status.state.name == "CANCEL_PENDING"
    assert isinstance(operation.exception(), exceptions.Cancelled)
    jobs.update_job(place | {"job_id": "one", "job": {"labels": {"a": "b"}}, "update_mask": {"paths": ["labels"]}})

    for options, expected in [
        ({}, ["two", "one"]),
        ({"cluster_name": "one"}, ["one"]),
        ({"job_state_matcher": "NON_ACTIVE"}, ["two"]),
        ({"filter": "status.state = ACTIVE AND labels.a = *"}, ["one"]),
    ]:
        assert [job.reference.job_id for job in jobs.list_jobs(place | options)] == expected
    assert [found.cluster_name for found in idle.clusters.list_clusters(**place, filter="labels.pool = two")] == ["two"]
    jobs.delete_job(**place, job_id="two")
    with pytest.raises(exceptions.NotFound):
        jobs.get_job(**place, job_id="two")


def test_a_batch_is_cancelled_through_its_operation(idle, place, transport):
    batches = idle.client(dataproc_v1.BatchControllerClient, transport)
    operation = batches.create_batch(parent=parent(place), batch=SQL_BATCH)
    batch, name = operation.metadata.batch, {"name": operation.operation.name}
    with pytest.raises(exceptions.BadRequest, match="must be DONE"):
        batches.delete_operation(name)
    batches.cancel_operation({"name": batches.get_batch(name=batch).operation})
    assert isinstance(operation.exception(), exceptions.Cancelled)
    assert batches.get_batch(name=batch).state.name == "CANCELLED"
    listing = {"name": f"{parent(place)}/operations", "filter": "status.state = DONE"}
    assert [done.name for done in batches.list_operations(listing).operations] == [name["name"]]
    batches.delete_batch(name=batch)
    batches.delete_operation(name)
    assert not batches.list_operations(listing).operations and not list(batches.list_batches(parent=parent(place)))


def test_a_session_takes_what_it_leaves_open_from_its_template(idle, place, transport):
    templates = idle.client(dataproc_v1.SessionTemplateControllerClient, transport)
    sessions, name = (
        idle.client(dataproc_v1.SessionControllerClient, transport),
        f"{parent(place)}/sessionTemplates/fast",
    )
    given = {"dataproc.tier": "premium", "spark.dataproc.engine": "lightningEngine", "spark.driver.cores": "8"}
    template = {"name": name, "labels": {"a": "b"}, "runtime_config": {"version": "3.0", "properties": given}}
    made = templates.create_session_template(parent=parent(place), session_template=template)
    with pytest.raises(exceptions.Conflict):
        templates.create_session_template(parent=parent(place), session_template=template)
    made.description = "edited"
    assert templates.update_session_template(session_template=made).uuid == made.uuid
    (listed,) = templates.list_session_templates(parent=parent(place))
    assert (listed.description, dict(listed.runtime_config.properties)) == ("edited", given)

    own = {"session_template": name, "runtime_config": {"properties": {"spark.driver.cores": "16"}}}
    sessions.create_session(parent=parent(place), session=own, session_id="mine")
    (session,) = sessions.list_sessions(parent=parent(place))
    assert (session.runtime_config.version, dict(session.labels)) == ("3.0", {"a": "b"})
    assert (given | {"spark.driver.cores": "16"}).items() <= dict(session.runtime_config.properties).items()
    assert sessions.terminate_session(name=session.name).result().state.name == "TERMINATED"
    sessions.delete_session(name=session.name).result()
    templates.delete_session_template(name=name)
    with pytest.raises(exceptions.NotFound):
        sessions.create_session(parent=parent(place), session=own, session_id="mine")
    assert not list(sessions.list_sessions(parent=parent(place)))


@pytest.mark.parametrize(
    ("setting", "state"),
    [
        ("spark.dataproc.engine=default", "SUCCEEDED"),
        ("spark.dataproc.engine=lightningEngine", "FAILED"),
        ("spark.shuffle.service.enabled=true", "FAILED"),
    ],
)
def test_a_batchs_code_cannot_set_what_its_request_could_not(plane, setting, state):
    project, name = Project(plane), fresh_name()
    project.outcome(
        project.create_batch(name, sparkSqlBatch={"queryFileUri": project.stage("q.sql", f"SET {setting}")})
    )
    batch = project.batch(name)
    assert batch["state"] == state and ("is locked" in project.output(batch)) == (state == "FAILED")


def test_a_session_that_is_deleted_while_it_runs_leaves_no_files(plane, place):
    session = plane.sessions.create_session(
        parent=parent(place), session={"labels": {"a": ""}}, session_id="brief"
    ).result()
    (bucket,) = plane.rest("GET", f"/storage/v1/b?project={place['project_id']}")["items"]
    log = f"google-cloud-dataproc-metainfo/sessions/{session.uuid}/logs/extra"
    assert plane.send("POST", f"/upload/storage/v1/b/{bucket['name']}/o?name={log}", b"line")[0] == 200
    plane.sessions.delete_session(name=session.name).result()
    assert not plane.rest("GET", f"/storage/v1/b/{bucket['name']}/o")["items"]


@pytest.mark.parametrize(
    ("method", "path", "body", "code", "said"),
    [
        ("POST", f"{REGION}/clusters", b"{", 400, "JSON"),
        ("POST", f"{REGION}/clusters", b"[" * 100_000, 400, "JSON"),
        ("POST", f"{REGION}/clusters", b'{"a":' * 100_000, 400, "JSON"),
        ("POST", f"{REGION}/clusters", b'{"clusterName": 5}', 400, "not valid"),
        ("POST", f"{REGION}/clusters", b'{"clusterName": "c", "engine": 2, "config": 1}', 400, "not valid"),
        ("POST", f"{REGION}/clusters?requestId={'1' * 41}", b'{"clusterName": "c"}', 400, "requestId"),
        ("POST", f"{REGION}/jobs:submit", b"", 400, "no job"),
        ("POST", f"{LOCATION}/batches", b"{}", 400, "sparkSqlBatch"),
        ("PATCH", f"{REGION}/clusters/c", b"{}", 400, "updateMask"),
        ("GET", f"{REGION}/clusters?pageSize=many", None, 400, "not valid"),
        ("GET", f"{REGION}/clusters/..%2F..%2Fsecret", None, 400, "name"),
        ("GET", "/v1/projects/../regions/r/clusters", None, 400, "project"),
        ("GET", f"{REGION}/workflowTemplates", None, 404, "workflowTemplates"),
        ("POST", f"{REGION}/clusters", b" " * (2**20 + 1), 413, "1048576"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_request_is_refused_with_its_reason(idle, method, path, body, code, said):
    status, _, content = idle.send(method, path, body, {"Content-Type": "application/json"})
    error = json.loads(content)["error"]
    assert status == error["code"] == code and said in error["message"]


def test_a_request_and_its_properties_have_a_size_limit(idle, place, transport):
    idle.clusters.create_cluster(**place, cluster={"cluster_name": "c"})

    def submit(query=1, value=1):
        program = {"query_list": {"queries": ["-" * query]}, "properties": {"a": "-" * value}}
        job = {"placement": {"cluster_name": "c"}, "spark_sql_job": program}
        idle.client(dataproc_v1.JobControllerClient, transport).submit_job(**place, job=job)

    submit(query=255 << 10)
    submit(value=63 << 10)
    with pytest.raises(exceptions.GoogleAPICallError, match="262144"):
        submit(query=256 << 10)
    with pytest.raises(exceptions.BadRequest, match="65536"):
        submit(value=64 << 10)
