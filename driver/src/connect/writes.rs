//! `DataFrame.write` and `DataFrame.writeTo`.

use std::collections::HashMap;

use fulmen_ast::{
    self as ast, Buckets, CreateTable, Insert, InsertTable, InsertTarget, Properties, Statement, TableClauses,
    TableContents,
};
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_parser::parse_name;
use fulmen_session::{SaveMode, SaveTarget, Session, Writer};
use tokio_util::sync::CancellationToken;

use super::conditions::{invalid_plan, required};
use super::proto;
use super::proto::expression::literal::LiteralType;
use super::proto::expression::{ExprType, Literal};
use super::proto::write_operation::save_table::TableSaveMethod;
use super::proto::write_operation::{SaveMode as Mode, SaveType};
use super::proto::write_operation_v2::Mode as TableMode;

const PARTITION_TRANSFORM: Condition = Condition::new("UNSUPPORTED_PARTITION_TRANSFORM", "0A000", ErrorKind::Analysis);
const SORT_WITHOUT_BUCKETS: Condition = Condition::new("SORT_BY_WITHOUT_BUCKETING", "42601", ErrorKind::Analysis);

/// The option `path` stands for a missing `path`.
pub fn clauses(provider: Option<String>, path: Option<String>, options: HashMap<String, String>) -> TableClauses {
    let mut options: Properties = options.into_iter().collect();
    let optional = options.extract_if(.., |key, _| key.eq_ignore_ascii_case("path")).last().map(|(_, path)| path);
    TableClauses { provider, location: path.or(optional), options, ..TableClauses::default() }
}

fn cluster_columns(columns: &[String]) -> Result<Vec<ast::Name>> {
    columns.iter().map(|column| parse_name(column)).collect()
}

pub fn write(
    session: &Session,
    rows: ast::Relation,
    call: proto::WriteOperation,
    cancel: &CancellationToken,
) -> Result<()> {
    let mode = match call.mode() {
        Mode::Append => SaveMode::Append,
        Mode::Overwrite => SaveMode::Overwrite,
        Mode::Ignore => SaveMode::Ignore,
        Mode::ErrorIfExists | Mode::Unspecified => SaveMode::ErrorIfExists,
    };
    if call.with_schema_evolution {
        return Err(Error::unsupported("withSchemaEvolution"));
    } else if call.bucket_by.is_none() && !call.sort_column_names.is_empty() {
        return Err(SORT_WITHOUT_BUCKETS.error("sortBy needs bucketBy."));
    }
    let (target, path) = match call.save_type {
        None => (SaveTarget::Files, None),
        Some(SaveType::Path(path)) => (SaveTarget::Files, Some(path)),
        Some(SaveType::Table(table)) => match table.save_method() {
            TableSaveMethod::SaveAsTable => (SaveTarget::Table(parse_name(&table.table_name)?), None),
            TableSaveMethod::InsertInto => (SaveTarget::ExistingTable(parse_name(&table.table_name)?), None),
            TableSaveMethod::Unspecified => return Err(invalid_plan("it does not say how to save the table")),
        },
    };
    let sort_by = call.sort_column_names;
    let clauses = TableClauses {
        partition_by: call.partitioning_columns,
        buckets: call.bucket_by.map(|by| Buckets {
            count: by.num_buckets.into(),
            columns: by.bucket_column_names,
            sort_by,
        }),
        cluster_by: cluster_columns(&call.clustering_columns)?,
        ..clauses(call.source, path, call.options)
    };
    session.save(Writer { rows, target, mode, clauses }, cancel)
}

pub fn write_to(
    session: &Session,
    rows: ast::Relation,
    call: proto::WriteOperationV2,
    cancel: &CancellationToken,
) -> Result<()> {
    let (name, mode) = (parse_name(&call.table_name)?, call.mode());
    if call.with_schema_evolution {
        return Err(Error::unsupported("withSchemaEvolution"));
    }
    let mut clauses = clauses(call.provider, None, call.options);
    let statement = match mode {
        TableMode::Create | TableMode::Replace | TableMode::CreateOrReplace => {
            clauses.properties.extend(call.table_properties);
            clauses.comment = clauses.properties.remove("comment");
            clauses.location = clauses.location.or(clauses.properties.remove("location"));
            call.partitioning_columns.iter().try_for_each(|expr| add_partitioning(expr, &mut clauses))?;
            clauses.cluster_by = cluster_columns(&call.clustering_columns)?;
            let (replace, contents) = (mode != TableMode::Create, TableContents::Query(rows));
            Statement::CreateTable(CreateTable { name, if_not_exists: false, replace, contents, clauses }.into())
        }
        TableMode::Append | TableMode::OverwritePartitions => {
            clauses.options.insert("partitionOverwriteMode".into(), "dynamic".into());
            let overwrite = mode != TableMode::Append;
            let table =
                InsertTable { name, overwrite, by_name: true, options: clauses.options, ..InsertTable::default() };
            Statement::Insert(vec![Insert { target: InsertTarget::Table(table), query: rows }])
        }
        TableMode::Overwrite => Statement::RowOperation { table: name, operation: "overwriting by a condition" },
        TableMode::Unspecified => return Err(invalid_plan("it does not say how to write the table")),
    };
    session.execute(statement, cancel).map(drop)
}

/// A column, or `bucket(count, column)`.
fn add_partitioning(expr: &proto::Expression, clauses: &mut TableClauses) -> Result<()> {
    let unsupported = || PARTITION_TRANSFORM.error("A table of files is partitioned only by whole columns.");
    let column = |expr: &proto::Expression| match &expr.expr_type {
        Some(ExprType::UnresolvedAttribute(column)) => {
            let text = &column.unparsed_identifier;
            Ok(parse_name(text).map_or_else(|_| text.clone(), |name| name.join(".")))
        }
        _ => Err(unsupported()),
    };
    match required(expr.expr_type.as_ref(), "partition column")? {
        ExprType::UnresolvedFunction(call) if call.function_name == "bucket" && clauses.buckets.is_none() => {
            let (count, columns) = call.arguments.split_first().ok_or_else(unsupported)?;
            let Some(ExprType::Literal(Literal { literal_type: Some(LiteralType::Integer(count)), .. })) =
                count.expr_type
            else {
                return Err(unsupported());
            };
            let columns = columns.iter().map(column).collect::<Result<_>>()?;
            clauses.buckets = Some(Buckets { count: count.into(), columns, sort_by: Vec::new() });
        }
        _ => clauses.partition_by.push(column(expr)?),
    }
    Ok(())
}
