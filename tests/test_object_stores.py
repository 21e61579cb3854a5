"""Tables on S3 and Cloud Storage."""

import itertools
import random
import uuid

import pytest
from conftest import MODES, Server, raises, rows
from object_store import ACCESS_KEY, SECRET_KEY, ObjectStore
from pyspark.errors import AnalysisException, PySparkException


@pytest.fixture(scope="module")
def running_store():
    store = ObjectStore()
    yield store
    store.stop()


@pytest.fixture
def store(running_store):
    yield running_store
    running_store.fault = lambda method, path: None


@pytest.fixture
def bucket(store):
    name = f"b{uuid.uuid4().hex}"
    store.send("PUT", f"/{name}")
    return name


@pytest.fixture
def spark(server, store):
    session = server.session(store.conf)
    yield session
    session.stop()


def numbers(spark, start, stop, parts=4):
    return spark.range(start, stop).selectExpr("id", "string(id) AS text", f"id % {parts} AS part").coalesce(1)


def ids(spark, path, kind="parquet"):
    return sorted(row.id for row in spark.read.format(kind).load(path).select("id").collect())


@pytest.mark.parametrize("scheme", ["s3a", "gs"])
@pytest.mark.parametrize("kind", ["parquet", "orc", "json", "delta"])
def test_every_save_mode(spark, bucket, scheme, kind):
    path = f"{scheme}://{bucket}/a table"

    def save(start, stop, mode, **options):
        numbers(spark, start, stop).write.save(path, kind, mode, "part", **options)
        return ids(spark, path, kind)

    assert save(0, 8, "error") == list(range(8))
    with pytest.raises(AnalysisException, match="EXISTS"):
        save(0, 1, "error")
    assert save(0, 1, "ignore") == list(range(8))
    assert save(8, 10, "append") == list(range(10))
    assert save(20, 22, "overwrite", partitionOverwriteMode="dynamic") == [2, 3, 6, 7, 20, 21]
    assert save(30, 32, "overwrite") == [30, 31]


def test_a_finished_write_is_a_plain_folder(spark, store, bucket):
    for _ in range(2):
        numbers(spark, 0, 2).write.parquet(f"s3://{bucket}/t", "overwrite", "part")
    assert [key.split("/part-")[0] for key in store.keys(bucket)] == ["t/_SUCCESS", "t/part=0", "t/part=1"]


def test_globs_files_and_missing_paths(spark, store, bucket):
    numbers(spark, 0, 8).write.parquet(f"s3a://{bucket}/t", partitionBy="part")
    store.send("PUT", f"/{bucket}/t/part=0/")
    assert ids(spark, f"s3a://{bucket}/t") == list(range(8))
    assert ids(spark, f"s3a://{bucket}/t/part={{1,2}}") == [1, 2, 5, 6]
    assert ids(spark, f"s3a://{bucket}/*/part=3/*.parquet") == [3, 7]
    assert ids(spark, f"s3a://{bucket}/{store.keys(bucket)[-1]}") == [3, 7]
    for missing in ["u", "t/part", "t/x*"]:
        with raises(AnalysisException, "PATH_NOT_FOUND"):
            ids(spark, f"s3a://{bucket}/{missing}")


def test_large_files_are_read_by_their_columns(server, spark, store, bucket, mode):
    frame = spark.range(400_000).selectExpr("id", "sha2(string(id), 256) AS text", "array(id) AS list").coalesce(1)
    for kind in ["parquet", "orc", "json"]:
        frame.write.save(f"gs://{bucket}/{kind}", kind, compression="none")
        table = server.session(store.conf | mode).read.format(kind).schema(frame.schema).load(f"gs://{bucket}/{kind}")
        totals = table.selectExpr("sum(id)", "sum(length(text))", "sum(list[0])")
        assert rows(totals) == [(sum(range(400_000)), 400_000 * 64, sum(range(400_000)))]


def test_lightning_asks_once_for_each_small_file(server, spark, store, bucket):
    path = f"s3a://{bucket}/t"
    numbers(spark, 0, 400, parts=40).write.parquet(path, partitionBy="part")

    def requests(mode):
        store.requests.clear()
        total = server.session(store.conf | MODES[mode]).read.parquet(path).selectExpr("sum(id)", "max(text)")
        assert rows(total) == [(sum(range(400)), "99")]
        assert all(method == "GET" for method, _ in store.requests)
        return len(store.requests)

    assert requests("standard") > 2 * 41
    assert requests("native") == 41
    assert requests("lightning") == 1


def test_a_replaced_object_is_not_read_through_its_old_footer(spark, store, bucket):
    for value in (1, 2):
        spark.sql(f"SELECT {value} AS id").write.parquet(f"s3a://{bucket}/source", "overwrite")
        content = store.send("GET", f"/{bucket}/{store.keys(bucket)[-1]}")[1]
        store.send("PUT", f"/{bucket}/file.parquet", content)
        assert ids(spark, f"s3a://{bucket}/file.parquet") == [value]


