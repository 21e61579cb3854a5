//! Queries: CTEs, set operations, `SELECT` and its clauses.

use std::collections::HashSet;

use fulmen_ast::{
    Cte, Expr, ExprKind, Grouping, GroupingElement, Relation, RelationKind, Select, SetOperator, SortOrder, WindowSpec,
};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

impl Parser<'_> {
    pub fn query(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            parser.refuse(&["WITH RECURSIVE"])?;
            let ctes = parser.after("WITH", Self::ctes)?;
            parser.refuse(&["INSERT"])?;
            let terms = parser.nested(|parser| parser.set_operations(false))?;
            let mut body = parser.organized(terms)?;
            while parser.eat("|>") {
                parser.deepen()?;
                body = parser.pipe_operator(body)?;
            }
            Ok(match ctes {
                Some(ctes) => RelationKind::With { ctes, body: body.into() }.into(),
                None => body,
            })
        })
    }

    fn ctes(&mut self) -> Result<Vec<Cte>> {
        let mut names = HashSet::new();
        self.list(|parser| {
            let start = parser.peek();
            let name = parser.identifier()?;
            if !names.insert(name.to_lowercase()) {
                return Err(parser.error_at(
                    start,
                    errors::DUPLICATED_CTE_NAMES,
                    format!("WITH defines `{name}` twice."),
                ));
            }
            let columns =
                if parser.at("(") && !parser.peek().opens_query { parser.identifier_list()? } else { Vec::new() };
            parser.eat("AS");
            parser.deepen()?;
            Ok(Cte { name, query: parser.parenthesized(Self::query)?.with_names(columns) })
        })
    }

    /// `INTERSECT` binds more tightly than the others.
    fn set_operations(&mut self, intersections: bool) -> Result<Relation> {
        let keywords: &[&str] = if intersections { &["INTERSECT"] } else { &["UNION", "EXCEPT", "MINUS"] };
        let operand = if intersections { Self::query_primary } else { |parser: &mut Self| parser.set_operations(true) };
        let mut left = operand(self)?;
        while self.peek().is_any(keywords) {
            left = self.set_operation(left, operand)?;
        }
        Ok(left)
    }

    /// Reads a set operator and its right operand.
    pub fn set_operation(
        &mut self,
        mut left: Relation,
        operand: fn(&mut Self) -> Result<Relation>,
    ) -> Result<Relation> {
        let keyword = self.advance();
        let next = match keyword.text.to_ascii_uppercase().as_str() {
            "UNION" => SetOperator::Union,
            "INTERSECT" => SetOperator::Intersect,
            _ => SetOperator::Except,
        };
        let keeps_all = self.eat_any(&["ALL", "DISTINCT"]) == Some("ALL");
        let right = self.nested(operand)?;
        if let RelationKind::SetOperation { operator: SetOperator::Union, all, inputs, .. } = &mut left.kind
            && (next, keeps_all) == (SetOperator::Union, *all)
        {
            inputs.push(right);
            return Ok(left);
        }
        self.deepen()?;
        let inputs = vec![left, right];
        let kind =
            RelationKind::SetOperation { operator: next, all: keeps_all, by_name: false, allow_missing: false, inputs };
        Ok(self.placed_relation(keyword, kind))
    }

    pub fn query_primary(&mut self) -> Result<Relation> {
        if self.at("SELECT") {
            self.select(None)
        } else if self.eat("FROM") {
            let from = self.table_list()?;
            if self.at("SELECT") { self.select(Some(from)) } else { Ok(from) }
        } else if self.eat("TABLE") {
            self.table_name()
        } else if self.at("VALUES") {
            let values = self.values()?;
            self.aliased(values)
        } else if self.at("(") {
            self.parenthesized(Self::query)
        } else {
            Err(self.expected("a query"))
        }
    }

    /// The clauses that order and cut a result.
    pub fn organized(&mut self, mut query: Relation) -> Result<Relation> {
        // One sorted partition is a valid outcome of the clauses that only sort within partitions.
        let mut order = self.after("ORDER BY", Self::sort_orders)?;
        if order.is_none() {
            let ascending = |expr| SortOrder { expr, descending: false, nulls_first: true };
            order = self.after("CLUSTER BY", Self::expressions)?.map(|keys| keys.into_iter().map(ascending).collect());
        }
        if order.is_none() {
            self.after("DISTRIBUTE BY", Self::expressions)?;
            order = self.after("SORT BY", Self::sort_orders)?;
        }
        if let Some(windows) = self.after("WINDOW", Self::window_definitions)?
            && let RelationKind::Select(select) = &mut query.kind
        {
            select.windows.extend(windows);
        }
        if let Some(order) = order {
            query = RelationKind::Sort { input: query.into(), order }.into();
        }
        let limit = if self.eat("LIMIT ALL") { None } else { self.after("LIMIT", Self::expression)? };
        if let Some(offset) = self.after("OFFSET", Self::expression)? {
            query = RelationKind::Offset { input: query.into(), offset }.into();
        }
        if let Some(limit) = limit {
            query = RelationKind::Limit { input: query.into(), limit }.into();
        }
        Ok(query)
    }

    pub fn select(&mut self, from: Option<Relation>) -> Result<Relation> {
        let start = self.advance();
        let quantified = !self.ahead(1).is_any(&[",", "FROM", "AS", "."]);
        let distinct = quantified && self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let items = self.list(Self::named_expression)?;
        let mut input = match from {
            Some(from) => from,
            None => self.after("FROM", Self::table_list)?.unwrap_or_else(|| RelationKind::OneRow.into()),
        };

        if let Some(condition) = self.after("WHERE", Self::expression)? {
            input = input.filter(condition);
        }
        let grouping = self.after("GROUP BY", Self::grouping)?;
        let having = self.after("HAVING", Self::expression)?;
        let windows = self.after("WINDOW", Self::window_definitions)?.unwrap_or_default();
        let qualify = self.after("QUALIFY", Self::expression)?;
        let select = self.placed_relation(
            start,
            RelationKind::Select(Select { input, items, grouping, having, qualify, windows }.into()),
        );
        Ok(if distinct { RelationKind::Distinct { input: select.into(), on: Vec::new() }.into() } else { select })
    }

    fn window_definitions(&mut self) -> Result<Vec<(String, WindowSpec)>> {
        let mut names = HashSet::new();
        self.list(|parser| {
            let start = parser.peek();
            let name = parser.identifier()?;
            if !names.insert(name.clone()) {
                return Err(parser.error_at(start, errors::REPEATED_WINDOW, format!("WINDOW defines `{name}` twice.")));
            }
            parser.expect("AS")?;
            Ok((name, parser.window_spec()?))
        })
    }

    pub fn grouping(&mut self) -> Result<Grouping> {
        let elements = self.list(|parser| parser.grouping_element(false))?;
        if !self.at("WITH ROLLUP") && !self.at("WITH CUBE") && !self.at("GROUPING SETS") {
            return Ok(Grouping { elements, declared_keys: Vec::new() });
        }
        let key = |element| match element {
            GroupingElement::Key(key) => Ok(key),
            _ => Err(self.expected("the end of GROUP BY")),
        };
        let keys = elements.into_iter().map(key).collect::<Result<Vec<_>>>()?;
        let Some(form) = self.eat_any(&["WITH ROLLUP", "WITH CUBE"]) else {
            return Ok(Grouping { elements: vec![self.grouping_element(false)?], declared_keys: keys });
        };
        let units = keys.into_iter().map(|key| vec![key]).collect();
        let element = if form == "WITH CUBE" { GroupingElement::Cube(units) } else { GroupingElement::Rollup(units) };
        Ok(Grouping { elements: vec![element], declared_keys: Vec::new() })
    }

    fn grouping_element(&mut self, in_sets: bool) -> Result<GroupingElement> {
        let element = match self.eat_any(&["ROLLUP (", "CUBE (", "GROUPING SETS ("]) {
            Some("ROLLUP (") => GroupingElement::Rollup(self.list(Self::grouping_unit)?),
            Some("CUBE (") => GroupingElement::Cube(self.list(Self::grouping_unit)?),
            Some(_) => {
                GroupingElement::Sets(self.nested(|parser| parser.list(|parser| parser.grouping_element(true)))?)
            }
            None if in_sets && self.eat("( )") => return Ok(GroupingElement::Set(Vec::new())),
            None if in_sets => return Ok(GroupingElement::Set(self.grouping_unit()?)),
            None => return Ok(GroupingElement::Key(self.expression()?)),
        };
        self.expect(")")?;
        Ok(element)
    }

    /// One key, or several in parentheses.
    fn grouping_unit(&mut self) -> Result<Vec<Expr>> {
        let parenthesized = self.at("(");
        Ok(match self.expression()? {
            Expr { kind: ExprKind::Call(call), .. } if parenthesized && call.name == "struct" => call.args,
            key => vec![key],
        })
    }
}
