//! The rewrites that use statistics.

use insta::assert_snapshot;

/// The plan, which `rule` must have shaped.
fn with(rule: &str, sql: &str) -> String {
    super::explain("lightningEngine", Some(rule), sql)
}

/// The plan of a query that must not be rewritten further.
fn plain(sql: &str) -> String {
    super::explain("lightningEngine", None, sql)
}

#[test]
fn selective_joins_come_first() {
    let sql = "SELECT name, quantity FROM customers JOIN sales ON s_customer = customer JOIN days ON s_day = day
               JOIN items ON s_item = item WHERE year = 52 AND brand = 'brand 7'";
    println!("@@@selective_joins_come_first\n{}\n@@@end", with("order_joins", sql));
}

#[test]
fn outer_and_semi_joins_move_by_cost() {
    let sql = "SELECT name FROM sales LEFT JOIN customers ON s_customer = customer WHERE s_item IN (SELECT item
               FROM items WHERE brand = 'brand 7')";
    println!("@@@outer_and_semi_joins_move_by_cost\n{}\n@@@end", with("order_joins", sql));
}

#[test]
fn a_fallible_condition_waits_for_its_guards() {
    let sql = "SELECT s_order FROM sales JOIN days ON s_day = day JOIN items ON s_item = item AND item / quantity >
               1 WHERE brand = 'brand 7'";
    println!("@@@a_fallible_condition_waits_for_its_guards\n{}\n@@@end", plain(sql));
}

#[test]
fn a_small_preserved_side_is_built() {
    let sql = "SELECT item FROM items WHERE brand = 'brand 7' AND NOT EXISTS (SELECT 1 FROM sales WHERE s_item =
               item)";
    println!("@@@a_small_preserved_side_is_built\n{}\n@@@end", with("choose_build_sides", sql));
}

#[test]
fn scans_for_the_same_keys_are_one_scan() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item WHERE brand = 'brand 7' AND quantity >=
               (SELECT max(quantity) FROM sales WHERE s_item = item)";
    println!("@@@scans_for_the_same_keys_are_one_scan\n{}\n@@@end", with("share_scans", sql));
}

#[test]
fn runtime_filters_reach_a_correlated_aggregate() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item WHERE brand = 'brand 7' AND s_order > (SELECT
               max(r_order) FROM returns WHERE r_item = item)";
    println!("@@@runtime_filters_reach_a_correlated_aggregate\n{}\n@@@end", with("add_runtime_filters", sql));
}

#[test]
fn runtime_filters_spare_preserved_rows_and_limits() {
    let sql = "SELECT brand, quantity FROM (SELECT * FROM sales LIMIT 100000) LEFT JOIN items ON s_item = item AND
               brand = 'brand 7' JOIN days ON s_day = day AND year = 52";
    println!("@@@runtime_filters_spare_preserved_rows_and_limits\n{}\n@@@end", plain(sql));
}

#[test]
fn scalar_subqueries_share_one_scan() {
    let sql = "SELECT (SELECT count(*) FROM sales WHERE quantity < 5) a, (SELECT max(s_day) FROM sales WHERE
               quantity > 90) b, (SELECT min(s_day) FROM sales WHERE quantity > 90) c";
    println!("@@@scalar_subqueries_share_one_scan\n{}\n@@@end", with("share_subplans", sql));
}

#[test]
fn references_share_their_filtered_union() {
    let sql = "WITH c AS (SELECT year, s_item, sum(quantity) q FROM sales JOIN days ON s_day = day GROUP BY 1, 2)
               SELECT a.s_item FROM c a JOIN c b ON a.s_item = b.s_item WHERE a.year = 51 AND b.year = 52 AND a.q <
               b.q";
    println!("@@@references_share_their_filtered_union\n{}\n@@@end", with("share_subplans", sql));
}

#[test]
fn a_shared_group_exists_only_where_its_rows_do() {
    let sql = "SELECT s_item, sum(quantity) q FROM sales WHERE s_day < 18100 GROUP BY 1 UNION ALL SELECT s_item,
               sum(quantity) FROM sales WHERE s_day > 19700 GROUP BY 1";
    println!("@@@a_shared_group_exists_only_where_its_rows_do\n{}\n@@@end", with("share_subplans", sql));
}

#[test]
fn a_large_join_is_not_shared() {
    let sql = "WITH c AS (SELECT a.s_item, b.s_day FROM sales a JOIN sales b ON a.s_order = b.s_order) SELECT *
               FROM c UNION ALL SELECT * FROM c";
    println!("@@@a_large_join_is_not_shared\n{}\n@@@end", plain(sql));
}

#[test]
fn integer_keys_are_grouped_before_strings() {
    let sql = "SELECT name, city, sum(quantity) q, count(*) n FROM sales JOIN customers ON s_customer = customer
               GROUP BY 1, 2";
    println!("@@@integer_keys_are_grouped_before_strings\n{}\n@@@end", with("push_aggregates", sql));
}

#[test]
fn a_padded_side_is_counted_early() {
    let sql = "SELECT name, count(s_order) n FROM customers LEFT JOIN sales ON s_customer = customer GROUP BY 1";
    println!("@@@a_padded_side_is_counted_early\n{}\n@@@end", with("push_aggregates", sql));
}

#[test]
fn padded_rows_are_not_counted_early() {
    let sql = "SELECT name, count(*) n, max(quantity) m FROM customers LEFT JOIN sales ON s_customer = customer
               GROUP BY 1";
    println!("@@@padded_rows_are_not_counted_early\n{}\n@@@end", plain(sql));
}

#[test]
fn a_fallible_argument_stays_above_the_join() {
    let sql = "SELECT name, sum(1 / quantity) q FROM sales JOIN customers ON s_customer = customer GROUP BY 1";
    println!("@@@a_fallible_argument_stays_above_the_join\n{}\n@@@end", plain(sql));
}

#[test]
fn conditional_sums_share_a_partial_sum() {
    let sql = "SELECT year, sum(CASE WHEN weekday = 0 THEN quantity END) a, sum(CASE WHEN weekday = 1 THEN quantity
               END) b FROM sales JOIN days ON s_day = day GROUP BY 1";
    println!("@@@conditional_sums_share_a_partial_sum\n{}\n@@@end", with("filter_aggregate_calls", sql));
}

#[test]
fn rollups_start_from_the_finest_groups() {
    let sql = "SELECT s_item, quantity, count(*) n FROM sales GROUP BY ROLLUP (s_item, quantity)";
    println!("@@@rollups_start_from_the_finest_groups\n{}\n@@@end", with("cascade_rollups", sql));
}

#[test]
fn a_side_that_only_filters_is_a_semi_join() {
    let sql = "SELECT DISTINCT brand FROM sales JOIN items ON s_item = item";
    println!("@@@a_side_that_only_filters_is_a_semi_join\n{}\n@@@end", with("join_for_existence", sql));
}

#[test]
fn a_rank_filter_limits_its_window() {
    let sql = "SELECT * FROM (SELECT item, rank() OVER (PARTITION BY category ORDER BY brand) r FROM items) WHERE r
               < 4";
    println!("@@@a_rank_filter_limits_its_window\n{}\n@@@end", with("limit_ranks", sql));
}
