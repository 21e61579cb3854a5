"""Staged queries on real executor processes: their answers and their errors."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import DEADLINE, Server
from pyspark.errors import ArithmeticException

STAGED = {"spark.fulmen.execution": "staged"}
LOCAL = {"spark.fulmen.execution": "local"}
# Small tables then take several tasks and partitions.
FINE = {"spark.sql.files.maxPartitionBytes": "32k"}
NO_BROADCAST = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.shuffle.compress": "true"}
# Nearly every partition is then skewed, and every sort takes several ranges.
SPLIT = {
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "8k",
    "spark.sql.adaptive.skewJoin.skewedPartitionFactor": "0.9",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "100",
    "spark.sql.shuffle.partitions": "3",
}
ESTIMATED = {"spark.sql.adaptive.enabled": "false"}

JOINS = ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"]
UNORDERED = [
    "SELECT 1",
    "SELECT count(*), sum(id), min(note), avg(price) FROM sales",
    "SELECT count(*), count(note), sum(price), max(id) FROM sales WHERE id < 0",
    "SELECT first(id) > 0 FROM sales WHERE id > 19000",
    "SELECT shop, count(*), sum(price), avg(price), max(note) FROM sales GROUP BY shop",
    "SELECT shop % 7, count(DISTINCT note), stddev(0 * id) FROM sales GROUP BY shop % 7",
    *[
        f"SELECT {calls} FROM sales {rest}"
        for calls in [
            "count(DISTINCT shop), count(DISTINCT note)",
            "count(DISTINCT ratio), count(*), min(note)",
            "avg(DISTINCT price), count(DISTINCT shop, note), count(note), sum(id), max(ratio)",
            "count(DISTINCT 60 DIV shop) FILTER (WHERE shop > 0), sum(DISTINCT shop), count_if(shop > 3),"
            " sum(60 DIV shop) FILTER (WHERE shop > 0)",
            "count(DISTINCT array(shop)), try_sum(DISTINCT id)",
            "count(DISTINCT 1), count(DISTINCT NULL)",
            "count(DISTINCT shop), count(DISTINCT note), count(DISTINCT id)",
        ]
        for rest in ["", "WHERE id % 7 = 9", "GROUP BY true", "WHERE shop = 3 GROUP BY shop"]
    ],
    "SELECT count(*) FROM sales GROUP BY ratio",
    "SELECT id, sum(s.a), count(DISTINCT s.a), max(s), min(s.b.c), max(transform(array(s), x -> x.a)) FROM"
    " (SELECT id, explode(array(named_struct('a', shop, 'b', named_struct('c', note)), NULL)) s FROM sales)"
    " GROUP BY id",
    "SELECT shop % 3, shop % 5, sum(price) FROM sales GROUP BY ROLLUP (shop % 3, shop % 5)",
    *[f"SELECT * FROM sales {kind} JOIN shops ON shop = key AND id % 3 > 0" for kind in JOINS],
    *[f"SELECT * FROM shops {kind} JOIN (SELECT * FROM sales WHERE id % 9 = 0) ON shop = key" for kind in JOINS],
    *[f"SELECT * FROM shops {kind} JOIN (SELECT id FROM sales WHERE id % 999 = 0) ON id < key" for kind in JOINS],
    "SELECT count(*) FROM (SELECT DISTINCT shop FROM sales) JOIN shops ON shop <=> key",
    "SELECT key, count(*) FROM sales LEFT JOIN shops ON shop = key GROUP BY key",
    "SELECT shop, count(*) FROM sales FULL JOIN shops ON shop = key GROUP BY shop",
    "SELECT name, total FROM shops JOIN (SELECT shop, sum(price) total FROM sales GROUP BY shop) ON shop = key"
    " WHERE name LIKE '%7'",
    "SELECT key FROM shops WHERE key < 3 OR EXISTS (SELECT * FROM sales WHERE shop = key AND price > 98)",
    "SELECT count(*) FROM shops WHERE key NOT IN (SELECT shop FROM sales)",
    "SELECT count(*) FROM sales WHERE price > (SELECT avg(price) FROM sales)",
    "SELECT id, rank() OVER (PARTITION BY shop ORDER BY price), sum(price) OVER (ORDER BY id) FROM sales",
    *[
        f"SELECT * FROM (SELECT id, {rank}() OVER (PARTITION BY shop % 5 ORDER BY {by}) r FROM sales) WHERE r <= 70"
        for rank, by in [("rank", "price"), ("row_number", "price, id")]
    ],
    "SELECT * FROM (SELECT DISTINCT shop FROM sales WHERE id < 90) a ANTI JOIN sales b ON a.shop = b.id",
    "SELECT id FROM sales WHERE id % 50 = 0 UNION ALL SELECT count(*) FROM shops UNION ALL VALUES (7), (7)",
    "SELECT name, count(*) FROM (SELECT shop FROM sales UNION ALL SELECT 5) JOIN shops ON shop = key GROUP BY name",
    "SELECT shop FROM sales EXCEPT SELECT key FROM shops",
    "WITH t AS (SELECT shop, sum(price) total FROM sales GROUP BY shop)"
    " SELECT * FROM t a FULL JOIN t b ON a.shop = b.shop + 1 WHERE a.total > (SELECT avg(total) FROM t)",
    "SELECT count(*), sum(id) FROM range(100000, -7, -3)",
    "SELECT count(*) FROM (SELECT * FROM sales LIMIT 12345)",
]
ORDERED = [
    "SELECT id, note FROM sales",
    "SELECT * FROM range(30000)",
    "SELECT id FROM sales LIMIT 5 OFFSET 9000",
    "SELECT id, price FROM sales ORDER BY price DESC, id LIMIT 20",
    "SELECT id, note FROM sales ORDER BY note NULLS LAST, id",
]


def rows(spark, query):
    return sorted(map(repr, spark.sql(query).collect()))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "sales").mkdir()
    for part, ids in enumerate([range(3000), range(3000, 3000), range(3000, 20000)]):
        sales = {
            "id": pa.array(ids, pa.int64()),
            "shop": pa.array([None if i % 41 == 0 else i * 7 % 500 for i in ids], pa.int32()),
            "price": pa.array([i * 31 % 100 for i in ids], pa.decimal128(9, 2)),
            "ratio": pa.array([[0.0, -0.0, float("nan"), -float("nan"), None][i % 5] for i in ids], pa.float64()),
            "note": pa.array([None if i % 13 == 0 else f"a note of some length {i % 900}" for i in ids], pa.string()),
        }
        pq.write_table(pa.table(sales), folder / "sales" / f"{part}.parquet", row_group_size=700)
    keys = [None, *range(0, 700, 2)]
    shops = {"key": pa.array(keys, pa.int32()), "name": [f"shop {key}" for key in keys]}
    pq.write_table(pa.table(shops), folder / "shops", row_group_size=50)
    return folder


@pytest.fixture(scope="module")
def cluster():
    shared = Server("--executors", 2, "--executor-cores", 1)
    yield shared
    shared.stop()


def session(server, tables, conf):
    spark = server.session(conf)
    for name in ["sales", "shops"]:
        spark.read.parquet(str(tables / name)).createOrReplaceTempView(name)
    return spark


@pytest.mark.parametrize("conf", [{}, FINE, FINE | NO_BROADCAST], ids=["default", "fine", "shuffled"])
def test_staged_answers_equal_local_ones(cluster, tables, mode, conf):
    local, staged = session(cluster, tables, mode | LOCAL), session(cluster, tables, mode | STAGED | conf)
    assert [query for query in UNORDERED if rows(staged, query) != rows(local, query)] == []
    assert [query for query in ORDERED if not staged.sql(query).toArrow().equals(local.sql(query).toArrow())] == []


@pytest.mark.parametrize("conf", [NO_BROADCAST | SPLIT, ESTIMATED], ids=["split", "estimated"])
def test_adapting_more_or_not_at_all_keeps_the_answers(cluster, tables, conf):
    test_staged_answers_equal_local_ones(cluster, tables, {}, FINE | conf)


def test_explain_analyze_shows_stages_and_sums_their_tasks(cluster, tables, mode):
    spark = session(cluster, tables, mode | STAGED | FINE)
    text = spark.sql("EXPLAIN ANALYZE SELECT id % 5000, count(*) FROM sales GROUP BY id % 5000").collect()[0][0]
    assert re.search(r"Stage 0: \d+ tasks, writes hash", text), text
    assert "shuffled from stage 0" in text
    assert re.search(r"Scan .* rows=20000, time", text), text
    assert re.search(r"Aggregate .* rows=5000, time", text), text


def test_auto_stages_only_large_inputs(cluster, tables):
    spark = session(cluster, tables, {})
    assert "Stage 0" not in spark.sql("EXPLAIN SELECT sum(id) FROM sales").collect()[0][0]
    spark.conf.set("spark.fulmen.execution.stagedMinBytes", "1k")
    assert "Stage 0" in spark.sql("EXPLAIN SELECT sum(id) FROM sales").collect()[0][0]


def test_a_tasks_error_reaches_the_client_and_spares_the_cluster(cluster, tables, mode):
    spark = session(cluster, tables, mode | STAGED | FINE)
    with pytest.raises(ArithmeticException) as raised:
        spark.sql("SELECT shop, sum(1 / (id - 15000)) FROM sales GROUP BY shop").collect()
    assert (raised.value.getCondition(), raised.value.getSqlState()) == ("DIVIDE_BY_ZERO", "22012")
    assert spark.sql("SELECT sum(id) FROM sales").collect()[0][0] == sum(range(20000))


def test_concurrent_queries_share_the_slots(cluster, tables, background):
    spark = session(cluster, tables, STAGED | FINE)
    query = "SELECT count(*) FROM (SELECT DISTINCT id % {} FROM sales)"
    counts = [background(lambda n=n: spark.sql(query.format(n)).collect()[0][0]) for n in range(1, 33)]
    assert [count.result(DEADLINE) for count in counts] == list(range(1, 33))