def test_passing_faults_are_retried(spark, store, bucket):
    turn = itertools.cycle([503, None, None, 500, None, None, None])
    store.fault = lambda method, path: next(turn)
    for start in (0, 10):
        numbers(spark, start, start + 8).write.parquet(f"s3a://{bucket}/t", "overwrite", "part")
        assert ids(spark, f"s3a://{bucket}/t") == list(range(start, start + 8))


def test_a_denied_request_is_an_error_without_credentials(server, spark, store, bucket):
    path = f"s3a://{bucket}/t"
    numbers(spark, 0, 2).write.parquet(path)
    plan = spark.read.option("fs.s3a.secret.key", SECRET_KEY).parquet(path)._explain_string(extended=True)
    numbers(spark, 0, 2).write.parquet(path, "overwrite")
    store.fault = lambda method, path: 403 if ".parquet" in path else None
    spark.conf.set("spark.sql.files.ignoreCorruptFiles", "true")
    texts = [plan]
    for action in [lambda: ids(spark, path), lambda: numbers(spark, 0, 2).write.parquet(path, "append")]:
        with pytest.raises(PySparkException, match=f"{path}/part.*403") as caught:
            action()
        texts.append(str(caught.value))
    assert not any(secret in text for secret in (ACCESS_KEY, SECRET_KEY) for text in texts + server.output)


def overwrite_cut_short(spark, store, path, start, at, cut):
    """Overwrites `path`, and from its request number `at` on, answers each with `cut()`."""
    count = itertools.count()
    store.fault = lambda method, path: cut() if next(count) >= at else None
    try:
        numbers(spark, start, start + 8).write.parquet(path, "overwrite", "part")
    except PySparkException:
        return False
    finally:
        store.fault = lambda method, path: None
    return True


def reset(spark, store, path):
    """Writes the rows 0 to 7, and returns how many requests that took."""
    store.requests.clear()
    assert overwrite_cut_short(spark, store, path, 0, 0, lambda: None)
    return len(store.requests)


def test_a_store_that_fails_at_any_request_keeps_the_old_rows_or_the_new(spark, store, bucket):
    path, held = f"gs://{bucket}/t", list(range(8))
    reset(spark, store, path)
    for at in range(reset(spark, store, path)):
        new = list(range(100 * (at + 1), 100 * (at + 1) + 8))
        finished = overwrite_cut_short(spark, store, path, new[0], at, lambda: 403)
        now = ids(spark, path)
        assert now == new or (now == held and not finished)
        assert ids(spark, f"{path}/part=1") == now[1::4]
        held = now
        # Every other job finds what the last one left.
        if at % 2:
            reset(spark, store, path)
            held = list(range(8))
    reset(spark, store, path)
    assert len(store.keys(bucket)) == 5


def test_a_killed_driver_leaves_the_old_rows_or_the_new(start, spark, store, bucket):
    path, outcomes = f"s3a://{bucket}/t", set()
    reset(spark, store, path)
    requests = reset(spark, store, path)
    for at in random.Random(6).sample(range(requests), min(requests, 20)):
        reset(spark, store, path)
        victim = start(Server)

        def kill(process=victim.process):
            process.kill()
            process.wait()
            return 500

        overwrite_cut_short(victim.session(store.conf), store, path, 100, at, kill)
        outcomes.add(tuple(ids(spark, path)))
        victim.process.kill()
    assert outcomes == {tuple(range(8)), tuple(range(100, 108))}


@pytest.mark.parametrize("scheme", ["s3a", "gs"])
def test_drivers_share_a_warehouse(start, store, bucket, scheme):
    conf = store.conf | {"spark.sql.warehouse.dir": f"{scheme}://{bucket}/warehouse"}
    options = [part for key, value in conf.items() for part in ("--conf", f"{key}={value}")]
    first, second = (start(Server, *options).session() for _ in range(2))
    first.sql("CREATE DATABASE d")
    first.sql("CREATE TABLE d.t PARTITIONED BY (p) AS SELECT 1 AS a, 'x/y' AS p")
    second.sql("INSERT INTO d.t VALUES (2, 'z')")
    second.sql("ALTER TABLE d.t RENAME TO d.u")
    first.sql("CREATE TABLE d.t AS SELECT 3 AS a")
    assert sorted(rows(first.table("d.u"))) == [(1, "x/y"), (2, "z")]
    assert rows(second.table("d.t")) == [(3,)]
    second.sql("DROP DATABASE d CASCADE")
    assert all(key.startswith("warehouse/_fulmen-catalog/") for key in store.keys(bucket))
