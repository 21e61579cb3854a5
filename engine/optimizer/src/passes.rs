//! The passes, in order. A name in `spark.fulmen.optimizer.disabledRules` turns off every pass of that name.

use fulmen_common::Result;
use fulmen_plan::Plan;

use crate::Optimizer;
use crate::rules::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// A rewrite that Spark makes too.
    Always,
    StandardOnly,
    /// For Lightning and native mode.
    Lightning,
    /// Runs only if the latest pass that shares or unshares work has changed the plan.
    Tidy,
}

pub struct Pass {
    pub name: &'static str,
    pub tier: Tier,
    pub run: fn(&mut Plan, &Optimizer) -> Result<()>,
}

macro_rules! passes {
    ($($tier:ident $rule:ident,)*) => {
        &[$(Pass { name: stringify!($rule), tier: Tier::$tier, run: $rule::run }),*]
    };
}

pub const PASSES: &[Pass] = passes![
    // Make the plan small and plain.
    Always inline_ctes,
    Always prune_columns,
    Always remove_aliases,
    Always fold_constants,
    Always simplify_booleans,
    Always unwrap_casts,
    Always factor_disjunctions,
    Always remove_sorts,
    Always simplify_aggregates,
    // Move predicates down. Each change of a join's kind lets them go further.
    Always push_filters,
    Always reduce_outer_joins,
    Always form_semi_joins,
    Always push_filters,
    Always fold_constants,
    Always simplify_booleans,
    Always unwrap_casts,
    Always form_in_lists,
    Always propagate_empty,
    Always remove_aliases,
    Always prune_columns,
    Always reduce_outer_joins,
    Always form_semi_joins,
    Always avoid_cross_products,
    Always infer_predicates,
    Always push_filters,
    Always infer_predicates,
    Always push_filters,
    Always fold_constants,
    Always simplify_booleans,
    Always form_in_lists,
    Always propagate_empty,
    Always read_nested_fields,
    Always prune_columns,
    Always flatten_unions,
    Always push_limits,
    Always merge_projects,
    Always fold_constants,
    Always simplify_aggregates,
    // Choose by cost. Subplans look alike as they were written, and again once they are aggregated early.
    Lightning filter_aggregate_calls,
    Lightning share_subplans,
    Tidy remove_aliases,
    Tidy prune_columns,
    Tidy factor_disjunctions,
    Tidy push_filters,
    Tidy form_in_lists,
    Tidy merge_projects,
    Lightning lift_projects,
    Lightning order_joins,
    Lightning cascade_rollups,
    Lightning remove_aliases,
    Lightning join_for_existence,
    Lightning push_aggregates,
    Lightning share_subplans,
    Tidy remove_aliases,
    Tidy prune_columns,
    Tidy factor_disjunctions,
    Tidy form_in_lists,
    Lightning limit_ranks,
    // Make it physical.
    Always extract_join_keys,
    Always narrow_rows,
    Always merge_projects,
    StandardOnly build_smaller_side,
    Lightning choose_build_sides,
    Lightning unshare_filtered,
    Tidy remove_aliases,
    Tidy narrow_rows,
    Tidy choose_build_sides,
    Lightning share_scans,
    Tidy remove_aliases,
    Tidy narrow_rows,
    Tidy merge_projects,
    Tidy choose_build_sides,
    Lightning add_runtime_filters,
    Lightning form_group_joins,
];
