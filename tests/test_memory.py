"""Queries give the same answers in little memory, and fail alone and clearly where a limit cannot be kept."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import BIN, DEADLINE, MODES, Server, raises, rows
from pyspark.errors import PySparkException

LIMIT = "spark.fulmen.memory.queryLimit"
ROWS = 60_000

# Nine tenths of the rows have one `skewed` key.
VIEW = f"""
    CREATE OR REPLACE TEMPORARY VIEW t AS SELECT
        id,
        nullif(pmod(hash(id), 25000), 7) AS k,
        CASE WHEN id % 10 > 0 THEN 0 WHEN id % 70 > 0 THEN id END AS skewed,
        nullif(pmod(hash(id, 1), 9), 3) AS few,
        concat('a rather long name ', pmod(hash(id, 2), 40000)) AS name,
        CASE WHEN id % 4000 < 1000 THEN CAST(pmod(hash(id, 3), 1000) / 8 AS DECIMAL(12, 3)) END AS sparse,
        array(id % 20000, NULL) AS pair
    FROM range({ROWS})"""


def over(calls, window):
    return f"SELECT id, {', '.join(f'{call} OVER w' for call in calls)} FROM t WINDOW w AS ({window})"


FRAMED = [
    *("sum(sparse)", "count(sparse)", "min(name)", "max(k)", "avg(k)", "bit_xor(k)"),
    *("first(sparse, true)", "last(sparse, true)", "nth_value(name, 3)"),
]
FRAMES = [
    "ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING",
    "ORDER BY id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING",
    "ORDER BY id DESC ROWS BETWEEN 9000 PRECEDING AND 700 PRECEDING",
    "ORDER BY id ROWS BETWEEN 5000 FOLLOWING AND UNBOUNDED FOLLOWING",
    "ORDER BY id DESC RANGE BETWEEN 2500 PRECEDING AND 10 FOLLOWING",
]
RANKS = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()", "sum(id)"]
OFFSETS = ["row_number()", "ntile(7)", "lag(name)", "lead(k, 9000, -id)", "lag(sparse, 2) IGNORE NULLS"]
# The right side's one row with key 0 is its last, so a left row is unmatched until the last pass.
RARE = "(SELECT id, name, CASE WHEN id = 59999 THEN 0 ELSE id + 1 END AS skewed FROM t)"

WORKLOADS = {
    "joins": [
        *(f"SELECT a.id, b.name FROM t a {kind} JOIN t b ON a.k = b.k AND a.few < b.few" for kind in ("", "FULL")),
        *(f"SELECT a.name, b.name FROM t a {kind} JOIN {RARE} b USING (skewed)" for kind in ("LEFT", "RIGHT", "FULL")),
        *(f"SELECT * FROM t a {kind} JOIN t b ON a.name = b.name AND a.id < b.id" for kind in ("SEMI", "ANTI")),
        """SELECT id, k IN (SELECT id * 2 FROM t), EXISTS (SELECT 1 FROM t b WHERE b.name = a.name AND b.few = 1)
            FROM t a""",
        "SELECT a.id, b.id FROM t a JOIN t b ON a.k <=> b.k AND a.name >= b.name",
        "SELECT a.id, b.id FROM t a JOIN t b ON a.pair = b.pair",
    ],
    "aggregates": [
        "SELECT name, count(*), sum(sparse), avg(k), min(name), first(id), last(few, true) FROM t GROUP BY 1",
        "SELECT pair, max(name) FROM t GROUP BY 1",
        "SELECT skewed, count(DISTINCT name), sum(DISTINCT k), count(*) FROM t GROUP BY 1",
        "SELECT skewed, collect_list(name), sort_array(collect_set(k)) FROM t GROUP BY 1",
        "SELECT skewed, median(id), percentile(k, array(0.1, 0.9), coalesce(few, 1)) FROM t GROUP BY 1",
        "SELECT k, few, count(*) FROM t GROUP BY CUBE (k, few)",
        "SELECT name, k FROM t EXCEPT SELECT name, k FROM t WHERE few = 2",
    ],
    "windows": [
        *(over(FRAMED, f"PARTITION BY skewed {frame}") for frame in FRAMES),
        over(RANKS, "PARTITION BY skewed ORDER BY few DESC"),
        over(OFFSETS, "PARTITION BY skewed ORDER BY name, id"),
        over(["sum(id)", "count(*)"], "ORDER BY k NULLS LAST RANGE BETWEEN 300 PRECEDING AND 5 PRECEDING"),
        over(["median(k)", "max(name)"], ""),
    ],
    "shared rows": [
        """WITH c AS (SELECT name, max(id) id FROM t GROUP BY 1)
            SELECT a.name, b.name FROM c a JOIN c b ON a.id = b.id + 1""",
        """WITH RECURSIVE r(n, name) AS (SELECT 0, name FROM t UNION ALL SELECT n + 1, name FROM r WHERE n < 2)
            SELECT * FROM r""",
    ],
}


def digest(spark, sql):
    frame = spark.sql(sql)
    names = [f"c{index}" for index in range(len(frame.columns))]
    return rows(frame.toDF(*names).selectExpr("count(*)", f"sum(hash({', '.join(names)}))"))


def session(server, conf):
    spark = server.session(conf)
    spark.sql(VIEW)
    return spark


@pytest.fixture
def cramped(server, mode):
    return session(server, mode | {LIMIT: "512k", "spark.fulmen.threads": 3})


@pytest.fixture(scope="module")
def roomy(server):
    return session(server, MODES["standard"])


@pytest.mark.parametrize("workload", WORKLOADS)
def test_spilling_changes_no_answer(roomy, cramped, workload):
    for sql in WORKLOADS[workload]:
        assert digest(cramped, sql) == digest(roomy, sql), sql
    # Each of them did spill, for it cannot do without.
    cramped.conf.set("spark.fulmen.spill.maxBytes", "1b")
    for sql in WORKLOADS[workload]:
        with raises(PySparkException, "SPILL_FAILED", "spark.fulmen.spill.maxBytes"):
            digest(cramped, sql)


def test_a_join_without_keys_spills(roomy, cramped):
    cramped.conf.set(LIMIT, "1b")
    sql = "SELECT a.id, b.name FROM (FROM t |> WHERE id < 50) a FULL JOIN t b ON a.k % 997 = b.k % 997 OR a.k = b.id"
    assert digest(cramped, sql) == digest(roomy, sql)


def test_a_spilled_sort_is_in_order(roomy, cramped):
    sql = "SELECT name, pair, id FROM t ORDER BY few DESC, name, id"
    assert cramped.sql(sql).toArrow() == roomy.sql(sql).toArrow()
    assert "spilled=" in rows(cramped.sql(f"EXPLAIN ANALYZE {sql}"))[0][0]
    assert "spilled=" not in rows(roomy.sql(f"EXPLAIN ANALYZE {sql}"))[0][0]


def test_python_groups_and_file_writers_work_in_little_memory(roomy, cramped, tmp_path):
    def summary(group):
        return group.head(1)[["few"]].assign(total=group.name.str.len().sum())

    grouped = cramped.sql("SELECT coalesce(few, 3) few, name FROM t").groupBy("few")
    expected = rows(roomy.sql("SELECT coalesce(few, 3), sum(length(name)) FROM t GROUP BY 1 ORDER BY 1"))
    assert sorted(rows(grouped.applyInPandas(summary, "few int, total long"))) == expected

    cramped.table("t").write.partitionBy("few").parquet(str(tmp_path / "t"))
    assert digest(roomy, f"SELECT name, few FROM parquet.`{tmp_path}/t`") == digest(roomy, "SELECT name, few FROM t")


def test_a_result_beyond_the_limit_fails(spark):
    spark.conf.set("spark.driver.maxResultSize", "1m")
    assert spark.range(100_000).toArrow().num_rows == 100_000
    with raises(PySparkException, "RESULT_TOO_LARGE", "bigger than spark.driver.maxResultSize"):
        spark.range(1 << 50).toArrow()
    spark.conf.set("spark.driver.maxResultSize", "0")
    assert spark.range(500_000).toArrow().num_rows == 500_000


def test_a_folder_that_takes_no_spill_fails_only_the_query_that_spills(start, mode, tmp_path):
    (tmp_path / "file").touch()
    spark = session(start(Server, "--conf", f"spark.local.dir={tmp_path}/file/spill"), mode | {LIMIT: "512k"})
    with raises(PySparkException, "SPILL_FAILED", f"{tmp_path}/file/spill", "spark.local.dir"):
        digest(spark, WORKLOADS["aggregates"][0])
    assert rows(spark.sql("SELECT count(*) FROM t")) == [(ROWS,)]


def test_a_small_process_finishes_large_queries_side_by_side(start, mode, tmp_path):
    megabytes, count = 64, 3_000_000
    server = start(Server, "--conf", f"spark.driver.memory={megabytes}m", "--conf", f"spark.local.dir={tmp_path}")
    wide = f"(SELECT id * 7 % {count} AS id, repeat(CAST(id AS STRING), 9) AS text FROM range({count}))"
    answers = {
        f"SELECT count(*) FROM (SELECT DISTINCT text FROM {wide})": count,
        f"SELECT count_if(a.text = b.text) FROM {wide} a JOIN {wide} b USING (id)": count,
        f"SELECT count(before) FROM (SELECT lag(text) OVER (ORDER BY id) AS before FROM {wide})": count - 1,
        f"SELECT median(-id) FROM range({3 * count + 1})": -1.5 * count,
        f"SELECT min(m) FROM (SELECT median(id) m FROM range({3 * count}) GROUP BY greatest(id, {2 * count}))": count,
    }
    # Each query in flight takes memory that the pool does not count, so many at once pass the bound at this limit.
    with ThreadPoolExecutor(2) as pool:
        got = pool.map(lambda sql: server.session(mode).sql(sql).first()[0], answers)
        assert list(got) == list(answers.values())
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
    assert peak / 1024 < 1.3 * megabytes + 150
    assert not [file for file in Path(f"/proc/{server.pid}/fd").iterdir() if tmp_path in file.resolve().parents]


def test_a_cache_larger_than_memory_is_kept_on_disk(start):
    spark = start(Server, "--conf", "spark.driver.memory=16m").session()
    cached = spark.range(2_000_000).selectExpr("id", "rand() AS r").cache()
    sums = [rows(cached.selectExpr("count(*)", "sum(hash(id, r))")) for _ in range(2)]
    assert sums[0] == sums[1] and sums[0][0][0] == 2_000_000


def test_one_value_larger_than_memory_fails_clearly(start, mode):
    spark = start(Server, "--conf", "spark.driver.memory=16m").session(mode)
    with raises(PySparkException, "UNABLE_TO_ACQUIRE_MEMORY", "spark.driver.memory"):
        spark.sql("SELECT hash(collect_list(id)) FROM range(20000000) GROUP BY id < 0").collect()
    assert spark.range(5).count() == 5


def test_a_full_disk_is_named(mode, tmp_path):
    mount = [
        "unshare",
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=64k none "$0"; exec "$@"',
    ]
    settings = mode | {LIMIT: "512k", "spark.local.dir": tmp_path}
    command = [*mount, tmp_path, BIN / "fulmen", "sql", *(f"--conf={key}={value}" for key, value in settings.items())]
    sql = "SELECT count(DISTINCT hash(id)) FROM range(500000)"
    done = subprocess.run([*command, "-e", sql], capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert f"[SPILL_FAILED] Cannot spill to {tmp_path}: No space left on device" in done.stderr


def test_percentiles_that_are_ranked_on_disk_are_exact(start, roomy, mode):
    spark = start(Server, "--conf", "spark.driver.memory=8m").session(mode)
    calls = """percentile(x, array(0, 0.123, 0.5, 0.99, 1)), percentile(x, 0.7, id % 4), count(x),
        percentile_disc(0.3) WITHIN GROUP (ORDER BY x DESC)"""
    values = "(SELECT id, CASE WHEN id % 9000 = 1 THEN double('NaN') ELSE hash(id) / 7 END AS x FROM range(300000))"
    for ending in ("", "WHERE hash(id) = 0", "GROUP BY greatest(id, 299000)", "GROUP BY id % 1000 = 0"):
        sql = f"SELECT {calls} FROM {values} {ending}"
        assert digest(spark, sql) == digest(roomy, sql), ending
