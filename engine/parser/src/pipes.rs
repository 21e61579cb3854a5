//! The operators that follow `|>`.

use fulmen_ast::{Expr, ExprKind, Pipe, PipeOperator, Relation, RelationKind};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

fn pipe(input: Relation, operator: PipeOperator) -> Relation {
    RelationKind::Pipe(Pipe { input, operator }.into()).into()
}

impl Parser<'_> {
    pub fn pipe_operator(&mut self, input: Relation) -> Result<Relation> {
        let start = self.peek();
        let output = if self.at("SELECT") {
            self.pipe_select(input)?
        } else if self.eat("EXTEND") {
            pipe(input, PipeOperator::Extend(self.select_items()?))
        } else if self.eat("SET") {
            self.assignments(input)?
        } else if self.eat("DROP") {
            pipe(input, PipeOperator::Drop(self.list(Self::name)?))
        } else if self.eat("AS") {
            input.alias(vec![self.plain_identifier()?])
        } else if self.eat("WHERE") {
            let condition = self.expression()?;
            if self.at_window_clause() {
                return Err(self.error_at(start, errors::WINDOW_IN_PIPE_WHERE, "|> WHERE takes no WINDOW clause."));
            }
            pipe(input, PipeOperator::Seal).filter(condition)
        } else if self.eat("AGGREGATE") {
            self.pipe_aggregate(input)?
        } else if self.at_pivot() {
            let kind = self.pivot_kind(input)?;
            if self.at_pivot() && !self.at(start.text) {
                return Err(self.error_at(start, errors::UNPIVOT_WITH_PIVOT, "PIVOT and UNPIVOT need a pipe each."));
            }
            self.aliased(kind.into())?
        } else if self.at_sample() {
            self.sampled(input)?
        } else if self.at_join() {
            self.join(input)?
        } else if self.at_set_operator() {
            self.set_operation(input, Self::query_primary)?
        } else if start.is_any(&["ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "WINDOW", "LIMIT", "OFFSET"]) {
            self.organization(pipe(input, PipeOperator::Seal), true)?
        } else {
            return Err(self.expected("a pipe operator"));
        };
        Ok(self.placed_relation(start, output))
    }

    fn assignments(&mut self, mut input: Relation) -> Result<Relation> {
        loop {
            let name = self.plain_identifier()?;
            if self.at(".") {
                return Err(self.error_at(self.peek(), errors::NOT_ALLOWED, "|> SET assigns whole columns only."));
            }
            self.expect("=")?;
            self.deepen()?;
            input = pipe(input, PipeOperator::Set { name, value: self.expression()? });
            if !self.eat(",") {
                return Ok(input);
            }
        }
    }

    fn pipe_aggregate(&mut self, input: Relation) -> Result<Relation> {
        let start = self.peek();
        let aggregates = if self.at("GROUP BY") || self.ends_item(0) { Vec::new() } else { self.select_items()? };
        let keys = self.after("GROUP BY", |parser| parser.list(Self::pipe_key))?.unwrap_or_default();
        if aggregates.is_empty() && keys.is_empty() {
            return Err(self.error_at(start, errors::NOT_ALLOWED, "|> AGGREGATE needs an aggregate or a GROUP BY."));
        }
        if let Some(what) = aggregates.iter().chain(&keys).find_map(refused_in_aggregate) {
            return Err(self.error_at(start, errors::PIPE_AGGREGATE, format!("|> AGGREGATE takes no {what}.")));
        }
        Ok(pipe(input, PipeOperator::Aggregate { aggregates, keys }))
    }

    fn pipe_key(&mut self) -> Result<Expr> {
        let refuse_sets = |parser: &Self| {
            let sets = ["ROLLUP (", "CUBE (", "GROUPING SETS", "WITH ROLLUP", "WITH CUBE"];
            match sets.iter().any(|phrase| parser.at(phrase)) || parser.at("ALL") && parser.ends_item(1) {
                true => Err(parser.error_at(parser.peek(), errors::PIPE_AGGREGATE, "|> AGGREGATE takes plain keys.")),
                false => Ok(()),
            }
        };
        refuse_sets(self)?;
        let key = self.expression()?;
        refuse_sets(self)?;
        self.with_alias(key)
    }
}

#[recursive::recursive]
fn refused_in_aggregate(expr: &Expr) -> Option<&'static str> {
    match &expr.kind {
        ExprKind::Window { .. } => Some("window functions"),
        ExprKind::Call(call) if ["grouping", "grouping_id"].iter().any(|name| call.name.eq_ignore_ascii_case(name)) => {
            Some("grouping functions")
        }
        _ => expr.children().into_iter().find_map(refused_in_aggregate),
    }
}
