"""Types that only some formats hold, or hold in a way of their own."""

import json

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from conftest import rows
from pyspark.errors import PySparkException

POINT = "0101000000000000000000F03F0000000000000040"
BIG_ENDIAN_POINT = "00000000013FF00000000000004000000000000000"
NANOS = "spark.sql.timestampNanosTypes.enabled"
FINE_FORMATS = {
    "timestampFormat": "yyyy-MM-dd HH:mm:ss.SSSSSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd HH:mm:ss.SSSSSSSSS",
    "rowTag": "row",
}


def part(path):
    (file,) = path.glob("part-*")
    return file


def texts(frame, *names):
    """PySpark has no class for timestamps with nanoseconds, so it cannot ask for the columns."""
    return sorted(rows(frame.selectExpr(*[f"string({name})" for name in names])), key=str)


def condition(action):
    with pytest.raises(PySparkException) as raised:
        action()
    return raised.value.getCondition()


@pytest.mark.parametrize(
    ("shape", "stored", "srid"),
    [
        ("st_geomfromwkb(wkb)", "geometry(SRID:0)", 0),
        ("st_geomfromwkb(wkb, 3857)", "geometry(EPSG:3857)", 3857),
        ("st_geomfromwkb(wkb, 4326)", "geometry(OGC:CRS84)", 4326),
        ("st_geogfromwkb(wkb)", "geography(OGC:CRS84, SPHERICAL)", 4326),
        ("st_setsrid(st_geogfromwkb(wkb), 4269)", "geography(OGC:CRS83, SPHERICAL)", 4269),
    ],
)
def test_shapes_come_back_from_parquet(spark, tmp_path, shape, stored, srid):
    source = spark.sql(f"SELECT {shape} AS c FROM VALUES (X'{BIG_ENDIAN_POINT}'), (NULL) t(wkb)")
    source.selectExpr("c", "array(c) AS list").coalesce(1).write.parquet(str(tmp_path / "t"))
    file = pq.ParquetFile(part(tmp_path / "t"))
    assert (
        json.loads(file.metadata.metadata[b"org.apache.spark.sql.parquet.row.metadata"])["fields"][0]["type"] == stored
    )
    assert file.read().column("c").to_pylist() == [bytes.fromhex(POINT), None]
    # Without Spark's schema in the footer, the types come from Parquet's own.
    bare = tmp_path / "bare.parquet"
    bare.write_bytes(part(tmp_path / "t").read_bytes().replace(b"parquet.row.metadata", b"parquet.row.metadatX"))
    for path in [tmp_path / "t", bare]:
        read = spark.read.parquet(str(path)).selectExpr("typeof(c)", "hex(st_asbinary(c))", "st_srid(list[0])")
        kind = f"{stored.split('(')[0]}({srid})"
        assert rows(read) == [(kind, POINT, srid), (kind, None, None)]


def test_other_formats_and_mixed_systems_refuse_shapes(spark, tmp_path):
    for kind in ["orc", "json", "csv", "xml", "parquet"]:
        shape = f"st_geomfromwkb(X'{POINT}')"
        frame = spark.sql(f"SELECT CAST({shape} AS GEOMETRY({'ANY' if kind == 'parquet' else 0})) AS c")
        writer = frame.write.format(kind).option("rowTag", "row")
        assert condition(lambda w=writer: w.save(str(tmp_path / "t"))) == "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE"


def test_stored_bytes_that_are_no_shape_name_their_file(spark, tmp_path):
    pq.write_table(pa.table({"c": [b"\x01\x01"]}), tmp_path / "t.parquet")
    with pytest.raises(PySparkException, match=r"t\.parquet.*WKB is invalid"):
        spark.read.schema("c GEOMETRY(0)").parquet(str(tmp_path / "t.parquet")).selectExpr("st_srid(c)").collect()


