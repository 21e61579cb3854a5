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
    assert_snapshot!(with("order_joins", sql), @r"
    Project name, quantity
      Inner join, build Right ON customer = s_customer AS keys
        Scan customers customer, name WHERE customer IN keys
        Project s_customer, quantity
          Inner join, build Right ON s_day = day AS keys2
            Project s_day, s_customer, quantity
              Inner join, build Right ON s_item = item AS keys3
                Scan sales s_day, s_item, s_customer, quantity WHERE s_item IN keys3, s_day IN keys2
                Project item
                  Scan items item, brand WHERE (brand = 'brand 7')
            Project day
              Scan days day, year WHERE (year = 52)
    ");
}

#[test]
fn a_computed_column_does_not_fix_the_order() {
    let sql = "SELECT label FROM (SELECT s_item, upper(name) label FROM sales JOIN customers ON s_customer =
               customer) JOIN items ON s_item = item WHERE brand = 'brand 7'";
    assert_snapshot!(with("lift_projects", sql), @r"
    Project upper(name) AS label
      Inner join, build Right ON customer = s_customer AS keys
        Scan customers customer, name WHERE customer IN keys
        Project s_customer
          Inner join, build Right ON s_item = item AS keys2
            Scan sales s_item, s_customer WHERE s_item IN keys2
            Project item
              Scan items item, brand WHERE (brand = 'brand 7')
    ");
}

#[test]
fn outer_and_semi_joins_move_by_cost() {
    let sql = "SELECT name FROM sales LEFT JOIN customers ON s_customer = customer WHERE s_item IN (SELECT item
               FROM items WHERE brand = 'brand 7')";
    assert_snapshot!(with("order_joins", sql), @r"
    Project name
      Left join, build Left ON s_customer = customer AS keys
        Project s_customer
          Semi join, build Right ON s_item = item AS keys2
            Scan sales s_item, s_customer WHERE s_item IN keys2
            Project item
              Scan items item, brand WHERE (brand = 'brand 7')
        Scan customers customer, name WHERE customer IN keys
    ");
}

