//! `PIVOT` and `UNPIVOT`.

use fulmen_ast::{Expr, ExprKind, Pivot, ROW, Relation, RelationKind, Unpivot};
use fulmen_common::Result;

use crate::parser::Parser;

impl Parser<'_> {
    pub fn at_pivot(&self) -> bool {
        ["PIVOT (", "UNPIVOT (", "UNPIVOT INCLUDE", "UNPIVOT EXCLUDE"].iter().any(|phrase| self.at(phrase))
    }

    pub fn pivot(&mut self, input: Relation) -> Result<Relation> {
        let (start, kind) = (self.peek(), self.pivot_kind(input)?);
        let relation = self.placed_relation(start, kind);
        self.aliased(relation)
    }

    pub fn pivot_kind(&mut self, input: Relation) -> Result<RelationKind> {
        if self.advance().is("PIVOT") {
            return Ok(RelationKind::Pivot(self.parenthesized(|parser| parser.pivot_body(input))?.into()));
        }
        let include_nulls = self.eat_any(&["INCLUDE NULLS", "EXCLUDE NULLS"]) == Some("INCLUDE NULLS");
        Ok(RelationKind::Unpivot(self.parenthesized(|parser| parser.unpivot_body(input, include_nulls))?.into()))
    }

    fn pivot_body(&mut self, input: Relation) -> Result<Pivot> {
        let aggregates = self.list(|parser| {
            let aggregate = parser.expression()?;
            if parser.at("FOR") { Ok(aggregate) } else { parser.with_alias(aggregate) }
        })?;
        self.expect("FOR")?;
        let mut columns = self.one_or_more(Self::column)?;
        let key = if columns.len() == 1 { columns.remove(0) } else { Expr::call(ROW, columns) };
        self.expect("IN")?;
        Ok(Pivot { input, aggregates, key, values: self.parenthesized(|parser| parser.list(Self::named_expression))? })
    }

    fn unpivot_body(&mut self, input: Relation, include_nulls: bool) -> Result<Unpivot> {
        let value_names = self.one_or_more(Self::identifier)?;
        self.expect("FOR")?;
        let label_name = self.identifier()?;
        self.expect("IN (")?;
        let sets = self.list(|parser| {
            let columns = parser.one_or_more(Self::column)?;
            let labelled = parser.eat("AS") || parser.peek().is_identifier();
            Ok((columns, labelled.then(|| parser.identifier()).transpose()?))
        })?;
        self.expect(")")?;
        Ok(Unpivot { input, sets, label_name, value_names, include_nulls })
    }

    fn column(&mut self) -> Result<Expr> {
        let start = self.peek();
        let name = self.name()?;
        Ok(self.placed(start, ExprKind::Column { name, plan_id: None }))
    }

    /// One, or a list in parentheses.
    fn one_or_more<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.at("(") { self.parenthesized(|parser| parser.list(rule)) } else { Ok(vec![rule(self)?]) }
    }
}
