//! The operators that follow `|>`.

use fulmen_ast::{Expr, ExprKind, Grouping, GroupingElement, Literal, Relation, RelationKind, Star};
use fulmen_common::Result;

use crate::parser::Parser;

impl Parser<'_> {
    pub fn pipe_operator(&mut self, input: Relation) -> Result<Relation> {
        let start = self.peek();
        let output = if self.at("SELECT") {
            self.select(Some(input))?
        } else if self.eat("EXTEND") {
            input.select([vec![Expr::star()], self.list(Self::named_expression)?].concat())
        } else if self.eat("SET") {
            self.assignments(input)?
        } else if self.eat("DROP") {
            input.select(vec![ExprKind::Star(Star { except: self.list(Self::name)?, ..Star::default() }).into()])
        } else if self.eat("AS") {
            input.alias(vec![self.identifier()?])
        } else if self.eat("WHERE") {
            input.filter(self.expression()?)
        } else if self.eat("AGGREGATE") {
            self.pipe_aggregate(input)?
        } else if self.at_pivot() {
            self.pivot(input)?
        } else if self.at_join() {
            self.join(input)?
        } else if start.is_any(&["UNION", "INTERSECT", "EXCEPT", "MINUS"]) {
            self.set_operation(input, Self::query_primary)?
        } else if start.is_any(&["ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT", "OFFSET"]) {
            self.organized(input)?
        } else {
            self.refuse(&["TABLESAMPLE"])?;
            return Err(self.expected("a pipe operator"));
        };
        Ok(self.placed_relation(start, output))
    }

    fn assignments(&mut self, mut input: Relation) -> Result<Relation> {
        loop {
            let name = self.identifier()?;
            self.expect("=")?;
            self.deepen()?;
            input = RelationKind::Assign { input: input.into(), name, value: self.expression()? }.into();
            if !self.eat(",") {
                return Ok(input);
            }
        }
    }

    /// Outputs the keys, then the aggregates.
    fn pipe_aggregate(&mut self, input: Relation) -> Result<Relation> {
        let aggregates = if self.at("GROUP BY") { Vec::new() } else { self.list(Self::named_expression)? };
        let mut items = self.after("GROUP BY", |parser| parser.list(Self::pipe_key))?.unwrap_or_default();
        let position = |position| GroupingElement::Key(Literal::Int(position).into());
        let elements = (1..).take(items.len()).map(position).collect();
        items.extend(aggregates);
        Ok(input.aggregate(Grouping { elements, declared_keys: Vec::new() }, items))
    }

    fn pipe_key(&mut self) -> Result<Expr> {
        match self.named_expression()? {
            Expr { kind: ExprKind::Literal(Literal::Int(_)), .. } => {
                Err(self.unsupported("positions in a pipe's GROUP BY"))
            }
            key => Ok(key),
        }
    }
}