@pytest.mark.parametrize("kind", ["parquet", "orc", "json", "csv", "xml"])
def test_nanoseconds_come_back(spark, tmp_path, kind):
    spark.conf.set(NANOS, "true")
    spark.conf.set("spark.sql.timeType.enabled", "true")
    spark.conf.set("spark.sql.session.timeZone", "Europe/Paris")
    frame = spark.sql("""
        SELECT CAST(at AS TIMESTAMP_NTZ(9)) AS local, CAST(at AS TIMESTAMP_LTZ(7)) AS instant,
            CAST(substr(at, 12) AS TIME(9)) AS clock, CAST(at AS TIMESTAMP_NTZ(8)) AS p
        FROM VALUES ('2020-01-01 01:02:03.123456789'), ('1960-06-01 00:00:00.00000001'), ('2001-01-01 00:00:00.5'),
            ('1999-01-01 23:59:59.0000012'), (NULL) t(at)""")
    frame.write.partitionBy("p").save(str(tmp_path / "t"), kind, **FINE_FORMATS)
    schema = "local TIMESTAMP_NTZ(9), instant TIMESTAMP_LTZ(7), clock TIME(9), p TIMESTAMP_NTZ(8)"
    read, names = spark.read.load(str(tmp_path / "t"), kind, schema, **FINE_FORMATS), ["local", "instant", "clock", "p"]
    assert texts(read, *names) == texts(frame, *names)


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_columnar_files_state_their_nanoseconds(spark, tmp_path, kind):
    spark.conf.set(NANOS, "true")
    path = str(tmp_path / "t")
    spark.sql("SELECT CAST('1969-12-31 23:59:58.123456789' AS TIMESTAMP_NTZ(9)) AS c").write.save(path, kind)
    if kind == "parquet":
        assert pq.read_table(path).column(0).cast(pa.int64()).to_pylist() == [-1_876_543_211]
    else:
        assert pyarrow.orc.read_table(part(tmp_path / "t")).column(0).cast(pa.int64()).to_pylist() == [-1_876_543_211]
    assert rows(spark.read.load(path, kind).selectExpr("typeof(c)")) == [("timestamp_ntz(9)",)]
    assert texts(spark.read.load(path, kind, "c TIMESTAMP_NTZ(7)"), "c") == [("1969-12-31 23:59:58.1234567",)]
    spark.conf.set(NANOS, "false")
    assert condition(lambda: spark.read.load(path, kind).count()) == "FEATURE_NOT_ENABLED"


def test_orc_moves_only_local_timestamps_out_of_the_days_that_1582_lacked(spark, tmp_path):
    spark.conf.set(NANOS, "true")
    frame = spark.sql("""SELECT CAST(at AS TIMESTAMP_NTZ(9)) AS local, CAST(at AS TIMESTAMP_LTZ(9)) AS instant
        FROM VALUES ('1582-10-10 00:00:00.000000001') t(at)""")
    frame.write.orc(str(tmp_path / "t"))
    assert texts(spark.read.orc(str(tmp_path / "t")), "local", "instant") == [
        ("1582-10-20 00:00:00.000000001", "1582-10-10 00:00:00.000000001")
    ]


def test_parquet_refuses_nanoseconds_beyond_its_years(spark, tmp_path):
    spark.conf.set(NANOS, "true")
    frame = spark.sql("SELECT CAST('2500-01-01' AS TIMESTAMP_NTZ(9)) AS c")
    with pytest.raises(PySparkException, match="1677 to 2262"):
        frame.write.parquet(str(tmp_path / "t"))


