"""The DataFrame API."""

import datetime
from decimal import Decimal

import pandas as pd
import pytest
from conftest import raises, rows
from pyspark.errors import AnalysisException, IllegalArgumentException, UnsupportedOperationException
from pyspark.ml.linalg import Vectors
from pyspark.sql.connect import functions as F
from pyspark.sql.connect.observation import Observation
from pyspark.sql.connect.window import Window


@pytest.fixture
def people(spark):
    data = [(1, "Ann", 10, 30.5), (2, "Bo", 10, None), (3, "Cy", 20, 12.0), (4, None, None, 7.0)]
    return spark.createDataFrame(data, "id int, name string, team int, score double")


@pytest.fixture
def teams(spark):
    return spark.createDataFrame([(10, "red"), (30, "blue")], ["team", "colour"])


def test_select_filter_and_sort(people):
    chosen = people.filter((F.col("id") > 1) & people.score.isNotNull()).select("name", (people.id * 2).alias("twice"))
    assert rows(chosen.orderBy(F.desc("twice"))) == [(None, 8), ("Cy", 6)]
    assert rows(people.where("name LIKE 'A%'").selectExpr("id + 1 AS next", "upper(name)")) == [(2, "ANN")]
    assert rows(people.orderBy(people.score.asc_nulls_last()).select("id").offset(1).limit(2)) == [(3,), (1,)]
    assert (people.count(), people.isEmpty(), people.limit(0).isEmpty()) == (4, False, True)


def test_column_operators(people):
    score = people.score
    columns = [
        -people.id,
        people.id != 2,
        ~people.id.isin(1, 3),
        people.id.between(2, 3),
        score.eqNullSafe(None),
        F.when(score > 20, "high").when(score > 10, "middle").otherwise("low"),
        people.name.substr(1, 1),
        people.name.startswith("A"),
        score.cast("int"),
        people.name.try_cast("int"),
    ]
    assert rows(people.orderBy("id").limit(2).select(columns)) == [
        (-1, True, False, False, False, "high", "A", True, 30, None),
        (-2, False, True, True, True, "low", "B", False, None, None),
    ]


def test_literals(spark):
    values = [None, True, 1, 2**40, 0.5, "é", b"\x01", Decimal("-1.50"), Decimal("1E+3"), datetime.date(2020, 1, 2)]
    values += [datetime.datetime(2020, 1, 2, 3, 4, 5), datetime.timedelta(seconds=90), [1, 2]]
    assert list(spark.range(1).select([F.lit(value) for value in values]).first()) == values


def test_columns_are_added_renamed_and_dropped(people):
    changed = people.withColumn("id", people.id + 1).withColumn("one", F.lit(1)).withColumnRenamed("team", "group")
    changed = changed.drop("name", "unknown").drop(people.score)
    assert changed.columns == ["id", "group", "one"]
    assert rows(changed.toDF("a b", "c.d", "e").select("a b", "`c.d`").orderBy("a b").limit(1)) == [(2, 10)]


def test_joins(people, teams):
    assert rows(people.join(teams, "team").select("id", "colour").orderBy("id")) == [(1, "red"), (2, "red")]
    same_team = people.team == teams.team
    counts = {how: people.join(teams, same_team, how).count() for how in ["left", "right", "full", "semi", "anti"]}
    assert counts == {"left": 4, "right": 3, "full": 5, "semi": 2, "anti": 2}
    assert people.crossJoin(teams.hint("broadcast")).count() == 8
    pairs = people.alias("a").join(people.alias("b"), F.col("a.id") + 3 == F.col("b.id"))
    assert rows(pairs.select("a.name", "b.*")) == [("Ann", 4, None, None, 7.0)]


def test_aggregates(people):
    by_team = people.groupBy("team").agg(F.count("*").alias("n"), F.max("name"), F.count_distinct("score"))
    assert by_team.columns == ["team", "n", "max(name)", "count(DISTINCT score)"]
    assert rows(by_team.orderBy("team")) == [(None, 1, None, 1), (10, 2, "Bo", 1), (20, 1, "Cy", 1)]
    assert rows(people.groupBy((people.id % 2).alias("odd")).sum("id").orderBy("odd")) == [(0, 6), (1, 4)]
    assert rows(people.groupBy(F.lit(7).alias("seven")).count()) == [(7, 4)]
    assert rows(people.where("team > 0").rollup("team").count().orderBy("team")) == [(None, 3), (10, 2), (20, 1)]
    sets = people.where("team > 0").groupingSets([["team"], []], "team").count()
    assert rows(sets.orderBy("team")) == [(None, 3), (10, 2), (20, 1)]
    assert people.repartition(3).coalesce(1).cube("team", "id").count().count() == 12


