"""Executors that die, pause, join, drain or lag while staged queries run, and what they leave behind."""

import os
import signal
import socket
import time

import pytest
from conftest import BIN, DEADLINE, Process, Server, eventually, run_fulmen
from executors import Manual, shuffle_files
from pyspark.errors import PySparkException
from pyspark.sql.connect.functions import udf
from pyspark.sql.types import LongType

STAGED = {"spark.fulmen.execution": "staged"}
# Every eight rows of a range are a task.
TINY_TASKS = STAGED | {"spark.sql.files.maxPartitionBytes": "64"}
SHORT_TIMEOUT = "spark.fulmen.cluster.peerTimeout=2s"
# The environment of an executor that no gate holds.
PASS = {"PASS": "1"}

# Has a stage with two readers, shuffles, a broadcast and a result of several parts. A test can hold it at each {place}.
LONG = """
    WITH t AS (SELECT id % 1009 AS k, count(*) AS n, sum({scan}(id)) AS s FROM range(6000) GROUP BY id % 1009)
    SELECT a.k % 100 AS g, {result}(count(*)), sum({join}(a.s - b.n)) FROM t a JOIN t b ON a.k = b.s % 1009
    WHERE a.s > (SELECT min(s) FROM t) GROUP BY a.k % 100"""
PLACES = {"scan": "", "join": "", "result": ""}
LONG_CONF = STAGED | {
    "spark.sql.files.maxPartitionBytes": "8k",
    "spark.sql.shuffle.partitions": "6",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}
# The small side's file shows that the query has begun.
ENDLESS = "SELECT count(*) FROM range(1000000000000) a JOIN range(10) b ON a.id % 100 = b.id"
ENDLESS_CONF = {"spark.sql.files.maxPartitionBytes": "1t"}


def rows(spark, query):
    return sorted(map(tuple, spark.sql(query).collect()))


class Gate:
    """`hold` is a function of a column that waits until the gate opens, except on executors that have PASS."""

    def __init__(self, folder):
        folder.mkdir()
        self.reached, self.opened = reached, opened = folder / "reached", folder / "open"

        def hold(value):
            while "PASS" not in os.environ and not opened.exists():
                reached.touch()
                time.sleep(0.01)
            return value

        self.hold = udf(hold, LongType())

    def open(self):
        self.opened.touch()

    def total(self, frame):
        return frame.select(self.hold("id").alias("id")).groupBy().sum("id").collect()[0][0]

    def long_query(self, driver, place):
        spark = driver.session(LONG_CONF)
        spark.udf.register("hold", self.hold)
        return rows(spark, LONG.format_map(PLACES | {place: "hold"}))


@pytest.fixture
def gate(tmp_path, start):
    """It opens before the processes are stopped."""
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def manual(start, tmp_path):
    return Manual(start, tmp_path)


@pytest.fixture(scope="module")
def long_answer(server):
    answer = rows(server.session(), LONG.format_map(PLACES))
    assert len(answer) == 100
    return answer


def test_a_killed_executor_changes_no_answer_with_one_core_left(manual, gate, long_answer, background):
    survivor = manual.executor(env=PASS)
    for place in PLACES:
        victim = manual.executor()
        gate.reached.unlink(missing_ok=True)
        answer = background(gate.long_query, manual.driver, place)
        eventually(gate.reached.exists)
        victim.process.kill()
        assert answer.result(DEADLINE) == long_answer
    eventually(survivor.is_empty)


def test_a_paused_executor_is_given_up_and_joins_again(start, tmp_path, gate, long_answer, background):
    manual = Manual(start, tmp_path, "--conf", SHORT_TIMEOUT)
    manual.executor("--conf", SHORT_TIMEOUT, env=PASS)
    paused = manual.executor()
    answer = background(gate.long_query, manual.driver, "join")
    eventually(gate.reached.exists)
    assert shuffle_files(paused.folder)
    paused.process.send_signal(signal.SIGSTOP)
    try:
        assert answer.result(DEADLINE) == long_answer
    finally:
        paused.process.send_signal(signal.SIGCONT)
    paused.wait_for("Joined as executor")
    eventually(paused.is_empty)
    assert rows(manual.driver.session(LONG_CONF), LONG.format_map(PLACES)) == long_answer


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
def test_damaged_shuffle_files_are_made_again(manual, gate, long_answer, background, damage):
    executor = manual.executor()
    answer = background(gate.long_query, manual.driver, "join")
    eventually(gate.reached.exists)
    for file in list(executor.folder.glob("*/*.shuffle")):
        if damage == "deleted":
            file.unlink()
        else:
            file.write_bytes(bytes(byte ^ (place % 50 == 49) for place, byte in enumerate(file.read_bytes())))
    gate.open()
    assert answer.result(DEADLINE) == long_answer
    executor.wait_for("Cannot read a shuffle block")


