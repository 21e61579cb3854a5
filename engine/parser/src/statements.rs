//! Statements other than queries.

use fulmen_ast::{CreateView, ExplainMode, Read, Statement, ViewSource};
use fulmen_common::Result;

use crate::errors;
use crate::lexer::{Kind, starts_query};
use crate::parser::Parser;

/// The first words of Spark's other statements.
const VERBS: &[&str] = &[
    "ADD", "ALTER", "ANALYZE", "BEGIN", "CACHE", "CALL", "CLEAR", "COMMENT", "CREATE", "DECLARE", "DELETE", "DESC",
    "DESCRIBE", "DROP", "EXECUTE", "INSERT", "LIST", "LOAD", "MERGE", "MSCK", "REFRESH", "REPAIR", "REPLACE", "SET",
    "SHOW", "TRUNCATE", "UNCACHE", "UPDATE", "USE",
];

/// The words that, after a verb, complete a statement's name.
const NOUNS: &[&str] = &[
    "CACHE",
    "CATALOG",
    "CATALOGS",
    "COLUMNS",
    "CREATE",
    "DATABASE",
    "DATABASES",
    "EXTERNAL",
    "FUNCTION",
    "FUNCTIONS",
    "IMMEDIATE",
    "INTO",
    "NAMESPACE",
    "NAMESPACES",
    "OR",
    "OVERWRITE",
    "PARTITIONS",
    "REPLACE",
    "SCHEMA",
    "SCHEMAS",
    "TABLE",
    "TBLPROPERTIES",
    "TEMP",
    "TEMPORARY",
    "VAR",
    "VARIABLE",
    "VIEW",
];

