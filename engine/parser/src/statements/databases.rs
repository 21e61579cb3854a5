//! Statements about databases, which Spark also calls schemas and namespaces.

use fulmen_ast::{DatabaseAttributes, DatabaseStatement, Literal};
use fulmen_common::Result;

use super::clauses::Seen;
use super::{DATABASE, errors};
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn database_statement(&mut self) -> Result<DatabaseStatement> {
        let verb = self.advance();
        if verb.is("USE") {
            if self.ahead(1).is_identifier() {
                self.eat_any(DATABASE);
            }
            return self.object_name().map(DatabaseStatement::Use);
        }
        self.advance();
        if verb.is("SET") {
            let is_bare = self.peek().is_identifier() && !self.ahead(1).is_any(&["(", "||"]) || self.at("IDENTIFIER (");
            let name = if is_bare { Literal::String(self.plain_identifier()?).into() } else { self.expression()? };
            Ok(DatabaseStatement::SetCatalog(name))
        } else if verb.is("CREATE") {
            let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.object_name()?);
            let (mut attributes, mut seen) = Default::default();
            let clauses = ["COMMENT", "LOCATION", "DEFAULT COLLATION", "WITH DBPROPERTIES", "WITH PROPERTIES"];
            while let Some(clause) = self.next_clause(&clauses, &mut seen)? {
                self.database_attribute(clause, &mut attributes)?;
            }
            Ok(DatabaseStatement::Create { name, if_not_exists, attributes })
        } else if verb.is("ALTER") {
            let (name, mut attributes, mut unset) = (self.object_name()?, Default::default(), Vec::new());
            let clauses = ["SET LOCATION", "DEFAULT COLLATION", "SET DBPROPERTIES", "SET PROPERTIES"];
            if self.eat_any(&["UNSET DBPROPERTIES", "UNSET PROPERTIES"]).is_some() {
                unset = self.property_keys()?;
            } else {
                let clause = self.next_clause(&clauses, &mut Seen::default())?;
                self.database_attribute(clause.ok_or_else(|| self.expected("SET or UNSET"))?, &mut attributes)?;
            }
            Ok(DatabaseStatement::Alter { name, attributes, unset })
        } else {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.object_name()?);
            let cascade = self.eat_any(&["RESTRICT", "CASCADE"]) == Some("CASCADE");
            Ok(DatabaseStatement::Drop { name, if_exists, cascade })
        }
    }

    fn database_attribute(&mut self, clause: &str, attributes: &mut DatabaseAttributes) -> Result<()> {
        match clause {
            "COMMENT" => attributes.comment = Some(self.string()?),
            "LOCATION" | "SET LOCATION" => attributes.location = Some(self.string()?),
            "DEFAULT COLLATION" => attributes.collation = Some(self.name()?.join(".")),
            _ => {
                let reserved = ["location", "owner"];
                attributes.properties = self.unreserved_properties(&reserved, errors::RESERVED_DATABASE_PROPERTY)?;
                attributes.comment = attributes.comment.take().or(attributes.properties.remove("comment"));
            }
        }
        Ok(())
    }
}