def test_blocks_that_are_always_corrupt_fail_only_their_query(manual):
    folder = manual.executor().folder

    @udf(LongType())
    def damage_earlier_tasks_files(value):
        for path in folder.glob("*/*.shuffle"):
            if path.stat().st_size:
                with path.open("r+b") as file:
                    file.write(b"damage")
        return value

    spark = manual.driver.session(TINY_TASKS)
    with pytest.raises(PySparkException, match="STAGE_FAILED.*checksum"):
        spark.range(32).select(damage_earlier_tasks_files("id").alias("id")).groupBy().sum("id").collect()
    assert spark.range(32).count() == 32


def test_an_executor_that_cannot_write_fails_the_query_with_the_reason(manual):
    executor = manual.executor()
    (folder,) = executor.folder.iterdir()
    folder.rename(executor.folder / "elsewhere")
    with pytest.raises(PySparkException, match="SHUFFLE_WRITE_FAILED"):
        manual.driver.session(STAGED).sql("SELECT 1").collect()


def test_a_query_waits_for_executors_that_join_later(manual, gate, long_answer, background):
    answer = background(gate.long_query, manual.driver, "result")
    first = manual.executor()
    eventually(gate.reached.exists)
    first.process.kill()
    manual.executor(env=PASS)
    assert answer.result(DEADLINE) == long_answer


def test_a_query_without_executors_fails_in_the_end(start, tmp_path):
    manual = Manual(start, tmp_path, "--executor-wait", 1)
    with pytest.raises(PySparkException, match="NO_EXECUTORS"):
        manual.driver.session(STAGED).sql("SELECT 1").collect()
    assert manual.driver.session().sql("SELECT 1").collect()[0][0] == 1


def test_an_interrupt_frees_cores_memory_and_files_everywhere(manual, mode, background):
    executors = [manual.executor("--conf", "spark.executor.memory=64m") for _ in range(2)]
    spark = manual.driver.session(mode | STAGED | ENDLESS_CONF)
    endless = background(rows, spark, ENDLESS)
    eventually(lambda: any(shuffle_files(executor.folder) for executor in executors))
    eventually(lambda: all(executor.metric("memory_reserved_bytes") for executor in executors))
    eventually(spark.interruptAll)
    with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
        endless.result(DEADLINE)
    assert background(rows, spark, "SELECT 1").result(DEADLINE) == [(1,)]
    for executor in executors:
        eventually(executor.is_empty)


def test_an_executor_joins_a_restarted_driver(manual, start):
    executor = manual.executor()
    manual.driver.process.kill()
    manual.driver.process.wait()
    port = manual.driver.scheduler.rpartition(":")[2]
    driver = start(Process, "fulmen-driver", "--port", 0, "--scheduler-port", port)
    executor.wait_for("Joined as executor 1")
    assert driver.wait_for("Listening on")
    executor.stop()
    assert (executor.process.returncode, list(executor.folder.iterdir())) == (0, [])


def test_an_executor_built_from_other_sources_is_refused(manual, start, tmp_path):
    version = run_fulmen("--version").stdout.split()[1]
    other = version.split("+")[0] + "+00000000"
    program = (BIN / "fulmen").read_bytes().replace(version.encode(), other.encode())
    for name, content in [("fulmen", program), ("fulmen-executor", (BIN / "fulmen-executor").read_bytes())]:
        (tmp_path / name).write_bytes(content)
        (tmp_path / name).chmod(0o700)
    executor = start(Process, tmp_path / "fulmen-executor", "--driver", manual.driver.scheduler)
    assert executor.wait_for(r"it runs version (\S+), not (\S+)\. ").groups() == (version, other)
    assert executor.process.wait(DEADLINE) != 0