def test_windows(people):
    by_id = Window.orderBy("id")
    ranked = people.select(F.rank().over(by_id), F.sum("id").over(by_id.rowsBetween(-1, Window.currentRow)))
    assert sorted(rows(ranked)) == [(1, 1), (2, 3), (3, 5), (4, 7)]


def test_set_operations(spark, people):
    low, high = spark.range(4), spark.range(2, 8, 2)
    assert sorted(rows(low.union(high))) == [(0,), (1,), (2,), (2,), (3,), (4,), (6,)]
    assert low.union(high).distinct().count() == 6
    assert rows(low.intersect(high)) == [(2,)]
    assert sorted(rows(high.subtract(low))) == [(4,), (6,)]
    assert rows(low.union(high).exceptAll(low).intersectAll(low)) == [(2,)]
    assert people.dropDuplicates(["team"]).count() == 3
    assert people.unionByName(people.select("score", "team", "name", "id")).distinct().count() == 4


def test_dataframes_in_subqueries_and_sql(spark, people, teams):
    best = people.select(F.max("score")).scalar()
    assert rows(people.where(people.score == best).select("name")) == [("Ann",)]
    assert people.where(people.team.isin(teams.select("team"))).count() == 2
    has_members = people.alias("p").where(F.col("p.team") == F.col("t.team").outer()).exists()
    assert rows(teams.alias("t").where(has_members).select("colour")) == [("red",)]
    assert rows(spark.sql("SELECT colour FROM {teams} WHERE team = 30", teams=teams)) == [("blue",)]


def test_local_data_makes_the_round_trip(spark):
    data = [([1, None], {"k": Decimal("1.50")}, ("x", datetime.date(2001, 2, 3))), (None, None, None)]
    schema = "a array<int>, m map<string,decimal(5,2)>, s struct<t:string,d:date>"
    assert rows(spark.createDataFrame(data, schema)) == data
    assert spark.createDataFrame([], schema).schema == spark.createDataFrame(data, schema).schema
    frame = pd.DataFrame({"n": [1, 2], "x": [0.5, 1.5], "s": ["a", "b"]})
    pd.testing.assert_frame_equal(spark.createDataFrame(frame).toPandas(), frame)


def test_reading_parquet(spark, tpch):
    nation = spark.read.parquet(str(tpch / "nation"))
    assert nation.dtypes[:2] == [("n_nationkey", "bigint"), ("n_name", "string")]
    assert all(field.nullable for field in nation.schema)
    assert nation.inputFiles() == [file.as_uri() for file in (tpch / "nation").iterdir()]
    narrow = spark.read.schema("r_name string, absent int").format("parquet").load(str(tpch / "region"))
    assert tuple(narrow.orderBy("r_name").first()) == ("AFRICA", None)


def test_the_schema_as_a_tree(spark):
    frame = spark.sql("SELECT 1 AS a, named_struct('m', map('k', array(1.5))) AS s")
    plan = frame._plan.to_proto(spark.client)
    for level in [None, 1, 2]:
        tree = spark.client._analyze(method="tree_string", plan=plan, level=level).tree_string
        assert tree == frame.schema.treeString(level or 99)
    assert not frame.isStreaming


SHOWN = """
    SELECT * FROM VALUES
        (1, '日本語\\ttext that is far too long', X'0AFF', array(1.50, NULL), named_struct('m', map('k', 1E10))),
        (NULL, '', NULL, array(), NULL),
        (3, 'c', NULL, NULL, NULL) AS t(n, text, bytes, list, nested)
"""


