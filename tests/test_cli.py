"""The `fulmen` command."""

import json
import os
import pty
import select
import signal
import subprocess
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest
from conftest import BIN, DEADLINE, Process, Server, eventually, rows, run_fulmen

ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE id % 1000003 = 5"


@pytest.fixture(params=["local", "remote"])
def where(request):
    """The arguments that make `fulmen sql` run in its own process, or on a server."""
    return ["--remote", request.getfixturevalue("server").url] if request.param == "remote" else []


def test_statements_come_from_an_argument_a_file_or_standard_input(where, tmp_path):
    script = (
        "-- a comment; not a statement\nCREATE TEMP VIEW v AS SELECT ';' AS x;\nSELECT * FROM v; SELECT 12345 AS n;"
    )
    file = tmp_path / "script.sql"
    file.write_text(script)
    expected = "+---+\n|x  |\n+---+\n|;  |\n+---+\n+-----+\n|n    |\n+-----+\n|12345|\n+-----+\n"
    assert run_fulmen("sql", *where, "-e", script).stdout == expected
    assert run_fulmen("sql", *where, "-f", file).stdout == expected
    assert run_fulmen("sql", *where, stdin=script).stdout == expected


def test_csv(where):
    query = """SELECT 'a,"b"' AS `x,y`, '' AS empty, NULL AS nothing, 1.50 AS d, timestamp_seconds(0) AS t"""
    done = run_fulmen("sql", *where, "--format", "csv", "--conf", "spark.sql.session.timeZone=+02:00", "-e", query)
    assert done.stdout == '"x,y",empty,nothing,d,t\n"a,""b""","",,1.50,1970-01-01 02:00:00\n'
    assert run_fulmen("sql", *where, "--format", "csv", "-e", "SELECT id FROM range(0)").stdout == "id\n"


def test_json(where):
    query = """
        SELECT id, 'a\\n"' AS s, 12345678901234567890.12 AS d, CAST('NaN' AS DOUBLE) AS f, NULL AS n, id = 0 AS b,
            named_struct('a', array(1, NULL), 'm', map(7, DATE '2020-01-02')) AS nested
        FROM range(2)
    """
    lines = run_fulmen("sql", *where, "--format", "json", "-e", query).stdout.splitlines()
    same = {"s": 'a\n"', "d": Decimal("12345678901234567890.12"), "f": "NaN", "n": None}
    same["nested"] = {"a": [1, None], "m": {"7": "2020-01-02"}}
    assert [json.loads(line, parse_float=Decimal) for line in lines] == [
        {"id": 0, "b": True, **same},
        {"id": 1, "b": False, **same},
    ]


def test_tables_are_named_by_folder_or_by_path(where, tpch):
    query = f"SELECT count(*) AS n FROM nation JOIN parquet.`{tpch}/region` ON n_regionkey = r_regionkey"
    assert run_fulmen("sql", *where, "--tables", tpch, "--format", "csv", "-e", query).stdout == "n\n25\n"
    assert run_fulmen("sql", *where, "--tables", tpch, "-e", f"EXPLAIN {query}").stdout.startswith("== Physical Plan")


def test_the_names_of_tables_and_their_folders_stay_text(where, tmp_path):
    folder = tmp_path / "it's"
    folder.mkdir()
    duckdb.sql("SELECT 7 AS n").write_parquet(str(folder / "a`b.parquet"))
    assert run_fulmen("sql", *where, "--tables", folder, "--format", "csv", "-e", "TABLE `a``b`").stdout == "n\n7\n"


def test_a_script_stops_at_its_first_error(where):
    done = run_fulmen("sql", *where, "--format", "csv", "-e", "SELECT 1 AS a;\n\nSELECT 2 +* 3; SELECT 4", check=False)
    assert (done.returncode, done.stdout) == (1, "a\n1\n")
    assert "at line 3: [PARSE_SYNTAX_ERROR]" in done.stderr and "^" in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["sql", "-f", "absent.sql"], "cannot read absent.sql"),
        (["sql", "--conf", "nonsense"], "expected KEY=VALUE"),
        (["sql", "--conf", "spark.fulmen.execution=fast"], "one of auto, local, staged"),
        (["sql", "--tables", "absent"], "cannot list absent"),
        (["sql", "--remote", "nonsense"], "not a Spark Connect URL"),
        (["serve", "--host", "192.0.2.1", "--port", "0"], "needs a token"),
        (["datagen", "tpch", "--scale", "0", "--out", "unused"], "from 0.001"),
    ],
)
def test_bad_arguments_are_explained(args, message):
    done = run_fulmen(*args, check=False)
    assert done.returncode != 0 and message in done.stderr


def test_ctrl_c_cancels_a_script(start, where):
    process = start(Process, "fulmen", "sql", *where, "-e", f"SELECT 'started'; {ENDLESS}")
    process.wait_for("started")
    process.process.send_signal(signal.SIGINT)
    assert process.process.wait(DEADLINE) == 130


