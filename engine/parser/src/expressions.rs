//! Operators and predicates, by precedence.

use fulmen_ast::{Expr, ExprKind, Literal, SortOrder, Subquery};
use fulmen_common::Result;

use crate::errors;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

const PREDICATES: &[&str] = &["BETWEEN", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP"];

/// Words that end a select item or a table, and so are not taken for its alias.
const CLAUSES: &[&str] = &[
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "QUALIFY",
    "ORDER",
    "SORT",
    "CLUSTER",
    "DISTRIBUTE",
    "LIMIT",
    "OFFSET",
    "UNION",
    "EXCEPT",
    "MINUS",
    "INTERSECT",
    "LATERAL",
];

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::call("not", vec![expr]) } else { expr }
}

impl Parser<'_> {
    pub fn named_expression(&mut self) -> Result<Expr> {
        let expr = self.expression()?;
        self.with_alias(expr)
    }

    pub fn with_alias(&mut self, expr: Expr) -> Result<Expr> {
        if self.at("AS (") {
            return Err(self.unsupported("several aliases for one expression"));
        }
        if self.eat("AS") || self.at_bare_alias() { Ok(expr.alias(self.identifier()?)) } else { Ok(expr) }
    }

    pub fn at_bare_alias(&self) -> bool {
        let (word, next) = (self.peek(), self.ahead(1));
        let ends_item = next.kind == Kind::End || next.is_any(&[",", ")", ";"]);
        word.is_identifier()
            && (!word.is_any(CLAUSES) || ends_item && word.is_any(&["WINDOW", "OFFSET", "SORT", "CLUSTER"]))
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
        if self.eat_any(&["NOT", "!"]).is_some() {
            let operand = self.nested(Self::negation)?;
            return Ok(self.placed(start, Expr::call("not", vec![operand])));
        }
        let before = self.size();
        let value = self.value()?;
        let size = self.size() - before;
        let negated = self.peek().is_any(&["NOT", "!"]) && self.ahead(1).is_any(PREDICATES);
        if negated {
            self.advance();
        } else if !self.peek().is_any(PREDICATES) && !self.at("IS") {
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
                let junction = if self.advance().is("ALL") { "and" } else { "or" };
                let mut tests = Vec::new();
                for pattern in self.parenthesized(Self::expressions)? {
                    self.repeat(size)?;
                    tests.push(negate_if(negated, Expr::call(&keyword, vec![value.clone(), pattern])));
                }
                return Ok(if tests.len() == 1 { tests.remove(0) } else { Expr::call(junction, tests) });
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
                    ExprKind::Call(call) if call.name == "struct" => call.args,
                    _ => vec![value],
                };
                self.subquery(Subquery::In(values))?.into()
            }
            "in" => Expr::call(keyword, std::iter::once(value).chain(self.parenthesized(Self::expressions)?).collect()),
            _ => Expr::call("rlike", vec![value, self.nested(Self::value)?]),
        };
        Ok(negate_if(negated, predicate))
    }

    fn is_predicate(&mut self, value: Expr) -> Result<Expr> {
        let negated = self.eat_any(&["NOT", "!"]).is_some();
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
            _ if kind == Kind::Word && self.at("DIV") && !self.ahead(1).is_any(&[",", ")", "FROM", ""]) => ("div", 7),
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
                Some(".") => {
                    let key = Expr::from(Literal::String(self.identifier()?)).into();
                    ExprKind::Extract { input: expr.into(), key }
                }
                Some(_) => ExprKind::Cast { input: expr.into(), to: self.data_type()?, or_null: false },
                None if self.at(":") => return Err(self.unsupported("paths into variants")),
                None => return self.refuse(&["COLLATE"]).map(|()| expr),
            };
            self.deepen()?;
            expr = self.placed(start, kind);
        }
    }

    fn value_in_brackets(&mut self) -> Result<Expr> {
        let key = self.expression()?;
        self.expect("]")?;
        Ok(key)
    }

    pub fn sort_orders(&mut self) -> Result<Vec<SortOrder>> {
        self.list(|parser| {
            let expr = parser.expression()?;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            let nulls = parser.eat_any(&["NULLS FIRST", "NULLS LAST"]);
            Ok(SortOrder { expr, descending, nulls_first: nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST") })
        })
    }
}