def test_show(spark):
    frame = spark.sql(SHOWN)
    assert frame._show_string(2).splitlines() == [
        "+----+-----------------------+-------+------------+---------------+",
        "|   n|                   text|  bytes|        list|         nested|",
        "+----+-----------------------+-------+------------+---------------+",
        "|   1|日本語\\ttext that is...|[0A FF]|[1.50, NULL]|{{k -> 1.0E10}}|",
        "|NULL|                       |   NULL|          []|           NULL|",
        "+----+-----------------------+-------+------------+---------------+",
        "only showing top 2 rows",
    ]
    small = frame.select("n", F.lit(Decimal("0.00000001")).alias("d"))
    assert small._show_string(1, truncate=False) == (
        "+---+----------+\n|n  |d         |\n+---+----------+\n"
        "|1  |0.00000001|\n+---+----------+\nonly showing top 1 row"
    )
    assert frame.select("n", "list")._show_string(1, truncate=3, vertical=True) == (
        "-RECORD 0---\n n    | 1   \n list | [1. \nonly showing top 1 row"
    )
    assert frame.limit(0)._show_string(vertical=True) == "(0 rows)"
    assert frame.select().limit(1)._show_string() == "++\n||\n++\n||\n++\n"


def test_html(spark):
    spark.conf.set("spark.sql.repl.eagerEval.enabled", "true")
    spark.conf.set("spark.sql.repl.eagerEval.maxNumRows", "1")
    assert spark.sql("SELECT '<a&é' AS `<b`, NULL FROM range(2)")._repr_html_() == (
        "<table border='1'>\n<tr><th>&lt;b</th><th>NULL</th></tr>\n"
        "<tr><td>&lt;a&amp;&eacute;</td><td>NULL</td></tr>\n</table>\nonly showing top 1 row\n"
    )


def test_a_column_belongs_to_its_dataframe(people):
    seniors = people.filter("id > 2").select("id", "name")
    pairs = people.join(seniors, people.id + 2 == seniors.id)
    assert sorted(rows(pairs.select(people.score, seniors.id)), key=str) == [(30.5, 3), (None, 4)]
    assert rows(people.select("name").filter(people.id == 2)) == [("Bo",)]
    with raises(AnalysisException, "AMBIGUOUS_COLUMN_REFERENCE"):
        people.join(people, people.id > people.id).collect()
    with raises(AnalysisException, "CANNOT_RESOLVE_DATAFRAME_COLUMN"):
        people.withColumnRenamed("id", "key").select(people.id).collect()


def test_a_small_outer_join_keeps_its_order(server, mode):
    spark = server.session(mode)
    left, right = spark.createDataFrame([(3,), (1,), (2,)], "k int"), spark.createDataFrame([(2, 9)], "k int, v int")
    assert rows(left.join(right, "k", "left")) == rows(right.join(left, "k", "right")) == [(3, None), (1, None), (2, 9)]


def test_lateral_and_as_of_joins(spark):
    trades = spark.createDataFrame([(1, 1), (1, 5), (2, 3)], "k int, t int")
    quotes = spark.createDataFrame([(1, 2, "p"), (1, 6, "q")], "k int, u int, w string")

    def matches(**options):
        return [row.w for row in trades._joinAsOf(quotes, "t", "u", on="k", how="left", **options).sort("t").collect()]

    assert matches() == [None, None, "p"]
    assert matches(direction="nearest") == ["p", None, "q"]
    assert matches(tolerance=F.lit(2)) == [None, None, None]
    sums = trades.lateralJoin(spark.range(2).select((F.col("id") + F.col("t").outer()).alias("sum")))
    assert sorted(row.sum for row in sums.collect()) == [1, 2, 3, 4, 5, 6]


def test_missing_values(spark):
    frame = spark.createDataFrame(
        [(1, "a", 1.5), (2, None, None), (None, "c", float("nan"))], "i int, s string, d double"
    )
    assert rows(frame.fillna(2.7)) == [(1, "a", 1.5), (2, None, 2.7), (2, "c", 2.7)]
    assert rows(frame.fillna({"i": "7", "s": 3}).select("i", "s")) == [(1, "a"), (2, "3"), (7, "c")]
    kept = [frame.dropna(**options).count() for options in [{}, {"how": "all"}, {"thresh": 2}, {"subset": ["s"]}]]
    assert kept == [1, 3, 1, 2]
    assert rows(frame.replace(1, 5.5).replace({"a": "c", "c": "a"}).select("i", "s")) == [
        (5, "c"),
        (2, None),
        (None, "a"),
    ]
    with raises(AnalysisException, "UNRESOLVED_COLUMN.WITH_SUGGESTION"):
        frame.fillna(0, ["unknown"]).collect()


