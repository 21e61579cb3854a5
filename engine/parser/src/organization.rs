//! The clauses that order, distribute and cut a query's result.

use fulmen_ast::{Expr, Relation, RelationKind, SortOrder, WindowSpec};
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
        query = match (order, cluster, distribute, sort) {
            (Some(order), None, None, None) => RelationKind::Sort { input: query.into(), order }.into(),
            (None, Some(keys), None, None) => {
                let ascending = |key: &Expr| SortOrder { expr: key.clone(), descending: false, nulls_first: true };
                let order = keys.iter().map(ascending).collect();
                query.repartition(None, keys).sort_within_partitions(order)
            }
            (None, None, distribute, sort) => {
                let distributed = distribute.into_iter().fold(query, |query, keys| query.repartition(None, keys));
                sort.into_iter().fold(distributed, Relation::sort_within_partitions)
            }
            _ => {
                let message = "Of ORDER BY, CLUSTER BY, DISTRIBUTE BY and SORT BY, only the last two combine.";
                return Err(self.error_at(start, errors::COMBINED_CLAUSES, message));
            }
        };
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
fn define_windows(query: &mut Relation, windows: &[(String, WindowSpec)]) {
    match &mut query.kind {
        RelationKind::Select(select) if select.windows.is_empty() => select.windows = windows.to_vec(),
        RelationKind::Distinct { input, .. } | RelationKind::Transform { input, .. } => define_windows(input, windows),
        _ => {}
    }
}
