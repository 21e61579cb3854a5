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
    println!("@@@a_cte_is_copied_for_each_reference\n{}\n@@@end", with("inline_ctes", sql));
}

#[test]
fn a_cte_that_must_not_move_stays_shared() {
    let sql = "WITH c AS (SELECT item, brand, if(item < 0, raise_error('x'), item) r FROM items) SELECT r FROM c
               WHERE item = 1 UNION ALL SELECT r FROM c";
    println!("@@@a_cte_that_must_not_move_stays_shared\n{}\n@@@end", plain(sql));
}

#[test]
fn renamed_columns_keep_their_ids() {
    let sql = "SELECT name FROM (SELECT s_customer c FROM sales, items WHERE s_item = item) JOIN customers ON c =
               customer";
    println!("@@@renamed_columns_keep_their_ids\n{}\n@@@end", with("remove_aliases", sql));
}

#[test]
fn constants_fold_unless_they_fail() {
    let sql = "SELECT CASE WHEN 1 > 2 THEN 0 WHEN item > 2 * 3 THEN 1 / 0 END x, coalesce(NULL, item, 1, item) y
               FROM items";
    println!("@@@constants_fold_unless_they_fail\n{}\n@@@end", with("fold_constants", sql));
}

#[test]
fn negations_move_inwards() {
    let sql = "SELECT item FROM items WHERE NOT (5 > item OR brand IS NULL OR false)";
    println!("@@@negations_move_inwards\n{}\n@@@end", with("simplify_booleans", sql));
}

#[test]
fn widening_casts_move_to_the_literal() {
    let sql = "SELECT item FROM items WHERE item < 2.5 AND item > -1.5 AND item IN (1L, 2L, 5000000000L) AND item
               <> 5000000000L";
    println!("@@@widening_casts_move_to_the_literal\n{}\n@@@end", with("unwrap_casts", sql));
}

#[test]
fn a_narrowing_cast_stays() {
    let sql = "SELECT item FROM items WHERE CAST(item AS TINYINT) = 1";
    println!("@@@a_narrowing_cast_stays\n{}\n@@@end", plain(sql));
}

#[test]
fn join_keys_lose_widening_casts() {
    let sql = "SELECT brand FROM sales JOIN items ON CAST(s_item AS BIGINT) = CAST(item AS BIGINT)";
    println!("@@@join_keys_lose_widening_casts\n{}\n@@@end", with("unwrap_casts", sql));
}

#[test]
fn an_or_gives_up_its_keys_and_filters() {
    let sql = "SELECT s_order FROM sales, items WHERE (s_item = item AND brand = 'a' AND quantity < 5) OR (s_item =
               item AND brand = 'b' AND quantity > 90)";
    println!("@@@an_or_gives_up_its_keys_and_filters\n{}\n@@@end", with("factor_disjunctions", sql));
}

#[test]
fn a_guarded_conjunct_stays_in_its_or() {
    let sql = "SELECT item FROM items WHERE (item > 0 AND 9 / item > 1) OR (item < 0 AND 9 / item > 1)";
    println!("@@@a_guarded_conjunct_stays_in_its_or\n{}\n@@@end", plain(sql));
}

#[test]
fn equalities_become_a_list() {
    let sql = "SELECT item FROM items WHERE item = 1 OR brand = 'a' OR item IN (2, 1)";
    println!("@@@equalities_become_a_list\n{}\n@@@end", with("form_in_lists", sql));
}

#[test]
fn filters_pass_aggregates_windows_and_unions() {
    let sql = "SELECT * FROM (SELECT i, n, rank() OVER (PARTITION BY i ORDER BY n) r FROM (SELECT s_item i,
               count(*) n FROM sales GROUP BY 1 UNION ALL SELECT item, 1 FROM items)) WHERE i = 7 AND n > 1";
    println!("@@@filters_pass_aggregates_windows_and_unions\n{}\n@@@end", with("push_filters", sql));
}

#[test]
fn filters_stop_at_limits_and_immovable_calls() {
    let sql = "SELECT * FROM (SELECT item, if(item < 0, raise_error('x'), item) r FROM (SELECT item FROM items
               LIMIT 5) WHERE item > 1) WHERE item < 9";
    println!("@@@filters_stop_at_limits_and_immovable_calls\n{}\n@@@end", plain(sql));
}

#[test]
fn outer_joins_keep_their_preserved_rows() {
    let sql = "SELECT item FROM items LEFT JOIN returns ON item = r_item AND brand = 'a' AND r_order > 5 WHERE
               category = 'c' AND coalesce(r_order, 0) < 9";
    println!("@@@outer_joins_keep_their_preserved_rows\n{}\n@@@end", plain(sql));
}

#[test]
fn bounds_cross_equal_keys() {
    let sql = "SELECT s_order FROM sales JOIN items ON s_item = item JOIN returns ON r_item = s_item WHERE item <
               10";
    println!("@@@bounds_cross_equal_keys\n{}\n@@@end", with("infer_predicates", sql));
}

#[test]
fn rejected_nulls_reduce_an_outer_join() {
    let sql = "SELECT brand FROM items FULL JOIN returns ON item = r_item WHERE brand <> 'a'";
    println!("@@@rejected_nulls_reduce_an_outer_join\n{}\n@@@end", with("reduce_outer_joins", sql));
}