def test_statistics(people):
    assert rows(people.describe("id", "name")) == [
        ("count", "4", "3"),
        ("mean", "2.5", None),
        ("stddev", "1.2909944487358056", None),
        ("min", "1", "Ann"),
        ("max", "4", "Cy"),
    ]
    assert rows(people.select("team").summary("50%", "count_distinct")) == [("50%", "10"), ("count_distinct", "2")]
    assert people.approxQuantile(["id", "score"], [0.0, 0.5], 0.0) == [[1.0, 2.0], [7.0, 12.0]]
    assert (people.cov("id", "team"), people.corr("id", "id")) == pytest.approx((-10 / 3, 1))
    assert sorted(rows(people.crosstab("team", "team"))) == [("10", 2, 0, 0), ("20", 0, 1, 0), ("null", 0, 0, 1)]
    assert 10 in people.freqItems(["team"], 0.4).first().team_freqItems
    with raises(IllegalArgumentException, "UNRECOGNIZED_STATISTIC"):
        people.summary("mode").collect()


def test_summary_shows_percentiles_of_decimals_without_their_scale(spark):
    numbers = spark.sql("VALUES (2.000, 0.750, 10000000.00, 0.0001, -120000000.50, NULL::decimal(3, 1))")
    assert rows(numbers.summary("50%", "min")) == [
        ("50%", "2.0", "0.75", "10000000", "0.00010", "-120000000.5", None),
        ("min", "2.000", "0.750", "10000000.00", "0.0001", "-120000000.50", None),
    ]


def test_rows_become_columns_and_back(spark, people):
    wide = people.groupBy((people.id % 2).alias("odd")).pivot("team").sum("id").orderBy("odd")
    assert (wide.columns, rows(wide)) == (["odd", "null", "10", "20"], [(0, 4, 2, None), (1, None, 1, 3)])
    assert rows(wide.unpivot("odd", ["10", "20"], "team", "sum")) == [
        (0, "10", 2),
        (0, "20", None),
        (1, "10", 1),
        (1, "20", 3),
    ]
    two = people.groupBy("team").pivot("id", [1]).agg(F.max("team").alias("top"), F.min("name"))
    assert two.columns == ["team", "1_top", "1_min(name)"]
    turned = people.select("name", "id", "score").transpose()
    assert (turned.columns, rows(turned)) == (["key", "Ann", "Bo", "Cy"], [("id", 1, 2, 3), ("score", 30.5, None, 12)])
    spark.conf.set("spark.sql.pivotMaxValues", 2)
    with pytest.raises(AnalysisException, match="over 2 values"):
        people.groupBy().pivot("id").count().collect()


def test_fields_are_matched_by_name(spark):
    def schema(text):
        return spark.createDataFrame([], text).schema

    first = spark.sql("SELECT named_struct('a', 1, 'b', 2) AS s, array(named_struct('x', 1)) AS l")
    second = spark.sql("SELECT array(named_struct('y', 'k', 'x', 2)) AS l, named_struct('b', 3, 'c', 4) AS s")
    assert rows(first.unionByName(second, True)) == [((1, 2, None), [(1, None)]), ((None, 3, 4), [(2, "k")])]
    with raises(AnalysisException, "FIELD_NOT_FOUND"):
        first.unionByName(second).collect()
    assert rows(first.to(schema("L array<struct<x:string>>, s struct<b:long>, z int"))) == [([("1",)], (2,), None)]
    with raises(AnalysisException, "INVALID_COLUMN_OR_FIELD_DATA_TYPE"):
        first.to(schema("s int")).collect()


def test_fields_are_edited(spark):
    frame = spark.sql("SELECT * FROM VALUES (named_struct('a', 1, 'b', named_struct('c', 2))), (NULL) AS t(s)")
    edited = frame.select(F.col("s").withField("b.d", F.lit("x")).dropFields("a"))
    assert rows(edited) == [(((2, "x"),),), (None,)]
    assert edited.columns == ["update_fields(s, WithField(update_fields(s.b, WithField(x))), dropfield())"]
    rebuilt = frame.select(F.struct("s", "s.a").withField("s.a", F.lit(1)))
    assert rebuilt.columns == [
        "update_fields(struct(s, s.a), WithField(update_fields(struct(s, s.a).s, WithField(1))))"
    ]
    with raises(AnalysisException, "DATATYPE_MISMATCH.CANNOT_DROP_ALL_FIELDS"):
        frame.select(F.col("s").dropFields("a", "b")).collect()


