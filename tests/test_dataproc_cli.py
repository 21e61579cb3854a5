"""`fulmen clusters`, `jobs`, `batches`, `sessions` and `session-templates`, against a real control plane."""

import json
import os
import shlex
import signal
import zipfile

import pytest
import yaml
from conftest import DEADLINE, Process, run_fulmen

from controlplane import ControlPlane, free_ports

RUNTIME = "spark.dataproc.lightningEngine.runtime"


class Client:
    def __init__(self, *options):
        self.options = options

    def words(self, line):
        group, *rest = shlex.split(line)
        return [group, *self.options, *rest]

    def __call__(self, line, **options):
        return run_fulmen(*self.words(line), **options)

    def json(self, line):
        return json.loads(self(f"{line} --format json").stdout)

    def fails(self, line, status=1):
        done = self(line, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr


@pytest.fixture(scope="module")
def plane():
    started = ControlPlane()
    yield started
    started.stop()


@pytest.fixture(scope="module")
def fulmen(plane):
    client = Client(f"--control-plane=http://{plane.grpc}")
    client(f"clusters create etl --engine lightning --labels team=sales --properties spark:{RUNTIME}=native")
    return client


def cells(text):
    return [line.split() for line in text.splitlines()]


def test_a_cluster_is_created_changed_stopped_and_deleted(fulmen):
    odd = {"spark:a.b": 'x,y: "z"\n\x1b[31m#', "spark:c": "no", "spark:d": "1.0", "spark:e": ""}
    properties = shlex.quote("^;^" + ";".join(f"{key}={value}" for key, value in odd.items()))
    created = fulmen.json(
        f"clusters create small --project other --labels a=1,b=2 --max-idle 1h --properties {properties}"
    )
    assert odd.items() <= created["config"]["softwareConfig"]["properties"].items()
    assert created["config"]["lifecycleConfig"]["idleDeleteTtl"] == "3600s"
    described = fulmen("clusters describe small --project other").stdout
    assert "\x1b" not in described
    described = yaml.safe_load(described)
    for cluster in [created, described]:
        cluster["config"]["lifecycleConfig"].pop("idleStartTime", None)
    assert described == created

    fulmen("clusters update small --project other --num-workers 3 --remove-labels a --update-labels c=3")
    paths = "config.workerConfig.numInstances,labels.a,labels.b,labels.c,config.softwareConfig.properties.spark:d"
    values = f"--format 'value({paths})'"
    assert fulmen(f"clusters describe small --project other {values}").stdout == "3\t\t2\t3\t1.0\n"
    assert fulmen("clusters diagnose small --project other").stdout.startswith("gs://")
    fulmen("clusters stop small --project other")
    assert cells(fulmen("clusters list --project other").stdout) == [
        ["NAME", "ENGINE", "NATIVE", "WORKERS", "STATUS"],
        ["small", "default", "no", "3", "STOPPED"],
    ]
    assert fulmen.json("clusters start small --project other")["status"]["state"] == "RUNNING"
    fulmen("clusters delete small --project other")
    assert fulmen.json("clusters list --project other") == []
    assert cells(fulmen("clusters list").stdout)[1] == ["etl", "lightning", "yes", "2", "RUNNING"]


def test_sql_jobs_are_run_listed_and_deleted(fulmen, tmp_path):
    (tmp_path / "query.sql").write_text("SELECT ${n} * 2 AS twice")
    first = fulmen(
        f"jobs submit spark-sql --cluster etl --id sql-1 -f {tmp_path}/query.sql --params n=21 --labels kind=sql"
    )
    assert "42" in first.stdout
    assert first.stderr == "Job sql-1 submitted.\nJob sql-1 finished successfully.\n"
    assert fulmen("jobs wait sql-1").stdout == first.stdout

    options = f"--cluster-labels team=sales --labels kind=sql --properties {RUNTIME}=default --format json"
    second = fulmen(f"jobs submit spark-sql --id sql-2 {options} -e '-- A comment\nSELECT 6 * 7 * 100'")
    assert "4200" in second.stderr
    assert json.loads(second.stdout)["status"]["state"] == "DONE"
    listing = "jobs list --filter 'labels.kind = sql' --page-size 1"
    assert sorted(row[:5] for row in cells(fulmen(listing).stdout)[1:]) == [
        ["sql-1", "spark-sql", "etl", "yes", "DONE"],
        ["sql-2", "spark-sql", "etl", "no", "DONE"],
    ]
    assert len(fulmen.json(f"{listing} --limit 1")) == 1
    assert fulmen.json(f"{listing} --state-filter active") == []
    fulmen("jobs delete sql-1")
    assert "NOT_FOUND" in fulmen.fails("jobs describe sql-1")

    failed = fulmen("jobs submit spark-sql --cluster etl --id sql-3 -e 'SELECT * FROM missing'", check=False)
    assert (failed.returncode, "TABLE_OR_VIEW_NOT_FOUND" in failed.stdout) == (1, True)
    assert "error: job sql-3 failed" in failed.stderr


def test_a_script_gets_its_files_and_its_output_is_live(fulmen, start, tmp_path):
    (tmp_path / "helper.py").write_text("WORD = 'staged'")
    (tmp_path / "big file.bin").write_bytes(os.urandom(3 << 20) + b"end")
    (tmp_path / "empty").touch()
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        archive.writestr("note", "unpacked")
    (tmp_path / "job.py").write_text(
        "import helper, signal, sys\n"
        "big = open('big file.bin', 'rb').read()\n"
        "print(helper.WORD, len(big), big[-3:], len(open('empty').read()), open('stuff/note').read(), sys.argv[1:])\n"
        "signal.pause()"
    )
    files = f"--py-files {tmp_path}/helper.py --files '{tmp_path}/big file.bin,{tmp_path}/empty'"
    files += f" --archives {tmp_path}/bundle.zip#stuff"
    line = f"jobs submit pyspark {tmp_path}/job.py --cluster etl --id live {files} -- --flag 'a b'"
    submit = start(Process, "fulmen", *fulmen.words(line))
    assert submit.wait_for("staged .*")[0] == "staged 3145731 b'end' 0 unpacked ['--flag', 'a b']"
    submit.process.send_signal(signal.SIGINT)
    assert submit.process.wait(DEADLINE) == 130
    assert fulmen("jobs describe live --format 'value(status.state)'").stdout == "RUNNING\n"

    wait = start(Process, "fulmen", *fulmen.words("jobs wait live"))
    wait.wait_for("staged")
    assert fulmen.json("jobs kill live")["status"]["state"] == "CANCELLED"
    wait.wait_for("error: job live was cancelled")


def test_batches_are_run_once_and_cancelled(fulmen, tmp_path):
    line = "batches submit spark-sql -e 'SELECT 1000 + ${n}' --vars n=1"
    line += f" --properties dataproc.tier=premium,{RUNTIME}=native"
    assert "1001" in fulmen(f"{line} --version 2.3 --batch first --request-id once").stdout
    assert "Batch first submitted" in fulmen(f"{line} --request-id once").stderr
    (row,) = cells(fulmen("batches list").stdout)[1:]
    assert row[:5] == ["first", "premium", "lightningEngine", "yes", "SUCCEEDED"]

    (tmp_path / "job.py").write_text("import signal; signal.pause()")
    line = f"batches submit pyspark {tmp_path}/job.py --batch second --deps-bucket gs://mine --async"
    assert fulmen.json(line)["pysparkBatch"]["mainPythonFileUri"].startswith("gs://mine/dependencies/")
    assert fulmen.json("batches cancel second")["state"] == "CANCELLED"
    assert "batch second was cancelled" in fulmen.fails("batches wait second")
    fulmen("batches delete second")
    assert fulmen("batches list --format 'value(state)'").stdout == "SUCCEEDED\n"


def test_a_session_starts_from_a_template_and_prints_its_url(fulmen):
    properties = {"dataproc.tier": "premium", "spark.dataproc.engine": "lightningEngine"}
    template = {"sparkConnectSession": {}, "runtimeConfig": {"properties": properties}}
    fulmen("session-templates import fast", stdin=json.dumps(template))
    exported = json.loads(fulmen("session-templates export fast").stdout)
    fulmen("session-templates import fast", stdin=json.dumps(exported | {"description": "edited"}))
    assert [each["description"] for each in fulmen.json("session-templates list")] == ["edited"]

    url = fulmen("sessions create spark notebook --session-template fast --max-idle 600").stdout.strip()
    assert "lightningEngine" in run_fulmen("sql", "--remote", url, "-e", "SET spark.dataproc.engine").stdout
    assert cells(fulmen("sessions list").stdout)[1][:5] == ["notebook", "premium", "lightningEngine", "no", "ACTIVE"]
    assert fulmen.json("sessions terminate notebook")["state"] == "TERMINATED"
    fulmen("sessions delete notebook")
    fulmen("session-templates delete fast")
    assert fulmen.json("sessions list") == fulmen.json("session-templates list") == []


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (
            "batches submit spark-sql -e '' --properties spark.executor.cores=3",
            1,
            "INVALID_ARGUMENT: spark.executor.cores",
        ),
        ("clusters create etl", 1, "ALREADY_EXISTS"),
        ("clusters update etl", 1, "name something to change"),
        ("jobs submit spark-sql --cluster missing -e ''", 1, "NOT_FOUND"),
        ("jobs submit pyspark /missing.py --cluster etl", 1, "cannot read /missing.py"),
        ("jobs submit pyspark / --cluster etl", 1, "not a plain file"),
        ("jobs submit spark-sql --cluster etl -e '' --driver-log-levels root=loud", 1, "loud is none of"),
        ("jobs submit spark-sql -e ''", 2, "--cluster"),
        ("session-templates import bad", 1, "not a session template in JSON"),
        ("clusters create x --properties a=1,2", 2, "'2' is not KEY=VALUE"),
        ("clusters create x --max-idle soon", 2, "expected a duration"),
        ("batches describe ../sessions/x", 2, "without a slash"),
        ("clusters list --format xml", 2, "expected json"),
    ],
)
def test_bad_input_is_named(fulmen, line, status, message):
    assert message in fulmen.fails(line, status)


