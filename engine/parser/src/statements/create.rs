//! `CREATE TABLE` and `CREATE VIEW`.

use fulmen_ast::{
    Buckets, ColumnDefinition, CreateTable, CreateView, Name, SchemaMode, Statement, TableClauses, TableContents,
    ViewScope,
};
use fulmen_common::Result;

use super::clauses::Seen;
use super::errors;
use super::hive::HiveFormat;
use crate::lexer::starts_query;
use crate::parser::Parser;

const TABLE_CLAUSES: &[&str] = &[
    "OPTIONS",
    "PARTITIONED BY",
    "CLUSTERED BY",
    "CLUSTER BY",
    "ROW FORMAT",
    "STORED AS",
    "LOCATION",
    "COMMENT",
    "DEFAULT COLLATION",
    "TBLPROPERTIES",
    "USING",
];

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.advance().is("REPLACE") || self.eat("OR REPLACE");
        let scope = match self.eat_any(&["GLOBAL TEMPORARY", "GLOBAL TEMP", "TEMPORARY", "TEMP"]) {
            Some("TEMPORARY" | "TEMP") => ViewScope::Session,
            Some(_) => ViewScope::Global,
            None => ViewScope::Persistent,
        };
        let external = self.eat("EXTERNAL");
        let is_view = self.table_or_view()?;
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.object_name()?);
        let has_types = self.at("(") && !self.ahead(2).is_any(&[",", ")", "COMMENT", "("]);
        match (scope, is_view) {
            (ViewScope::Persistent, false) => {
                let table = self.create_table(name, if_not_exists, or_replace)?;
                if external && table.clauses.location.is_none() {
                    return Err(self.error_at(
                        self.previous(),
                        errors::NO_LOCATION,
                        "An external table needs a LOCATION.",
                    ));
                }
                Ok(Statement::CreateTable(table.into()))
            }
            (ViewScope::Session | ViewScope::Global, _) if if_not_exists => {
                Err(self.not_allowed("A temporary view takes no IF NOT EXISTS."))
            }
            (ViewScope::Session | ViewScope::Global, _) if !is_view || has_types || self.at("USING") => {
                let schema = self.at("(").then(|| self.parenthesized(|parser| parser.list(Self::field))).transpose()?;
                self.expect("USING")?;
                let format = self.name()?.join(".");
                let options = self.after("OPTIONS", Self::properties)?.unwrap_or_default();
                let global = scope == ViewScope::Global;
                Ok(Statement::CreateFileView { name, or_replace, global, format, options, schema })
            }
            _ if or_replace && if_not_exists => {
                let message = "A view takes OR REPLACE or IF NOT EXISTS, not both.";
                Err(self.error_at(self.previous(), errors::REPLACE_IF_NOT_EXISTS, message))
            }
            _ => {
                let view = CreateView { or_replace, if_not_exists, ..self.create_view(name, scope)? };
                Ok(Statement::CreateView(view.into()))
            }
        }
    }

    fn create_view(&mut self, name: Name, scope: ViewScope) -> Result<CreateView> {
        let column = |parser: &mut Self| Ok((parser.plain_identifier()?, parser.after("COMMENT", Self::string)?));
        let columns = if self.at("(") { self.parenthesized(|parser| parser.list(column))? } else { Vec::new() };
        let (mut comment, mut collation, mut properties, mut schema_mode, mut seen) = Default::default();
        let clauses = ["COMMENT", "DEFAULT COLLATION", "TBLPROPERTIES", "WITH SCHEMA"];
        while let Some(clause) = self.next_clause(&clauses, &mut seen)? {
            match (clause, scope) {
                ("COMMENT", _) => comment = Some(self.string()?),
                ("DEFAULT COLLATION", _) => collation = Some(self.name()?.join(".")),
                ("TBLPROPERTIES", ViewScope::Persistent) => properties = self.properties()?,
                ("TBLPROPERTIES", _) => return Err(self.not_allowed("A temporary view has no properties.")),
                (_, ViewScope::Persistent) => schema_mode = Some(self.schema_mode()?),
                _ => {
                    let message = "A temporary view has no schema mode.";
                    return Err(self.error_at(self.previous(), errors::TEMPORARY_SCHEMA_MODE, message));
                }
            }
        }
        self.expect("AS")?;
        let view = CreateView::new(name, scope, self.view_query()?);
        Ok(CreateView { columns, comment, collation, properties, schema_mode, ..view })
    }

    pub(super) fn schema_mode(&mut self) -> Result<SchemaMode> {
        match self.eat_any(&["BINDING", "COMPENSATION", "TYPE EVOLUTION", "EVOLUTION"]) {
            Some("BINDING") => Ok(SchemaMode::Binding),
            Some("COMPENSATION") => Ok(SchemaMode::Compensation),
            Some("TYPE EVOLUTION") => Ok(SchemaMode::TypeEvolution),
            Some(_) => Ok(SchemaMode::Evolution),
            None => Err(self.expected("BINDING, COMPENSATION, TYPE EVOLUTION or EVOLUTION")),
        }
    }

    fn create_table(&mut self, name: Name, if_not_exists: bool, replace: bool) -> Result<CreateTable> {
        let like = self.after("LIKE", Self::object_name)?;
        let has_columns = like.is_none() && self.at("(") && !self.peek().opens_query;
        let mut columns =
            if has_columns { self.parenthesized(|parser| parser.list(Self::table_column))? } else { vec![] };
        let clauses = self.table_clauses(&mut columns)?;
        let has_query = self.eat("AS") || self.at("(") || starts_query(&self.peek(), &self.ahead(1));
        let contents = match like {
            _ if has_query && (like.is_some() || !columns.is_empty()) => {
                return Err(self.not_allowed("A table that is made from a query takes its columns from that."));
            }
            Some(source) => TableContents::Like(source),
            None if has_query => TableContents::Query(self.query()?),
            None => TableContents::Columns(columns),
        };
        Ok(CreateTable { name, if_not_exists, replace, contents, clauses })
    }

    fn table_column(&mut self) -> Result<ColumnDefinition> {
        if self.at_constraint() {
            return Err(self.table_operation(self.peek(), "constraints"));
        }
        let name = self.plain_identifier()?;
        self.column_definition(name)
    }

    /// Adds the columns that `PARTITIONED BY` defines.
    fn table_clauses(&mut self, columns: &mut Vec<ColumnDefinition>) -> Result<TableClauses> {
        let (mut table, mut hive, mut seen) = (TableClauses::default(), HiveFormat::default(), Seen::default());
        while let Some(clause) = self.next_clause(TABLE_CLAUSES, &mut seen)? {
            match clause {
                "USING" => table.provider = Some(self.name()?.join(".")),
                "OPTIONS" => table.options = self.properties()?,
                "PARTITIONED BY" => self.partition_columns(&mut table, columns)?,
                "CLUSTERED BY" => table.buckets = Some(self.buckets()?),
                "CLUSTER BY" => table.cluster_by = self.parenthesized(|parser| parser.list(Self::name))?,
                "LOCATION" => table.location = Some(self.string()?),
                "COMMENT" => table.comment = Some(self.string()?),
                "DEFAULT COLLATION" => table.collation = Some(self.name()?.join(".")),
                "TBLPROPERTIES" => table.properties = self.table_properties()?,
                _ => self.hive_clause(clause, &mut hive)?,
            }
        }
        self.refuse(&["SKEWED BY", "STORED BY"])?;
        table.comment = table.comment.or(table.properties.remove("comment"));
        if let Some((provider, options)) = self.hive_provider(hive)? {
            if table.provider.replace(provider).is_some() {
                return Err(self.not_allowed("A table takes USING or STORED AS, not both."));
            }
            table.options.extend(options);
        }
        for (_, path) in table.options.extract_if(.., |key, _| key.eq_ignore_ascii_case("path")) {
            if table.location.replace(path).is_some() {
                return Err(self.not_allowed("A table takes LOCATION or the option `path`, not both."));
            }
        }
        Ok(table)
    }

    fn partition_columns(&mut self, table: &mut TableClauses, columns: &mut Vec<ColumnDefinition>) -> Result<()> {
        let before = columns.len();
        self.expect("(")?;
        self.list(|parser| {
            if table.buckets.is_none() && parser.eat("BUCKET (") {
                let count = parser.unsigned()?.into();
                parser.expect(",")?;
                table.buckets =
                    Some(Buckets { count, columns: parser.list(Self::plain_identifier)?, sort_by: Vec::new() });
                return parser.expect(")");
            }
            let (start, name) = (parser.peek(), parser.plain_identifier()?);
            if parser.at("(") || parser.at(".") {
                let message = "A table of files is partitioned only by whole columns.";
                return Err(parser.error_at(start, errors::PARTITION_TRANSFORM, message));
            }
            if parser.peek().is_identifier() {
                columns.push(parser.column_definition(name.clone())?);
            }
            table.partition_by.push(name);
            Ok(())
        })?;
        match [0, table.partition_by.len()].contains(&(columns.len() - before)) {
            true => self.expect(")"),
            false => Err(self.not_allowed("Give all partition columns a type, or none.")),
        }
    }

    fn buckets(&mut self) -> Result<Buckets> {
        let sort_column = |parser: &mut Self| {
            let name = parser.plain_identifier()?;
            match parser.eat_any(&["ASC", "DESC"]) {
                Some("DESC") => Err(parser.not_allowed("Buckets are sorted in ascending order.")),
                _ => Ok(name),
            }
        };
        let columns = self.identifier_list()?;
        let sort_by = self.after("SORTED BY", |parser| parser.parenthesized(|parser| parser.list(sort_column)))?;
        self.expect("INTO")?;
        let count = self.unsigned()?.into();
        self.expect("BUCKETS").map(|()| Buckets { count, columns, sort_by: sort_by.unwrap_or_default() })
    }
}
