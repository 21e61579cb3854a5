//! `INSERT`, and the other statements that would change a table's rows.

use fulmen_ast::{Insert, InsertTable, InsertTarget, Relation, Statement};
use fulmen_common::Result;

use super::clauses::Seen;
use super::hive::HiveFormat;
use crate::lexer::Kind;
use crate::parser::Parser;

const INSERTS: &[&str] = &["INSERT INTO", "INSERT OVERWRITE", "INSERT WITH SCHEMA"];
const ROW_OPERATIONS: &[&str] = &["DELETE FROM", "MERGE INTO", "MERGE WITH SCHEMA EVOLUTION INTO", "UPDATE"];

impl Parser<'_> {
    /// Looks past any `WITH` and `FROM` clauses.
    pub(super) fn at_write(&self) -> bool {
        if !self.at("WITH") && !self.at("FROM") {
            return self.peek().is_any(&["INSERT", "DELETE", "MERGE", "UPDATE", "LOAD"]);
        }
        let mut depth = 0;
        (0..).take_while(|&distance| self.ahead(distance).kind != Kind::End).any(|distance| {
            depth += i32::from(self.ahead(distance).is("(")) - i32::from(self.ahead(distance).is(")"));
            depth == 0 && INSERTS.iter().chain(&ROW_OPERATIONS[..3]).any(|phrase| self.at_distance(distance, phrase))
        })
    }

    pub(super) fn write(&mut self) -> Result<Statement> {
        let before = self.size();
        let with = self.with_clause()?;
        let mut operation = self.eat_any(ROW_OPERATIONS);
        if self.eat("LOAD DATA") {
            self.eat("LOCAL");
            self.after("INPATH", Self::string)?;
            self.eat("OVERWRITE");
            self.expect("INTO TABLE")?;
            operation = Some("LOAD DATA");
        }
        if let Some(operation) = operation {
            let table = self.object_name()?;
            self.skip_rest();
            return Ok(Statement::RowOperation { table, operation });
        }
        let from = self.after("FROM", Self::table_list)?;
        let (shared, mut inserts) = (self.size() - before, Vec::new());
        while inserts.is_empty() || from.is_some() && self.at("INSERT") {
            self.repeat(if inserts.is_empty() { 0 } else { shared })?;
            let target = self.insert_target()?;
            if let (InsertTarget::Table(table), true) = (&target, self.eat("REPLACE")) {
                self.skip_rest();
                return Ok(Statement::RowOperation { table: table.name.clone(), operation: "INSERT .. REPLACE" });
            }
            let query = self.inserted_query(from.clone())?;
            inserts.push(Insert { target, query: with.iter().fold(query, |query, with| with.clone().around(query)) });
        }
        Ok(Statement::Insert(inserts))
    }

    fn inserted_query(&mut self, from: Option<Relation>) -> Result<Relation> {
        match from {
            None => self.query(),
            Some(_) if !self.at("SELECT") => Err(self.expected("'SELECT'")),
            from => self.select(from).and_then(|select| self.organized(select)),
        }
    }

    fn insert_target(&mut self) -> Result<InsertTarget> {
        self.expect("INSERT")?;
        self.refuse(&["WITH SCHEMA EVOLUTION"])?;
        let overwrite = self.eat("OVERWRITE");
        if !overwrite {
            self.expect("INTO")?;
        } else if self.eat_any(&["LOCAL DIRECTORY", "DIRECTORY"]).is_some() {
            return self.insert_directory();
        }
        self.eat("TABLE");
        let mut table = InsertTable { name: self.object_name()?, overwrite, ..InsertTable::default() };
        if self.at("WITH (") {
            table.options = self.after("WITH", Self::properties)?.unwrap_or_default();
        }
        table.partition = self.open_partition_spec()?;
        table.if_not_exists = self.eat("IF NOT EXISTS");
        let is_static = !table.partition.is_empty() && table.partition.iter().all(|(_, value)| value.is_some());
        if table.if_not_exists && !(overwrite && is_static) {
            return Err(self.not_allowed("IF NOT EXISTS is for overwriting one partition that is named in full."));
        }
        table.by_name = self.eat("BY NAME");
        if !table.by_name && self.at("(") && !self.peek().opens_query {
            table.columns = self.identifier_list()?;
        }
        Ok(InsertTarget::Table(table))
    }

    fn insert_directory(&mut self) -> Result<InsertTarget> {
        let path = (self.peek().kind == Kind::String).then(|| self.string()).transpose()?;
        let (format, mut options) = if self.eat("USING") {
            (self.name()?.join("."), self.after("OPTIONS", Self::properties)?.unwrap_or_default())
        } else {
            let (mut hive, mut seen) = (HiveFormat::default(), Seen::default());
            while let Some(clause) = self.next_clause(&["ROW FORMAT", "STORED AS"], &mut seen)? {
                self.hive_clause(clause, &mut hive)?;
            }
            self.hive_provider(hive)?.ok_or_else(|| self.expected("USING, STORED AS or ROW FORMAT"))?
        };
        let optional = options.extract_if(.., |key, _| key.eq_ignore_ascii_case("path")).map(|(_, path)| path);
        match <[String; 1]>::try_from(optional.chain(path).collect::<Vec<_>>()) {
            Ok([location]) => Ok(InsertTarget::Directory { location, format, options }),
            Err(_) => Err(self.not_allowed("Name the directory once: after DIRECTORY or in the option `path`.")),
        }
    }
}