def test_output_ends_quietly_when_its_reader_does():
    command = [BIN / "fulmen", "sql", "--format", "csv", "-e", "SELECT * FROM range(1000000000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"id\n"
        process.stdout.close()
        assert (process.wait(DEADLINE), process.stderr.read()) == (0, b"")


class Shell:
    def __init__(self, history):
        self.terminal, theirs = pty.openpty()
        env = os.environ | {"TERM": "xterm", "FULMEN_HISTORY": str(history)}
        self.process = subprocess.Popen([BIN / "fulmen", "sql"], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self.unread = b""

    def type(self, keys):
        self.expect("fulmen> ")
        os.write(self.terminal, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.terminal], [], [], DEADLINE)[0], self.unread
            self.unread += os.read(self.terminal, 4096)
        self.unread = self.unread.partition(text.encode())[2]

    def stop(self):
        self.process.kill()
        os.close(self.terminal)


def test_the_shell(start, tmp_path):
    shell = start(Shell, tmp_path / "history")
    shell.type("SELECT nonsense;\r")
    shell.expect("UNRESOLVED_COLUMN")
    shell.type(f"SELECT 40 + 1; {ENDLESS};\r")
    shell.expect("|41 ")
    shell.process.send_signal(signal.SIGINT)
    shell.expect("cancelled")
    shell.type("SELECT length('a;\rb') +\r38 AS answer;\r")
    shell.expect("|42 ")
    shell.type("\x04")
    assert shell.process.wait(DEADLINE) == 0

    up_arrow = "\x1b[A"
    shell = start(Shell, tmp_path / "history")
    shell.type(f"{up_arrow}\r")
    shell.expect("|42 ")
    shell.type("exit\r")
    assert shell.process.wait(DEADLINE) == 0


def test_a_server_gives_every_session_its_tables_and_settings(start, tpch):
    server = start(Server, "--tables", tpch, "--conf", "spark.sql.ansi.enabled=false")
    assert server.url.startswith("sc://127.0.0.1:")
    first = server.session()
    first.sql("DROP VIEW region")
    first.sql("SET spark.sql.ansi.enabled = true")
    first.sql("RESET")
    assert rows(first.sql("SELECT 1 / 0")) == [(None,)]
    assert server.session().table("region").count() == 5

    done = run_fulmen("serve", "--port", server.url.rpartition(":")[2], check=False)
    assert done.returncode == 1 and "Cannot listen on 127.0.0.1" in done.stderr


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_executors_end_with_their_server(start, tpch, ending):
    server = start(Server, "--executors", 2, "--tables", tpch, "--conf", "spark.fulmen.execution=staged")
    query = "SELECT count(DISTINCT l_orderkey) AS n FROM lineitem"
    assert run_fulmen("sql", "--remote", server.url, "--format", "csv", "-e", query).stdout == "n\n15000\n"
    assert [is_running(pid) for pid in server.executor_pids] == [True, True]
    server.process.send_signal(ending)
    assert server.process.wait(DEADLINE) == (-ending if ending == signal.SIGKILL else 0)
    eventually(lambda: not any(map(is_running, server.executor_pids)))


def test_datagen_tpch(tpch):
    counts = {table.name: pq.read_table(table).num_rows for table in tpch.iterdir()}
    assert counts == {
        "customer": 1500,
        "lineitem": 60175,
        "nation": 25,
        "orders": 15000,
        "part": 2000,
        "partsupp": 8000,
        "region": 5,
        "supplier": 100,
    }
    assert pq.read_metadata(next((tpch / "part").iterdir())).row_group(0).column(0).compression == "SNAPPY"
    done = run_fulmen("datagen", "tpch", "--scale", 0.01, "--out", tpch, check=False)
    assert done.returncode == 1 and "already exists" in done.stderr


def test_an_interrupted_datagen_leaves_nothing(start, tmp_path):
    process = start(Process, "fulmen", "datagen", "tpch", "--scale", 100, "--out", tmp_path)
    eventually(lambda: any(tmp_path.rglob("*.parquet")))
    process.process.send_signal(signal.SIGINT)
    assert (process.process.wait(DEADLINE), list(tmp_path.iterdir())) == (130, [])


def test_datagen_tpcds(tmp_path):
    run_fulmen("datagen", "tpcds", "--scale", 0.01, "--out", tmp_path)
    assert len(list(tmp_path.iterdir())) == 24
    # This table has one size at every scale, and takes two files.
    keys = f"SELECT count(*), count(DISTINCT cd_demo_sk) FROM '{tmp_path}/customer_demographics/*.parquet'"
    assert duckdb.sql(keys).fetchall() == [(1920800, 1920800)]
    unsold = """
        SELECT count(*) > 0, count_if(ss_item_sk IS NULL) FROM store_returns
        LEFT JOIN store_sales ON sr_item_sk = ss_item_sk AND sr_ticket_number = ss_ticket_number
    """
    assert run_fulmen("sql", "--tables", tmp_path, "--format", "csv", "-e", unsold).stdout.endswith("\ntrue,0\n")


def test_remote_rows_may_follow_reports_of_progress(server):
    often = "--conf=spark.connect.progress.reportInterval=1ms"
    query = "SELECT count(DISTINCT md5(string(id))) AS n FROM range(500000)"
    command = [BIN / "fulmen", "sql", "--remote", server.url, often, "--format=csv", "-e", query]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == ["n", "500000"]
