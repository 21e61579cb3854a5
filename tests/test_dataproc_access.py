"""Who may reach a control plane, and what each role may do."""

import json
import subprocess
import time

import grpc
import pytest
from conftest import BIN, DEADLINE, run_fulmen
from google.api_core import exceptions
from google.auth import crypt, jwt
from workloads import LOCATION, REGION, fresh_name

from controlplane import ControlPlane, dataproc_v1, service_account

pytestmark = pytest.mark.isolated

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("viewer", "editor", "worker", "stranger")}
SECRET = {"spark.hadoop.fs.s3a.secret.key": "hunter2"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("access")
    run_fulmen("certs", made / "certs")
    service_account(made, "robot@p.example", "http://127.0.0.1:1/token")
    lines = [f"{role} {role} p {TOKENS[role]}" for role in ("viewer", "editor", "worker")]
    lines += [f"stranger editor q {TOKENS['stranger']}", "# A comment", "robot@p.example viewer p key=account.pub"]
    (made / "access").write_text("\n".join(lines))
    return made


@pytest.fixture(scope="module")
def secured(folder):
    """On every address of the namespace."""
    flags = ["--certs", folder / "certs", "--access-file", folder / "access", "--advertise-host", "localhost"]
    plane = ControlPlane("--host", "0.0.0.0", *flags)
    plane.http, plane.grpc = (address.replace("0.0.0.0", "localhost") for address in (plane.http, plane.grpc))
    yield plane
    plane.stop()


def status(answer):
    return answer.get("error", {}).get("status", "OK")


def failure_of(*args):
    command = [BIN / "fulmen-controlplane", "--grpc-port=0", "--http-port=0", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert done.returncode == 1
    return done.stderr


def test_beyond_loopback_it_needs_both_tokens_and_tls(folder, tmp_path):
    tls = ["--tls-cert", folder / "certs/server.pem", "--tls-key", folder / "certs/server.key"]
    for flags in ([], ["--token-file", folder / "certs/token"], tls):
        assert "tokens and TLS" in failure_of("--host", "0.0.0.0", "--data-dir", tmp_path, *flags)


@pytest.mark.parametrize(
    ("line", "said"),
    [("a owner p 0123456789abcdef", "viewer, editor or worker"), ("a viewer p short", "16"), ("a viewer", "NAME ROLE")],
)
def test_a_bad_access_file_is_refused_by_line(tmp_path, line, said):
    (tmp_path / "access").write_text(f"\n{line}\n")
    error = failure_of("--access-file", tmp_path / "access", "--data-dir", tmp_path)
    assert "line 2" in error and said in error


def test_two_control_planes_cannot_share_an_embedded_store(secured):
    assert "one control plane" in failure_of("--data-dir", secured.data_dir)


def test_each_role_may_do_only_its_part(secured):
    secured.rest("POST", "/storage/v1/b?project=p", {"name": "owned"}, TOKENS["editor"])
    for method, path, allowed in [
        ("GET", f"{REGION}/clusters", "viewer editor"),
        ("GET", f"{REGION}/jobs/j", "viewer editor"),
        ("GET", f"{LOCATION}/batches/b", "viewer editor"),
        ("GET", f"{LOCATION}/sessions", "viewer editor"),
        ("GET", f"{LOCATION}/operations/o", "viewer editor"),
        ("POST", f"{REGION}/clusters", "editor"),
        ("PATCH", f"{REGION}/clusters/c", "editor"),
        ("POST", f"{REGION}/clusters/c:stop", "editor"),
        ("POST", f"{REGION}/clusters/c:diagnose", "editor"),
        ("DELETE", f"{REGION}/clusters/c", "editor"),
        ("POST", f"{REGION}/jobs:submit", "editor"),
        ("POST", f"{REGION}/jobs/j:cancel", "editor"),
        ("POST", f"{LOCATION}/batches", "editor"),
        ("POST", f"{LOCATION}/sessions", "editor"),
        ("DELETE", f"{LOCATION}/sessions/s", "editor"),
        ("DELETE", f"{LOCATION}/sessionTemplates/t", "editor"),
        ("POST", f"{REGION}/operations/o:cancel", "editor"),
        ("GET", "/storage/v1/b/owned/o", "viewer editor worker"),
        ("GET", "/storage/xml/owned/absent", "viewer editor worker"),
        ("POST", "/upload/storage/v1/b/owned/o?name=a", "editor worker"),
        ("DELETE", "/storage/xml/owned/absent", "editor worker"),
    ]:
        # Those who may are then refused for the label, so nothing starts.
        body = None if method == "GET" else {"clusterName": "c", "job": {}, "labels": {"A": ""}}
        denied = [
            name
            for name, token in TOKENS.items()
            if status(secured.rest(method, path, body, token)) == "PERMISSION_DENIED"
        ]
        assert denied == [name for name in TOKENS if name not in allowed], path
        assert status(secured.rest(method, path, body)) == "UNAUTHENTICATED", path
    for token in ("wrong", TOKENS["editor"][:-1], f"workload.p.{'0' * 64}"):
        assert status(secured.rest("GET", "/storage/v1/b/owned/o", token=token)) == "UNAUTHENTICATED"


def test_secrets_and_other_projects_stay_out_of_sight(secured):
    template = {"name": "keys", "runtimeConfig": {"properties": SECRET}}
    secured.rest("POST", f"{LOCATION}/sessionTemplates", template, TOKENS["editor"])
    everywhere = "/v1/projects/-/locations/-/sessionTemplates"
    seen = {name: json.dumps(secured.rest("GET", everywhere, token=token)) for name, token in TOKENS.items()}
    assert "hunter2" in seen["editor"] and "redacted" in seen["viewer"] and seen["stranger"] == seen["worker"] == "{}"
    borrowed = {"sessionTemplate": f"{LOCATION}/sessionTemplates/keys"}
    assert (
        status(secured.rest("POST", "/v1/projects/q/locations/r/sessions", borrowed, TOKENS["stranger"]))
        == "PERMISSION_DENIED"
    )


def test_a_job_reaches_only_its_projects_buckets_over_tls(secured, folder):
    def send(path, name, data):
        return secured.send("POST", path, data, {"Authorization": f"Bearer {TOKENS[name]}"})

    send("/upload/storage/v1/b/theirs/o?name=a.txt", "stranger", b"private")
    send("/upload/storage/v1/b/ours/o?name=a.txt", "editor", b"shared")
    send("/upload/storage/v1/b/ours/o?name=q.sql", "editor", b"SELECT * FROM text.`gs://${bucket}/a.txt`")
    trust = grpc.ssl_channel_credentials((folder / "certs/ca.pem").read_bytes())
    channel = grpc.secure_channel(
        secured.grpc, grpc.composite_channel_credentials(trust, grpc.access_token_call_credentials(TOKENS["editor"]))
    )
    client = dataproc_v1.BatchControllerClient
    batches = client(transport=client.get_transport_class("grpc")(channel=channel))

    def read(bucket):
        batch = {"spark_sql_batch": {"query_file_uri": "gs://ours/q.sql", "query_variables": {"bucket": bucket}}}
        return batches.create_batch(
            parent="projects/p/locations/r", batch=batch | {"runtime_config": {"properties": SECRET}}
        )

    allowed, denied = read("ours"), read("theirs")
    assert allowed.result().creator == "editor" and "hunter2" not in str(allowed.result())
    assert "gs://theirs" in str(denied.exception()) and "workload." not in str(denied.exception())
    with pytest.raises(exceptions.PermissionDenied, match="editor lacks the viewer role in project 'q'"):
        batches.list_batches(parent="projects/q/locations/r")


def test_a_service_account_is_known_by_its_signature(secured, folder, tmp_path):
    def signed(key_file, lifetime):
        claims = {"iss": "robot@p.example", "exp": int(time.time()) + lifetime}
        return jwt.encode(crypt.RSASigner.from_service_account_file(key_file), claims).decode()

    own, forged = folder / "account.json", service_account(tmp_path, "robot@p.example", "")
    for token, expected in [(signed(own, 600), 200), (signed(own, -600), 401), (signed(forged, 600), 401)]:
        assert secured.send("GET", f"{REGION}/clusters", headers={"Authorization": f"Bearer {token}"})[0] == expected
        assert secured.send("POST", "/token", f"assertion={token}".encode())[0] == expected


def test_a_web_page_cannot_use_a_server_on_loopback(start):
    plane = start(ControlPlane, "--no-local-nodes")
    as_json = {"Content-Type": "application/json"}

    def create(headers):
        return plane.send("POST", f"{REGION}/clusters", json.dumps({"clusterName": fresh_name()}).encode(), headers)[0]

    foreign = [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Host": "example.com"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    for headers in foreign:
        assert create(as_json | headers) == 403
        assert plane.send("POST", "/upload/storage/v1/b/b/o?name=job.py", b"", headers)[0] == 403
    assert create({"Content-Type": "text/plain"}) == 400
    with pytest.raises(exceptions.PermissionDenied):
        plane.clusters.create_cluster(
            project_id="p", region="r", cluster={"cluster_name": "c"}, metadata=[("origin", "null")]
        )
    assert plane.rest("GET", f"{REGION}/clusters") == {}
    assert create(as_json | {"Origin": plane.http}) == 200