def test_metadata_follows_a_column(people):
    marked = people.withMetadata("id", {"unit": "m"}).withColumnRenamed("id", "n").filter("n > 0")
    chosen = marked.select("n", F.col("n").alias("m"), (F.col("n") + 1).alias("o"))
    assert [field.metadata for field in chosen.schema] == [{"unit": "m"}, {"unit": "m"}, {}]


def test_other_ways_to_choose_rows_and_columns(spark, people):
    assert people.select(people.colRegex("`.*M.*`")).columns == ["name", "team"]
    assert [row.id for row in spark.range(100000).tail(2)] == [99998, 99999]
    assert [row[-1] for row in people.zipWithIndex().collect()] == [0, 1, 2, 3]
    assert rows(people.select("id").zip(people.select(people.id * 2)))[1] == (2, 4)
    assert people.filter("id > 1").sameSemantics(people.filter(people.id > 1).toDF(*"abcd"))
    assert not people.filter("id > 1").sameSemantics(people.filter("id > 2"))


def test_observed_metrics(people, tmp_path):
    read, written = Observation(), Observation()
    assert (
        people.observe(read, F.count("name").alias("n"), F.max(F.array("id")).alias("top")).filter("id = 1").count()
        == 1
    )
    assert read.get == {"n": 3, "top": [4]}
    people.observe(written, F.sum(F.lit(Decimal("0.25"))).alias("sum")).write.parquet(str(tmp_path / "out"))
    assert written.get == {"sum": Decimal(1)}


def test_large_local_data_travels_as_artifacts(spark):
    frame = spark.createDataFrame(pd.DataFrame({"n": range(200_000), "s": ["longer than twelve bytes"] * 200_000}))
    assert "cached_local_relation" in str(frame._plan.to_proto(spark.client))
    assert tuple(frame.agg(F.sum("n"), F.count_distinct("s")).first()) == (199_999 * 100_000, 1)


@pytest.mark.parametrize(
    ("action", "name"),
    [
        (lambda spark: spark.readStream.format("rate").load().isStreaming, "Structured Streaming"),
        (lambda spark: spark.range(1).dropDuplicatesWithinWatermark().collect(), "Structured Streaming"),
        (lambda spark: spark.createDataFrame([(Vectors.dense(1),)]).collect(), "user-defined types"),
    ],
)
def test_what_is_missing_is_named(spark, action, name):
    with raises(UnsupportedOperationException, "UNSUPPORTED_FEATURE", name):
        action(spark)


def test_a_view_has_the_time_and_zone_of_each_query(spark):
    stamped = spark.sql("SELECT col1 AS listed FROM VALUES (now())").select(
        "listed",
        F.current_timestamp().alias("plain"),
        F.lit("now").cast("timestamp").alias("spelled"),
        F.transform(F.array(F.lit(1)), lambda _: F.now())[0].alias("in_lambda"),
        F.current_timezone().alias("zone"),
    )
    stamped.createOrReplaceTempView("stamped")
    spark.table("stamped").where(F.col("plain").isin(F.now())).createOrReplaceTempView("over_stamped")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    tests = "listed = now(), plain = now(), spelled = now(), in_lambda = now(), zone"
    for view in ["stamped", "over_stamped"]:
        assert rows(spark.sql(f"SELECT {tests} FROM {view}")) == [(True, True, True, True, "Asia/Tokyo")]

    spark.catalog.cacheTable("stamped")
    assert rows(spark.table("stamped")) == rows(spark.table("stamped"))


def test_quantiles_round_their_accuracy_up(spark):
    numbers = spark.range(0, 1000, 1, 1).selectExpr("if(id % 4 = 0, double('nan'), id) AS x")
    assert numbers.approxQuantile("x", [0.0, 0.3, 0.5, 0.9, 1.0], 0.07) == [1.0, 266.0, 494.0, 850.0, 999.0]
