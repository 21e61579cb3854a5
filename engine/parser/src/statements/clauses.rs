//! The clauses that several statements have.

use std::collections::HashSet;

use fulmen_ast::{ColumnDefinition, Expr, ExprKind, Name, PartitionSpec, Properties, ViewQuery};
use fulmen_common::{Condition, Error, Field, Result};

use super::errors;
use crate::errors::NOT_ALLOWED;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

/// The clauses of one statement, which come in any order but only once each.
#[derive(Default)]
pub(super) struct Seen(HashSet<&'static str>);

impl Parser<'_> {
    pub(super) fn next_clause(&mut self, phrases: &[&'static str], seen: &mut Seen) -> Result<Option<&'static str>> {
        let start = self.peek();
        match self.eat_any(phrases) {
            Some(phrase) if !seen.0.insert(phrase) => {
                Err(self.error_at(start, errors::DUPLICATE_CLAUSES, format!("{phrase} is given twice.")))
            }
            phrase => Ok(phrase),
        }
    }

    pub(super) fn not_allowed(&self, message: impl Into<String>) -> Error {
        self.error_at(self.previous(), NOT_ALLOWED, message)
    }

    pub(super) fn object_name(&mut self) -> Result<Name> {
        let name = self.name()?;
        self.refuse_hyphen().map(|()| name)
    }

    /// The text of what `rule` reads.
    pub(super) fn with_text<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.peek().offset;
        let result = rule(self)?;
        Ok((result, self.text.get(start..self.previous().end()).unwrap_or_default().to_owned()))
    }

    pub(super) fn view_query(&mut self) -> Result<ViewQuery> {
        self.with_text(Self::query).map(|(relation, text)| ViewQuery { relation, text })
    }

    pub(super) fn default_expression(&mut self) -> Result<String> {
        self.with_text(Self::expression).map(|(_, text)| text)
    }

    pub(super) fn string_or_null(&mut self) -> Result<Option<String>> {
        if self.eat("NULL") { Ok(None) } else { self.string().map(Some) }
    }

    pub(super) fn property_key(&mut self) -> Result<String> {
        if self.peek().kind == Kind::String { self.one_string() } else { Ok(self.name()?.join(".")) }
    }

    pub(super) fn property_keys(&mut self) -> Result<Vec<String>> {
        self.parenthesized(|parser| parser.list(Self::property_key))
    }

    pub(super) fn properties(&mut self) -> Result<Properties> {
        let mut properties = Properties::new();
        self.expect("(")?;
        self.list(|parser| {
            let (start, key) = (parser.peek(), parser.property_key()?);
            parser.eat("=");
            let value = parser.property_value(&key)?;
            match properties.insert(key, value) {
                None => Ok(()),
                Some(_) => Err(parser.error_at(start, errors::DUPLICATE_KEY, "This key is given twice.")),
            }
        })?;
        self.expect(")").map(|()| properties)
    }

    fn property_value(&mut self, key: &str) -> Result<String> {
        let sign = if self.eat("-") { "-" } else { "" };
        match self.peek() {
            token if token.kind == Kind::Number => Ok(format!("{sign}{}", self.advance().text)),
            _ if !sign.is_empty() => Err(self.expected("a number")),
            token if token.is_any(&["TRUE", "FALSE"]) => Ok(self.advance().text.to_lowercase()),
            token if token.is_any(&[",", ")"]) => Err(self.not_allowed(format!("The key `{key}` needs a value."))),
            _ => {
                let mut value = self.string()?;
                while self.eat("||") {
                    value += &self.string()?;
                }
                Ok(value)
            }
        }
    }

    pub(super) fn table_properties(&mut self) -> Result<Properties> {
        let reserved = ["external", "is_managed_location", "location", "owner", "provider"];
        self.unreserved_properties(&reserved, errors::RESERVED_TABLE_PROPERTY)
    }

    pub(super) fn unreserved_properties(&mut self, reserved: &[&str], condition: Condition) -> Result<Properties> {
        let (start, properties) = (self.peek(), self.properties()?);
        match reserved.iter().find(|key| properties.contains_key(**key)) {
            Some(key) => Err(self.error_at(start, condition, format!("The property `{key}` is reserved."))),
            None => Ok(properties),
        }
    }

    /// `PARTITION (..)`, if it comes next. Some columns may lack values.
    pub(super) fn open_partition_spec(&mut self) -> Result<PartitionSpec> {
        if !self.eat("PARTITION") {
            return Ok(Vec::new());
        }
        let mut seen = HashSet::new();
        self.parenthesized(|parser| {
            parser.list(|parser| {
                let (start, column) = (parser.peek(), parser.plain_identifier()?);
                if !seen.insert(column.to_lowercase()) {
                    return Err(parser.error_at(start, errors::DUPLICATE_KEY, "This column is given twice."));
                }
                Ok((column, parser.after("=", Self::partition_value)?))
            })
        })
    }

    fn partition_value(&mut self) -> Result<Expr> {
        let start = self.peek();
        if self.at("DEFAULT") {
            return Err(self.error_at(start, errors::PARTITION_DEFAULT, "A partition's value cannot be DEFAULT."));
        }
        match self.value()? {
            literal @ Expr { kind: ExprKind::Literal(_), .. } => Ok(literal),
            _ => Err(self.error_at(start, crate::errors::SYNTAX, "A partition's value must be a literal.")),
        }
    }

    /// `PARTITION (..)`, if it comes next.
    pub(super) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let (start, spec) = (self.peek(), self.open_partition_spec()?);
        match spec.iter().find(|(_, value)| value.is_none()) {
            Some((column, _)) => {
                Err(self.error_at(start, errors::EMPTY_PARTITION_VALUE, format!("`{column}` needs a value.")))
            }
            None => Ok(spec),
        }
    }

    pub(super) fn required_partition_spec(&mut self) -> Result<PartitionSpec> {
        if self.at("PARTITION") { self.partition_spec() } else { Err(self.expected("'PARTITION'")) }
    }

    pub(super) fn at_constraint(&self) -> bool {
        ["PRIMARY KEY", "FOREIGN KEY", "CHECK (", "UNIQUE ("].iter().any(|phrase| self.at(phrase))
            || self.at("CONSTRAINT") && self.ahead(2).is_any(&["PRIMARY", "FOREIGN", "CHECK", "UNIQUE"])
    }

    pub(super) fn table_operation(&self, token: Token<'_>, what: &str) -> Error {
        self.error_at(token, errors::TABLE_OPERATION, format!("A table of files does not support {what}."))
    }

    /// What follows a column's name.
    pub(super) fn column_definition(&mut self, name: String) -> Result<ColumnDefinition> {
        let (data_type, text) = self.with_text(Self::data_type)?;
        let mut column = ColumnDefinition::from(Field::new(name, data_type, true));
        let text: String = text.to_ascii_uppercase().split_whitespace().collect();
        column.binary_collated = text.contains("UTF8_BINARY");
        // A collated type has no length, so the column would go unchecked.
        if text.contains(")COLLATE") && column.field.data_type.has_collations() {
            return Err(self.unsupported("a CHAR or VARCHAR column with a collation"));
        }
        loop {
            let start = self.peek();
            if self.at_constraint() || start.is_any(&["GENERATED", "UNIQUE", "REFERENCES"]) {
                return Err(self.table_operation(start, "generated columns or constraints"));
            }
            let repeated = match self.eat_any(&["NOT NULL", "DEFAULT", "COMMENT"]) {
                Some("NOT NULL") => !std::mem::replace(&mut column.field.nullable, false),
                Some("DEFAULT") => column.default.replace(self.default_expression()?).is_some(),
                Some(_) => column.comment.replace(self.string()?).is_some(),
                None => return Ok(column),
            };
            if repeated {
                return Err(self.error_at(start, errors::DUPLICATE_DESCRIPTOR, "The column has this clause twice."));
            }
        }
    }

    /// Passes over the rest of a statement that fails whatever it says.
    pub(super) fn skip_rest(&mut self) {
        while !self.at_end() && !self.at(";") {
            self.advance();
        }
    }
}
