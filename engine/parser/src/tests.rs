use fulmen_ast::{Expr, ExprKind, Literal, RelationKind, Statement};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

fn parse_statement(text: &str) -> Result<Statement> {
    super::parse_statement(text, &Settings::default())
}

fn parse_expression(text: &str) -> Result<Expr> {
    super::parse_expression(text, &Settings::default())
}

/// The tree in prefix notation.
fn shape(expr: &Expr) -> String {
    let operands = expr.children().into_iter().map(shape).collect::<Vec<_>>().join(" ");
    match &expr.kind {
        ExprKind::Literal(Literal::Int(value)) => value.to_string(),
        ExprKind::Literal(literal) => format!("{literal:?}"),
        ExprKind::Column { name, .. } => name.join("/"),
        ExprKind::Call(call) => format!("({} {operands})", call.name),
        ExprKind::Cast { to, .. } => format!("({to} {operands})"),
        ExprKind::Alias { name, .. } => format!("({name}: {operands})"),
        ExprKind::Extract { .. } => format!("([] {operands})"),
        ExprKind::Subquery { .. } => "query".to_owned(),
        other => panic!("{other:?}"),
    }
}

fn assert_shapes(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(shape(&parse_expression(text).unwrap()), *expected, "{text}");
    }
}

fn condition(text: &str) -> String {
    parse_statement(text).unwrap_err().condition().name.to_string()
}

#[test]
fn operators_bind_as_in_spark() {
    assert_shapes(&[
        ("1 + 2 * 3 - 4", "(- (+ 1 (* 2 3)) 4)"),
        ("a | b ^ c & d >>> 1 + 1", "(| a (^ b (& c (>>> d (+ 1 1)))))"),
        ("NOT a = b OR c AND d AND e", "(or (not (= a b)) (and c d e))"),
        ("a NOT BETWEEN 1 AND 2 AND b", "(and (not (between a 1 2)) b)"),
        ("a -1", "(- a 1)"),
        ("-a[0]::int", "(- (int ([] a 0)))"),
        ("a IS DISTINCT FROM b", "(not (<=> a b))"),
        ("a NOT LIKE ALL (b, c)", "(and (not (like a b)) (not (like a c)))"),
        ("CASE a WHEN 1 THEN 2 ELSE 3 END x", "(x: (when (= a 1) 2 3))"),
        ("((SELECT 1) + 1)", "(+ query 1)"),
        ("((SELECT 1) UNION (SELECT 2))", "query"),
        ("t.`a``b` /* c /* d */ */ -- e", "t/a`b"),
        ("IDENTIFIER('a.' || '`b.c`').d", "a/b.c/d"),
        ("trim(LEADING a FROM b)", "(ltrim a b)"),
        ("substring(a FROM 1 FOR 2)", "(substring a 1 2)"),
        ("CAST(a AS array<array<dec>>)", "(array<array<decimal(10,0)>> a)"),
        ("date + interval end", "(end: (+ date interval))"),
    ]);
}

