"""Delta tables, exchanged with the `deltalake` package."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import raises, rows
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import AnalysisException, PySparkException

SCHEMA = "id long, shop string, day date, at timestamp, price decimal(9,2), tags array<string>, extra struct<a:int>"
NOON = datetime(2024, 6, 1, 12, 0, 0, 5, UTC)
ORDERS = [
    (1, "a/b é%=", date(2024, 6, 1), NOON, Decimal("1.50"), ["x", None], {"a": 1}),
    (2, None, None, None, None, None, None),
]


def load(spark, path, **options):
    return spark.read.format("delta").options(**options).load(str(path))


def save(frame, path, mode="append", by=None, **options):
    frame.write.save(str(path), "delta", mode, by, **options)


def theirs(path, **options):
    return sorted(tuple(row.values()) for row in DeltaTable(path, **options).to_pyarrow_table().to_pylist())


def edit_log(path, version, *actions):
    (path / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("by", [[], ["shop", "day", "at"]])
def test_each_reads_what_the_other_writes(spark, tmp_path, by):
    frame = spark.createDataFrame(ORDERS, SCHEMA)
    save(frame, tmp_path / "our table", "error", by)
    assert theirs(tmp_path / "our table") == ORDERS
    write_deltalake(tmp_path / "their table", frame.toArrow(), partition_by=by)
    for name in ["our table", "their table"]:
        assert load(spark, tmp_path / name).schema == frame.schema
        assert rows(load(spark, tmp_path / name).sort("id")) == rows(frame)
    save(frame.where("id = 2"), tmp_path / "their table", "overwrite")
    assert theirs(tmp_path / "their table") == ORDERS[1:]


def test_time_travel_across_a_checkpoint(spark, tmp_path):
    for version in range(12):
        save(spark.range(version, version + 1), tmp_path, "overwrite" if version == 5 else "append")
    assert list(tmp_path.glob("_delta_log/*10.checkpoint.parquet"))
    assert sorted(rows(load(spark, tmp_path))) == theirs(tmp_path) == [(id,) for id in range(5, 12)]
    assert sorted(rows(load(spark, tmp_path, versionAsOf=1))) == theirs(tmp_path, version=1) == [(0,), (1,)]
    for version in range(12):
        time = datetime(2024, 1, 1 + version, tzinfo=UTC).timestamp()
        os.utime(tmp_path / "_delta_log" / f"{version:020}.json", (time, time))
    assert load(spark, tmp_path, timestampAsOf="2024-01-03 12:00:00").count() == 3
    for options in [{"versionAsOf": 12}, {"timestampAsOf": "2023-01-01"}]:
        with raises(AnalysisException, "DELTA_VERSION_NOT_FOUND"):
            load(spark, tmp_path, **options).collect()


def test_the_schema_is_enforced_unless_options_change_it(spark, tmp_path):
    save(spark.sql("SELECT 1L AS a, 'x' AS b"), tmp_path)
    save(spark.sql("SELECT 2 AS A"), tmp_path)
    wider = spark.sql("SELECT 3L AS a, TIMESTAMP_NTZ '2024-01-01' AS c")
    with raises(AnalysisException, "DELTA_METADATA_MISMATCH"):
        save(wider, tmp_path)
    with raises(AnalysisException, "DELTA_FAILED_TO_MERGE_FIELDS"):
        save(spark.sql("SELECT 'text' AS a"), tmp_path)
    save(wider, tmp_path, mergeSchema=True)
    expected = [(1, "x", None), (2, None, None), (3, None, datetime(2024, 1, 1))]
    assert sorted(rows(load(spark, tmp_path))) == theirs(tmp_path) == expected
    save(spark.sql("SELECT 'text' AS a"), tmp_path, "overwrite", overwriteSchema=True)
    assert rows(load(spark, tmp_path)) == theirs(tmp_path) == [("text",)]


def test_a_required_column_takes_no_null(spark, tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]}, pa.schema([pa.field("id", pa.int64(), nullable=False)])))
    with raises(PySparkException, "NOT_NULL_ASSERT_VIOLATION"):
        save(spark.sql("SELECT nullif(id, 2) AS id FROM range(5)"), tmp_path)
    assert theirs(tmp_path) == [(1,)]


def test_features_that_are_not_honoured_are_refused_by_name(spark, tmp_path):
    checked, kept, new = tmp_path / "checked", tmp_path / "kept", tmp_path / "new"
    write_deltalake(checked, pa.table({"id": [1]}))
    DeltaTable(checked).alter.add_constraint({"positive": "id > 0"})
    assert rows(load(spark, checked)) == [(1,)]
    with raises(PySparkException, "UNSUPPORTED_FEATURE", "checkConstraints"):
        save(spark.range(1), checked)
    write_deltalake(kept, pa.table({"id": [1]}), configuration={"delta.appendOnly": "true"})
    save(spark.range(1), kept)
    with raises(PySparkException, "UNSUPPORTED_FEATURE", "appendOnly"):
        save(spark.range(1), kept, "overwrite")
    save(spark.range(1), new)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "sizeInBytes": 40, "cardinality": 6}
    added = {"path": "f", "partitionValues": {}, "size": 9, "modificationTime": 0, "dataChange": True}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    edit_log(new, 1, protocol, {"add": added | {"deletionVector": vector}})
    with raises(PySparkException, "UNSUPPORTED_FEATURE", "deletionVectors"):
        load(spark, new).collect()


def test_concurrent_appends_all_count(server, spark, tmp_path):
    save(spark.range(0), tmp_path)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda id: save(server.session().range(id, id + 1), tmp_path), range(6)))
    assert theirs(tmp_path) == [(id,) for id in range(6)]