def test_what_has_no_effect_is_a_warning(fulmen):
    unused = "--properties spark.hadoop.fs.gs.client.type=STORAGE_CLIENT -e 'SELECT 1'"
    for line in [f"jobs submit spark-sql --cluster etl {unused}", f"batches submit spark-sql --project w {unused}"]:
        (warning,) = [line for line in fulmen(line).stderr.splitlines() if line.startswith("warning: ")]
        assert "fs.gs.client.type" in warning


def test_jars_and_r_scripts_are_staged(start, tmp_path):
    # This is enough for them to be accepted. Running them is the subject of test_jvm_jobs.py.
    (tmp_path / "jars").mkdir()
    plane = start(ControlPlane, env={"SPARK_HOME": str(tmp_path)})
    submit = f"batches submit {{}} --async --control-plane http://{plane.grpc} --format json -- 1"
    (tmp_path / "app").touch()

    def submitted(arguments):
        return json.loads(run_fulmen(*submit.format(arguments).split()).stdout)

    by_class = submitted(f"spark --class a.Main --jars {tmp_path}/app,gs://b/lib.jar")["sparkBatch"]
    assert (by_class["mainClass"], by_class["args"], by_class["jarFileUris"][1]) == ("a.Main", ["1"], "gs://b/lib.jar")
    staged = [
        by_class["jarFileUris"][0],
        submitted(f"spark --jar {tmp_path}/app")["sparkBatch"]["mainJarFileUri"],
        submitted(f"spark-r {tmp_path}/app")["sparkRBatch"]["mainRFileUri"],
    ]
    assert len(set(staged)) == 3
    assert all(uri.startswith("gs://fulmen-deps-default/") and uri.endswith("/app") for uri in staged)


