//! The rewrites, one to a module.

pub mod add_runtime_filters;
pub mod avoid_cross_products;
pub mod build_smaller_side;
pub mod choose_build_sides;
pub mod extract_join_keys;
pub mod factor_disjunctions;
pub mod flatten_unions;
pub mod fold_constants;
pub mod form_in_lists;
pub mod form_semi_joins;
pub mod infer_predicates;
pub mod inline_ctes;
pub mod merge_projects;
pub mod narrow_rows;
pub mod order_joins;
pub mod propagate_empty;
pub mod prune_columns;
pub mod push_filters;
pub mod push_limits;
pub mod reduce_outer_joins;
pub mod remove_aliases;
pub mod remove_sorts;
pub mod simplify_aggregates;
pub mod simplify_booleans;
pub mod unwrap_casts;
