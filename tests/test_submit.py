"""`fulmen submit`, on a driver of its own and on a running server."""

import pytest
from conftest import run_fulmen

JOB = """
import sys
from pyspark.sql import SparkSession, functions as F
import shipped

spark = SparkSession.builder.master("local[*]").appName("job").getOrCreate()
total = spark.range(4).select(F.sum(F.udf(shipped.triple, "long")("id"))).first()[0]
print(total, spark.conf.get("job.label"), sys.argv[1:])
spark.stop()
sys.exit(7)
"""


@pytest.mark.parametrize("remote", [False, True])
def test_a_script_runs_with_its_modules_settings_and_arguments(server, tmp_path, remote):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "shipped.py").write_text("def triple(value):\n    return value * 3\n")
    (tmp_path / "job.py").write_text(JOB)
    options = [
        "--py-files",
        tmp_path / "lib" / "shipped.py",
        "--conf",
        "job.label=a b",
        *["--remote", server.url] * remote,
    ]
    done = run_fulmen("submit", tmp_path / "job.py", *options, "--", "--day", "1 '2'", check=False)
    assert (done.returncode, done.stdout) == (7, "18 a b ['--day', \"1 '2'\"]\n"), done.stderr


def test_functions_import_the_modules_beside_the_script(tmp_path):
    (tmp_path / "shipped.py").write_text("def triple(value):\n    return value * 3\n")
    (tmp_path / "job.py").write_text(JOB.replace("sys.exit(7)", ""))
    assert run_fulmen("submit", tmp_path / "job.py", "--conf", "job.label=x").stdout == "18 x []\n"


def test_a_failing_script_shows_its_own_traceback(tmp_path):
    (tmp_path / "job.py").write_text("raise KeyError('lost')\n")
    done = run_fulmen("submit", tmp_path / "job.py", check=False)
    assert done.returncode == 1
    assert "KeyError: 'lost'" in done.stderr and "runpy" not in done.stderr


def test_sql_files_run_and_other_files_are_refused(tmp_path):
    (tmp_path / "job.sql").write_text("SELECT 6 * 7 AS answer;")
    assert "42" in run_fulmen("submit", tmp_path / "job.sql").stdout
    for name, cause in [("job.txt", "is no .py, .sql, .jar or .R file"), ("missing.py", "cannot read")]:
        assert cause in run_fulmen("submit", tmp_path / name, check=False).stderr
