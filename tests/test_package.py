"""The Python package, and the shell completions. scripts/check-packages tests the wheel itself."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from conftest import BIN, DEADLINE, ROOT, eventually, run_fulmen


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs a script in a Python of its own, because sessions change the environment."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")
    monkeypatch.delenv("PYSPARK_PYTHON")

    def run(script, runner=None):
        script = "import fulmen, os, pytest\n" + textwrap.dedent(script)
        (tmp_path / "main.py").write_text(script)
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": DEADLINE}
        command = [*runner, "main.py"] if runner else [sys.executable, "-c", script]
        return subprocess.run(command, check=False, **options)

    return run


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_a_session_is_ready_private_and_shared_until_it_is_stopped(python, tmp_path, tpch):
    (tmp_path / "helper.py").write_text("def double(x):\n    print('doubling')\n    return 2 * x\n")
    done = python(f"""
        import helper, urllib.request
        from pyspark.sql import SparkSession, functions as F
        from pyspark.sql.connect.session import SparkSession as Remote

        arguments = dict(conf={{"spark.fulmen.execution": "staged", "spark.sql.ansi.enabled": False}}, tables="{tpch}")
        spark = fulmen.session(2, **arguments)
        assert spark.table("region").select(F.sum(F.udf(helper.double, "long")("r_regionkey"))).first()[0] == 20
        assert spark.sql("SELECT 1 / 0").first()[0] is None
        assert fulmen.session(2, **arguments) is spark is SparkSession.builder.getOrCreate()

        server = fulmen.server_of(spark)
        with pytest.raises(Exception, match="token"):
            Remote(server.url.split("/;")[0]).range(1).count()
        request = urllib.request.Request(server.console_url + "/api/queries")
        request.add_header("Authorization", "Bearer " + server.token)
        assert b"1 / 0" in urllib.request.urlopen(request).read()
        assert server.token not in open(f"/proc/{{server.pid}}/cmdline").read()

        spark.stop()
        spark.stop()
        assert not server.is_running()
        with fulmen.session() as second:
            assert SparkSession.builder.getOrCreate() is second
            assert second.range(3).count() == 3
        with pytest.raises(RuntimeError, match="spark.driver.memory"):
            fulmen.session(conf={{"spark.driver.memory": "lots"}})
    """)
    assert done.returncode == 0, done.stderr
    assert (done.stdout, set(done.stderr.split())) == ("", {"doubling"})


def test_a_dead_server_is_replaced_and_none_outlives_python(python):
    done = python("""
        first = fulmen.session()
        os.kill(fulmen.server_of(first).pid, 9)
        with pytest.raises(Exception, match="UNAVAILABLE"):
            first.range(1).count()
        os.waitid(os.P_PID, fulmen.server_of(first).pid, os.WEXITED | os.WNOWAIT)
        assert fulmen.session().range(2).count() == 2
        print(fulmen.server_of(fulmen.session()).pid, flush=True)
        os.kill(os.getpid(), 9)
    """)
    assert done.returncode == -9, done.stderr
    eventually(lambda: not is_alive(int(done.stdout)))


def test_a_submitted_script_gets_the_session_of_its_server(python):
    submit = [BIN / "fulmen", "submit", "--conf=a=1", f"--conf=spark.pyspark.python={sys.executable}"]
    done = python("spark = fulmen.session(conf={'b': 2}); print(spark.conf.get('a'), spark.conf.get('b'))", submit)
    assert done.stdout == "1 2\n", done.stderr


def test_bash_completes_commands_and_options():
    def complete(*words):
        script = f'source /dev/stdin; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _fulmen fulmen {words[-1]} {words[-2]}'
        command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', "bash", *words]
        return subprocess.check_output(command, input=run_fulmen("completions", "bash").stdout, text=True).split()

    assert complete("fulmen", "qual") == ["qualify"]
    assert complete("fulmen", "clusters", "create", "--engine", "l") == ["lightning"]
    assert complete("fulmen", "jobs", "submit", "spark-sql", "--par") == ["--params"]


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_each_binary_has_completions(shell):
    for program, option in [("controlplane", "grpc-port"), ("driver", "scheduler-port"), ("executor", "work-dir")]:
        assert option in run_fulmen("completions", shell, f"fulmen-{program}").stdout