#[test]
fn a_null_key_means_no_match() {
    let sql = "SELECT item, r_order FROM items LEFT JOIN returns ON item = r_item WHERE r_item IS NULL";
    println!("@@@a_null_key_means_no_match\n{}\n@@@end", with("form_semi_joins", sql));
}

#[test]
fn a_null_payload_does_not_mean_no_match() {
    let sql = "SELECT item FROM items LEFT JOIN returns ON item = r_item WHERE r_order IS NULL";
    println!("@@@a_null_payload_does_not_mean_no_match\n{}\n@@@end", plain(sql));
}

#[test]
fn a_tested_mark_makes_a_semi_join() {
    let sql = "SELECT item FROM (SELECT item, EXISTS (SELECT 1 FROM returns WHERE r_item = item) e FROM items)
               WHERE e";
    println!("@@@a_tested_mark_makes_a_semi_join\n{}\n@@@end", with("form_semi_joins", sql));
}

#[test]
fn linked_tables_are_joined_first() {
    let sql = "SELECT quantity FROM items, days, sales WHERE item = s_item AND day = s_day";
    println!("@@@linked_tables_are_joined_first\n{}\n@@@end", with("avoid_cross_products", sql));
}

#[test]
fn null_safe_keys_are_keys() {
    let sql = "SELECT brand FROM items JOIN returns ON (item = r_item OR (item IS NULL AND r_item IS NULL)) AND
               item < r_order";
    println!("@@@null_safe_keys_are_keys\n{}\n@@@end", with("extract_join_keys", sql));
}

#[test]
fn the_smaller_side_is_built() {
    let sql = "SELECT quantity FROM items JOIN sales ON item = s_item";
    println!("@@@the_smaller_side_is_built\n{}\n@@@end", with("build_smaller_side", sql));
}

#[test]
fn projections_merge_unless_work_repeats() {
    let sql = "SELECT b * b c FROM (SELECT a + 2 b FROM (SELECT item + 1 a FROM items))";
    println!("@@@projections_merge_unless_work_repeats\n{}\n@@@end", with("merge_projects", sql));
}

#[test]
fn a_limit_reaches_its_sort() {
    let sql = "SELECT brand FROM items ORDER BY item LIMIT 5 OFFSET 2";
    println!("@@@a_limit_reaches_its_sort\n{}\n@@@end", with("push_limits", sql));
}

#[test]
fn a_limit_reaches_union_branches() {
    let sql = "SELECT * FROM (SELECT item FROM items UNION ALL SELECT day FROM days) LIMIT 5";
    println!("@@@a_limit_reaches_union_branches\n{}\n@@@end", with("push_limits", sql));
}

#[test]
fn a_lost_order_is_not_made() {
    let sql = "SELECT max(item) m FROM (SELECT item FROM items ORDER BY brand)";
    println!("@@@a_lost_order_is_not_made\n{}\n@@@end", with("remove_sorts", sql));
}

#[test]
fn equal_calls_and_constant_keys_go() {
    let sql = "SELECT k, brand, max(item) a, max(DISTINCT item) b, count(1) n FROM (SELECT *, 1 k FROM items) GROUP
               BY k, brand";
    println!("@@@equal_calls_and_constant_keys_go\n{}\n@@@end", with("simplify_aggregates", sql));
}

#[test]
fn the_last_constant_key_stays() {
    let sql = "SELECT count(*) n FROM items GROUP BY 'x'";
    println!("@@@the_last_constant_key_stays\n{}\n@@@end", plain(sql));
}

#[test]
fn an_impossible_branch_goes() {
    let sql = "SELECT n FROM (SELECT 'i' t, item n FROM items UNION ALL SELECT 'd', day FROM days) WHERE t = 'd'";
    println!("@@@an_impossible_branch_goes\n{}\n@@@end", with("propagate_empty", sql));
}

#[test]
fn an_empty_side_pads_or_empties_a_join() {
    let sql = "SELECT item, day FROM items LEFT JOIN (SELECT day FROM days WHERE false) ON item = day";
    println!("@@@an_empty_side_pads_or_empties_a_join\n{}\n@@@end", with("propagate_empty", sql));
}

#[test]
fn unions_flatten() {
    let sql = "SELECT item FROM items UNION ALL SELECT * FROM (SELECT day FROM days UNION ALL SELECT r_item FROM
               returns)";
    println!("@@@unions_flatten\n{}\n@@@end", with("flatten_unions", sql));
}

#[test]
fn unread_subqueries_and_columns_go() {
    let sql = "SELECT item FROM (SELECT *, (SELECT max(day) FROM days) m FROM items)";
    println!("@@@unread_subqueries_and_columns_go\n{}\n@@@end", plain(sql));
}

#[test]
fn dead_columns_are_dropped_at_once() {
    let sql = "SELECT name FROM sales JOIN items ON s_item = item JOIN customers ON s_customer = customer WHERE
               brand = 'a'";
    println!("@@@dead_columns_are_dropped_at_once\n{}\n@@@end", with("narrow_rows", sql));
}
