//! The operands of operators.

use fulmen_ast::{Expr, ExprKind, Literal, Name, ROW, Star, Subquery};
use fulmen_common::Result;
use fulmen_common::settings::REGEX_COLUMNS;

use crate::lexer::Kind;
use crate::parser::Parser;

/// Where keywords are reserved, these call functions although they lack parentheses.
const NILADIC: &[&str] = &["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER", "SESSION_USER", "USER"];

impl Parser<'_> {
    pub fn primary(&mut self) -> Result<Expr> {
        let start = self.peek();
        let expr = match start.kind {
            Kind::Number => self.number()?.into(),
            Kind::String => Literal::String(self.string()?).into(),
            Kind::Word | Kind::Backquoted => self.worded()?,
            _ if start.is("-") => self.number()?.into(),
            _ if start.opens_query => self.subquery(Subquery::Scalar)?.into(),
            _ if start.is("(") && self.at_lambda_parameters() => {
                let parameters = self.identifier_list()?;
                self.lambda(parameters)?
            }
            _ if start.is("(") => {
                self.advance();
                let first = self.expression()?;
                if self.eat(")") {
                    return Ok(first);
                }
                let mut items = vec![self.with_alias(first)?];
                self.expect(",")?;
                items.extend(self.list(Self::named_expression)?);
                self.expect(")")?;
                Expr::call(ROW, items)
            }
            _ if self.eat("*") => self.star(Vec::new())?,
            _ if self.at_marker() => self.marker()?.clone(),
            _ => return Err(self.expected("an expression")),
        };
        Ok(self.placed(start, expr))
    }

    /// A primary that starts with a keyword or a name.
    fn worded(&mut self) -> Result<Expr> {
        let (word, next) = (self.peek(), self.ahead(1));
        let stands_alone = self.ends_item(1) || next.is_any(&[".", "AS", "=", "<", ">", "<=", ">=", "<>", "!=", "IS"]);
        if let Some(keyword) = self.eat_any(&["NULL", "TRUE", "FALSE"]) {
            return Ok(if keyword == "NULL" { Literal::Null } else { Literal::Boolean(keyword == "TRUE") }.into());
        } else if word.is("CASE") && !stands_alone {
            return self.case();
        } else if self.at_interval() {
            return Ok(self.interval()?.into());
        } else if word.is("EXISTS") && next.opens_query {
            self.advance();
            return Ok(self.subquery(Subquery::Exists)?.into());
        } else if word.is_any(&["SELECT", "FROM", "WHERE", "WHEN", "THEN", "ELSE", "AND", "OR"])
            && !stands_alone
            && !next.is("(")
        {
            return Err(self.expected("an expression"));
        } else if word.kind == Kind::Word && next.kind == Kind::String {
            return Ok(self.typed_literal()?.into());
        }
        if self.is_reserved(word) && (word.is_any(NILADIC) || word.is_any(&["CAST", "LEFT", "RIGHT", "FILTER"])) {
            let name = self.advance().text.to_owned();
            return if word.is_any(NILADIC) && !self.at("(") {
                Ok(Expr::call(name, Vec::new()))
            } else {
                self.call(name)
            };
        }
        let mut name = self.name()?;
        if self.at("(") {
            self.call(name.join("."))
        } else if self.eat(". *") {
            self.star(name)
        } else if self.at("->") && name.len() == 1 {
            self.lambda(name)
        } else if self.is_pattern(&name) {
            Ok(ExprKind::Star(Star { pattern: name.pop(), qualifier: name, ..Star::default() }).into())
        } else {
            Ok(ExprKind::Column { name, plan_id: None }.into())
        }
    }

    /// Whether the name that was just read ends in a regular expression.
    fn is_pattern(&self, name: &[String]) -> bool {
        self.select_items > 0
            && self.previous().kind == Kind::Backquoted
            && self.settings.flag(&REGEX_COLUMNS)
            && name.last().is_some_and(|last| last.chars().any(|c| !c.is_alphanumeric() && c != '_'))
    }

    pub fn subquery(&mut self, kind: Subquery) -> Result<ExprKind> {
        let (start, query) = (self.peek(), self.parenthesized(Self::query)?);
        Ok(ExprKind::Subquery { kind, query: self.placed_relation(start, query).into() })
    }

    fn star(&mut self, qualifier: Name) -> Result<Expr> {
        let mut except = Vec::new();
        if self.at("EXCEPT (") && !self.ahead(1).opens_query {
            self.advance();
            except = self.parenthesized(|parser| parser.list(Self::name))?;
        }
        Ok(ExprKind::Star(Star { qualifier, except, ..Star::default() }).into())
    }

    fn at_lambda_parameters(&self) -> bool {
        let mut distance = 1;
        while self.ahead(distance).is_identifier() && self.ahead(distance + 1).is(",") {
            distance += 2;
        }
        self.ahead(distance + 1).is(")") && self.ahead(distance + 2).is("->")
    }

    fn lambda(&mut self, parameters: Vec<String>) -> Result<Expr> {
        self.expect("->")?;
        Ok(ExprKind::Lambda { parameters, body: self.expression()?.into() }.into())
    }

    fn case(&mut self) -> Result<Expr> {
        self.expect("CASE")?;
        let before = self.size();
        let subject = if self.at("WHEN") { None } else { Some(self.nested(Self::expression)?) };
        let size = self.size() - before;
        let mut args = Vec::new();
        while args.is_empty() || self.at("WHEN") {
            self.expect("WHEN")?;
            let when = self.expression()?;
            self.repeat(size)?;
            args.push(match &subject {
                Some(subject) => Expr::call("=", vec![subject.clone(), when]),
                None => when,
            });
            self.expect("THEN")?;
            args.push(self.expression()?);
        }
        args.extend(self.after("ELSE", Self::expression)?);
        self.expect("END")?;
        Ok(Expr::call("when", args))
    }
}
