"""Each way in which stages adapt to real sizes: that it happens, and that the answer stays the driver's own."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import MODES, Server, rows

FACTS = 200_000
KEYS = 20_000
EXECUTORS = 2
ADAPTIVE = "spark.sql.adaptive."
THRESHOLD = "spark.sql.autoBroadcastJoinThreshold"
NO_BROADCAST = {THRESHOLD: "-1"}
SKEW = NO_BROADCAST | {ADAPTIVE + "skewJoin.skewedPartitionThresholdInBytes": "64k", "spark.sql.shuffle.partitions": 16}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("adaptive"), range(FACTS)
    tables = {
        "facts": {
            "id": ids,
            "ref": [i * 7919 % KEYS for i in ids],
            "hot": [5 if i % 4 else None if i % 400 == 0 else i % (2 * KEYS) for i in ids],
            "run": [i // 4 for i in ids],
            "text": [None if i % 97 == 0 else f"é{i * 31 % 50_021}" for i in ids],
            "ratio": [[float("nan"), -0.0, 0.0, None, -i / 7, i / 3][i % 6] for i in ids],
        },
        "keys": {"key": range(KEYS), "size": [key * 13 % KEYS for key in range(KEYS)]},
    }
    for name, columns in tables.items():
        (folder / name).mkdir()
        pq.write_table(pa.table(columns), folder / name / "0.parquet", row_group_size=5000)
    server = Server("--executors", EXECUTORS, "--executor-cores", 1, "--tables", folder)
    yield server
    server.stop()


@pytest.fixture
def analyze(cluster):
    """`analyze(query, conf)` checks the staged answer against the local one, and returns the stages that ran."""

    def run(query, conf=None):
        local = cluster.session({"spark.fulmen.execution": "local"})
        small_tasks = {"spark.fulmen.execution": "staged", "spark.sql.files.maxPartitionBytes": "256k"}
        staged = cluster.session(small_tasks | (conf or {}))
        assert rows(staged.sql(query)) == rows(local.sql(query))
        return staged.sql(f"EXPLAIN ANALYZE {query}").first()[0]

    return run


def digest(query):
    return f"SELECT count(*), sum(hash(*)) FROM ({query})"


def stage_with(text, pattern):
    """The one stage that matches, and its number of tasks."""
    stages = [stage for stage in re.split(r"^(?=Stage \d)", text, flags=re.MULTILINE) if re.search(pattern, stage)]
    assert len(stages) == 1, text
    return stages[0], int(re.match(r"Stage \d+: (\d+) task", stages[0])[1])


def rows_of(stage, operator):
    return int(re.search(operator + r".*, rows=(\d+), time", stage)[1])


def test_the_number_of_tasks_follows_the_real_size_of_a_shuffle(analyze):
    def readers(modulus, conf=None):
        kept = f"SELECT id, ref FROM facts WHERE hash(id) % {modulus} = 0"
        query = digest(f"SELECT id, rank() OVER (PARTITION BY ref ORDER BY id) FROM ({kept})")
        return stage_with(analyze(query, {"spark.sql.shuffle.partitions": 50} | (conf or {})), "Window")

    assert "50 partitions coalesced into 1 task" in readers(5000)[0]
    assert 20 <= readers(1)[1] < 50
    assert readers(1, {ADAPTIVE + "advisoryPartitionSizeInBytes": "1m"})[1] == 4
    assert readers(5000, {ADAPTIVE + "coalescePartitions.enabled": "false"})[1] == 50


def test_a_shuffle_with_far_too_few_partitions_is_done_again(analyze):
    grown = "SELECT key, repeat(string(size), 200) text FROM keys"
    query = digest(f"SELECT max(text) OVER (PARTITION BY key) FROM ({grown})")
    text = analyze(query, {ADAPTIVE + "advisoryPartitionSizeInBytes": "140k"})
    assert "shuffled again" in text
    assert stage_with(text, "Window")[1] > 8, text


def test_a_shuffled_side_that_turns_out_small_is_broadcast(analyze):
    few = "SELECT max(size) most FROM keys GROUP BY key HAVING abs(hash(most) % 500) < 1"
    query = digest(f"SELECT * FROM facts JOIN ({few}) ON ref = most")
    conf = {THRESHOLD: "2k"}
    stage, _ = stage_with(analyze(query, conf), "Join")
    assert "switched to broadcast" in stage
    assert "Scan" in stage
    stage, _ = stage_with(analyze(query, conf | {ADAPTIVE + "autoBroadcastJoinThreshold": "-1"}), "Join")
    assert "broadcast" not in stage


def test_a_side_that_turns_out_large_is_not_broadcast(analyze):
    query = digest("SELECT * FROM facts LEFT JOIN (SELECT key, repeat('x', size % 600) FROM keys) ON ref = key")
    text = analyze(query, {THRESHOLD: "3m"})
    assert "too large to broadcast" in text
    assert "broadcast from" not in text


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "LEFT SEMI", "LEFT ANTI", "RIGHT", "FULL"])
def test_a_skewed_partition_is_split_unless_the_other_side_is_output_alone(analyze, kind):
    text = analyze(digest(f"SELECT * FROM (SELECT id, hot FROM facts) {kind} JOIN keys ON hot = key"), SKEW)
    assert ("1 skewed partition split among" in text) == (kind not in ["RIGHT", "FULL"]), text


def test_rows_are_grouped_anew_after_a_split_and_the_split_can_be_turned_off(analyze):
    query = digest("SELECT hot, count(DISTINCT id), max(size) FROM facts JOIN keys ON hot = key GROUP BY hot")
    assert "skewed" in analyze(query, SKEW)
    assert "skewed" not in analyze(query, SKEW | {ADAPTIVE + "skewJoin.enabled": "false"})


def test_each_executor_builds_a_broadcast_table_once(analyze, mode):
    stage, tasks = stage_with(analyze(digest("SELECT * FROM facts LEFT JOIN keys ON ref = key"), mode), "Join")
    assert tasks > 4 * EXECUTORS
    assert rows_of(stage, "Input") in [KEYS * executors for executors in range(1, EXECUTORS + 1)]


@pytest.mark.parametrize("mode", [MODES["lightning"], MODES["native"]], ids=["lightning", "native"])
@pytest.mark.parametrize(("ref", "key"), [("ref", "key"), ("text", "concat('é', key)")])
def test_a_runtime_filter_keeps_rows_out_of_another_stages_shuffle(analyze, mode, ref, key):
    query = digest(f"SELECT * FROM facts JOIN (SELECT * FROM keys WHERE size < 20) ON {ref} = {key}")
    stage, _ = stage_with(analyze(query, mode | NO_BROADCAST), "Scan.*facts")
    assert "writes hash" in stage
    assert "Keys of rf1" in stage
    assert rows_of(stage, "Scan") < FACTS / 50


def test_a_subplan_that_occurs_twice_runs_once(analyze):
    totals = "SELECT ref, sum(id) total FROM facts GROUP BY ref"
    text = analyze(digest(f"SELECT * FROM ({totals}) a FULL JOIN ({totals}) b ON a.ref = b.total"))
    assert rows_of(stage_with(text, "Scan")[0], "Scan") == FACTS


@pytest.mark.parametrize("order", ["text NULLS LAST, id", "ratio DESC, id DESC", "hot, id", "array(ref, -id)"])
def test_a_large_sort_runs_in_ranges(cluster, order):
    conf = {"spark.sql.files.maxPartitionBytes": "1m"}
    local, staged = (cluster.session(conf | {"spark.fulmen.execution": where}) for where in ["local", "staged"])
    query = f"SELECT id FROM facts WHERE id % 2 = 0 OR id % 3 = 0 ORDER BY {order}"
    assert staged.sql(query).toArrow().equals(local.sql(query).toArrow())
    assert stage_with(staged.sql(f"EXPLAIN ANALYZE {query}").first()[0], "Sort")[1] > 1


def test_a_trial_finds_out_whether_a_partial_aggregate_pays(analyze):
    def aggregates(key):
        query = digest(f"SELECT {key}, count(*) FROM range(600000) GROUP BY ALL")
        text = analyze(query, {"spark.sql.files.maxPartitionBytes": "4m"})
        assert "as a trial" in text
        return "Aggregate" in stage_with(text, "writes hash")[0]

    assert aggregates("shiftright(id, 3)")
    assert aggregates("pmod(hash(id), 20000)")
    assert not aggregates("hash(id)")
    assert not aggregates("if(id % 5 = 0, NULL, hash(id))")


def test_without_adaptation_the_stages_are_those_that_explain_shows(cluster, analyze):
    query = digest("SELECT size, count(*) FROM facts JOIN keys ON hot = key WHERE hash(id) % 9 = 0 GROUP BY size")
    conf = SKEW | {ADAPTIVE + "enabled": "false", "spark.sql.files.maxPartitionBytes": "256k"}
    planned = cluster.session(conf | {"spark.fulmen.execution": "staged"}).sql(f"EXPLAIN {query}").first()[0]
    shapes = [sorted(re.findall(r"\d+ tasks?, writes \w+", text)) for text in [planned, analyze(query, conf)]]
    assert shapes[0] == shapes[1]
