//! Queries: set operations, `SELECT` and its clauses.

use std::collections::HashMap;

use fulmen_ast::{Expr, ExprKind, Grouping, GroupingElement, Relation, RelationKind, Select, SetOperator, WindowSpec};
use fulmen_common::settings::{HAVING_AS_WHERE, LEGACY_SET_PRECEDENCE};
use fulmen_common::{DataType, Result};

use crate::errors;
use crate::parser::Parser;

impl Parser<'_> {
    pub fn query(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            let with = parser.with_clause()?;
            let terms = parser.nested(Self::query_terms)?;
            let body = parser.organized(terms)?;
            Ok(match with {
                Some(with) => with.around(body),
                None => body,
            })
        })
    }

    /// Set operations and pipe operators apply from the left, except that `INTERSECT` binds more tightly.
    fn query_terms(&mut self) -> Result<Relation> {
        let mut left = self.query_primary()?;
        loop {
            left = if self.eat("|>") {
                self.deepen()?;
                self.pipe_operator(left)?
            } else if !self.at_set_operator() {
                return Ok(left);
            } else if self.at("INTERSECT") || self.settings.flag(&LEGACY_SET_PRECEDENCE) {
                self.set_operation(left, Self::query_primary)?
            } else {
                self.set_operation(left, Self::intersections)?
            };
        }
    }

    fn intersections(&mut self) -> Result<Relation> {
        let mut left = self.query_primary()?;
        while self.at("INTERSECT") {
            left = self.set_operation(left, Self::query_primary)?;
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
            self.selects_after_from()
        } else if self.eat("TABLE") {
            self.table_name()
        } else if self.at("VALUES") {
            self.values()
        } else if self.at("(") {
            self.parenthesized(Self::query)
        } else if self.at("MAP") || self.at("REDUCE") {
            Err(self.unsupported("TRANSFORM, MAP and REDUCE"))
        } else {
            Err(self.expected("a query"))
        }
    }

    /// `FROM t SELECT .. SELECT ..` is the union of its `SELECT`s.
    fn selects_after_from(&mut self) -> Result<Relation> {
        let before = self.size();
        let from = self.table_list()?;
        let size = self.size() - before;
        let mut inputs = Vec::new();
        while self.at("SELECT") {
            self.repeat(size)?;
            let select = self.select(Some(from.clone()))?;
            inputs.push(self.organized(select)?);
        }
        if inputs.len() < 2 {
            return Ok(inputs.pop().unwrap_or(from));
        }
        let operator = SetOperator::Union;
        Ok(RelationKind::SetOperation { operator, all: true, by_name: false, allow_missing: false, inputs }.into())
    }

    pub fn select(&mut self, from: Option<Relation>) -> Result<Relation> {
        self.select_with(|parser, select| {
            let from = match from {
                Some(from) => from,
                None => parser.after("FROM", Self::table_list)?.unwrap_or_else(|| RelationKind::OneRow.into()),
            };
            let from = parser.lateral_views(from)?;
            let condition = parser.after("WHERE", Self::expression)?;
            select.input = condition.into_iter().fold(from, Relation::filter);
            select.grouping = parser.after("GROUP BY", Self::grouping)?;
            select.having = parser.after("HAVING", Self::expression)?;
            select.windows = parser.window_clause()?;
            select.qualify = parser.after("QUALIFY", Self::expression)?;
            Ok(())
        })
    }

    pub fn pipe_select(&mut self, input: Relation) -> Result<Relation> {
        self.select_with(|parser, select| {
            select.input = input;
            select.grouping = parser.after("GROUP BY", Self::grouping)?;
            select.windows = parser.window_clause()?;
            Ok(())
        })
    }

    /// Reads the select list, and lets `clauses` read the rest.
    fn select_with(&mut self, clauses: impl FnOnce(&mut Self, &mut Select) -> Result<()>) -> Result<Relation> {
        let start = self.advance();
        let hints = self.hints()?;
        let quantified = !self.ends_item(1) && !self.ahead(1).is_any(&["AS", "."]);
        let distinct = quantified && self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let transforms = self.at("TRANSFORM (");
        let items = self.select_items();
        if transforms && (self.previous().is_any(&["USING", "ROW"]) || self.peek().is_any(&["USING", "DISTINCT"])) {
            return Err(self.unsupported("TRANSFORM"));
        }
        let input = RelationKind::OneRow.into();
        let mut select =
            Select { input, items: items?, grouping: None, having: None, qualify: None, windows: Vec::new() };
        clauses(self, &mut select)?;
        let legacy_filter =
            select.having.take_if(|_| select.grouping.is_none() && self.settings.flag(&HAVING_AS_WHERE));
        let mut query = self.placed_relation(start, RelationKind::Select(select.into()));
        if let Some(condition) = legacy_filter {
            let condition = ExprKind::Cast { input: condition.into(), to: DataType::Boolean, or_null: false };
            query = query.filter(condition.into());
        }
        if distinct {
            query = RelationKind::Distinct { input: query.into(), on: Vec::new() }.into();
        }
        Ok(hints.into_iter().rfold(query, |query, (name, parameters)| query.hint(name, parameters)))
    }

    /// The definitions of the `WINDOW` clause, if one comes next.
    pub fn window_clause(&mut self) -> Result<Vec<(String, WindowSpec)>> {
        let start = self.peek();
        if !self.eat("WINDOW") {
            return Ok(Vec::new());
        }
        let windows = self.list(|parser| {
            let name = parser.plain_identifier()?;
            parser.expect("AS")?;
            Ok((name, parser.window_spec()?))
        })?;
        let mut defined = HashMap::new();
        if let Some((name, _)) = windows.iter().find(|(name, spec)| defined.insert(name, spec).is_some()) {
            return Err(self.error_at(start, errors::REPEATED_WINDOW, format!("WINDOW defines `{name}` twice.")));
        }
        for name in windows.iter().filter_map(|(_, spec)| spec.reference.as_ref()) {
            let condition = match defined.get(name) {
                Some(WindowSpec { reference: None, .. }) => continue,
                Some(_) => errors::INVALID_WINDOW_REFERENCE,
                None => errors::UNRESOLVED_WINDOW,
            };
            return Err(self.error_at(start, condition, format!("WINDOW does not spell out a window `{name}`.")));
        }
        Ok(windows)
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
            None if in_sets => return Ok(GroupingElement::Set(self.row_items()?)),
            None => return Ok(GroupingElement::Key(self.expression()?)),
        };
        self.expect(")")?;
        Ok(element)
    }

    fn grouping_unit(&mut self) -> Result<Vec<Expr>> {
        if self.at("( )") {
            return Err(self.error_at(self.peek(), errors::NOT_ALLOWED, "ROLLUP and CUBE take no empty set."));
        }
        self.row_items()
    }
}
