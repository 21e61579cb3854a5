"""Who may reach a driver and its executors: loopback by default, tokens, TLS and mutual TLS."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from conftest import DEADLINE, Process, Server, eventually, rows, run_fulmen
from grpc import StatusCode
from pyspark.sql.connect.proto import base_pb2

# Reserved for documentation. No interface has it, so nothing could listen there even if a guard failed.
ELSEWHERE = "192.0.2.1"
TOKEN_VARIABLE = "SPARK_CONNECT_AUTHENTICATE_TOKEN"
AUTHORITY_VARIABLE = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
HEALTH = "/grpc.health.v1.Health/Check"
FLIGHT = "/arrow.flight.protocol.FlightService/"
STAGED = ["--conf", "spark.fulmen.execution=staged", "--conf", "spark.sql.files.maxPartitionBytes=32k"]
SHUFFLE = "SELECT count(DISTINCT id % 5000) AS n FROM range(50000)"


def make_certs(factory):
    folder = factory.mktemp("secrets") / "certs"
    run_fulmen("certs", folder)
    return folder


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    return make_certs(tmp_path_factory)


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return make_certs(tmp_path_factory)


@pytest.fixture(scope="module")
def secured(certs, tmp_path_factory):
    """A driver with everything on. Its two executors have only the files that executors need."""
    few = tmp_path_factory.mktemp("few")
    for name in ["ca.pem", "cluster.pem", "cluster.key"]:
        shutil.copy(certs / name, few)
    driver = Server("--certs", certs, *STAGED, by_hand=True, env={"FULMEN_LOG": "debug"})
    options = ["--driver", driver.scheduler, "--certs", few, "--cores", 1]
    executors = [Process("fulmen-executor", *options) for _ in range(2)]
    try:
        for executor in executors:
            executor.wait_for("Joined as executor")
        driver.executor = driver.status("--certs", certs)["executors"][0]["address"]
        yield driver
    finally:
        for process in [*executors, driver]:
            process.stop()


def address_of(server):
    return server.url.removeprefix("sc://").partition("/")[0]


def call(channel, method, request=b"", **metadata):
    """The status with which a call of any kind ends."""
    replies = channel.stream_stream(method)(iter([request]), timeout=DEADLINE, metadata=list(metadata.items()))
    try:
        list(replies)
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def peer_channel(address, trusted, folder=None, name="cluster"):
    pair = [(folder / f"{name}.{kind}").read_bytes() for kind in ("key", "pem")] if folder else []
    credentials = grpc.ssl_channel_credentials((trusted / "ca.pem").read_bytes(), *pair)
    return grpc.secure_channel(address, credentials, [("grpc.ssl_target_name_override", "cluster.fulmen.internal")])


def listening_addresses(pid):
    files = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [path.read_text().splitlines()[1:] for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    sockets = [line.split() for table in tables for line in table]
    return [fields[1].partition(":")[0] for fields in sockets if fields[3] == "0A" and f"socket:[{fields[9]}]" in files]


def test_every_listener_defaults_to_loopback(start):
    driver = start(Server, by_hand=True)
    executor = start(Process, "fulmen-executor", "--driver", driver.scheduler, "--metrics-port", 0)
    executor.wait_for("Joined as executor")
    loopback = "0100007F"
    assert listening_addresses(driver.pid) == [loopback] * 3
    assert listening_addresses(executor.pid) == [loopback] * 2


@pytest.mark.parametrize(
    "command, token, needs",
    [
        (["fulmen", "serve", "--host", ELSEWHERE], None, "a token"),
        (["fulmen-driver", "--host", ELSEWHERE], None, "a token"),
        (["fulmen-driver", "--port", 0, "--scheduler-host", ELSEWHERE], "secret", "mutual TLS"),
        (["fulmen-executor", "--driver", "127.0.0.1:0", "--host", ELSEWHERE], "secret", "mutual TLS"),
    ],
)
def test_listening_beyond_loopback_needs_credentials(start, command, token, needs):
    process = start(Process, *command, env=token and {TOKEN_VARIABLE: token})
    process.wait_for(f"not a loopback address, so listening there needs {needs}")
    assert process.process.wait(DEADLINE) == 1


def test_certs_keeps_secrets_private_and_replaces_them_only_when_told(tmp_path):
    folder = tmp_path / "certs"
    printed = run_fulmen("certs", folder, "--host", "driver.example.com", "--host", ELSEWHERE).stdout
    token = (folder / "token").read_text()
    assert token not in printed
    private = {path.name for path in [folder, *folder.iterdir()] if not stat.S_IMODE(path.stat().st_mode) & 0o077}
    assert private >= {"certs", "token", "server.key", "cluster.key"}
    assert "--force" in run_fulmen("certs", folder, check=False).stderr
    run_fulmen("certs", folder, "--if-missing")
    assert "neither a host name" in run_fulmen("certs", folder, "--force", "--host", "a b", check=False).stderr
    assert (folder / "token").read_text() == token
    run_fulmen("certs", folder, "--force")
    assert (folder / "token").read_text() != token


def test_unusable_credentials_stop_a_server_at_the_start(certs, foreign, tmp_path):
    (tmp_path / "empty").touch()
    for options, message in [
        (["--certs", tmp_path], "Cannot read"),
        (["--token-file", tmp_path / "empty"], "holds no token"),
        (["--tls-cert", certs / "server.pem", "--tls-key", foreign / "server.key"], "Cannot serve TLS"),
        (["--tls-cert", certs / "server.key", "--tls-key", certs / "server.key"], "no PEM certificate"),
    ]:
        done = run_fulmen("serve", "--port", 0, *options, check=False)
        assert done.returncode == 1 and message in done.stderr, done.stderr


def test_every_call_needs_the_token_and_local_executors_are_no_way_round_it(start):
    server = start(Server, "--executors", 1, *STAGED, env={TOKEN_VARIABLE: "secret"})
    service = base_pb2.DESCRIPTOR.services_by_name["SparkConnectService"]
    methods = [f"/{service.full_name}/{method.name}" for method in service.methods]
    with grpc.insecure_channel(address_of(server)) as channel:
        for metadata in [{}, {"authorization": "Bearer secre"}, {"authorization": "secret"}]:
            assert {call(channel, method, **metadata) for method in methods} == {StatusCode.UNAUTHENTICATED}
        assert call(channel, HEALTH) == StatusCode.OK
    with grpc.insecure_channel(server.scheduler) as channel:
        assert call(channel, HEALTH) == StatusCode.UNAVAILABLE
    server.url = f"sc://{address_of(server).replace('127.0.0.1', 'localhost')}/;token=secret"
    assert rows(server.session().sql(SHUFFLE)) == [(5000,)]


def test_pyspark_runs_a_staged_query_with_everything_on(secured, certs, tmp_path):
    token = (certs / "token").read_text()
    session = f"pyspark.sql.SparkSession.builder.remote({secured.url!r}).getOrCreate()"
    # gRPC reads the authority once in each process.
    script = tmp_path / "client.py"
    script.write_text(f"import pyspark.sql; print({session}.sql({SHUFFLE!r}).first().n)")
    environment = {TOKEN_VARIABLE: token, AUTHORITY_VARIABLE: str(certs / "ca.pem")}
    printed = subprocess.check_output([sys.executable, script], env=os.environ | environment, timeout=DEADLINE)
    assert printed == b"5000\n"
    assert all(executor["finished_tasks"] for executor in secured.status("--certs", certs)["executors"])
    assert token not in "".join(secured.output)


def test_the_command_line_checks_the_server_and_says_what_is_missing(secured, certs, foreign, monkeypatch):
    def ask(authority, token):
        monkeypatch.setenv(AUTHORITY_VARIABLE, str(authority / "ca.pem"))
        url = secured.url + (f";token={(token / 'token').read_text()}" if token else "")
        done = run_fulmen("sql", "--remote", url, "--format", "csv", "-e", SHUFFLE, check=False)
        return done.stdout + done.stderr

    assert ask(certs, certs) == "n\n5000\n"
    assert "needs its token" in ask(certs, None)
    assert "not this server's" in ask(certs, foreign)
    refusal = ask(foreign, certs)
    assert AUTHORITY_VARIABLE in refusal and (certs / "token").read_text() not in refusal


@pytest.mark.parametrize("port", ["scheduler", "executor"])
def test_the_clusters_ports_take_only_its_own_certificate(secured, certs, foreign, port):
    address = getattr(secured, port)
    for channel, status in [
        (grpc.insecure_channel(address), StatusCode.UNAVAILABLE),
        (peer_channel(address, certs), StatusCode.UNAVAILABLE),
        (peer_channel(address, certs, foreign), StatusCode.UNAVAILABLE),
        (peer_channel(address, certs, certs, "server"), StatusCode.UNAVAILABLE),
        (peer_channel(address, certs, certs), StatusCode.OK),
    ]:
        with channel:
            assert call(channel, HEALTH) == status


def test_an_executor_without_the_clusters_certificates_cannot_join(secured, certs, foreign, start):
    for options in [[], ["--certs", foreign]]:
        stranger = start(Process, "fulmen-executor", "--driver", secured.scheduler, "--driver-wait", 0, *options)
        stranger.wait_for("DRIVER_UNAVAILABLE.*certificates")
        assert stranger.process.wait(DEADLINE) == 1
    eventually(lambda: len(secured.status("--certs", certs)["executors"]) == 2)


def test_a_flight_ticket_names_nothing_but_a_shuffle_block(secured, certs, tmp_path):
    def counted(data):
        length = len(data)
        return (bytes([length]) if length < 128 else bytes([length % 128 + 128, length // 128])) + data

    file = tmp_path / "rows"
    file.write_text("not a block")
    # A block is a job's name, a stage, a task and a range of partitions.
    tickets = {bytes(file): StatusCode.INVALID_ARGUMENT, counted(bytes(file)) + b"\0\0\0\1": StatusCode.NOT_FOUND}
    with peer_channel(secured.executor, certs, certs) as channel:
        for ticket, status in tickets.items():
            assert call(channel, FLIGHT + "DoGet", b"\n" + counted(ticket)) == status
        others = ["DoPut", "DoAction", "DoExchange", "ListFlights", "GetFlightInfo", "GetSchema"]
        assert {call(channel, FLIGHT + method) for method in others} == {StatusCode.UNIMPLEMENTED}