def test_an_executor_without_a_driver_exits(start, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        executor = start(Process, "fulmen-executor", "--driver", address, "--driver-wait", 1, "--work-dir", tmp_path)
        executor.wait_for("DRIVER_UNAVAILABLE")
    assert executor.process.wait(DEADLINE) != 0
    assert list(tmp_path.iterdir()) == []


def test_an_executor_that_joins_takes_tasks_of_a_running_query(manual, gate, background):
    manual.executor()
    total = background(gate.total, manual.driver.session(TINY_TASKS).range(80))
    eventually(gate.reached.exists)
    assert manual.driver.status()["waiting_tasks"] == 9
    late = manual.executor(env=PASS)
    eventually(lambda: manual.state(late)["finished_tasks"] == 9)
    gate.open()
    assert total.result(DEADLINE) == sum(range(80))


@pytest.mark.parametrize("how", ["signal", "command"])
def test_a_draining_executor_finishes_its_part_and_takes_nothing_new(manual, gate, background, how):
    leaver = manual.executor("--name", "leaver")
    spark = manual.driver.session(TINY_TASKS)
    total = background(gate.total, spark.range(80).selectExpr("id % 40 AS id").distinct())
    eventually(gate.reached.exists)
    manual.executor(env=PASS)
    if how == "signal":
        leaver.process.terminate()
    else:
        command = background(run_fulmen, "executors", "drain", "leaver", "--driver", manual.driver.scheduler)
    before = eventually(lambda: (state := manual.state(leaver))["draining"] and state)
    assert before["running_tasks"] == 1 and before["shuffle_outputs"] > 0
    assert spark.range(80).count() == 80
    gate.open()
    assert total.result(DEADLINE) == sum(range(40))
    assert (leaver.process.wait(DEADLINE), list(leaver.folder.iterdir())) == (0, [])
    assert how == "signal" or command.result(DEADLINE)
    assert "is gone" not in "".join(manual.driver.output)


def test_the_last_executor_finishes_the_query_before_it_drains(manual, gate, background):
    leaver = manual.executor()
    total = background(gate.total, manual.driver.session(TINY_TASKS).range(80))
    eventually(gate.reached.exists)
    leaver.process.terminate()
    eventually(lambda: manual.state(leaver)["draining"])
    gate.open()
    assert total.result(DEADLINE) == sum(range(80))
    assert leaver.process.wait(DEADLINE) == 0
    unknown = run_fulmen("executors", "drain", "7", "--driver", manual.driver.scheduler, check=False)
    assert "no executor has the id or name '7'" in unknown.stderr


def test_work_that_outlasts_the_drain_timeout_runs_again_elsewhere(manual, gate, background):
    leaver = manual.executor("--drain-timeout", 0)
    total = background(gate.total, manual.driver.session(TINY_TASKS).range(80))
    eventually(gate.reached.exists)
    manual.executor(env=PASS)
    leaver.process.terminate()
    assert total.result(DEADLINE) == sum(range(80))
    assert leaver.process.wait(DEADLINE) == 0


def test_a_skewed_executor_gets_no_more_map_tasks(manual, gate, background):
    manual.executor()
    fast = manual.executor(env=PASS)
    rule = {"spark.scheduler.excludeShuffleSkewExecutors": "true", "spark.scheduler.shuffleSkew.minFinishedTasks": "3"}
    total = background(gate.total, manual.driver.session(TINY_TASKS | rule).range(80))
    eventually(lambda: gate.reached.exists() and manual.state(fast)["idle_millis"] > 300)
    assert (manual.state(fast)["finished_tasks"], manual.driver.status()["waiting_tasks"]) == (3, 6)
    gate.open()
    assert total.result(DEADLINE) == sum(range(80))


def test_a_short_query_does_not_wait_for_a_long_ones_tasks(manual, background):
    manual.executor()
    spark = manual.driver.session(TINY_TASKS)
    dawdle = udf(lambda value: time.sleep(0.01) or value, LongType())
    long = background(spark.range(80000).select(dawdle("id")).collect)
    eventually(lambda: manual.driver.status()["waiting_tasks"])
    assert spark.range(24).count() == 24
    assert manual.driver.status()["waiting_tasks"] > 0
    spark.interruptAll()
    assert "OPERATION_CANCELED" in str(long.exception(DEADLINE))


def test_the_next_executor_deletes_a_killed_ones_files_and_no_others(manual, tmp_path):
    folder = tmp_path / "shared"
    manual.executor(folder=folder)
    (folder / "fulmen-notes").mkdir()
    others = set(folder.iterdir())
    victim = manual.executor(folder=folder)
    (left,) = set(folder.iterdir()) - others
    victim.process.kill()
    victim.process.wait()
    assert left.exists()
    manual.executor(folder=folder)
    eventually(lambda: not left.exists())
    assert others < set(folder.iterdir())


def test_the_next_server_deletes_what_a_killed_one_was_writing(start, gate, background, tmp_path):
    temporary, table = tmp_path / "temporary", tmp_path / "table"
    temporary.mkdir()
    victim = start(Server, env={"TMPDIR": str(temporary)})
    background(victim.session().range(1).select(gate.hold("id").alias("id")).write.parquet, str(table))
    eventually(gate.reached.exists)
    victim.process.kill()
    victim.process.wait()
    assert list(table.iterdir()) and list(temporary.iterdir())
    start(Server, env={"TMPDIR": str(temporary)})
    eventually(lambda: not list(table.iterdir()) and not list(temporary.iterdir()))


def test_serve_replaces_an_executor_that_is_killed(start):
    server = start(Server, "--executors", 1)
    os.kill(server.executor_pids[0], signal.SIGKILL)
    server.wait_for("Joined as executor 2")
    assert server.session(TINY_TASKS).range(80).count() == 80
