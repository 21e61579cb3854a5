//! Table functions, their `TABLE` arguments, `UNNEST` and `LATERAL VIEW`.

use fulmen_ast::{Call, Expr, ExprKind, LateralView, Name, Relation, RelationKind, TableArgument};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

impl Parser<'_> {
    /// What follows a table function's name.
    pub fn table_function(&mut self, name: &Name) -> Result<RelationKind> {
        let name = crate::calls::without_builtin_qualifier(name.join("."));
        if name.eq_ignore_ascii_case("json_table") {
            return Err(self.unsupported("JSON_TABLE"));
        }
        let args = self.optional_list(|parser| parser.maybe_named(Self::table_function_argument))?;
        if name.eq_ignore_ascii_case("unnest") && !args.is_empty() {
            return Ok(RelationKind::Unnest { arrays: args, ordinality: self.eat("WITH ORDINALITY") });
        }
        Ok(RelationKind::TableFunction { name, args })
    }

    fn table_function_argument(&mut self) -> Result<Expr> {
        let start = self.peek();
        if start.is("TABLE") && self.ahead(1).is_identifier() {
            return Err(self.error_at(start, errors::TABLE_ARGUMENT_PARENTHESES, "Write TABLE(name)."));
        }
        if !self.at("TABLE (") {
            return self.expression();
        }
        self.advance();
        let rule: fn(&mut Self) -> Result<Relation> =
            if self.peek().opens_query { Self::query } else { Self::table_name };
        let query = self.parenthesized(rule)?;
        let single_partition = self.eat("WITH SINGLE PARTITION");
        let (mut partition_by, mut order_by) = (Vec::new(), Vec::new());
        if !single_partition && self.eat_any(&["PARTITION BY", "DISTRIBUTE BY"]).is_some() {
            partition_by = self.row_items()?;
        }
        if (single_partition || !partition_by.is_empty()) && self.eat_any(&["ORDER BY", "SORT BY"]).is_some() {
            order_by = if self.at("(") { self.parenthesized(Self::sort_orders)? } else { vec![self.sort_order()?] };
        }
        let argument = TableArgument { query, single_partition, partition_by, order_by };
        Ok(self.placed(start, ExprKind::Table(argument.into())))
    }

    /// Any number of `LATERAL VIEW` clauses.
    pub fn lateral_views(&mut self, mut input: Relation) -> Result<Relation> {
        loop {
            let start = self.peek();
            if !self.eat("LATERAL VIEW") {
                return Ok(input);
            }
            self.deepen()?;
            let outer = self.eat("OUTER");
            let (call_start, name) = (self.peek(), self.name()?.join("."));
            let args = self.optional_list(Self::argument)?;
            let generator = self.placed(call_start, ExprKind::Call(Call { name, args, ..Call::default() }));
            let table = self.identifier()?;
            let named = self.eat("AS") || self.at_bare_alias() && !self.at_pivot();
            let columns = if named { self.list(Self::identifier)? } else { Vec::new() };
            let view = LateralView { input, generator, outer, table, columns };
            input = self.placed_relation(start, RelationKind::LateralView(view.into()));
        }
    }
}