#[test]
fn a_fallible_condition_waits_for_its_guards() {
    let sql = "SELECT s_order FROM sales JOIN days ON s_day = day JOIN items ON s_item = item AND item / quantity >
               1 WHERE brand = 'brand 7'";
    assert_snapshot!(plain(sql), @r"
    Project s_order
      Inner join, build Right ON day = s_day AS keys IF ((cast(item AS double) / cast(quantity AS double)) > 1.0)
        Scan days day WHERE day IN keys
        Project s_order, s_day, quantity, item
          Inner join, build Right ON s_item = item AS keys2
            Scan sales s_order, s_day, s_item, quantity WHERE s_item IN keys2
            Project item
              Scan items item, brand WHERE (brand = 'brand 7')
    ");
}

#[test]
fn a_small_preserved_side_is_built() {
    let sql = "SELECT item FROM items WHERE brand = 'brand 7' AND NOT EXISTS (SELECT 1 FROM sales WHERE s_item =
               item)";
    assert_snapshot!(with("choose_build_sides", sql), @r"
    Anti join, build Left ON item = s_item AS keys
      Project item
        Scan items item, brand WHERE (brand = 'brand 7')
      Scan sales s_item WHERE s_item IN keys
    ");
}

#[test]
fn scans_for_the_same_keys_are_one_scan() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item WHERE brand = 'brand 7' AND quantity >=
               (SELECT max(quantity) FROM sales WHERE s_item = item)";
    assert_snapshot!(with("share_scans", sql), @r"
    Project s_order AS s_order2
      With shared
        Project item
          Scan items item, brand WHERE (brand = 'brand 7')
        With shared2
          Semi join, build Right ON s_item = item2 AS keys
            Scan sales s_item, quantity, s_order3 WHERE s_item IN keys
            Read shared AS item2
          Inner join, build Right ON s_item2 = s_item3 IF (quantity2 >= max)
            Read shared2 AS s_item2, quantity2, s_order
            Project s_item3, max
              Inner join, build Right ON s_item3 = item3
                Aggregate Max(quantity3) AS max BY s_item3
                  Read shared2 AS s_item3, quantity3
                Read shared AS item3
    ");
}

#[test]
fn runtime_filters_reach_a_correlated_aggregate() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item WHERE brand = 'brand 7' AND s_order > (SELECT
               max(r_order) FROM returns WHERE r_item = item)";
    assert_snapshot!(with("add_runtime_filters", sql), @r"
    Project s_order
      Inner join, build Right ON s_item = r_item AS keys IF (s_order > max)
        Scan sales s_order, s_item WHERE s_item IN keys
        Project r_item, max
          Inner join, build Right ON r_item = item AS keys2
            Aggregate Max(r_order) AS max BY r_item
              Scan returns r_order, r_item WHERE r_item IN keys2
            Project item
              Scan items item, brand WHERE (brand = 'brand 7')
    ");
}

#[test]
fn runtime_filters_spare_preserved_rows_and_limits() {
    let sql = "SELECT brand, quantity FROM (SELECT * FROM sales LIMIT 100000) LEFT JOIN items ON s_item = item AND
               brand = 'brand 7' JOIN days ON s_day = day AND year = 52";
    assert_snapshot!(plain(sql), @r"
    Project brand, quantity
      Left join, build Right ON s_item = item
        Project s_item, quantity
          Inner join, build Right ON s_day = day
            Limit 100000 OFFSET 0
              Scan sales s_day, s_item, quantity
            Project day
              Scan days day, year WHERE (year = 52)
        Scan items item, brand WHERE (brand = 'brand 7')
    ");
}

#[test]
fn scalar_subqueries_share_one_scan() {
    let sql = "SELECT (SELECT count(*) FROM sales WHERE quantity < 5) a, (SELECT max(s_day) FROM sales WHERE
               quantity > 90) b, (SELECT min(s_day) FROM sales WHERE quantity > 90) c";
    assert_snapshot!(with("share_subplans", sql), @r"
    Project count AS a, max AS b, min AS c
      With shared
        Aggregate Count() WHERE (quantity < 5) AS count2, Max(s_day) WHERE (quantity > 90) AS max2, Min(s_day) WHERE (quantity > 90) AS min2
          Scan sales quantity, s_day WHERE ((quantity < 5) OR (quantity > 90))
        Inner join, build Left
          Read shared AS count
          Inner join, build Right
            Read shared AS max
            Read shared AS min
    ");
}

#[test]
fn references_share_their_filtered_union() {
    let sql = "WITH c AS (SELECT year, s_item, sum(quantity) q FROM sales JOIN days ON s_day = day GROUP BY 1, 2)
               SELECT a.s_item FROM c a JOIN c b ON a.s_item = b.s_item WHERE a.year = 51 AND b.year = 52 AND a.q <
               b.q";
    assert_snapshot!(with("share_subplans", sql), @r"
    Project s_item AS s_item2
      With shared
        Aggregate Sum(cast(quantity AS bigint)) AS sum BY year, s_item3
          Inner join, build Right ON s_day = day AS keys
            Scan sales s_day, s_item3, quantity WHERE s_day IN keys
            Scan days day, year WHERE (year IN (51, 52))
        Inner join, build Right ON s_item = s_item4 IF (sum2 < sum3)
          Project s_item, sum2
            Filter (year2 = 51)
              Read shared AS year2, s_item, sum2
          Project s_item4, sum3
            Filter (year3 = 52)
              Read shared AS year3, s_item4, sum3
    ");
}

#[test]
fn a_shared_group_exists_only_where_its_rows_do() {
    let sql = "SELECT s_item, sum(quantity) q FROM sales WHERE s_day < 18100 GROUP BY 1 UNION ALL SELECT s_item,
               sum(quantity) FROM sales WHERE s_day > 19700 GROUP BY 1";
    assert_snapshot!(with("share_subplans", sql), @r"
    With shared
      Aggregate Sum(cast(quantity AS bigint)) WHERE (s_day < 18100) AS sum, Count() WHERE (s_day < 18100) AS count, Sum(cast(quantity AS bigint)) WHERE (s_day > 19700) AS sum2, Count() WHERE (s_day > 19700) AS count2 BY s_item
        Scan sales s_day, s_item, quantity WHERE ((s_day < 18100) OR (s_day > 19700))
      Union s_item2, q
        Project s_item3, sum3
          Filter (count3 > 0)
            Read shared AS s_item3, sum3, count3
        Project s_item4, sum4
          Filter (count4 > 0)
            Read shared AS s_item4, sum4, count4
    ");
}

#[test]
fn references_that_need_few_keys_are_not_shared() {
    let sql = "WITH c AS (SELECT s_item, count(*) n FROM sales GROUP BY s_item, s_day, s_customer HAVING n > 3)
               SELECT item FROM items WHERE brand = 'brand 7' AND item IN (SELECT s_item FROM c) UNION ALL SELECT
               r_item FROM returns WHERE r_order < 60 AND r_item IN (SELECT s_item FROM c)";
    assert_snapshot!(with("unshare_filtered", sql), @r"
    Union item
      Semi join, build Left ON item2 = s_item AS keys
        Project item2
          Scan items item2, brand WHERE (brand = 'brand 7')
        Project s_item
          Filter (count > 3)
            Project s_item, count
              Aggregate Count() AS count BY s_item, s_day, s_customer
                Scan sales s_day, s_item, s_customer WHERE s_item IN keys
      Semi join, build Left ON r_item = s_item2 AS keys2
        Project r_item
          Scan returns r_order, r_item WHERE (r_order < 60)
        Project s_item2
          Filter (count2 > 3)
            Project s_item2, count2
              Aggregate Count() AS count2 BY s_item2, s_day2, s_customer2
                Scan sales s_day2, s_item2, s_customer2 WHERE s_item2 IN keys2
    ");
}

#[test]
fn a_large_join_is_not_shared() {
    let sql = "WITH c AS (SELECT a.s_item, b.s_day FROM sales a JOIN sales b ON a.s_order = b.s_order) SELECT *
               FROM c UNION ALL SELECT * FROM c";
    assert_snapshot!(plain(sql), @r"
    Union s_item, s_day
      Project s_item2, s_day2
        Inner join, build Right ON s_order = s_order2
          Scan sales s_order, s_item2
          Scan sales s_order2, s_day2
      Project s_item3, s_day3
        Inner join, build Right ON s_order3 = s_order4
          Scan sales s_order3, s_item3
          Scan sales s_order4, s_day3
    ");
}

#[test]
fn integer_keys_are_grouped_before_strings() {
    let sql = "SELECT name, city, sum(quantity) q, count(*) n FROM sales JOIN customers ON s_customer = customer
               GROUP BY 1, 2";
    assert_snapshot!(with("push_aggregates", sql), @r"
    Project name, city, sum AS q, coalesce(count, 0) AS n
      Aggregate Sum(sum2) AS sum, Sum(count2) AS count BY name, city
        Inner join, build Left ON s_customer = customer
          Aggregate Sum(cast(quantity AS bigint)) AS sum2, Count() AS count2 BY s_customer
            Scan sales s_customer, quantity
          Scan customers customer, name, city
    ");
}

#[test]
fn groups_that_are_build_rows_need_no_table_of_their_own() {
    let sql = "SELECT s_customer, name, count(DISTINCT quantity) n FROM sales JOIN customers ON s_customer = customer
               GROUP BY 1, 2";
    assert_snapshot!(with("form_group_joins", sql), @r"
    Project s_customer, name, count AS n
      Aggregate Count(DISTINCT quantity) AS count BY s_customer, name PER BUILD ROW
        Inner join, build Right ON s_customer = customer
          Scan sales s_customer, quantity
          Scan customers customer, name
    ");
}

#[test]
fn a_padded_side_is_counted_early() {
    let sql = "SELECT name, count(s_order) n FROM customers LEFT JOIN sales ON s_customer = customer GROUP BY 1";
    assert_snapshot!(with("push_aggregates", sql), @r"
    Project name, coalesce(count, 0) AS n
      Aggregate Sum(count2) AS count BY name
        Left join, build Right ON customer = s_customer
          Scan customers customer, name
          Aggregate Count(s_order) AS count2 BY s_customer
            Scan sales s_order, s_customer
    ");
}

#[test]
fn padded_rows_are_not_counted_early() {
    let sql = "SELECT name, count(*) n, max(quantity) m FROM customers LEFT JOIN sales ON s_customer = customer
               GROUP BY 1";
    assert_snapshot!(plain(sql), @r"
    Project name, count AS n, max AS m
      Aggregate Count() AS count, Max(quantity) AS max BY name
        Left join, build Left ON customer = s_customer
          Scan customers customer, name
          Scan sales s_customer, quantity
    ");
}

#[test]
fn a_fallible_argument_stays_above_the_join() {
    let sql = "SELECT name, sum(1 / quantity) q FROM sales JOIN customers ON s_customer = customer GROUP BY 1";
    assert_snapshot!(plain(sql), @r"
    Project name, sum AS q
      Aggregate Sum((1.0 / cast(quantity AS double))) AS sum BY name
        Inner join, build Right ON s_customer = customer
          Scan sales s_customer, quantity
          Scan customers customer, name
    ");
}

#[test]
fn conditional_sums_share_a_partial_sum() {
    let sql = "SELECT year, sum(CASE WHEN weekday = 0 THEN quantity END) a, sum(CASE WHEN weekday = 1 THEN quantity
               END) b FROM sales JOIN days ON s_day = day GROUP BY 1";
    assert_snapshot!(with("filter_aggregate_calls", sql), @r"
    Project year, sum AS a, sum2 AS b
      Aggregate Sum(sum3) WHERE (weekday = 0) AS sum, Sum(sum3) WHERE (weekday = 1) AS sum2 BY year
        Inner join, build Left ON s_day = day AS keys
          Aggregate Sum(cast(quantity AS bigint)) AS sum3 BY s_day
            Scan sales s_day, quantity
          Scan days day, year, weekday WHERE day IN keys
    ");
}

#[test]
fn rollups_start_from_the_finest_groups() {
    let sql = "SELECT s_item, quantity, count(*) n FROM sales GROUP BY ROLLUP (s_item, quantity)";
    assert_snapshot!(with("cascade_rollups", sql), @r"
    Project s_item, quantity, count AS n
      With shared
        Aggregate Count() AS count2 BY s_item2, quantity2
          Scan sales s_item2, quantity2
        Union s_item, quantity, count
          Read shared AS s_item3, quantity3, count3
          Project s_item4, quantity4, count4
            Aggregate Sum(count5) AS count4 BY s_item4, quantity4, grouping_set
              Expand [s_item5, NULL, 1, count6], [NULL, NULL, 2, count6] AS s_item4, quantity4, grouping_set, count5
                Aggregate Sum(count7) AS count6 BY s_item5
                  Read shared AS s_item5, count7
    ");
}

#[test]
fn a_side_that_only_filters_is_a_semi_join() {
    let sql = "SELECT DISTINCT brand FROM sales JOIN items ON s_item = item";
    assert_snapshot!(with("join_for_existence", sql), @r"
    Aggregate BY brand
      Semi join, build Left ON item = s_item
        Scan items item, brand
        Scan sales s_item
    ");
}

#[test]
fn a_rank_filter_limits_its_window() {
    let sql = "SELECT * FROM (SELECT item, rank() OVER (PARTITION BY category ORDER BY brand) r FROM items) WHERE r
               < 4";
    assert_snapshot!(with("limit_ranks", sql), @r"
    Project item, rank AS r
      Filter (rank < 4)
        Project item, rank
          Window rank BY category UP TO RANK 3
            Scan items item, brand, category
    ");
}