#[test]
fn literals_have_sparks_types() {
    assert_shapes(&[
        ("-2147483648", "-2147483648"),
        ("2147483648", "Long(2147483648)"),
        ("9223372036854775808", "Decimal { unscaled: 9223372036854775808, precision: 19, scale: 0 }"),
        ("0.010", "Decimal { unscaled: 10, precision: 3, scale: 3 }"),
        ("1.5e2BD", "Decimal { unscaled: 150, precision: 3, scale: 0 }"),
        ("1e2", "Double(100.0)"),
        ("1Y", "Byte(1)"),
        ("1a", "1a"),
        (r"'a\tb\%' '\u00e9\101''' r'\n'", r#"String("a\tb\\%éA'\\n")"#),
        ("X'123'", "Binary([1, 35])"),
        ("INTERVAL 1 YEAR -2 MONTHS", "YearMonthInterval { months: 10, start: Year, end: Month }"),
        ("INTERVAL '1 minute 1.5 seconds'", "DayTimeInterval { micros: 61500000, start: Minute, end: Second }"),
        ("INTERVAL -'1-2' YEAR TO MONTH", r#"Temporal { text: "-1-2", data_type: YearMonthInterval(Year, Month) }"#),
    ]);
    assert_eq!(condition("SELECT 128Y"), "INVALID_NUMERIC_LITERAL_RANGE");
    assert_eq!(condition("SELECT INTERVAL 1 MONTH 1 DAY"), "INVALID_INTERVAL_FORMAT.INTERVAL_PARSING");
}

#[test]
fn a_syntax_error_has_a_caret() {
    let error = parse_statement("SELECT a\nFROM t WHERE `é`=)").unwrap_err().to_string();
    assert!(error.starts_with("[PARSE_SYNTAX_ERROR] Syntax error at ')'"), "{error}");
    assert!(error.ends_with("(line 2, column 18) ==\nFROM t WHERE `é`=)\n                 ^"), "{error}");
}

#[test]
fn session_statements() {
    let Ok(Statement::Set { key, value }) = parse_statement("SET a.b = America/Los_Angeles ;") else { panic!() };
    assert_eq!((key.as_str(), value.as_str()), ("a.b", "America/Los_Angeles"));
    let text = "CREATE OR REPLACE TEMP VIEW v USING parquet OPTIONS (PATH '/p', 'x' 'y')";
    let Ok(Statement::CreateFileView { options, .. }) = parse_statement(text) else { panic!() };
    assert_eq!((&*options["PATH"], &*options["x"]), ("/p", "y"));
    assert!(parse_statement("add jar x").unwrap_err().message().contains("the statement ADD"));
    assert_eq!(
        parse_data_type("a int, b: map<string, long>").unwrap().to_string(),
        "struct<a:int,b:map<string,bigint>>"
    );
}

#[test]
fn scripts_split_outside_quotes_and_comments() {
    assert_eq!(split_statements("a ';' b; -- ;\n /* ; */ `;` ;; c 'd;"), ["a ';' b", "`;`", "c 'd;"]);
}

#[test]
fn keywords_are_names_where_no_clause_can_start() {
    assert_shapes(&[
        ("a limit", "(limit: a)"),
        ("a order", "(order: a)"),
        ("db.2020_sales", "db/2020_sales"),
        ("(a).b", "a/b"),
        ("v:a.b[0]", r#"(b: (: v String("$.a.b[0]")))"#),
    ]);
    assert_eq!(condition("SELECT * FROM t left"), "PARSE_SYNTAX_ERROR");
    assert_eq!(condition("SELECT 1 AS a-b"), "INVALID_IDENTIFIER");
}

#[test]
fn long_lists_do_not_nest() {
    let Ok(Statement::Query(query)) = parse_statement(&["SELECT 1"; 10_000].join(" UNION ALL ")) else { panic!() };
    assert!(matches!(query.kind, RelationKind::SetOperation { inputs, .. } if inputs.len() == 10_000));
    assert_eq!(parse_expression(&["a = 1"; 10_000].join(" OR ")).unwrap().children().len(), 10_000);
}

#[test]
fn nesting_is_bounded() {
    // Trees are dropped by recursion, for which the servers' threads have this much room.
    std::thread::Builder::new().stack_size(64 << 20).spawn(check_nesting).unwrap().join().unwrap();
}

fn check_nesting() {
    let forms = [
        ("(1 + ", ")"),
        ("", " + 1"),
        ("NOT ", ""),
        ("f(", ")"),
        ("", "[0]"),
        ("(SELECT ", ")"),
        ("CASE WHEN a THEN 1 ELSE ", " END"),
    ];
    for (before, after) in forms {
        let nested = |depth: usize| format!("SELECT {}a{}", before.repeat(depth), after.repeat(depth));
        parse_statement(&nested(500)).unwrap();
        assert_eq!(condition(&nested(20_000)), "FAILED_TO_PARSE_TOO_COMPLEX", "{before}");
    }
    let left_deep = format!("SELECT {}a{}", "(".repeat(100), format!("{})", "+1".repeat(100)).repeat(100));
    assert_eq!(condition(&left_deep), "FAILED_TO_PARSE_TOO_COMPLEX");
    let doubling = format!("SELECT {}a{}", "CASE ".repeat(100), " WHEN 1 THEN 1 WHEN 2 THEN 2 END".repeat(100));
    assert_eq!(condition(&doubling), "FAILED_TO_PARSE_TOO_COMPLEX");
}

#[test]
fn mutated_statements_parse_or_fail_with_a_place() {
    let seeds = [
        "WITH c (x) AS (VALUES (1), (2)) SELECT DISTINCT c.*, sum(x) FILTER (WHERE x > 1) OVER w FROM c \
         LEFT JOIN d USING (x) GROUP BY ROLLUP (x, (y, z)) WINDOW w AS (ORDER BY x ROWS 1 PRECEDING) LIMIT 1",
        r"SELECT 'é\u00e9\777', X'1f', 1.5e3BD, INTERVAL '1 2' DAY TO HOUR, INTERVAL '-1.5 seconds', a >>> 2 /* c */",
        "SELECT CAST(a AS struct<b: decimal(3, 1)>), (a, b) NOT IN (TABLE t), x -> `y` FROM range(3) r EXCEPT ALL FROM u",
        "CREATE TEMP VIEW v (a int) USING parquet OPTIONS (path 'p')",
        "WITH RECURSIVE r MAX RECURSION LEVEL 3 AS (FROM t |> EXTEND v:a[0] |> AGGREGATE sum(a) GROUP BY 1) SELECT \
         /*+ COALESCE(1) */ f(a => 1) AS (b, c) FROM r TABLESAMPLE (5 PERCENT), UNNEST(d.1x) LATERAL VIEW g(x) y SORT BY 1",
        "EXPLAIN SET `a` = b",
    ];
    let seeds: Vec<Vec<char>> =
        seeds.iter().map(|seed| parse_statement(seed).map(|_| seed.chars().collect()).unwrap()).collect();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let mut text = seeds[random.random_range(0..seeds.len())].clone();
        for _ in 0..random.random_range(1..4) {
            let donor = &seeds[random.random_range(0..seeds.len())];
            let piece = donor.iter().skip(random.random_range(0..donor.len())).take(random.random_range(0..8));
            let start = random.random_range(0..=text.len());
            text.splice(start..text.len().min(start + random.random_range(0..8)), piece.copied());
        }
        let text: String = text.into_iter().collect();
        assert!(split_statements(&text).iter().all(|statement| !statement.is_empty()), "{text}");
        if let Err(error) = parse_statement(&text) {
            assert!(
                error.to_string().ends_with('^') || error.condition().name == "PARSE_EMPTY_STATEMENT",
                "{text}: {error}"
            );
        }
    }
}
