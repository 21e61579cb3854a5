//! The definitions of tables' columns, and their defaults.

use fulmen_ast::{self as ast, ColumnChange, ColumnDefinition, ExprKind};
use fulmen_common::settings::CHAR_AS_STRING;
use fulmen_common::{Collation, DataType, Field, Result};
use fulmen_functions::{StorePolicy, fold, without_lengths};
use fulmen_plan::{Expr, Value};

use crate::catalog::schema::{self, COMMENT, CURRENT_DEFAULT, EXISTS_DEFAULT};
use crate::catalog::{Context, FileTable};
use crate::errors::{self, quoted};
use crate::reports::string_literal;

const FORMATS_WITH_DEFAULTS: &[&str] = &["parquet", "orc", "csv", "json"];

impl Context<'_> {
    pub(super) fn column(
        &self,
        definition: &ColumnDefinition,
        provider: &str,
        collation: Option<&str>,
    ) -> Result<Field> {
        let mut field = schema::nullable(&definition.field);
        if self.settings.flag(&CHAR_AS_STRING) {
            field.data_type = without_lengths(&field.data_type);
        }
        if let Some(collation) = collation.filter(|_| !definition.binary_collated) {
            let collated = Collation::parse(collation)?.data_type();
            if collated != DataType::String && field.data_type != without_lengths(&field.data_type) {
                return Err(fulmen_common::Error::unsupported("a CHAR or VARCHAR column with a collation"));
            }
            field.data_type =
                field.data_type.with_leaves(&|leaf| if *leaf == DataType::String { &collated } else { leaf }.clone());
        }
        if definition.comment.is_some() {
            schema::set_fact(&mut field, COMMENT, definition.comment.clone());
        }
        if let Some(text) = &definition.default {
            let frozen = self.frozen(self.checked_default(&field, text, provider)?)?;
            schema::set_fact(&mut field, EXISTS_DEFAULT, Some(frozen.unwrap_or_else(|| text.clone())));
            schema::set_fact(&mut field, CURRENT_DEFAULT, Some(text.clone()));
        }
        Ok(field)
    }

    pub(crate) fn parse_default(&self, field: &Field, text: &str) -> Result<ast::Expr> {
        let input = fulmen_parser::parse_expression(text, &self.settings)?.into();
        Ok(ExprKind::Cast { input, to: without_lengths(&field.data_type), or_null: false }.into())
    }

    fn checked_default(&self, field: &Field, text: &str, provider: &str) -> Result<Expr> {
        let refusal = |condition: fulmen_common::Condition, problem: &str| {
            condition.error(format!("The default of `{}`, {text}, {problem}.", field.name))
        };
        if !FORMATS_WITH_DEFAULTS.contains(&provider.to_lowercase().as_str()) {
            return Err(refusal(errors::DEFAULT_UNSUPPORTED, &format!("is not possible in the format {provider}")));
        }
        let typed = self.typed(fulmen_parser::parse_expression(text, &self.settings)?).map_err(|error| match error
            .condition()
            .name
            .starts_with("UNRESOLVED_COLUMN")
        {
            true => refusal(errors::DEFAULT_NOT_CONSTANT, "reads a column"),
            false => {
                refusal(errors::DEFAULT_UNRESOLVED, &format!("is invalid: {}", error.message().trim_end_matches('.')))
            }
        })?;
        let typed = typed.ok_or_else(|| refusal(errors::DEFAULT_SUBQUERY, "has a subquery"))?;
        let (from, to, typer) = (typed.data_type.clone(), without_lengths(&field.data_type), self.typer());
        let converts = |side: &DataType| !side.is_nested() && *side != DataType::Boolean;
        let wrong_type = || refusal(errors::DEFAULT_TYPE, &format!("is not a value of the type {}", to.sql()));
        let cast = typer.try_cast(typed, &to).map_err(|_| wrong_type())?;
        let value = match (fold(&cast)?, StorePolicy::Strict.allows(&from, &to)) {
            (Some(value), true) => value,
            (None, true) => return Err(refusal(errors::DEFAULT_NONDETERMINISTIC, "is not deterministic")),
            (Some(value), false) if !value.is_null() && converts(&from) && converts(&to) => value,
            _ => return Err(wrong_type()),
        };
        let value = Expr::literal(value, to.clone());
        fold(&typer.store(value.clone(), field, StorePolicy::Ansi, false)?).map(|_| value)
    }

    /// SQL for a literal that means the same at any time and in any zone, if its type has a short spelling.
    fn frozen(&self, literal: Expr) -> Result<Option<String>> {
        let data_type = literal.data_type.clone();
        Ok(match literal.as_literal() {
            Some(Value::Integer(micros)) if data_type == DataType::Timestamp => {
                Some(format!("timestamp_micros({micros})"))
            }
            _ if matches!(data_type, DataType::Int | DataType::Boolean) => self.text_of(literal)?,
            Some(Value::String(text)) => Some(string_literal(text)),
            _ if data_type.is_nested() || matches!(data_type, DataType::Binary | DataType::Variant) => None,
            _ => self.text_of(literal)?.map(|text| format!("CAST({} AS {})", string_literal(&text), data_type.sql())),
        })
    }

    pub(super) fn change_column(&self, table: &FileTable, fields: &mut [Field], change: &ColumnChange) -> Result<()> {
        let name = quoted(&change.column);
        let position = change.column.first().and_then(|column| self.position(fields, column));
        let position =
            position.ok_or_else(|| errors::UNRESOLVED_COLUMN.error(format!("{} has no column {name}.", table.name)))?;
        let field = &mut fields[position];
        if change.column.len() > 1 {
            return Err(errors::table_operation(&table.name, "changing a nested field"));
        } else if table.files.partition_by.iter().any(|column| **column == *field.name) {
            return Err(errors::ALTER_PARTITION_COLUMN.error(format!("The partition column {name} cannot be changed.")));
        }
        if let Some(data_type) = &change.data_type {
            let to = schema::nullable(&Field::new("", data_type.clone(), true)).data_type;
            let bytes = |of: &DataType| {
                of.with_leaves(&|leaf| if let DataType::Collated(_) = leaf { DataType::String } else { leaf.clone() })
            };
            if bytes(&to) != bytes(&field.data_type) {
                let (from, to) = (field.data_type.sql(), to.sql());
                return Err(
                    errors::CHANGE_COLUMN.error(format!("The files hold {name} as {from}, so it cannot become {to}."))
                );
            }
            field.data_type = to;
        }
        if let Some(comment) = &change.comment {
            schema::set_fact(field, COMMENT, comment.clone());
        }
        if let Some(default) = &change.default {
            default.iter().try_for_each(|text| self.checked_default(field, text, &table.files.provider).map(drop))?;
            schema::set_fact(field, CURRENT_DEFAULT, default.clone());
        }
        Ok(())
    }
}
