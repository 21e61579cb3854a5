"""deploy/compose.yaml, as Docker Compose reads it, with namespaces in place of a Docker engine."""

import json
import re
import shlex
import tomllib

import pytest
from compose import Stack, image_of, read_compose
from conftest import ROOT

COMPOSE = ROOT / "deploy" / "compose.yaml"


def test_the_images_match_the_project_and_do_not_run_as_root():
    dockerfile = ROOT / "deploy" / "Dockerfile"
    rust = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["rust-version"]
    (client,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"FROM rust:{rust}-" in dockerfile.read_text()
    assert client in dockerfile.read_text()
    model = read_compose(COMPOSE)
    for service in model["services"].values():
        assert int(dict(image_of(model, service))["USER"]) > 0
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))


def test_variables_scale_the_workers_and_name_the_folders(tmp_path):
    services = read_compose(COMPOSE, FULMEN_WORKERS="5", FULMEN_DATA=str(tmp_path))["services"]
    assert services["worker"]["deploy"]["replicas"] == 5
    for name in ["master", "worker"]:
        assert ("bind", str(tmp_path)) in [(volume["type"], volume["source"]) for volume in services[name]["volumes"]]


@pytest.fixture
def stack(tmp_path):
    stack = Stack(read_compose(COMPOSE), tmp_path)
    yield stack
    stack.remove()
    for container in stack.containers:
        print(f"--- {container.folder.name}\n{container.log.read_text() if container.process else ''}")


@pytest.mark.isolated
def test_up_and_one_submit_run_a_job_and_state_survives_a_restart(stack):
    stack.up()
    client = stack.create("client")

    def fulmen(arguments):
        done = client.execute(*client.service["entrypoint"], *shlex.split(arguments))
        assert done.returncode == 0, done.stderr
        return done.stdout

    documented = re.search(r"docker compose run --rm client (.*)", COMPOSE.read_text())[1]
    assert "1000000 visits" in fulmen(documented)

    fulmen("clusters create etl --engine lightning --properties spark:spark.fulmen.execution=staged")
    for worker in stack.of("worker"):
        assert worker.execute(
            "ss", "--no-header", "--tcp", "--listening", "src", stack.address("default", worker.number)
        ).stdout
    create = "CREATE TABLE t USING parquet AS SELECT id % 10 AS k, count(*) AS n FROM range(100000) GROUP BY 1"
    export = "INSERT OVERWRITE DIRECTORY '/srv/data/out' USING parquet SELECT * FROM t"
    fulmen(f'jobs submit spark-sql --cluster etl --id first -e "{create}" -e "{export}"')

    (master,) = stack.of("master")
    assert master.execute("id", "-u").stdout == "10001\n"
    assert master.execute("test", "-e", "/srv/secrets/token").returncode == 1
    assert master.execute("curl", "--silent", "http://etcd:2379/health").returncode == 7
    refused = master.execute("fulmen", "clusters", "delete", "etl", "--control-plane", "https://controlplane:8081")
    assert "PERMISSION_DENIED" in refused.stderr

    stack.stop()
    stack.up()
    assert json.loads(fulmen("jobs describe first --format json"))["status"]["state"] == "DONE"
    both = "SELECT sum(n) FROM (TABLE t UNION ALL SELECT * FROM parquet.`/srv/data/out`)"
    assert "200000" in fulmen(f"jobs submit spark-sql --cluster etl -e '{both}'")
