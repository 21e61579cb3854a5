use fulmen_ast::{ExprKind, Join, JoinCondition, RelationKind, Statement};
use fulmen_plan::Node;
use itertools::Itertools;

use super::*;

/// Two views, `t (a, b)` and `u (a, c)`, of nullable integers.
struct Views;

impl Catalog for Views {
    fn relation(&self, name: &[String]) -> Result<Option<Arc<ast::Relation>>> {
        let columns = match name.concat().as_str() {
            "t" => "a, b",
            "u" => "a, c",
            _ => return Ok(None),
        };
        let rows = query(&format!("VALUES (1, 2), (NULL, NULL) AS v ({columns})"));
        Ok(Some(embed_plan(analyze(&rows, self, &Settings::default())?).into()))
    }

    fn relation_names(&self) -> Vec<String> {
        vec!["t".to_owned(), "u".to_owned()]
    }

    fn read(&self, _: &ast::Read) -> Result<Arc<Table>> {
        Err(fulmen_common::Error::unsupported("files"))
    }
}

fn query(sql: &str) -> ast::Relation {
    let Statement::Query(query) = fulmen_parser::parse_statement(sql, &Settings::default()).unwrap() else {
        panic!("{sql}")
    };
    query
}

/// Analyzes, and checks that every operator reads only what its inputs output.
fn checked(relation: &ast::Relation) -> Result<Plan> {
    let plan = analyze(relation, &Views, &Settings::default())?;
    plan.visit(&mut |node| {
        let available = node.children().iter().flat_map(|child| child.output_ids()).collect();
        assert!(node.expressions().iter().all(|expr| expr.columns().is_subset(&available)), "{node:?}");
        assert!(node.output().iter().all_unique());
    });
    Ok(plan)
}