def test_numbers_in_text_files_may_have_digits_of_any_script(spark, tmp_path):
    twelve, fraction = "\u0661\u0662", "\uff11.\uff15"
    (tmp_path / "t.csv").write_text(f"{twelve},{fraction},{twelve}\n")
    inferred = spark.read.csv(str(tmp_path / "t.csv"), inferSchema=True)
    assert rows(inferred) == [(12, fraction, 12)]
    declared = spark.read.csv(str(tmp_path / "t.csv"), "a BYTE, b DECIMAL(5, 2), c DOUBLE")
    assert texts(declared, *"abc") == [("12", "1.50", None)]
    (tmp_path / "t.xml").write_text(f"<row><a>-{twelve}</a><b>{twelve}</b></row>")
    assert rows(spark.read.xml(str(tmp_path / "t.xml"), "row", "a INT, b DOUBLE")) == [(-12, 12.0)]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["\u0661\u0662"], "int", ["12"]),
        (["1.0E10"], "decimal(11,0)", ["10000000000"]),
        (["1e3", "2"], "decimal(10,0)", ["1000", "2"]),
        (["1e3", "1.5"], "string", ["1.5", "1e3"]),
        (["1e40", " 1", "0x1p3"], "double", ["1.0", "1.0E40", "8.0"]),
        (["%31"], "string", ["1"]),
        (["%C3%A9%2%zz"], "string", ["\xc3\xa9%2%zz"]),
        (["+12020-01-01"], "date", ["+12020-01-01"]),
        (["2020-01-01", "2020-01-01 01%3A02%3A03.1"], "timestamp", ["2020-01-01 00:00:00", "2020-01-01 01:02:03.1"]),
        (["01%3A02%3A03.5"], "time(6)", ["01:02:03.5"]),
        (["01%3A02"], "string", ["01:02"]),
    ],
)
def test_partition_directories_get_sparks_types(spark, tmp_path, values, kind, expected):
    for value in values:
        (tmp_path / f"p={value}").mkdir()
        (tmp_path / f"p={value}" / "a.txt").write_text("a")
    read = spark.read.text(str(tmp_path)).selectExpr("typeof(p)", "string(p)")
    assert sorted(rows(read)) == [(kind, text) for text in expected]


def test_a_small_decimal_names_its_partition_without_an_exponent(spark, tmp_path):
    spark.sql("SELECT 1 AS v, 1e-7BD AS p").write.partitionBy("p").parquet(str(tmp_path / "t"))
    assert [entry.name for entry in (tmp_path / "t").glob("p=*")] == ["p=0.0000001"]


@pytest.mark.parametrize(
    ("kind", "text"), [("csv", "12:30"), ("json", '{"a": "12:30"}'), ("xml", "<row><a>12:30</a></row>")]
)
def test_times_are_inferred_where_the_session_has_them(spark, tmp_path, kind, text):
    (tmp_path / "t").write_text(text)
    for has_times, expected in [("false", "timestamp"), ("true", "time(6)")]:
        spark.conf.set("spark.sql.timeType.enabled", has_times)
        read = spark.read.load(str(tmp_path / "t"), kind, inferSchema=True, inferTimestamp=True, rowTag="row")
        assert read.dtypes[0][1] == expected


def test_directories_that_are_no_valid_partitions_can_be_tolerated(spark, tmp_path):
    for name in ["p=1", "p=x", "other"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    spark.conf.set("spark.sql.sources.validatePartitionColumns", "false")
    read = spark.read.schema("value STRING, p INT").option("ignoreInvalidPartitionPaths", True).text(str(tmp_path))
    assert sorted(rows(read)) == [("p=1", 1), ("p=x", None)]


def test_parquets_nanoseconds_can_be_read_as_a_count(spark, tmp_path):
    pq.write_table(pa.table({"c": pa.array([-1], pa.timestamp("ns"))}), tmp_path / "t")
    spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    assert rows(spark.read.parquet(str(tmp_path))) == [(-1,)]


def test_orc_converts_floats_and_booleans(spark, tmp_path):
    pyarrow.orc.write_table(pa.table({"f": pa.array([0.1], pa.float32()), "b": [True], "i": [2]}), tmp_path / "t")
    assert rows(spark.read.schema("f DOUBLE, b INT, i BOOLEAN").orc(str(tmp_path))) == [(0.10000000149011612, 1, True)]
