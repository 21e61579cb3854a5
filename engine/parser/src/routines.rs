//! Session variables, `EXECUTE IMMEDIATE` and SQL functions.

use fulmen_ast::{
    Declaration, Expr, ExprKind, FunctionBody, Relation, RelationKind, RoutineStatement, SqlFunction, Subquery,
};
use fulmen_common::ErrorKind::{Analysis, Parse};
use fulmen_common::{Condition, Result};

use crate::errors::{INVALID_SET_SYNTAX, NOT_ALLOWED};
use crate::lexer::{Token, starts_query};
use crate::parser::Parser;

const UNTYPED_VARIABLE: Condition =
    Condition::new("INVALID_SQL_SYNTAX.VARIABLE_TYPE_OR_DEFAULT_REQUIRED", "42000", Parse);
const REPLACE_IF_ABSENT: Condition =
    Condition::new("INVALID_SQL_SYNTAX.CREATE_ROUTINE_WITH_IF_NOT_EXISTS_AND_REPLACE", "42000", Parse);
const TEMPORARY_IF_ABSENT: Condition =
    Condition::new("INVALID_SQL_SYNTAX.CREATE_TEMP_FUNC_WITH_IF_NOT_EXISTS", "42000", Parse);
const GENERATED_PARAMETER: Condition =
    Condition::new("INVALID_SQL_SYNTAX.CREATE_FUNC_WITH_GENERATED_COLUMNS_AS_PARAMETERS", "42000", Parse);
const CONSTRAINED_PARAMETER: Condition =
    Condition::new("INVALID_SQL_SYNTAX.CREATE_FUNC_WITH_COLUMN_CONSTRAINTS", "42000", Parse);
const NOT_NULL_PARAMETER: Condition =
    Condition::new("USER_DEFINED_FUNCTIONS.NOT_NULL_ON_FUNCTION_PARAMETERS", "42601", Analysis);
const BODY_NOT_A_QUERY: Condition =
    Condition::new("USER_DEFINED_FUNCTIONS.SQL_TABLE_UDF_BODY_MUST_BE_A_QUERY", "42601", Analysis);
const DUPLICATE_CLAUSES: Condition = Condition::new("DUPLICATE_CLAUSES", "42614", Parse);

const TEMPORARY: &[&str] = &["TEMPORARY", "TEMP"];
const VARIABLE: &[&str] = &["VARIABLE", "VAR"];

