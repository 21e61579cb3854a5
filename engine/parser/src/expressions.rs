//! Operators and predicates, by precedence.

use fulmen_ast::{Expr, ExprKind, Literal, ROW, SortOrder, Subquery};
use fulmen_common::Result;
use fulmen_common::settings::BANG_EQUALS_NOT;

use crate::errors;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

const PREDICATES: &[&str] = &["BETWEEN", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP"];

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::call("not", vec![expr]) } else { expr }
}

impl Parser<'_> {
    pub fn named_expression(&mut self) -> Result<Expr> {
        let expr = self.expression()?;
        self.with_alias(expr)
    }

    pub fn with_alias(&mut self, expr: Expr) -> Result<Expr> {
        let start = self.peek();
        let announced = !self.ends_item(1) && self.eat("AS");
        if self.at("(") && self.ahead(1).is_identifier() && !self.peek().opens_query {
            let names = self.identifier_list()?;
            return Ok(self.placed(start, ExprKind::MultiAlias { input: expr.into(), names }));
        }
        if announced || self.at_bare_alias() { Ok(expr.alias(self.plain_identifier()?)) } else { Ok(expr) }
    }

    pub fn select_item(&mut self) -> Result<Expr> {
        self.select_items += 1;
        let item = self.named_expression();
        self.select_items -= 1;
        item
    }

    pub fn select_items(&mut self) -> Result<Vec<Expr>> {
        self.list(Self::select_item)
    }

    /// One expression, or several in parentheses.
    pub fn row_items(&mut self) -> Result<Vec<Expr>> {
        Ok(match self.expression()? {
            Expr { kind: ExprKind::Call(call), .. } if call.name == ROW => call.args,
            only => vec![only],
        })
    }

    /// `NOT` anywhere but before an operand.
    fn eat_not(&mut self) -> Result<bool> {
        if self.at("!") && !self.settings.flag(&BANG_EQUALS_NOT) {
            return Err(self.error_at(self.peek(), errors::BANG_NOT, "Write NOT here, in place of '!'."));
        }
        Ok(self.eat_any(&["NOT", "!"]).is_some())
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.junction("or", |parser| parser.junction("and", Self::negation)))
    }

    pub fn expressions(&mut self) -> Result<Vec<Expr>> {
        self.list(Self::expression)
    }

    fn junction(&mut self, operator: &str, operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let start = self.peek();
        let first = operand(self)?;
        if !self.at(operator) {
            return Ok(first);
        }
        self.deepen()?;
        let mut operands = vec![first];
        while self.eat(operator) {
            operands.push(self.nested(operand)?);
        }
        Ok(self.placed(start, Expr::call(operator, operands)))
    }

    fn negation(&mut self) -> Result<Expr> {
        let start = self.peek();
        if !self.ends_item(1) && self.eat_any(&["NOT", "!"]).is_some() {
            let operand = self.nested(Self::negation)?;
            return Ok(self.placed(start, Expr::call("not", vec![operand])));
        }
        let before = self.size();
        let value = self.value()?;
        let size = self.size() - before;
        let negated = self.peek().is_any(&["NOT", "!"]) && self.ahead(1).is_any(PREDICATES);
        if negated {
            self.eat_not()?;
        } else if !self.peek().is_any(PREDICATES) && !self.at("IS") || self.ends_item(1) {
            return Ok(value);
        }
        let predicate = self.predicate(value, size, negated)?;
        self.deepen()?;
        Ok(self.placed(start, predicate))
    }

    fn predicate(&mut self, value: Expr, size: usize, negated: bool) -> Result<Expr> {
        let keyword = self.advance().text.to_ascii_lowercase();
        let predicate = match keyword.as_str() {
            "is" => return self.is_predicate(value),
            "like" | "ilike" if self.peek().is_any(&["ANY", "SOME", "ALL"]) && self.ahead(1).is("(") => {
                return self.quantified_like(&keyword, value, size, negated);
            }
            "like" | "ilike" => {
                let mut args = vec![value, self.nested(Self::value)?];
                let start = self.peek();
                if let Some(escape) = self.after("ESCAPE", Self::string)? {
                    if escape.chars().count() != 1 {
                        return Err(self.error_at(start, errors::INVALID_ESCAPE, "ESCAPE takes one character."));
                    }
                    args.push(Literal::String(escape).into());
                }
                Expr::call(keyword, args)
            }
            "between" => {
                self.repeat(size)?;
                let low = self.nested(Self::value)?;
                self.expect("AND")?;
                Expr::call(keyword, vec![value, low, self.nested(Self::value)?])
            }
            "in" if self.peek().opens_query => {
                let values = match value.kind {
                    ExprKind::Call(call) if call.name == ROW || call.name.eq_ignore_ascii_case("struct") => call.args,
                    _ => vec![value],
                };
                self.subquery(Subquery::In(values))?.into()
            }
            "in" if self.at("( )") => return Err(self.error_at(self.peek(), errors::EMPTY_IN, "IN needs a value.")),
            "in" => Expr::call(keyword, std::iter::once(value).chain(self.parenthesized(Self::expressions)?).collect()),
            _ => Expr::call("rlike", vec![value, self.nested(Self::value)?]),
        };
        Ok(negate_if(negated, predicate))
    }

    fn quantified_like(&mut self, operator: &str, value: Expr, size: usize, negated: bool) -> Result<Expr> {
        let (start, all) = (self.peek(), self.advance().is("ALL"));
        let mut tests = Vec::new();
        let mut constant = true;
        for pattern in self.optional_list(Self::expression)? {
            self.repeat(size)?;
            constant &= matches!(pattern.kind, ExprKind::Literal(Literal::String(_)));
            tests.push(negate_if(negated, Expr::call(operator, vec![value.clone(), pattern])));
        }
        let test = match tests.len() {
            0 => return Err(self.error_at(start, errors::EMPTY_PATTERNS, "LIKE ANY and LIKE ALL need a pattern.")),
            1 => tests.remove(0),
            _ => Expr::call(if all { "and" } else { "or" }, tests),
        };
        if !constant {
            return Ok(test);
        }
        self.repeat(size)?;
        let shown = if operator == "ilike" { Expr::call("lower", vec![value]) } else { value };
        let name = format!("{}like{}", if negated { "not" } else { "" }, if all { "all" } else { "any" });
        Ok(ExprKind::Shown { input: test.into(), name, args: vec![shown] }.into())
    }

    fn is_predicate(&mut self, value: Expr) -> Result<Expr> {
        let negated = self.eat_not()?;
        match self.eat_any(&["NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT FROM"]) {
            Some("NULL" | "UNKNOWN") => Ok(Expr::call(if negated { "isnotnull" } else { "isnull" }, vec![value])),
            Some("DISTINCT FROM") => Ok(negate_if(!negated, Expr::call("<=>", vec![value, self.nested(Self::value)?]))),
            Some(truth) => {
                Ok(negate_if(negated, Expr::call("<=>", vec![value, Literal::Boolean(truth == "TRUE").into()])))
            }
            None => Err(self.expected("NULL, TRUE, FALSE, UNKNOWN or DISTINCT FROM")),
        }
    }

    /// An expression without predicates or logical operators.
    pub fn value(&mut self) -> Result<Expr> {
        self.binary(0)
    }

    fn binary(&mut self, above: u8) -> Result<Expr> {
        let start = self.peek();
        let mut left = self.unary()?;
        while let Some((name, precedence, tokens)) = self.binary_operator().filter(|operator| operator.1 > above) {
            for _ in 0..tokens {
                self.advance();
            }
            self.deepen()?;
            let right = self.nested(|parser| parser.binary(precedence))?;
            left = self.placed(start, Expr::call(name, vec![left, right]));
        }
        Ok(left)
    }

    /// The next operator's name, precedence and count of tokens.
    fn binary_operator(&self) -> Option<(String, u8, usize)> {
        let Token { kind, text, offset, .. } = self.peek();
        // Shifts are several tokens, because `>>` also closes two types.
        if let Some(shift) =
            [">>>", ">>", "<<"].into_iter().find(|shift| self.text.get(offset..offset + shift.len()) == Some(shift))
        {
            return Some((shift.to_owned(), 5, shift.len()));
        }
        let (name, precedence) = match text {
            "*" | "/" | "%" => (text, 7),
            "+" | "-" | "||" => (text, 6),
            "&" => (text, 4),
            "^" => (text, 3),
            "|" => (text, 2),
            "=" | "==" | "<=>" | "<>" | "!=" | "<" | "<=" | ">" | ">=" => (text, 1),
            "!<" => (">=", 1),
            "!>" => ("<=", 1),
            _ if kind == Kind::Word && self.at("DIV") && !self.ends_item(1) => ("div", 7),
            _ => return None,
        };
        Some((name.to_owned(), precedence, 1))
    }

    fn unary(&mut self) -> Result<Expr> {
        let start = self.peek();
        if !start.is_any(&["-", "+", "~"]) || start.is("-") && self.ahead(1).kind == Kind::Number {
            return self.postfixed();
        }
        self.advance();
        let operand = self.nested(Self::unary)?;
        Ok(self.placed(start, Expr::call(start.text, vec![operand])))
    }

    fn postfixed(&mut self) -> Result<Expr> {
        let start = self.peek();
        let mut expr = self.primary()?;
        loop {
            let kind = match self.eat_any(&["[", ".", "::"]) {
                Some("[") => {
                    let key = self.value_in_brackets()?.into();
                    ExprKind::Extract { input: expr.into(), key }
                }
                Some(".") if let ExprKind::Column { name, .. } = &expr.kind => {
                    ExprKind::Column { name: [name.clone(), vec![self.identifier()?]].concat(), plan_id: None }
                }
                Some(".") => {
                    let key = Expr::from(Literal::String(self.identifier()?)).into();
                    ExprKind::Extract { input: expr.into(), key }
                }
                Some(_) => ExprKind::Cast { input: expr.into(), to: self.data_type()?, or_null: false },
                None if self.at(":") && (self.ahead(1).is_identifier() || self.ahead(1).is("[")) => {
                    self.variant_path(expr)?.kind
                }
                None if !self.ends_item(1) && self.eat("COLLATE") => {
                    Expr::call("collate", vec![expr, Literal::String(self.name()?.join(".")).into()]).kind
                }
                None => return Ok(expr),
            };
            self.deepen()?;
            expr = self.placed(start, kind);
        }
    }

    /// `input:a.b[0]`, which is named after its last field.
    fn variant_path(&mut self, input: Expr) -> Result<Expr> {
        let (mut path, mut last) = ("$".to_owned(), None);
        self.advance();
        loop {
            if self.eat("[") {
                if self.peek().kind == Kind::String && !self.at_marker() {
                    let quoted = self.advance().text;
                    path += &format!("[{quoted}]");
                    last = Some(crate::literals::unquote(quoted));
                } else {
                    path += &format!("[{}]", self.unsigned()?);
                }
                self.expect("]")?;
            } else if path.len() == 1 || self.eat(".") {
                let field = self.identifier()?;
                path += &format!(".{field}");
                last = field.rsplit('.').next().map(str::to_owned);
            } else {
                let value = Expr::call(":", vec![input, Literal::String(path).into()]);
                return Ok(last.into_iter().fold(value, Expr::alias));
            }
        }
    }

    fn value_in_brackets(&mut self) -> Result<Expr> {
        let key = self.expression()?;
        self.expect("]")?;
        Ok(key)
    }

    pub fn sort_orders(&mut self) -> Result<Vec<SortOrder>> {
        self.list(Self::sort_order)
    }

    pub fn sort_order(&mut self) -> Result<SortOrder> {
        let expr = self.expression()?;
        let descending = self.eat_any(&["ASC", "DESC"]) == Some("DESC");
        let nulls = self.eat_any(&["NULLS FIRST", "NULLS LAST"]);
        Ok(SortOrder { expr, descending, nulls_first: nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST") })
    }
}
