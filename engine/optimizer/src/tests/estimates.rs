//! Estimates against the true row counts.

fn assert_about(rows: f64, sql: &str) {
    let estimate = super::plan(sql, "lightningEngine", "").estimated_rows.unwrap();
    assert!((0.75..1.33).contains(&(estimate / rows)), "{sql}: {estimate} rows for {rows}");
}

#[test]
fn filters_use_ranges_and_dictionary_sizes() {
    assert_about(120_000.0, "SELECT * FROM sales");
    assert_about(12_000.0, "SELECT * FROM sales WHERE quantity BETWEEN 10 AND 19");
    assert_about(360.0, "SELECT * FROM sales WHERE s_item IN (1, 2, 3)");
    assert_about(100.0, "SELECT * FROM items WHERE category = 'category 3'");
}

#[test]
fn a_join_counts_only_the_range_that_both_sides_have() {
    assert_about(24_000.0, "SELECT * FROM sales JOIN days ON s_day = day WHERE year = 52");
    assert_about(17_140.0, "SELECT * FROM sales JOIN days ON s_day = day WHERE weekday = 1");
    assert_about(120_000.0, "SELECT * FROM sales JOIN days ON s_day = day");
}

#[test]
fn a_pattern_is_sampled() {
    assert_about(13_200.0, "SELECT * FROM sales JOIN items ON s_item = item WHERE brand LIKE 'brand 1%'");
    assert_about(1200.0, "SELECT * FROM sales JOIN items ON s_item = item WHERE brand LIKE '%d 17'");
}

#[test]
fn semi_and_outer_joins_keep_their_bounds() {
    assert_about(
        12_000.0,
        "SELECT * FROM sales WHERE s_item IN (SELECT item FROM items WHERE category = 'category 3')",
    );
    assert_about(120_000.0, "SELECT * FROM sales LEFT JOIN items ON s_item = item AND category = 'category 3'");
}

#[test]
fn one_table_has_no_more_groups_than_rows() {
    assert_about(2000.0, "SELECT DISTINCT name, city FROM sales JOIN customers ON s_customer = customer");
    assert_about(2000.0, "SELECT DISTINCT name, city FROM customers");
}