impl Parser<'_> {
    /// `None`, with nothing read, for any other kind of statement.
    pub fn routine_statement(&mut self) -> Result<Option<RoutineStatement>> {
        let modifiers = if self.at("CREATE OR REPLACE") { 3 } else { 1 };
        let temporary = self.ahead(modifiers).is_any(TEMPORARY);
        let object = self.ahead(modifiers + usize::from(temporary));
        let is_setting = self.ahead(2).is_any(&["=", ".", ":", ";", ""]);
        Ok(Some(match self.peek().text.to_ascii_uppercase().as_str() {
            "DECLARE" => self.declare()?,
            "SET" if self.ahead(1).is_any(VARIABLE) && !is_setting => self.assign()?,
            "EXECUTE" => self.execute_immediate()?,
            "CREATE" if object.is("FUNCTION") => self.create_function()?,
            "DROP" if object.is("FUNCTION") || temporary && object.is_any(VARIABLE) => {
                self.advance();
                self.eat_any(TEMPORARY);
                self.advance();
                let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
                match object.is("FUNCTION") {
                    true => RoutineStatement::DropFunction { name, if_exists, temporary },
                    false => RoutineStatement::DropVariable { name, if_exists },
                }
            }
            _ => return Ok(None),
        }))
    }

    fn declare(&mut self) -> Result<RoutineStatement> {
        let start = self.advance();
        let or_replace = self.eat("OR REPLACE");
        if self.ahead(1).is_identifier() && !self.ahead(1).is("DEFAULT") && !self.ahead(2).is_any(&["", ";"])
            || self.at("VARIABLE")
        {
            self.eat_any(VARIABLE);
        }
        let names = self.list(Self::name)?;
        if self.at("CURSOR") {
            return Err(self.unsupported("cursors"));
        }
        let has_type = !self.peek().is_any(&["DEFAULT", "=", ";", ""]);
        let data_type = has_type.then(|| self.data_type()).transpose()?;
        let default = self.eat_any(&["DEFAULT", "="]).map(|_| self.expression()).transpose()?;
        if data_type.is_none() && default.is_none() {
            return Err(self.error_at(start, UNTYPED_VARIABLE, "A variable needs a type or a default."));
        }
        Ok(RoutineStatement::Declare { names, or_replace, data_type, default })
    }

    fn assign(&mut self) -> Result<RoutineStatement> {
        let start = self.advance();
        self.advance();
        if self.at("( )") {
            return Err(self.error_at(start, INVALID_SET_SYNTAX, "SET VAR needs at least one variable."));
        } else if self.at("(") {
            let names = self.parenthesized(|parser| parser.list(Self::name))?;
            self.expect("=")?;
            return Ok(RoutineStatement::Assign { names, query: self.parenthesized(Self::query)? });
        }
        let pairs = self.list(|parser| Ok((parser.name()?, parser.expect("=").and_then(|()| parser.expression())?)))?;
        let (names, values) = pairs.into_iter().unzip();
        Ok(RoutineStatement::Assign { names, query: Relation::from(RelationKind::OneRow).select(values) })
    }

    fn execute_immediate(&mut self) -> Result<RoutineStatement> {
        self.expect("EXECUTE IMMEDIATE")?;
        let text = self.expression()?;
        let into = self.after("INTO", |parser| parser.list(Self::name))?.unwrap_or_default();
        let using = self.after("USING", |parser| {
            match parser.at("(") && !parser.peek().opens_query && parser.closes_statement() {
                true => parser.parenthesized(|parser| parser.list(Self::named_expression)),
                false => parser.list(Self::named_expression),
            }
        })?;
        Ok(RoutineStatement::Execute { text, into, using: using.unwrap_or_default() })
    }

    /// Whether the parenthesis that comes next closes at the end of the statement.
    fn closes_statement(&self) -> bool {
        let mut open = 0;
        let closing = (0..).find(|&distance| {
            let token = self.ahead(distance);
            open += i32::from(token.is("(")) - i32::from(token.is(")"));
            open == 0 || token.is("")
        });
        closing.is_some_and(|distance| self.ahead(distance + 1).is_any(&["", ";"]))
    }

    fn create_function(&mut self) -> Result<RoutineStatement> {
        let start = self.advance();
        let (or_replace, temporary) = (self.eat("OR REPLACE"), self.eat_any(TEMPORARY).is_some());
        self.advance();
        let if_not_exists = self.eat("IF NOT EXISTS");
        if if_not_exists && or_replace {
            return Err(self.error_at(start, REPLACE_IF_ABSENT, "IF NOT EXISTS does not go with OR REPLACE."));
        } else if if_not_exists && temporary {
            return Err(self.error_at(start, TEMPORARY_IF_ABSENT, "IF NOT EXISTS does not go with TEMPORARY."));
        }
        let name = self.name()?;
        if self.at("AS") {
            return Err(self.unsupported("functions that are Java classes; write the function in SQL or Python"));
        }
        let function = self.sql_function()?.into();
        Ok(RoutineStatement::CreateFunction { name, or_replace, if_not_exists, temporary, function })
    }

    /// What follows a function's name.
    pub fn sql_function(&mut self) -> Result<SqlFunction> {
        let start = self.peek();
        let parameters = self.optional_list(|parser| parser.declaration(true))?;
        let (mut returns, mut columns) = (None, None);
        if self.eat("RETURNS TABLE") {
            let declared =
                self.at("(").then(|| self.parenthesized(|parser| parser.list(|parser| parser.declaration(false))));
            columns = Some(declared.transpose()?.unwrap_or_default());
        } else if !self.at("RETURNS NULL") {
            returns = self.after("RETURNS", Self::data_type)?;
        }
        let (mut comment, mut deterministic, mut reads_data, mut language) = (None, None, None, None);
        while !self.eat("RETURN") {
            let clause = self.peek();
            let repeated = if self.eat("COMMENT") {
                comment.replace(self.string()?).is_some()
            } else if let Some(words) = self.eat_any(&["DETERMINISTIC", "NOT DETERMINISTIC"]) {
                deterministic.replace(words == "DETERMINISTIC").is_some()
            } else if let Some(words) = self.eat_any(&["READS SQL DATA", "CONTAINS SQL"]) {
                reads_data.replace(words == "READS SQL DATA").is_some()
            } else if self.eat("LANGUAGE SQL") {
                language.replace(()).is_some()
            } else if self.eat_any(&["CALLED ON NULL INPUT", "SQL SECURITY DEFINER"]).is_some() {
                false
            } else if clause.is_any(&["LANGUAGE", "SPECIFIC", "NO", "MODIFIES", "RETURNS", "SQL"]) {
                return Err(self.error_at(clause, NOT_ALLOWED, "A SQL function cannot have this clause."));
            } else {
                return Err(self.expected("RETURN"));
            };
            if repeated {
                return Err(self.error_at(clause, DUPLICATE_CLAUSES, "The function has this clause twice."));
            }
        }
        let first = self.peek();
        let is_query =
            starts_query(&first, &self.ahead(1)) || first.opens_query && (columns.is_some() || self.closes_statement());
        let body = match columns {
            Some(columns) if is_query => FunctionBody::Table { columns, query: self.query()? },
            Some(_) => return Err(self.error_at(first, BODY_NOT_A_QUERY, "A table function returns a query.")),
            None if is_query => FunctionBody::Scalar { returns, value: only_value(self.query()?) },
            None => FunctionBody::Scalar { returns, value: self.expression()? },
        };
        let (text, body_text) = (self.text_since(start), self.text_since(first));
        Ok(SqlFunction { text, parameters, body, body_text, comment, deterministic, reads_data })
    }

    fn text_since(&self, start: Token<'_>) -> String {
        self.text.get(start.offset..self.previous().end()).unwrap_or_default().to_owned()
    }

    fn declaration(&mut self, is_parameter: bool) -> Result<Declaration> {
        let (name, data_type) = (self.plain_identifier()?, self.data_type()?);
        let (mut default, mut comment) = (None, None);
        loop {
            let option = self.peek();
            if comment.is_none() && self.eat("COMMENT") {
                comment = Some(self.string()?);
            } else if is_parameter && default.is_none() && self.eat("DEFAULT") {
                let start = self.peek();
                default = Some((self.expression()?, self.text_since(start)));
            } else if self.at("NOT NULL") {
                return Err(self.error_at(option, NOT_NULL_PARAMETER, "Parameters and results cannot be NOT NULL."));
            } else if is_parameter && option.is("GENERATED") {
                return Err(self.error_at(option, GENERATED_PARAMETER, "A parameter cannot be generated."));
            } else if is_parameter && option.is_any(&["UNIQUE", "CHECK", "PRIMARY", "REFERENCES", "CONSTRAINT"]) {
                return Err(self.error_at(option, CONSTRAINED_PARAMETER, "A parameter cannot have a constraint."));
            } else {
                return Ok(Declaration { name, data_type, default, comment });
            }
        }
    }
}

/// The value of a query, which needs no subquery if it is only `SELECT value`.
fn only_value(query: Relation) -> Expr {
    if let RelationKind::Select(select) = &query.kind
        && let (RelationKind::OneRow, [item], None, None) =
            (&select.input.kind, &*select.items, &select.grouping, &select.having)
        && select.qualify.is_none()
    {
        return item.clone();
    }
    ExprKind::Subquery { kind: Subquery::Scalar, query: query.into() }.into()
}
