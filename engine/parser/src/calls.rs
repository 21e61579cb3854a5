//! Function calls, the functions with a syntax of their own, and windows.

use fulmen_ast::{Call, Expr, ExprKind, Frame, FrameBound, FrameUnits, Literal, WindowSpec};
use fulmen_common::Result;

use crate::errors;
use crate::lexer::Kind;
use crate::parser::Parser;

const TIME_UNITS: &[&str] =
    &["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

fn string(text: impl Into<String>) -> Expr {
    Literal::String(text.into()).into()
}

/// Built-in functions come first among those of one name, so they need no qualifier.
pub fn without_builtin_qualifier(name: String) -> String {
    let has =
        |qualifier: &&&str| name.get(..qualifier.len()).is_some_and(|start| start.eq_ignore_ascii_case(qualifier));
    ["builtin.", "system.builtin."]
        .iter()
        .find(has)
        .map_or_else(|| name.clone(), |qualifier| name[qualifier.len()..].to_owned())
}

impl Parser<'_> {
    /// What follows a function's name.
    pub fn call(&mut self, name: String) -> Result<Expr> {
        let name = without_builtin_qualifier(name);
        let lower = name.to_ascii_lowercase();
        if matches!(lower.as_str(), "cast" | "try_cast") {
            return self.parenthesized(|parser| {
                let input = parser.expression()?.into();
                parser.expect("AS")?;
                Ok(ExprKind::Cast { input, to: parser.data_type()?, or_null: lower == "try_cast" }.into())
            });
        }
        let mut call = Call { name, ..Call::default() };
        self.parenthesized(|parser| parser.arguments(&lower, &mut call))?;
        if self.eat("WITHIN GROUP (") {
            self.expect("ORDER BY")?;
            call.order_by = self.sort_orders()?;
            self.expect(")")?;
        }
        if self.eat("FILTER ( WHERE") {
            call.filter = Some(self.expression()?.into());
            self.expect(")")?;
        }
        self.null_treatment(&mut call);
        let function = Expr::from(ExprKind::Call(call));
        if self.at("OVER") && (self.ahead(1).is("(") || self.ahead(1).is_identifier() && !self.ends_item(1)) {
            self.advance();
            return Ok(ExprKind::Window { function: function.into(), spec: self.window_spec()?.into() }.into());
        }
        Ok(function)
    }

    fn null_treatment(&mut self, call: &mut Call) {
        if let Some(treatment) = self.eat_any(&["IGNORE NULLS", "RESPECT NULLS"]) {
            call.ignore_nulls = Some(treatment == "IGNORE NULLS");
        }
    }

    fn arguments(&mut self, function: &str, call: &mut Call) -> Result<()> {
        if self.at(")") {
            return Ok(());
        }
        call.args = match function {
            _ if self.ahead(1).is("=>") => self.list(Self::argument)?,
            "extract" if self.ahead(1).is("FROM") => {
                let field = if self.peek().kind == Kind::String { self.string()? } else { self.identifier()? };
                self.expect("FROM")?;
                vec![string(field), self.expression()?]
            }
            "trim" => self.trim_arguments(&mut call.name)?,
            "substr" | "substring" => self.worded_arguments(&["FROM", "FOR"])?,
            "overlay" => self.worded_arguments(&["PLACING", "FROM", "FOR"])?,
            "position" => self.position_arguments(&mut call.name)?,
            "struct" => self.list(Self::named_expression)?,
            "timestampadd" | "dateadd" | "date_add" | "timestampdiff" | "datediff" | "date_diff" | "timediff" => {
                self.unit_arguments(function, &mut call.name)?
            }
            _ => {
                if !self.ahead(1).is_any(&[",", ")", "."]) {
                    call.distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
                }
                self.list(Self::argument)?
            }
        };
        self.null_treatment(call);
        Ok(())
    }

    pub fn argument(&mut self) -> Result<Expr> {
        self.maybe_named(Self::expression)
    }

    pub fn maybe_named(&mut self, value: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let start = self.peek();
        if !self.ahead(1).is("=>") {
            return value(self);
        }
        let name = self.identifier()?;
        self.advance();
        let value = self.nested(value)?.into();
        Ok(self.placed(start, ExprKind::Named { name, value }))
    }

    fn position_arguments(&mut self, name: &mut String) -> Result<Vec<Expr>> {
        let mut args = vec![self.nested(Self::value)?];
        if self.eat("IN") {
            "locate".clone_into(name);
            args.push(self.expression()?);
        }
        while self.eat(",") {
            args.push(self.argument()?);
        }
        Ok(args)
    }

    /// Arguments separated by commas or by these words.
    fn worded_arguments(&mut self, separators: &[&str]) -> Result<Vec<Expr>> {
        let mut args = vec![self.nested(Self::value)?];
        while self.eat(",") || separators.get(args.len() - 1).is_some_and(|separator| self.eat(separator)) {
            args.push(self.argument()?);
        }
        Ok(args)
    }

    fn trim_arguments(&mut self, name: &mut String) -> Result<Vec<Expr>> {
        let side =
            if self.ahead(1).is_any(&[",", ")"]) { None } else { self.eat_any(&["BOTH", "LEADING", "TRAILING"]) };
        match side {
            Some("LEADING") => *name = "ltrim".to_owned(),
            Some("TRAILING") => *name = "rtrim".to_owned(),
            _ => {}
        }
        if self.eat("FROM") {
            return Ok(vec![self.expression()?]);
        }
        self.worded_arguments(&["FROM"])
    }

    /// With three arguments, the first is a bare unit of time.
    fn unit_arguments(&mut self, function: &str, name: &mut String) -> Result<Vec<Expr>> {
        let start = self.peek();
        let mut args = self.expressions()?;
        if args.len() == 3 {
            if !start.is_any(TIME_UNITS) || !matches!(args[0].kind, ExprKind::Column { .. }) {
                let message = format!("The unit of {function} is one of {}, without quotes.", TIME_UNITS.join(", "));
                return Err(self.error_at(start, errors::INVALID_DATETIME_UNIT, message));
            }
            args[0] = string(start.text);
            *name = if function.ends_with("add") { "timestampadd" } else { "timestampdiff" }.to_owned();
        }
        Ok(args)
    }

    pub fn window_spec(&mut self) -> Result<WindowSpec> {
        let mut spec = WindowSpec::default();
        if !self.eat("(") {
            spec.reference = Some(self.plain_identifier()?);
            return Ok(spec);
        }
        if self.peek().is_identifier() && self.ahead(1).is(")") {
            spec.reference = Some(self.identifier()?);
        }
        if self.eat_any(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]).is_some() {
            spec.partition_by = self.expressions()?;
        }
        if self.eat_any(&["ORDER BY", "SORT BY"]).is_some() {
            spec.order_by = self.sort_orders()?;
        }
        if let Some(units) = self.eat_any(&["ROWS", "RANGE"]) {
            let units = if units == "ROWS" { FrameUnits::Rows } else { FrameUnits::Range };
            let between = self.eat("BETWEEN");
            let start = self.frame_bound()?;
            let end =
                if between { self.expect("AND").and_then(|()| self.frame_bound())? } else { FrameBound::CurrentRow };
            spec.frame = Some(Frame { units, start, end });
        }
        self.expect(")")?;
        Ok(spec)
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("UNBOUNDED PRECEDING") {
            return Ok(FrameBound::UnboundedPreceding);
        } else if self.eat("UNBOUNDED FOLLOWING") {
            return Ok(FrameBound::UnboundedFollowing);
        } else if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let (start, distance) = (self.peek(), self.expression()?);
        if matches!(distance.kind, ExprKind::Column { .. }) {
            return Err(self.error_at(start, errors::FRAME_BOUND, "A frame's bound must be constant."));
        }
        match self.eat_any(&["PRECEDING", "FOLLOWING"]) {
            Some("PRECEDING") => Ok(FrameBound::Preceding(distance)),
            Some(_) => Ok(FrameBound::Following(distance)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }
}