impl Parser<'_> {
    pub fn whole_statement(&mut self) -> Result<Statement> {
        let statement = self.statement()?;
        while self.eat(";") {}
        Ok(statement)
    }

    fn statement(&mut self) -> Result<Statement> {
        let is_view = |prefix| {
            ["TEMP", "TEMPORARY", "GLOBAL TEMP", "GLOBAL TEMPORARY"]
                .iter()
                .any(|scope| self.at(&format!("{prefix} {scope} VIEW")))
        };
        let object = self.ahead(1);
        if is_view("CREATE") || is_view("CREATE OR REPLACE") {
            self.create_view()
        } else if self.eat("DROP VIEW") {
            Ok(Statement::DropView { if_exists: self.eat("IF EXISTS"), name: self.name()? })
        } else if self.eat("EXPLAIN") {
            self.explain()
        } else if let Some(phrase) = self.eat_any(&["SHOW TABLES", "SHOW VIEWS"]) {
            let namespace = self.eat_any(&["FROM", "IN"]).map(|_| self.name()).transpose()?;
            let pattern = (self.eat("LIKE") || self.peek().kind == Kind::String).then(|| self.string()).transpose()?;
            Ok(Statement::ShowTables { views_only: phrase == "SHOW VIEWS", namespace, pattern })
        } else if self.peek().is_any(&["DESC", "DESCRIBE"])
            && !object.is_any(&["CATALOG", "DATABASE", "FUNCTION", "NAMESPACE", "SCHEMA"])
        {
            self.describe()
        } else if self.eat("SET TIME ZONE") {
            if self.peek().kind != Kind::String {
                return Err(self.unsupported("a time zone that is not a string"));
            }
            Ok(Statement::Set { key: fulmen_common::settings::TIME_ZONE.key.to_owned(), value: self.string()? })
        } else if self.at("SET")
            && (!object.is_any(&["VAR", "VARIABLE", "CATALOG"]) || self.ahead(2).is_any(&["=", "."]))
        {
            self.set()
        } else if self.eat("RESET") {
            Ok(Statement::Reset { key: Some(setting_text(self.remainder())).filter(|key| !key.is_empty()) })
        } else if self.peek().is_any(VERBS) {
            let nouns = (1..).map(|distance| self.ahead(distance)).take_while(|token| token.is_any(NOUNS));
            let words: Vec<_> =
                std::iter::once(self.peek()).chain(nouns).map(|token| token.text.to_uppercase()).collect();
            Err(self.unsupported(&format!("the statement {}", words.join(" "))))
        } else {
            Ok(Statement::Query(self.query()?))
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let mode = match self.eat_any(&["ANALYZE", "EXTENDED", "FORMATTED", "COST", "CODEGEN"]) {
            Some("ANALYZE") => ExplainMode::Analyze,
            Some("EXTENDED") => ExplainMode::Extended,
            Some("FORMATTED") => ExplainMode::Formatted,
            Some("COST") => ExplainMode::Cost,
            Some(_) => ExplainMode::Codegen,
            None => ExplainMode::Simple,
        };
        Ok(Statement::Explain { mode, statement: self.nested(Self::statement)?.into() })
    }

    fn describe(&mut self) -> Result<Statement> {
        self.advance();
        if !self.eat("TABLE") && (self.eat("QUERY") || self.at("(") || starts_query(&self.peek(), &self.ahead(1))) {
            return Ok(Statement::Describe(self.query()?));
        }
        // A temporary view has nothing more to show.
        self.eat_any(&["EXTENDED", "FORMATTED"]);
        let table = self.table_name()?;
        if self.peek().is_identifier() {
            return Err(self.unsupported("DESCRIBE of a column or a partition, or as JSON"));
        }
        Ok(Statement::Describe(table))
    }

    /// The text up to the end of the statement, which need not be made of tokens.
    fn remainder(&mut self) -> &str {
        let start = self.peek().offset;
        let mut end = start;
        while !self.at_end() {
            end = self.advance().end();
        }
        self.text.get(start..end).unwrap_or_default().trim_end_matches(|c: char| c == ';' || c.is_whitespace())
    }

    fn set(&mut self) -> Result<Statement> {
        let start = self.advance();
        let text = self.remainder();
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(setting_text(value))));
        let quoted = key.starts_with('`');
        let key = setting_text(key);
        let valid = quoted || !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_.:-\\".contains(c));
        match value {
            None if key.is_empty() || key == "-v" => Ok(Statement::ShowSettings { key: None, verbose: key == "-v" }),
            None if valid => Ok(Statement::ShowSettings { key: Some(key), verbose: false }),
            Some(value) if valid => Ok(Statement::Set { key, value }),
            _ => Err(self.error_at(
                start,
                errors::INVALID_SET_SYNTAX,
                "Write SET key=value, with an unusual key in backquotes.",
            )),
        }
    }

    fn create_view(&mut self) -> Result<Statement> {
        self.expect("CREATE")?;
        let (or_replace, global) = (self.eat("OR REPLACE"), self.eat("GLOBAL"));
        self.advance();
        self.expect("VIEW")?;
        let start = self.peek();
        let [name] = <[String; 1]>::try_from(self.name()?)
            .map_err(|_| self.error_at(start, errors::VIEW_NAME_PARTS, "A temporary view's name has one part."))?;
        let typed = self.at("(") && !self.ahead(2).is_any(&[",", ")", "COMMENT"]);
        let source = if typed || self.at("USING") { ViewSource::Read(self.view_files()?) } else { self.view_query()? };
        Ok(Statement::CreateView(CreateView { name, or_replace, global, source }))
    }

    fn view_query(&mut self) -> Result<ViewSource> {
        let mut columns = Vec::new();
        if self.eat("(") {
            columns = self.list(|parser| {
                let name = parser.identifier()?;
                parser.after("COMMENT", Self::string)?;
                Ok(name)
            })?;
            self.expect(")")?;
        }
        self.after("COMMENT", Self::string)?;
        self.expect("AS")?;
        Ok(ViewSource::Query(self.query()?.with_names(columns)))
    }

    fn view_files(&mut self) -> Result<Read> {
        let schema = self.at("(").then(|| self.parenthesized(|parser| parser.list(Self::field))).transpose()?;
        self.expect("USING")?;
        let format = self.name()?.join(".");
        let options = self.after("OPTIONS", |parser| parser.parenthesized(|parser| parser.list(Self::option)))?;
        let mut read = Read { format, schema, options: options.into_iter().flatten().collect(), paths: Vec::new() };
        read.paths.extend(read.options.remove("path"));
        Ok(read)
    }

    fn option(&mut self) -> Result<(String, String)> {
        let key = if self.peek().kind == Kind::String {
            crate::literals::unquote(self.advance().text)
        } else {
            self.name()?.join(".")
        };
        self.eat("=");
        let bare = self.peek().kind == Kind::Number || self.peek().is_any(&["TRUE", "FALSE"]);
        Ok((key.to_lowercase(), if bare { self.advance().text.to_lowercase() } else { self.string()? }))
    }
}

/// A setting's key or value, without any backquotes around it.
fn setting_text(text: &str) -> String {
    let text = text.trim();
    text.strip_prefix('`').and_then(|text| text.strip_suffix('`')).unwrap_or(text).to_owned()
}
