"""`fulmen qualify` on logs that Apache Spark wrote (see event_logs/record.py), and on SQL files."""

import csv
import gzip
import json
import random
import shutil

import pyarrow
import pytest
from conftest import ROOT, run_fulmen

LOGS = ROOT / "tests" / "event_logs"
ON_DEFAULT = " (runs on the default runtime)"


class Report:
    def __init__(self, folder, *paths):
        done = run_fulmen("qualify", *paths, "--output", folder)
        self.summary, self.warnings = done.stdout, done.stderr
        self.applications, operators = (
            list(csv.DictReader(open(name, newline=""), delimiter="\t"))  # noqa: SIM115
            for name in done.stdout.splitlines()[-1].removeprefix("Wrote ").split(" and ")
        )
        self.counts = {row["unsupportedOperator"]: int(row["count"]) for row in operators}
        self.cpu = {row["unsupportedOperator"]: int(row["cumulativeCpuMs"]) for row in operators}

    def only(self):
        (application,) = self.applications
        return application

    def percent(self, column):
        return float(self.only()[f"{column}Percentage"].removesuffix("%"))


@pytest.fixture
def qualify(tmp_path):
    return lambda *paths: Report(tmp_path / "report", *paths)


def log_file(name):
    (path,) = (LOGS / name).iterdir()
    return path


def events(path):
    with pyarrow.input_stream(path, "zstd" if path.suffix == ".zstd" else None) as stream:
        return [json.loads(line) for line in stream.read().splitlines()]


def task_time(*paths):
    tasks = [event for path in paths for event in events(path) if event["Event"] == "SparkListenerTaskEnd"]
    return sum(task["Task Metrics"]["Executor Run Time"] for task in tasks)


def write_events(path, all_events):
    path.write_text("".join(json.dumps(event) + "\n" for event in all_events))
    return path


@pytest.mark.parametrize("codec", ["plain", "lz4", "lzf", "snappy", "zstd"])
def test_each_codec_is_read_to_the_end(qualify, codec):
    report = qualify(LOGS / codec)
    assert report.only()["applicationId"] == log_file(codec).stem
    assert int(report.only()["totalTaskTime"]) > 0
    assert (report.percent("supportedSql"), report.counts, report.warnings) == (100, {}, "")
    assert "note:" not in report.summary


def test_sql_with_adaptive_plans_is_wholly_native(qualify):
    total = str(task_time(log_file("sql")))
    assert qualify(LOGS / "sql").only() == {
        "applicationId": log_file("sql").stem,
        "applicationName": "sql",
        "rddPercentage": "0.00%",
        "unsupportedSqlPercentage": "0.00%",
        "totalTaskTime": total,
        "supportedTaskTime": total,
        "supportedSqlPercentage": "100.00%",
        "recommendedForBoost": "TRUE",
        "expectedRuntimeReduction": "30.00%",
    }


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("dataframes", {"Write": 2, "collect_list over a window": 1}),
        ("python_functions", {"ArrowEvalPython": 1, "BatchEvalPython": 1, "FlatMapGroupsInPandas": 1}),
    ],
)
def test_work_for_the_default_runtime_runs_unchanged(qualify, name, operators):
    report = qualify(LOGS / name)
    assert report.counts == {operator + ON_DEFAULT: count for operator, count in operators.items()}
    assert 0 < report.percent("supportedSql") < 100
    assert report.percent("supportedSql") + report.percent("unsupportedSql") == pytest.approx(100, abs=0.02)
    assert "): runs unchanged" in report.summary


def test_rdds_cannot_run(qualify):
    report = qualify(LOGS / "rdds")
    assert {"RDD API": 2, "Scan ExistingRDD": 1}.items() <= report.counts.items()
    assert report.percent("rdd") + report.percent("unsupportedSql") == pytest.approx(100, abs=0.02)
    assert report.only()["recommendedForBoost"] == "FALSE"


def test_what_needs_a_jvm_is_named(qualify):
    report = qualify(LOGS / "unsupported")
    expected = {
        "function twice": 2,
        "function reflect": 1,
        "SparkScriptTransformation": 1,
        "data source jdbc": 2,
        "Structured Streaming": 1,
    }
    assert expected.items() <= report.counts.items()
    assert report.cpu["function twice"] > 0
    assert 0 < report.percent("supportedSql") < 100
    assert "): needs changes" in report.summary
    assert "cannot run: function twice (2x" in report.summary


def test_a_rolling_log_is_one_application(qualify):
    parts = sorted((LOGS / "rolling").glob("*/events_*"))
    assert len(parts) > 1
    report = qualify(LOGS / "rolling")
    assert (report.only()["totalTaskTime"], report.counts) == (str(task_time(*parts)), {"RDD API": 1})


def test_parts_are_ordered_by_number_and_begin_at_the_compacted_one(qualify, tmp_path):
    first, second = sorted((LOGS / "rolling").glob("*/events_*"))
    folder = tmp_path / "eventlog_v2_app"
    folder.mkdir()
    for source, name in [(first, "8_app.zstd"), (first, "9_app.zstd.compact"), (second, "10_app.zstd")]:
        shutil.copy(source, folder / f"events_{name}")
    assert qualify(folder).only() == qualify(LOGS / "rolling").only()


