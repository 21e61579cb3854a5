"""The DataFrame API."""

import datetime
from decimal import Decimal

import pandas as pd
import pytest
from conftest import raises, rows
from pyspark.errors import UnsupportedOperationException
from pyspark.sql.connect import functions as F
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


@pytest.mark.parametrize(
    ("action", "name"),
    [
        (lambda frame: frame.sample(0.5).collect(), "relation Sample"),
        (lambda frame: frame.select(frame.colRegex("`i.*`")).collect(), "expression UnresolvedRegex"),
        (lambda frame: frame.write.format("noop").save(), "command WriteOperation"),
        (lambda frame: frame.cache(), "analysis Persist"),
    ],
)
def test_what_is_missing_is_named(spark, action, name):
    with raises(UnsupportedOperationException, "UNSUPPORTED_FEATURE", name):
        action(spark.range(3))
