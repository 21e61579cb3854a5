//! Spark's own rewrites.

use insta::assert_snapshot;

/// The plan, which `rule` must have shaped.
fn with(rule: &str, sql: &str) -> String {
    super::explain("default", Some(rule), sql)
}

/// The plan of a query that must not be rewritten further.
fn plain(sql: &str) -> String {
    super::explain("default", None, sql)
}

#[test]
fn a_cte_is_copied_for_each_reference() {
    let sql = "WITH c AS (SELECT item, brand FROM items) SELECT a.brand FROM c a JOIN c b ON a.item = b.item + 1
               WHERE b.brand = 'x'";
    assert_snapshot!(with("inline_ctes", sql), @r"
    Project brand AS brand2
      Inner join, build Right ON item = (item2 + 1)
        Scan items item, brand
        Project item2
          Scan items item2, brand3 WHERE (brand3 = 'x')
    ");
}

#[test]
fn a_cte_that_must_not_move_stays_shared() {
    let sql = "WITH c AS (SELECT item, brand, if(item < 0, raise_error('x'), item) r FROM items) SELECT r FROM c
               WHERE item = 1 UNION ALL SELECT r FROM c";
    assert_snapshot!(plain(sql), @r"
    With shared
      Project item, CASE WHEN (item < 0) THEN cast(raise_error(.., 'x') AS int) ELSE item END AS r
        Scan items item
      Union r2
        Project r3
          Filter (item2 = 1)
            Read shared AS item2, r3
        Read shared AS r4
    ");
}

#[test]
fn renamed_columns_keep_their_ids() {
    let sql = "SELECT name FROM (SELECT s_customer c FROM sales, items WHERE s_item = item) JOIN customers ON c =
               customer";
    assert_snapshot!(with("remove_aliases", sql), @r"
    Project name
      Inner join, build Right ON s_customer = customer
        Project s_customer
          Inner join, build Right ON s_item = item
            Scan sales s_item, s_customer
            Scan items item
        Scan customers customer, name
    ");
}

#[test]
fn constants_fold_unless_they_fail() {
    let sql = "SELECT CASE WHEN 1 > 2 THEN 0 WHEN item > 2 * 3 THEN 1 / 0 END x, coalesce(NULL, item, 1, item) y
               FROM items";
    assert_snapshot!(with("fold_constants", sql), @r"
    Project CASE WHEN (item > 6) THEN (1.0 / 0.0) ELSE NULL END AS x, coalesce(item, 1) AS y
      Scan items item
    ");
}

#[test]
fn negations_move_inwards() {
    let sql = "SELECT item FROM items WHERE NOT (5 > item OR brand IS NULL OR false)";
    assert_snapshot!(with("simplify_booleans", sql), @r"
    Project item
      Scan items item, brand WHERE (item >= 5), (brand IS NOT NULL)
    ");
}

#[test]
fn widening_casts_move_to_the_literal() {
    let sql = "SELECT item FROM items WHERE item < 2.5 AND item > -1.5 AND item IN (1L, 2L, 5000000000L) AND item
               <> 5000000000L";
    assert_snapshot!(with("unwrap_casts", sql), @"Scan items item WHERE (item <= 2), (item > -2), (item IN (1, 2)), (cast(item AS bigint) <> 5000000000)");
}

#[test]
fn a_narrowing_cast_stays() {
    let sql = "SELECT item FROM items WHERE CAST(item AS TINYINT) = 1";
    assert_snapshot!(plain(sql), @"Scan items item WHERE (cast(item AS tinyint) = 1)");
}

#[test]
fn join_keys_lose_widening_casts() {
    let sql = "SELECT brand FROM sales JOIN items ON CAST(s_item AS BIGINT) = CAST(item AS BIGINT)";
    assert_snapshot!(with("unwrap_casts", sql), @r"
    Project brand
      Inner join, build Right ON s_item = item
        Scan sales s_item
        Scan items item, brand
    ");
}

#[test]
fn an_or_gives_up_its_keys_and_filters() {
    let sql = "SELECT s_order FROM sales, items WHERE (s_item = item AND brand = 'a' AND quantity < 5) OR (s_item =
               item AND brand = 'b' AND quantity > 90)";
    assert_snapshot!(with("factor_disjunctions", sql), @r"
    Project s_order
      Inner join, build Right ON s_item = item IF (((brand = 'a') AND (quantity < 5)) OR ((brand = 'b') AND (quantity > 90)))
        Scan sales s_order, s_item, quantity WHERE ((quantity < 5) OR (quantity > 90))
        Scan items item, brand WHERE (brand IN ('a', 'b'))
    ");
}

#[test]
fn a_guarded_conjunct_stays_in_its_or() {
    let sql = "SELECT item FROM items WHERE (item > 0 AND 9 / item > 1) OR (item < 0 AND 9 / item > 1)";
    assert_snapshot!(plain(sql), @"Scan items item WHERE (((item > 0) AND ((9.0 / cast(item AS double)) > 1.0)) OR ((item < 0) AND ((9.0 / cast(item AS double)) > 1.0)))");
}

#[test]
fn equalities_become_a_list() {
    let sql = "SELECT item FROM items WHERE item = 1 OR brand = 'a' OR item IN (2, 1)";
    assert_snapshot!(with("form_in_lists", sql), @r"
    Project item
      Scan items item, brand WHERE ((item IN (1, 2)) OR (brand = 'a'))
    ");
}

#[test]
fn filters_pass_aggregates_windows_and_unions() {
    let sql = "SELECT * FROM (SELECT i, n, rank() OVER (PARTITION BY i ORDER BY n) r FROM (SELECT s_item i,
               count(*) n FROM sales GROUP BY 1 UNION ALL SELECT item, 1 FROM items)) WHERE i = 7 AND n > 1";
    assert_snapshot!(with("push_filters", sql), @r"
    Project i, n, rank AS r
      Filter (n > 1)
        Window rank BY i
          Union i, n
            Aggregate Count() AS count BY s_item
              Scan sales s_item WHERE (s_item = 7)
            Project item, 1 AS 1
              Scan items item WHERE (item = 7)
    ");
}

#[test]
fn filters_stop_at_limits_and_immovable_calls() {
    let sql = "SELECT * FROM (SELECT item, if(item < 0, raise_error('x'), item) r FROM (SELECT item FROM items
               LIMIT 5) WHERE item > 1) WHERE item < 9";
    assert_snapshot!(plain(sql), @r"
    Filter (item < 9)
      Project item, CASE WHEN (item < 0) THEN cast(raise_error(.., 'x') AS int) ELSE item END AS r
        Filter (item > 1)
          Limit 5 OFFSET 0
            Scan items item
    ");
}

#[test]
fn outer_joins_keep_their_preserved_rows() {
    let sql = "SELECT item FROM items LEFT JOIN returns ON item = r_item AND brand = 'a' AND r_order > 5 WHERE
               category = 'c' AND coalesce(r_order, 0) < 9";
    assert_snapshot!(plain(sql), @r"
    Project item
      Filter (coalesce(r_order, 0) < 9)
        Project item, r_order
          Left join, build Left ON item = r_item IF (brand = 'a')
            Project item, brand
              Scan items item, brand, category WHERE (category = 'c')
            Scan returns r_order, r_item WHERE (r_order > 5)
    ");
}

#[test]
fn bounds_cross_equal_keys() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item JOIN returns ON r_item = s_item WHERE item <
               10";
    assert_snapshot!(with("infer_predicates", sql), @r"
    Project s_order
      Inner join, build Right ON s_item = r_item
        Project s_order, s_item
          Inner join, build Right ON s_item = item
            Scan sales s_order, s_item WHERE (s_item < 10)
            Scan items item WHERE (item < 10)
        Scan returns r_item WHERE (r_item < 10)
    ");
}

#[test]
fn rejected_nulls_reduce_an_outer_join() {
    let sql = "SELECT brand FROM items FULL JOIN returns ON item = r_item WHERE brand <> 'a'";
    assert_snapshot!(with("reduce_outer_joins", sql), @r"
    Project brand
      Left join, build Left ON item = r_item
        Scan items item, brand WHERE (brand <> 'a')
        Scan returns r_item
    ");
}

#[test]
fn a_null_key_means_no_match() {
    let sql = "SELECT item, r_order FROM items LEFT JOIN returns ON item = r_item WHERE r_item IS NULL";
    assert_snapshot!(with("form_semi_joins", sql), @r"
    Project item, NULL AS r_order
      Anti join, build Left ON item = r_item
        Scan items item
        Scan returns r_item
    ");
}

#[test]
fn a_null_payload_does_not_mean_no_match() {
    let sql = "SELECT item FROM items LEFT JOIN returns ON item = r_item WHERE r_order IS NULL";
    assert_snapshot!(plain(sql), @r"
    Project item
      Filter (r_order IS NULL)
        Project item, r_order
          Left join, build Left ON item = r_item
            Scan items item
            Scan returns r_order, r_item
    ");
}

#[test]
fn a_tested_mark_makes_a_semi_join() {
    let sql = "SELECT item FROM (SELECT item, EXISTS (SELECT 1 FROM returns WHERE r_item = item) e FROM items)
               WHERE e";
    assert_snapshot!(with("form_semi_joins", sql), @r"
    Semi join, build Left ON item = r_item
      Scan items item
      Scan returns r_item
    ");
}

#[test]
fn linked_tables_are_joined_first() {
    let sql = "SELECT quantity FROM items, days, sales WHERE item = s_item AND day = s_day";
    assert_snapshot!(with("avoid_cross_products", sql), @r"
    Project quantity
      Inner join, build Right ON s_day = day
        Project s_day, quantity
          Inner join, build Left ON item = s_item
            Scan items item
            Scan sales s_day, s_item, quantity
        Scan days day
    ");
}

#[test]
fn null_safe_keys_are_keys() {
    let sql = "SELECT brand FROM items JOIN returns ON (item = r_item OR (item IS NULL AND r_item IS NULL)) AND
               item < r_order";
    assert_snapshot!(with("extract_join_keys", sql), @r"
    Project brand
      Inner join, build Left ON item <=> r_item IF (item < r_order)
        Scan items item, brand
        Scan returns r_order, r_item
    ");
}

#[test]
fn the_smaller_side_is_built() {
    let sql = "SELECT quantity FROM items JOIN sales ON item = s_item";
    assert_snapshot!(with("build_smaller_side", sql), @r"
    Project quantity
      Inner join, build Left ON item = s_item
        Scan items item
        Scan sales s_item, quantity
    ");
}

#[test]
fn projections_merge_unless_work_repeats() {
    let sql = "SELECT b * b c FROM (SELECT a + 2 b FROM (SELECT item + 1 a FROM items))";
    assert_snapshot!(with("merge_projects", sql), @r"
    Project (b * b) AS c
      Project ((item + 1) + 2) AS b
        Scan items item
    ");
}

#[test]
fn a_limit_reaches_its_sort() {
    let sql = "SELECT brand FROM items ORDER BY item LIMIT 5 OFFSET 2";
    assert_snapshot!(with("push_limits", sql), @r"
    Limit 5 OFFSET 2
      Project brand
        Sort item LIMIT 7
          Scan items item, brand
    ");
}

#[test]
fn a_limit_reaches_union_branches() {
    let sql = "SELECT * FROM (SELECT item FROM items UNION ALL SELECT day FROM days) LIMIT 5";
    assert_snapshot!(with("push_limits", sql), @r"
    Limit 5 OFFSET 0
      Union item
        Limit 5 OFFSET 0
          Scan items item2
        Limit 5 OFFSET 0
          Scan days day
    ");
}

#[test]
fn a_lost_order_is_not_made() {
    let sql = "SELECT max(item) m FROM (SELECT item FROM items ORDER BY brand)";
    assert_snapshot!(with("remove_sorts", sql), @r"
    Project max AS m
      Aggregate Max(item) AS max
        Scan items item
    ");
}

#[test]
fn equal_calls_and_constant_keys_go() {
    let sql = "SELECT k, brand, max(item) a, max(DISTINCT item) b, count(1) n FROM (SELECT *, 1 k FROM items) GROUP
               BY k, brand";
    assert_snapshot!(with("simplify_aggregates", sql), @r"
    Project 1 AS k, brand, max AS a, max AS b, count AS n
      Aggregate Max(item) AS max, Count() AS count BY brand
        Scan items item, brand
    ");
}

#[test]
fn the_last_constant_key_stays() {
    let sql = "SELECT count(*) n FROM items GROUP BY 'x'";
    assert_snapshot!(plain(sql), @r"
    Project count AS n
      Aggregate Count() AS count BY 'x' AS key
        Scan items
    ");
}

#[test]
fn an_impossible_branch_goes() {
    let sql = "SELECT n FROM (SELECT 'i' t, item n FROM items UNION ALL SELECT 'd', day FROM days) WHERE t = 'd'";
    assert_snapshot!(with("propagate_empty", sql), @r"
    Project day AS n
      Scan days day
    ");
}

#[test]
fn an_empty_side_pads_or_empties_a_join() {
    let sql = "SELECT item, day FROM items LEFT JOIN (SELECT day FROM days WHERE false) ON item = day";
    assert_snapshot!(with("propagate_empty", sql), @r"
    Project item, NULL AS day
      Scan items item
    ");
}

#[test]
fn unions_flatten() {
    let sql = "SELECT item FROM items UNION ALL SELECT * FROM (SELECT day FROM days UNION ALL SELECT r_item FROM
               returns)";
    assert_snapshot!(with("flatten_unions", sql), @r"
    Union item
      Scan items item2
      Scan days day
      Scan returns r_item
    ");
}

#[test]
fn unread_subqueries_and_columns_go() {
    let sql = "SELECT item FROM (SELECT *, (SELECT max(day) FROM days) m FROM items)";
    assert_snapshot!(plain(sql), @"Scan items item");
}

#[test]
fn dead_columns_are_dropped_at_once() {
    let sql = "SELECT name FROM sales JOIN items ON s_item = item JOIN customers ON s_customer = customer WHERE
               brand = 'a'";
    assert_snapshot!(with("narrow_rows", sql), @r"
    Project name
      Inner join, build Right ON s_customer = customer
        Project s_customer
          Inner join, build Right ON s_item = item
            Scan sales s_item, s_customer
            Project item
              Scan items item, brand WHERE (brand = 'a')
        Scan customers customer, name
    ");
}

#[test]
fn a_filtered_table_goes_first_only_on_an_equality() {
    let order = |link: &str| {
        let sql = format!("SELECT s_order FROM sales, returns, items WHERE r_item = s_item AND {link} AND brand = 'a'");
        let plan = plain(&sql);
        plan.find("Scan items").cmp(&plan.find("Scan returns"))
    };
    assert!(order("s_order = item").is_lt() && order("s_order < item").is_gt());
}