def test_folders_are_searched_and_earlier_reports_kept(qualify, tmp_path):
    report = qualify(LOGS, LOGS / "sql", "--threads", 3)
    assert len(report.applications) == 11
    assert "record.py is left out: it is not a Spark event log" in report.warnings
    assert qualify(LOGS, "--threads", 1).applications == report.applications
    assert {path.name for path in (tmp_path / "report").iterdir()} == {
        f"{stem}{number}.tsv" for stem in ["AppsRecommendedForBoost", "UnsupportedOperators"] for number in ["", "-1"]
    }


def test_names_stay_text(qualify):
    report = qualify(LOGS / "plain")
    assert report.only()["applicationName"] == '\'=HYPERLINK("x") nightly  [31mreport'
    assert "\x1b" not in report.summary


def test_a_log_that_was_gzipped_later_is_read(qualify, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(log_file("plain").read_bytes()))
    assert qualify(tmp_path / "log.gz").only() == qualify(LOGS / "plain").only()


@pytest.mark.parametrize("codec", ["lz4", "lzf"])
def test_whole_blocks_are_read_and_one_that_is_cut_off_is_noted(qualify, tmp_path, codec):
    data = log_file(codec).read_bytes()
    (tmp_path / "log").write_bytes(data + data[:100])
    report = qualify(tmp_path / "log")
    assert report.only() == qualify(LOGS / codec).only()
    assert "log is read only in part: a compressed block is cut off" in report.summary


@pytest.mark.parametrize("codec", ["plain", "snappy", "zstd"])
def test_a_log_in_progress_is_read_as_far_as_it_goes(qualify, tmp_path, codec):
    path = tmp_path / f"{log_file(codec).name}.inprogress"
    path.write_bytes(log_file(codec).read_bytes()[:-60])
    report = qualify(path)
    assert report.only() == qualify(LOGS / codec).only()
    assert "the log stops before the application's end" in report.summary


def test_damage_never_stops_the_other_logs(qualify, tmp_path):
    chance, folder = random.Random(1), tmp_path / "logs"
    folder.mkdir()
    for number in range(100):
        data = bytearray(log_file(chance.choice(["plain", "lz4", "lzf", "snappy", "zstd"])).read_bytes())
        data[chance.randrange(40 if number % 2 else len(data))] = chance.randrange(256)
        (folder / str(number)).write_bytes(data[: chance.choice([0, 9, len(data) // 2, len(data)])])
    report = qualify(folder, LOGS / "sql")
    assert len(report.applications) + len(report.warnings.splitlines()) == 101
    assert "panicked" not in report.warnings


def test_deep_plans_file_systems_and_settings_are_judged(qualify, tmp_path):
    log = events(log_file("plain"))
    start = next(event for event in log if "sparkPlanInfo" in event)
    scan = {"nodeName": "Scan avro ", "simpleString": "", "metadata": {"Format": "Avro", "Location": "I[hdfs://n/t]"}}
    for _ in range(200):
        scan = {"nodeName": "Project", "simpleString": "Project [a#1]", "children": [scan]}
    start |= {"sparkPlanInfo": scan, "modifiedConfigs": {"spark.sql.charAsVarchar": "true"}}
    assert set(qualify(write_events(tmp_path / "log", log)).counts) == {
        "data source avro",
        "file system hdfs",
        "setting spark.sql.charAsVarchar=true",
    }


def test_a_script_is_judged_without_its_tables_and_is_not_run(qualify, tmp_path):
    script = tmp_path / "nightly.sql"
    script.write_text(f"""SET source = sales;
        CREATE TEMPORARY FUNCTION half(x INT) RETURNS INT RETURN x DIV 2;
        SELECT half(a), CASE WHEN a BETWEEN 1 AND 2 THEN upper(b) END, count(*) FROM ${{source}} GROUP BY ALL;
        INSERT OVERWRITE DIRECTORY '{tmp_path}/out' USING parquet SELECT 1;
        SELECT * FROM t WHERE a IN (SELECT mystery(b) FROM avro.`hdfs://host/path`);
        MERGE INTO t USING s ON t.a = s.a WHEN MATCHED THEN DELETE;
        SELECT TRANSFORM(a) USING 'cat' FROM t;
        SELEC 1""")
    report = qualify(script)
    assert report.counts == {
        "function mystery": 1,
        "data source avro": 1,
        "file system hdfs": 1,
        "MERGE INTO": 1,
        "TRANSFORM": 1,
        "PARSE_SYNTAX_ERROR": 1,
        "Write" + ON_DEFAULT: 1,
    }
    assert report.percent("supportedSql") == 43.75
    assert "the statement at line 8 cannot run: PARSE_SYNTAX_ERROR" in report.summary
    assert not (tmp_path / "out").exists()


def test_only_the_functions_that_call_java_are_refused(qualify, tmp_path):
    listed = run_fulmen("sql", "--format", "csv", "-e", "SHOW FUNCTIONS").stdout.split()[1:]
    script = tmp_path / "functions.sql"
    calls = {name: f"* FROM {name}()" for name in ["collations", "range", "sql_keywords"]}
    script.write_text("".join(f"SELECT {calls.get(name, name + '(a)')};" for name in listed if name.isidentifier()))
    refused = {name for name in qualify(script).counts if "function " in name}
    assert refused == {"function java_method", "function reflect", "function try_reflect"}


@pytest.mark.parametrize(("path", "message"), [("missing", "does not exist"), ("", "found no Spark event log")])
def test_nothing_to_read_is_an_error(tmp_path, path, message):
    done = run_fulmen("qualify", tmp_path / path, "--output", tmp_path, check=False)
    assert (done.returncode, message in done.stderr, list(tmp_path.iterdir())) == (1, True, [])