def test_tls_and_tokens(start, tmp_path, monkeypatch):
    run_fulmen("certs", tmp_path)
    secure = start(ControlPlane, "--certs", tmp_path)
    fulmen = Client(f"--control-plane=https://{secure.grpc}")
    assert "cannot reach" in fulmen.fails("clusters list")
    monkeypatch.setenv("FULMEN_TLS_CA", str(tmp_path / "ca.pem"))
    assert "UNAUTHENTICATED" in fulmen.fails("clusters list")
    assert "https://" in Client(f"--control-plane=http://{secure.grpc}").fails("clusters list")
    assert fulmen.json(f"clusters list --token-file {tmp_path}/token") == []
    monkeypatch.setenv("FULMEN_TOKEN", (tmp_path / "token").read_text())
    assert "1234" in fulmen("batches submit spark-sql -e 'SELECT 1233 + 1'").stdout
    monkeypatch.setenv("SPARK_CONNECT_AUTHENTICATE_TOKEN", os.environ["FULMEN_TOKEN"])
    monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", os.environ["FULMEN_TLS_CA"])
    url = fulmen("sessions create spark guarded").stdout.strip()
    assert "1234" in run_fulmen("sql", "--remote", url, "-e", "SELECT 1233 + 1").stdout


def test_output_goes_on_where_it_was_after_a_restart(start, tmp_path):
    grpc, http, unused = free_ports(3)
    options = ["--grpc-port", grpc, "--http-port", http, "--data-dir", tmp_path / "state", "--no-local-nodes"]
    fulmen = Client(f"--control-plane=http://127.0.0.1:{unused},http://127.0.0.1:{grpc}")
    assert "Start fulmen-controlplane" in fulmen.fails("batches list")
    first = start(ControlPlane, *options)
    start(Process, "fulmen", "agent", f"--control-plane=http://127.0.0.1:{grpc}").wait_for("Registered")
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "job.py").write_text(f"print('before'); open('{tmp_path}/gate').read(); print('after')")
    submit = start(Process, "fulmen", *fulmen.words(f"batches submit pyspark {tmp_path}/job.py"))
    submit.wait_for("before")
    first.process.kill()
    first.process.wait()
    start(ControlPlane, *options)
    (tmp_path / "gate").write_text("")
    submit.wait_for("finished successfully")
    assert [line for line in submit.output if line in ["before\n", "after\n"]] == ["before\n", "after\n"]
