"""CSV, JSON, XML, text and binary files."""

import datetime as dt
import gzip

import pytest
from conftest import raises, rows
from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.errors.exceptions.connect import SparkException

FLAT = """SELECT true a, 1Y b, 2S c, 3 d, 4L e, 1.5F f, 1e-5 g, 1.50 h, 'x,"é\\\\' i, date'1500-01-02' j,
    timestamp'2024-01-02 03:04:05.678' k, timestamp_ntz'2024-01-02 03:04:05' l, CAST(NULL AS INT) m"""
NESTED = FLAT + ", array(1, 2) n, map('k', named_struct('x', 1)) o, x'00ff' p, parse_json('{\"q\":1}') q"


@pytest.fixture
def file(tmp_path):
    def write(content, name="data"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


def only_file(folder):
    (path,) = folder.glob("part-*")
    return path


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("format, query", [("csv", FLAT), ("json", NESTED), ("xml", NESTED)], ids=lambda it: it[:4])
def test_every_type_comes_back(spark, tmp_path, format, query, compression):
    frame, folder = spark.sql(query), str(tmp_path / "out")
    frame.write.save(folder, format, rowTag="row", compression=compression)
    read = spark.read.load(folder, format, frame.schema, rowTag="row", mode="FAILFAST")
    assert rows(read.selectExpr("to_json(struct(*))")) == rows(frame.selectExpr("to_json(struct(*))"))


def test_written_text(spark, tmp_path):
    frame = spark.sql("SELECT * FROM VALUES (1, 'a,b'), (NULL, '') AS t(_n, s)").coalesce(1)
    expected = {
        "csv": '_n,s\n1,"a,b"\n,""\n',
        "json": '{"_n":1,"s":"a,b"}\n{"s":""}\n',
        "xml": '<ROWS>\n <r n="1">\n  <s>a,b</s>\n </r>\n <r>\n  <s></s>\n </r>\n</ROWS>',
    }
    for format, text in expected.items():
        frame.write.save(str(tmp_path / format), format, header=True, rowTag="r", indent=" ", declaration="")
        assert only_file(tmp_path / format).read_text() == text
    frame.select("s").write.text(str(tmp_path / "text"), lineSep="|")
    assert only_file(tmp_path / "text").read_text() == "a,b||"
    frame.where("false").write.csv(str(tmp_path / "empty"), header=True)
    assert only_file(tmp_path / "empty").read_text() == "_n,s\n"


def test_csv_from_a_spreadsheet(spark, file):
    path = file('\ufeffid;note;day;id;\r\n1;"3"" pipe\r\nlong";31.01.2024;1.5;\r\n\r\n2;n/a;01.02.2024;2;\r\n')
    options = {"sep": ";", "escape": '"', "nullValue": "n/a", "dateFormat": "dd.MM.yyyy"}
    frame = spark.read.csv(path, header=True, inferSchema=True, multiLine=True, **options)
    assert frame.schema.simpleString() == "struct<id0:int,note:string,day:date,id3:double,_c4:string>"
    assert rows(frame) == [
        (1, '3" pipe\nlong', dt.date(2024, 1, 31), 1.5, None),
        (2, None, dt.date(2024, 2, 1), 2.0, None),
    ]


def test_encodings(spark, file):
    assert rows(spark.read.csv(file("Köln\n".encode("latin-1")), encoding="ISO-8859-1")) == [("Köln",)]
    assert rows(spark.read.json(file('{"a":"é"}'.encode("utf-16")), multiLine=True)) == [("é",)]
    path = file("€\n".encode("cp1252"))
    with raises(IllegalArgumentException, "INVALID_PARAMETER_VALUE.CHARSET", "javaCharsets"):
        spark.read.csv(path, encoding="windows-1252").collect()
    spark.conf.set("spark.sql.legacy.javaCharsets", "true")
    assert rows(spark.read.csv(path, encoding="windows-1252")) == [("€",)]


def test_only_the_columns_that_are_read_make_a_record_malformed(spark, file):
    path, schema = file("1,2\n3,x\n5\n"), "a int, b int"
    frame = spark.read.csv(path, schema + ", _corrupt_record string")
    assert rows(frame) == [(1, 2, None), (3, None, "3,x"), (5, None, "5")]
    assert rows(frame.select("a", "_corrupt_record")) == [(1, None), (3, None), (5, None)]
    with raises(AnalysisException, "UNSUPPORTED_FEATURE.QUERY_ONLY_CORRUPT_RECORD_COLUMN"):
        frame.where("_corrupt_record IS NOT NULL").count()
    assert frame.cache().where("_corrupt_record IS NOT NULL").count() == 2
    dropping = spark.read.csv(path, schema, mode="DROPMALFORMED")
    assert (rows(dropping), rows(dropping.select("a"))) == ([(1, 2)], [(1,), (3,), (5,)])


@pytest.mark.parametrize(
    "format, content, cause",
    [
        ("csv", "1\nx\n", "'x' in the column `a`"),
        ("json", '{"a":1}\n{"a":', "ends too early"),
        ("xml", "<r><a>1</b></r>", "an end tag that does not match"),
    ],
)
def test_errors_name_the_file_and_the_cause(spark, file, format, content, cause):
    path = file(content)
    with raises(SparkException, "FAILED_READ_FILE.NO_HINT", path, cause):
        spark.read.load(path, format, "a int", mode="FAILFAST", rowTag="r").collect()


def test_a_truncated_archive_is_an_error(spark, file):
    path = file(gzip.compress(b"1\n" * 1000)[:-10], "data.csv.gz")
    with raises(SparkException, "FAILED_READ_FILE.NO_HINT", path):
        spark.read.csv(path, "a int").collect()


def test_json_inference(spark, file):
    frame = spark.read.json(file('{"b":1,"a":{"x":[]}}\n\n[{"b":1.5},{"c":1}]\n{"c":{"y": 1.50}}\n{"b":\n'))
    assert frame.schema.simpleString() == "struct<_corrupt_record:string,a:struct<x:array<string>>,b:double,c:string>"
    assert rows(frame.drop("a")) == [
        (None, 1.0, None),
        (None, 1.5, None),
        (None, None, "1"),
        (None, None, '{"y": 1.50}'),
        ('{"b":', None, None),
    ]


def test_xml_inference(spark, file):
    path = file('<?xml version="1.0"?><shelf><book id="1"><by>A</by><by>B</by></book><book><by>C</by></book></shelf>')
    frame = spark.read.xml(path, rowTag="book")
    assert (frame.schema.simpleString(), rows(frame)) == (
        "struct<_id:bigint,by:array<string>>",
        [(1, ["A", "B"]), (None, ["C"])],
    )
    with raises(AnalysisException, "XML_ROW_TAG_MISSING"):
        spark.read.xml(path).collect()


@pytest.mark.parametrize(
    "format, header, line, options",
    [
        ("csv", "n,s\r\n", '{},"{}"\r\n', {}),
        ("csv", "n,s\n", '{},"\n{}"\n', {"multiLine": True}),
        ("json", "", '{{"n":{},"s":"{}"}}\n', {}),
    ],
)
def test_a_large_file_gives_each_record_once(spark, file, format, header, line, options):
    count = 20_000
    path = file(header + "".join(line.format(n, "é" * 500) for n in range(count)))
    frame = spark.read.load(path, format, header=True, inferSchema=True, **options)
    totals = frame.selectExpr("count(DISTINCT n)", "sum(n)", "count(DISTINCT s)")
    assert rows(totals) == [(count, sum(range(count)), 1)]


def test_short_records_under_a_wide_schema(spark, file):
    schema = ",".join(f"c{index} int" for index in range(300))
    for format, line in [("csv", "{}\n"), ("json", '{{"c0":{}}}\n')]:
        frame = spark.read.load(file("".join(map(line.format, range(10_000))), format), format, schema)
        assert rows(frame.selectExpr("count(*)", "sum(coalesce(*))")) == [(10_000, sum(range(10_000)))]


def test_text_and_binary_files(spark, file):
    path = file("a\r\n\rb")
    assert rows(spark.read.text(path)) == [("a",), ("",), ("b",)]
    assert rows(spark.read.text(path, wholetext=True)) == [("a\r\n\rb",)]
    assert rows(spark.read.load(path, "binaryFile").drop("modificationTime")) == [(f"file:{path}", 5, b"a\r\n\rb")]


def test_dataframes_of_strings(spark):
    def strings(*texts):
        return spark.createDataFrame([(text,) for text in texts], "value string")

    assert rows(spark.read.csv(strings("a,b", "1,x", "", "a,b"), header=True, inferSchema=True)) == [(1, "x")]
    assert rows(spark.read.json(strings('[{"a":1},{"a":2}]', None))) == [(1,), (2,), (None,)]
    assert rows(spark.read.xml(strings("<r><a>1</a></r>"), rowTag="r")) == [(1,)]


def test_variants_reach_python_and_show_as_json(spark, capsys):
    frame = spark.sql("""SELECT parse_json('{"a":[1,"x"]}') AS v, parse_json('"x"') AS s""")
    assert frame.first().v.toPython() == {"a": [1, "x"]}
    frame.select("s").show()
    assert '|"x"|' in capsys.readouterr().out


def test_a_bare_line_feed_in_a_csv_line(spark, file):
    def read(text):
        return rows(spark.read.csv(file(text), "a string, b string", lineSep="\r\n"))

    assert read("a\nb,c\r\n") == [("a\nb", "c")]
    with pytest.raises(Exception, match="bare line feed"):
        read("a,c\nd\r\ne,f\r\n")


def test_an_xml_row_ends_at_a_value_that_does_not_fit(spark, file):
    def read(text):
        return rows(spark.read.xml(file(f"<x>{text}</x>"), rowTag="r", schema="a int, b string, _i int"))

    assert read("<r><a>x</a><r><a>5</a></r></r>") == [(None, None, None), (5, None, None)]
    assert read("<r><b>k</b><a>x</a><b>&</b></r><r><a>1</a></r>") == [(None, "k", None), (None, None, None)]
    with pytest.raises(SparkException, match="FAILED_READ_FILE"):
        read('<r i="x"><a>2</a></r>')


def test_an_ending_in_capitals_still_names_the_codec(spark, tmp_path):
    (tmp_path / "A.CSV.GZ").write_bytes(gzip.compress(b"a,b\n"))
    assert rows(spark.read.csv(str(tmp_path))) == [("a", "b")]


def test_a_glob_opens_hidden_directories_but_not_work_in_progress(spark, tmp_path):
    for name in ["_old/a", "_old/_b", "_c", "_temporary-1/d", "e"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert sorted(rows(spark.read.text(f"{tmp_path}/*"))) == [("_old/a",), ("e",)]


@pytest.mark.parametrize("kind", ["csv", "json", "xml"])
def test_the_seconds_of_an_old_zone_offset_are_written(spark, tmp_path, kind):
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    spark.sql("SELECT TIMESTAMP '1880-01-01 00:00:00' AS at").write.save(str(tmp_path / "t"), kind, rowTag="row")
    assert "1880-01-01T00:00:00.000-07:52:58" in next((tmp_path / "t").glob("part-*")).read_text()
    read = spark.read.load(str(tmp_path / "t"), kind, "at TIMESTAMP", rowTag="row")
    assert rows(read.selectExpr("string(at)")) == [("1880-01-01 00:00:00",)]


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16", "UTF-8"])
def test_xml_is_read_in_the_encoding_that_it_declares(spark, tmp_path, encoding):
    (tmp_path / "t").write_text(f"<?xml version='1.0' encoding='{encoding}'?><r><a>\xe9</a></r>", encoding)
    assert rows(spark.read.xml(str(tmp_path), rowTag="r", encoding="US-ASCII")) == [("\xe9",)]


def test_xml_that_is_not_utf8_must_say_so(spark, tmp_path):
    (tmp_path / "t").write_bytes(b"<r><a>\xe9</a></r>")
    with pytest.raises(SparkException, match="declares no other encoding"):
        spark.read.xml(str(tmp_path), rowTag="r").collect()
    assert rows(spark.read.xml(str(tmp_path), rowTag="r", encoding="ISO-8859-1")) == [("\xe9",)]


@pytest.mark.parametrize(("text", "goes_on"), [("&nbsp;", True), ("&#1;", True), ("\x01", True), ("AT&T", False)])
def test_bad_text_in_xml_spoils_only_its_row(spark, file, text, goes_on):
    path = file(f"<x><r><a>{text}</a></r><r><b>1</b></r></x>")
    assert rows(spark.read.xml(path, rowTag="r", schema="a string, b int")) == [(None, None)] + [(None, 1)] * goes_on
    assert ("b" in spark.read.xml(path, rowTag="r").columns) == goes_on


def test_the_whole_lines_of_a_truncated_file_can_be_kept(spark, tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1\n2\n345", compresslevel=0)[:-9])
    read = spark.read.option("ignoreCorruptFiles", True).csv(str(tmp_path), inferSchema=True)
    assert rows(read) == [(1,), (2,)]
    with pytest.raises(SparkException, match=r"t\.gz"):
        spark.read.text(str(tmp_path)).collect()
