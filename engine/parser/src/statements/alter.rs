//! `ALTER TABLE`, `ALTER VIEW` and `COMMENT ON`.

use fulmen_ast::{AlterTable, ColumnChange, ColumnDefinition, DatabaseAttributes, DatabaseStatement, Statement};
use fulmen_common::Result;

use super::DATABASE;
use crate::parser::Parser;

/// What tables of files cannot do, by its first words.
const UNSUPPORTED: &[&str] = &[
    "ADD CHECK",
    "ADD CONSTRAINT",
    "ADD FOREIGN KEY",
    "ADD PRIMARY KEY",
    "ADD UNIQUE",
    "DROP COLUMN",
    "DROP COLUMNS",
    "DROP CONSTRAINT",
    "RENAME COLUMN",
    "REPLACE COLUMNS",
    "SET SERDE",
];

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.advance();
        let (view, name) = (self.table_or_view()?, self.object_name()?);
        let action = if self.eat("RENAME TO") {
            AlterTable::Rename(self.object_name()?)
        } else if self.eat("SET TBLPROPERTIES") {
            AlterTable::SetProperties(self.table_properties()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            self.eat("IF EXISTS");
            AlterTable::UnsetProperties(self.property_keys()?)
        } else if !view {
            self.table_action()?
        } else if self.eat("WITH SCHEMA") {
            AlterTable::SetSchemaMode(self.schema_mode()?)
        } else {
            self.eat("AS");
            AlterTable::SetQuery(self.view_query()?)
        };
        Ok(Statement::Alter { name, view, action: action.into() })
    }

    fn table_action(&mut self) -> Result<AlterTable> {
        let partition = self.partition_spec()?;
        Ok(if let Some(words) = self.eat_any(UNSUPPORTED) {
            self.unsupported_action(words)
        } else if self.eat("SET LOCATION") {
            AlterTable::SetLocation { partition, location: self.string()? }
        } else if !partition.is_empty() {
            self.expect("RENAME TO")?;
            AlterTable::RenamePartition { from: partition, to: self.required_partition_spec()? }
        } else if self.eat("SET SERDEPROPERTIES") {
            AlterTable::SetOptions(self.properties()?)
        } else if self.eat("RECOVER PARTITIONS") {
            AlterTable::RepairPartitions { add: true, drop: false }
        } else if self.eat("DEFAULT COLLATION") {
            AlterTable::SetCollation(self.name()?.join("."))
        } else if self.eat("CLUSTER BY") {
            let columns = if self.eat("NONE") { vec![] } else { self.parenthesized(|parser| parser.list(Self::name))? };
            AlterTable::ClusterBy(columns)
        } else if self.eat_any(&["ADD COLUMNS", "ADD COLUMN"]).is_some() {
            let columns = |parser: &mut Self| parser.list(Self::added_column);
            AlterTable::AddColumns(if self.at("(") { self.parenthesized(columns)? } else { columns(self)? })
        } else if self.eat("ADD") {
            let (if_not_exists, mut partitions) = (self.eat("IF NOT EXISTS"), Vec::new());
            while partitions.is_empty() || self.at("PARTITION") {
                partitions.push((self.required_partition_spec()?, self.after("LOCATION", Self::string)?));
            }
            AlterTable::AddPartitions { partitions, if_not_exists }
        } else if self.eat("DROP") {
            let (if_exists, partitions) = (self.eat("IF EXISTS"), self.list(Self::required_partition_spec)?);
            self.eat("PURGE");
            AlterTable::DropPartitions { partitions, if_exists }
        } else if let Some(verb) = self.eat_any(&["ALTER", "CHANGE"]) {
            self.eat("COLUMN");
            let changes = self.list(|parser| parser.column_change(verb))?.into_iter().collect::<Option<_>>();
            changes.map_or(AlterTable::Unsupported("moving columns or changing NOT NULL"), AlterTable::ChangeColumns)
        } else {
            return Err(self.expected("a change to the table"));
        })
    }

    fn unsupported_action(&mut self, name: &'static str) -> AlterTable {
        self.skip_rest();
        AlterTable::Unsupported(name)
    }

    fn added_column(&mut self) -> Result<ColumnDefinition> {
        let start = self.peek();
        let Ok([name]) = <[String; 1]>::try_from(self.object_name()?) else {
            return Err(self.table_operation(start, "adding a nested field"));
        };
        let column = self.column_definition(name)?;
        // As in Spark, the column comes last all the same.
        self.position_clause().map(|_| column)
    }

    fn position_clause(&mut self) -> Result<bool> {
        Ok(self.eat("FIRST") || self.after("AFTER", Self::identifier)?.is_some())
    }

    /// `None` for a change that tables of files cannot make.
    fn column_change(&mut self, verb: &str) -> Result<Option<ColumnChange>> {
        let mut change = ColumnChange { column: self.object_name()?, ..ColumnChange::default() };
        if self.eat_any(&["SET NOT NULL", "DROP NOT NULL"]).is_some() || self.position_clause()? {
            return Ok(None);
        }
        match self.eat_any(&["TYPE", "COMMENT", "DROP COMMENT", "SET DEFAULT", "DROP DEFAULT"]) {
            Some("TYPE") => change.data_type = Some(self.data_type()?),
            Some("COMMENT") => change.comment = Some(Some(self.string()?)),
            Some("DROP COMMENT") => change.comment = Some(None),
            Some("SET DEFAULT") => change.default = Some(Some(self.default_expression()?)),
            Some(_) => change.default = Some(None),
            None if verb == "CHANGE" && self.peek().is_identifier() => {
                let name = self.plain_identifier()?;
                if !change.column.last().is_some_and(|old| old.eq_ignore_ascii_case(&name)) {
                    return Err(self.not_allowed("CHANGE COLUMN cannot rename a column."));
                }
                let ColumnDefinition { field, comment, .. } = self.column_definition(name)?;
                (change.data_type, change.comment) = (Some(field.data_type), comment.map(Some));
                return Ok((!self.position_clause()? && field.nullable).then_some(change));
            }
            None => return Err(self.not_allowed("Say what to change: the column's TYPE, COMMENT or DEFAULT.")),
        }
        Ok(Some(change))
    }

    pub(super) fn comment_on(&mut self) -> Result<Statement> {
        self.expect("COMMENT ON")?;
        let kind = self.eat_any(&["TABLE", "COLUMN"]).or_else(|| self.eat_any(DATABASE));
        let kind = kind.ok_or_else(|| self.expected("TABLE, COLUMN or DATABASE"))?;
        let mut name = self.object_name()?;
        self.expect("IS")?;
        let comment = self.string_or_null()?;
        let action = match kind {
            "TABLE" => AlterTable::SetComment(comment),
            "COLUMN" if name.len() == 1 => return Err(self.not_allowed("Name the column as table.column.")),
            "COLUMN" => {
                let column = name.split_off(name.len() - 1);
                AlterTable::ChangeColumns(vec![ColumnChange { column, comment: Some(comment), ..Default::default() }])
            }
            _ => {
                let attributes =
                    DatabaseAttributes { comment: Some(comment.unwrap_or_default()), ..Default::default() };
                return Ok(Statement::Database(DatabaseStatement::Alter { name, attributes, unset: Vec::new() }));
            }
        };
        Ok(Statement::Alter { name, view: false, action: action.into() })
    }
}