fn plan(sql: &str) -> Plan {
    checked(&query(sql)).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn schema(plan: &Plan) -> String {
    let mark = |nullable| if nullable { "?" } else { "" };
    plan.output()
        .iter()
        .map(|column| format!("{}: {}{}", column.name, column.data_type, mark(column.nullable)))
        .join("; ")
}

/// The joins and shared plans, from the top.
fn joins(sql: &str) -> String {
    let mut found = Vec::new();
    plan(sql).visit(&mut |plan| match &plan.node {
        Node::Join(join) => {
            found.push(format!("{:?}", join.kind).chars().take_while(char::is_ascii_alphabetic).collect())
        }
        Node::With { .. } => found.push("With".to_owned()),
        _ => {}
    });
    found.join(" ")
}

#[test]
fn outputs_have_sparks_names_types_and_nullability() {
    for (sql, expected) in [
        (
            "SELECT A, a + 1, CAST(b AS long), CAST(1 AS long) FROM t",
            "A: int?; (a + 1): int?; b: bigint?; CAST(1 AS BIGINT): bigint",
        ),
        ("SELECT count(*), sum(DISTINCT t.a) FROM t", "count(1): bigint; sum(DISTINCT a): bigint?"),
        ("SELECT id, id FROM range(1) ORDER BY id", "id: bigint; id: bigint"),
        ("SELECT * FROM t FULL JOIN u USING (a)", "a: int?; b: int?; c: int?"),
        ("SELECT r.* FROM t LEFT JOIN range(1) r ON a = id", "id: bigint?"),
        ("SELECT id + 1 AS x, grouping(id) g FROM range(1) GROUP BY ROLLUP (id)", "x: bigint?; g: tinyint"),
        ("SELECT 1 AS x, x + 1 AS y", "x: int; y: int"),
        ("SELECT 1 AS x UNION SELECT 2L UNION SELECT NULL", "x: bigint?"),
        (
            "SELECT 2 * INTERVAL 1 YEAR, 7 + DATE '2020-01-01'",
            "(INTERVAL '1' YEAR * 2): interval year to month; date_add(DATE '2020-01-01', 7): date",
        ),
        ("SELECT a, 1 AS a FROM t ORDER BY a", "a: int?; a: int"),
        ("SELECT a, rank() OVER (ORDER BY b) r FROM t QUALIFY r = 1 AND max(b) OVER () > a", "a: int?; r: int"),
        ("SELECT * EXCEPT (a) FROM t", "b: int?"),
        ("SELECT b, max(a) m FROM t GROUP BY a, b HAVING max(a) > 1 ORDER BY a, min(b)", "b: int?; m: int?"),
        (
            "SELECT rank() OVER (PARTITION BY a ORDER BY b DESC) FROM t",
            "RANK() OVER (PARTITION BY a ORDER BY b DESC NULLS LAST ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW): int",
        ),
    ] {
        assert_eq!(schema(&plan(sql)), expected, "{sql}");
    }
}

#[test]
fn faults_have_sparks_conditions() {
    for (sql, expected) in [
        ("SELECT z FROM t", "UNRESOLVED_COLUMN.WITH_SUGGESTION"),
        ("SELECT z", "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION"),
        ("SELECT DISTINCT a FROM t ORDER BY b", "UNRESOLVED_COLUMN.WITH_SUGGESTION"),
        ("SELECT * FROM (SELECT a FROM t) WHERE b = 1", "UNRESOLVED_COLUMN.WITH_SUGGESTION"),
        ("SELECT * FROM tt", "TABLE_OR_VIEW_NOT_FOUND"),
        ("SELECT a FROM t, u", "AMBIGUOUS_REFERENCE"),
        ("SELECT b FROM t GROUP BY a", "MISSING_AGGREGATION"),
        ("SELECT EXISTS (SELECT * FROM u WHERE c = b) FROM t GROUP BY a", "MISSING_AGGREGATION"),
        ("SELECT b, max(a) FROM t", "MISSING_GROUP_BY"),
        ("SELECT max(min(a)) FROM t", "NESTED_AGGREGATE_FUNCTION"),
        ("SELECT a FROM t WHERE max(a) > 1", "INVALID_WHERE_CONDITION"),
        ("SELECT a FROM t ORDER BY 2", "ORDER_BY_POS_OUT_OF_RANGE"),
        ("TABLE t UNION SELECT 1", "NUM_COLUMNS_MISMATCH"),
        ("TABLE t LIMIT -1", "INVALID_LIMIT_LIKE_EXPRESSION.IS_NEGATIVE"),
    ] {
        assert_eq!(checked(&query(sql)).unwrap_err().condition().name, expected, "{sql}");
    }
    let error = checked(&query("SELECT 1, t.bb FROM t")).unwrap_err().to_string();
    assert!(error.contains("[`t`.`b`, `t`.`a`]") && error.contains("line 1, column 11"), "{error}");
}

#[test]
fn a_legacy_setting_is_refused_only_where_it_matters() {
    let key = "spark.sql.optimizer.decorrelateSubqueryLegacyIncorrectCountHandling.enabled";
    let mut settings = Settings::default();
    settings.set(key, "true").unwrap();
    analyze(&query("SELECT (SELECT count(*) FROM u WHERE c = b) FROM t"), &Views, &settings).unwrap();
    let grouped = query("SELECT (SELECT count(*) FROM u WHERE c = b GROUP BY c) FROM t");
    assert!(analyze(&grouped, &Views, &settings).unwrap_err().message().contains(key));
}

#[test]
fn subqueries_take_the_cheapest_join() {
    for (condition, expected) in [
        ("EXISTS (SELECT * FROM u WHERE u.a = t.a AND c <> b)", "Semi"),
        ("NOT EXISTS (SELECT * FROM u WHERE u.a = t.a)", "Anti"),
        ("a IN (SELECT c FROM u) OR b = 1", "Mark"),
        ("a NOT IN (SELECT c FROM u)", "With Inner Anti"),
        ("a NOT IN (SELECT c FROM u WHERE u.a = b)", "Anti"),
        ("a > (SELECT b + 1)", ""),
        ("a > (SELECT avg(c) FROM u)", "Inner"),
        ("b > (SELECT 2 * avg(c) FROM u WHERE u.a = t.a)", "Left"),
        ("0 < (SELECT count(*) FROM u WHERE u.a = t.a AND c = 1 OR u.a = t.a AND c = 2)", "Left"),
        ("b > (SELECT max(c) FROM u WHERE u.a < t.a)", "With Left Inner"),
        ("b IN (SELECT c FROM u WHERE u.a = t.a ORDER BY -c LIMIT 1)", "With Semi Inner"),
    ] {
        assert_eq!(joins(&format!("SELECT * FROM t WHERE {condition}")), expected, "{condition}");
    }
    assert_eq!(joins("WITH once AS (TABLE t), unused AS (TABLE u) TABLE once"), "");
    assert_eq!(joins("WITH twice AS (TABLE t) SELECT 1 FROM twice x, twice y"), "With Inner");
}

#[test]
fn dataframe_columns_are_found_by_plan_id() {
    let frame = |relation: ast::Relation, id| ast::Relation { plan_id: Some(id), ..relation };
    let column = |name: &str, id| ast::Expr::from(ExprKind::Column { name: vec![name.to_owned()], plan_id: Some(id) });
    let table = || frame(query("TABLE t"), 1);
    let join = |right, id| {
        let condition = JoinCondition::On(ast::Expr::call("==", vec![column("a", 1), column("a", id)]));
        let join = Join { kind: ast::JoinKind::Inner, left: table(), right, condition, lateral: false };
        checked(&RelationKind::Join(join.into()).into())
    };
    let derived = join(frame(table().filter(ast::Literal::Boolean(true).into()), 2), 2).unwrap();
    assert_eq!(derived.expressions()[0].columns().len(), 2);
    assert_eq!(join(table(), 1).unwrap_err().condition().name, "AMBIGUOUS_COLUMN_REFERENCE");

    let dropped =
        table().select(vec![column("a", 1).alias("x")]).filter(ast::Expr::call("isnull", vec![column("b", 1)]));
    assert_eq!(schema(&checked(&dropped).unwrap()), "x: int?");
}

#[test]
fn names_that_are_bound_twice_do_not_double_the_work_at_each_level() {
    let nested = |before: &str, inside: &str, after: &str| {
        let sql = format!("SELECT {}{inside}{}", before.repeat(20), after.repeat(20));
        checked(&query(&sql)).unwrap_err().condition().name.to_string()
    };
    assert_eq!(nested("(SELECT a FROM t ORDER BY ", "z", " LIMIT 1)"), "UNRESOLVED_COLUMN.WITH_SUGGESTION");
    assert_eq!(nested("(SELECT max(a) a FROM t HAVING a > ", "0", ")"), "FAILED_TO_PARSE_TOO_COMPLEX");
}

#[test]
fn generated_sql_of_the_stated_sizes_is_analyzed() {
    assert_eq!(
        plan(&format!("SELECT {} FROM t", (0..2000).map(|n| format!("a + {n} AS c{n}")).join(", "))).output().len(),
        2000
    );
    assert_eq!(schema(&plan(&format!("SELECT a IN ({}) AS x FROM t", (0..10_000).join(", ")))), "x: boolean?");
    assert_eq!(schema(&plan(&["SELECT a FROM t"; 1000].join(" UNION "))), "a: int?");
    assert_eq!(schema(&plan(&format!("SELECT a{} AS x FROM t", " + b".repeat(500)))), "x: int?");
}
