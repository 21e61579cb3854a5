//! The built-in functions that stand in `FROM`.

use fulmen_ast as ast;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::collation::Order;
use fulmen_common::{Collation, Condition, DataType, Error, Result, keywords, settings};
use fulmen_functions::{fold, is_generator, kind_of};
use fulmen_plan::partitions::Arrangement;
use fulmen_plan::{Column, Node, Plan, Value};

use super::partitions::{arranged, partition_count};
use super::sources::range;
use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause, positional};
use crate::scope::{Bound, Scope};

pub(super) const ALIAS_COUNT: Condition = Condition::new("NUM_TABLE_VALUE_ALIASES_MISMATCH", "42826", Analysis);
const NOT_CONSTANT: Condition = Condition::new("NON_FOLDABLE_ARGUMENT", "42K08", Analysis);
const NOT_A_TABLE_FUNCTION: Condition = Condition::new("NOT_A_TABLE_FUNCTION", "42887", Analysis);
const UNKNOWN: Condition = Condition::new("UNRESOLVABLE_TABLE_VALUED_FUNCTION", "42883", Analysis);
const WRONG_COUNT: Condition = Condition::new("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "42605", Analysis);
const WRONG_TYPE: Condition = Condition::new("UNEXPECTED_INPUT_TYPE", "42K09", Analysis);

const ICU_VERSION: &str = "78.3.0.0";

impl Analyzer<'_> {
    pub(super) fn table_function(&self, name: &str, args: &[ast::Expr], environment: Environment<'_>) -> Result<Bound> {
        match name.to_lowercase().as_str() {
            "range" => self.range_function(args, environment),
            "collations" | "sql_keywords" if !args.is_empty() => {
                Err(WRONG_COUNT.error(format!("`{name}` takes no arguments.")))
            }
            "collations" => Ok(collations()),
            "sql_keywords" => Ok(self.sql_keywords()),
            "python_worker_logs" => Err(Error::unsupported("`python_worker_logs`")),
            _ if is_generator(name) => {
                let generator =
                    Binder::new(self, environment, &Scope::default(), Clause::Select).generator(name, args)?;
                let (plan, columns) = self.generate(Plan::one_row(), generator, &[])?;
                Ok(Bound { plan, scope: Scope::of(columns) })
            }
            _ if let Some(rows) = self.sql_table_function(name, args, environment)? => Ok(rows),
            _ if kind_of(name).is_some() => Err(NOT_A_TABLE_FUNCTION.error(format!("`{name}` gives no table."))),
            _ => Err(UNKNOWN.error(format!("There is no table function named `{name}`."))),
        }
    }

    fn range_function(&self, args: &[ast::Expr], environment: Environment<'_>) -> Result<Bound> {
        let long = |arg| {
            let wrong_type = || WRONG_TYPE.error("The arguments of `range` must be integers, and not null.");
            let cast = self.typer.cast(self.constant(arg, environment)?, &DataType::Long).map_err(|_| wrong_type())?;
            match fold(&cast)? {
                Some(Value::Integer(value)) => Ok(value),
                Some(_) => Err(wrong_type()),
                None => Err(NOT_CONSTANT.error("The arguments of `range` must be constant.")),
            }
        };
        match positional("range", args)?.into_iter().map(long).collect::<Result<Vec<_>>>()?[..] {
            [end] => range(0, end, 1),
            [start, end] => range(start, end, 1),
            [start, end, step] => range(start, end, step),
            [start, end, step, slices] => {
                let slices = partition_count(slices.clamp(0, i32::MAX.into()) as i32)?;
                Ok(arranged(range(start, end, step)?, Arrangement::Slices(slices), Vec::new()))
            }
            _ => {
                Err(WRONG_COUNT
                    .error("`range` takes (end), or (start, end) with an optional step and partition count."))
            }
        }
    }

    fn sql_keywords(&self) -> Bound {
        let reserves = self.settings.flag(&settings::RESERVED_KEYWORDS) && self.settings.flag(&settings::ANSI);
        let is_reserved = |word| reserves && keywords::RESERVED.split(' ').any(|reserved| reserved == word);
        let rows =
            keywords::ALL.split(' ').map(|word| vec![Value::String(word.into()), Value::Boolean(is_reserved(word))]);
        let columns =
            vec![Column::new("keyword", DataType::String, false), Column::new("reserved", DataType::Boolean, false)];
        Plan::from(Node::Values { columns, rows: rows.collect() }).into()
    }
}

fn collations() -> Bound {
    let names = "CATALOG SCHEMA NAME LANGUAGE COUNTRY ACCENT_SENSITIVITY CASE_SENSITIVITY PAD_ATTRIBUTE ICU_VERSION";
    let column = |name| Column::new(name, DataType::String, matches!(name, "LANGUAGE" | "COUNTRY" | "ICU_VERSION"));
    let row = |collation: Collation| {
        let name = collation.to_string();
        let texts = [
            Some("SYSTEM"),
            Some("BUILTIN"),
            Some(name.as_str()),
            collation.language(),
            collation.country(),
            Some(if collation.ignores_accents { "ACCENT_INSENSITIVE" } else { "ACCENT_SENSITIVE" }),
            Some(if collation.ignores_case { "CASE_INSENSITIVE" } else { "CASE_SENSITIVE" }),
            Some(if collation.trims { "RTRIM" } else { "NO_PAD" }),
            matches!(collation.order, Order::Icu(_)).then_some(ICU_VERSION),
        ];
        texts.map(|text| text.map_or(Value::Null, |text| Value::String(text.into()))).to_vec()
    };
    let rows = Collation::all().into_iter().map(row).collect();
    Plan::from(Node::Values { columns: names.split(' ').map(column).collect(), rows }).into()
}
