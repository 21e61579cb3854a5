//! The clauses that order, distribute and cut a query's result.

use fulmen_ast::{Relation, RelationKind, SortOrder};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

impl Parser<'_> {
    pub fn organized(&mut self, query: Relation) -> Result<Relation> {
        self.organization(query, false)
    }

    /// A pipe operator either arranges rows or cuts them.
    pub fn organization(&mut self, mut query: Relation, piped: bool) -> Result<Relation> {
        let start = self.peek();
        let order = self.after("ORDER BY", Self::sort_orders)?;
        let cluster = self.after("CLUSTER BY", Self::expressions)?;
        let distribute = self.after("DISTRIBUTE BY", Self::expressions)?;
        let sort = self.after("SORT BY", Self::sort_orders)?;
        if self.at_window_clause() {
            if piped {
                return Err(self.error_at(start, errors::CLAUSE_WITH_PIPE, "Only |> SELECT takes a WINDOW clause."));
            }
            let windows = self.window_clause()?;
            define_windows(&mut query, &windows);
        }
        let limit = if self.eat("LIMIT ALL") { Some(None) } else { self.after("LIMIT", Self::expression)?.map(Some) };
        let offset = self.after("OFFSET", Self::expression)?;

        let arranged = order.is_some() || cluster.is_some() || distribute.is_some() || sort.is_some();
        if piped && arranged && (limit.is_some() || offset.is_some()) {
            let message = "LIMIT and OFFSET need a pipe operator of their own.";
            return Err(self.error_at(start, errors::SEVERAL_PIPE_CLAUSES, message));
        }
        let ascending = |expr| SortOrder { expr, descending: false, nulls_first: true };
        // One sorted partition is a valid outcome of the clauses that only sort within partitions.
        let order = match (order, cluster, distribute, sort) {
            (Some(order), None, None, None) | (None, None, _, Some(order)) => Some(order),
            (None, Some(keys), None, None) => Some(keys.into_iter().map(ascending).collect()),
            (None, None, _, None) => None,
            _ => {
                let message = "Of ORDER BY, CLUSTER BY, DISTRIBUTE BY and SORT BY, only the last two combine.";
                return Err(self.error_at(start, errors::COMBINED_CLAUSES, message));
            }
        };
        if let Some(order) = order {
            query = RelationKind::Sort { input: query.into(), order }.into();
        }
        if let Some(offset) = offset {
            query = RelationKind::Offset { input: query.into(), offset }.into();
        }
        Ok(match limit {
            Some(Some(limit)) => RelationKind::Limit { input: query.into(), limit }.into(),
            Some(None) => RelationKind::LimitAll(query.into()).into(),
            None => query,
        })
    }
}

/// Adds a `WINDOW` clause that follows `ORDER BY` to the `SELECT` that it belongs to.
fn define_windows(query: &mut Relation, windows: &[(String, fulmen_ast::WindowSpec)]) {
    match &mut query.kind {
        RelationKind::Select(select) => select.windows.extend_from_slice(windows),
        RelationKind::Distinct { input, .. } => define_windows(input, windows),
        _ => {}
    }
}
