//! The calls of `spark.catalog`.

use std::collections::HashMap;

use fulmen_ast::{
    AlterTable, AnalyzeScope, CacheStatement, CreateTable, DatabaseAttributes, DatabaseStatement, Literal, Name,
    RelationKind, Show, Statement, TableContents,
};
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::Value;
use fulmen_session::{CURRENT_CATALOG, Inquiry, Query, Session};
use tokio_util::sync::CancellationToken;

use super::conditions::{invalid_plan, required};
use super::proto::catalog::CatType;
use super::{proto, types, writes};

pub fn answer(
    session: &Session,
    request: &proto::Catalog,
    plan_id: Option<i64>,
    cancel: &CancellationToken,
) -> Result<Query> {
    let inquire = |inquiry| session.inquire(inquiry, cancel);
    let execute = |statement| session.execute(statement, cancel).map(|outcome| outcome.into_query());
    let database = |statement| execute(Statement::Database(statement));
    let cache = |statement| execute(Statement::Cache(statement));
    let show = |show| execute(Statement::Show(show));
    let create = |table: CreateTable| {
        let name = table.name.clone();
        session.create_once(plan_id, &name, || execute(Statement::CreateTable(table.into())).map(drop))?;
        session.analyze(&RelationKind::Table(name).into())
    };
    match required(request.cat_type.clone(), "catalog call")? {
        CatType::CurrentCatalog(_) => {
            let field = Field::new("value", DataType::String, false);
            Ok(Query::constant(&[field], vec![vec![Value::String(CURRENT_CATALOG.into())]]))
        }
        CatType::SetCurrentCatalog(call) => {
            database(DatabaseStatement::SetCatalog(Literal::String(call.catalog_name).into()))
        }
        CatType::ListCatalogs(call) => inquire(Inquiry::Catalogs { pattern: call.pattern }),

        CatType::CurrentDatabase(_) => inquire(Inquiry::CurrentDatabase),
        CatType::SetCurrentDatabase(call) => database(DatabaseStatement::Use(name(&call.db_name))),
        CatType::ListDatabases(call) => inquire(Inquiry::Databases { pattern: call.pattern }),
        CatType::GetDatabase(call) => inquire(Inquiry::Database(name(&call.db_name))),
        CatType::DatabaseExists(call) => inquire(Inquiry::HasDatabase(name(&call.db_name))),
        CatType::CreateDatabase(mut call) => {
            let (comment, location) = (call.properties.remove("comment"), call.properties.remove("location"));
            let properties = call.properties.into_iter().collect();
            let attributes = DatabaseAttributes { comment, location, collation: None, properties };
            database(DatabaseStatement::Create {
                name: name(&call.db_name),
                if_not_exists: call.if_not_exists,
                attributes,
            })
        }
        CatType::DropDatabase(call) => database(DatabaseStatement::Drop {
            name: name(&call.db_name),
            if_exists: call.if_exists,
            cascade: call.cascade,
        }),

        CatType::ListTables(proto::ListTables { db_name, pattern }) => {
            inquire(Inquiry::Tables { database: db_name.as_deref().map(name), pattern, views_only: false })
        }
        CatType::ListViews(proto::ListViews { db_name, pattern }) => {
            inquire(Inquiry::Tables { database: db_name.as_deref().map(name), pattern, views_only: true })
        }
        CatType::GetTable(call) => inquire(Inquiry::Table(qualified(call.db_name, call.table_name))),
        CatType::TableExists(call) => inquire(Inquiry::HasTable(qualified(call.db_name, call.table_name))),
        CatType::ListColumns(call) => inquire(Inquiry::Columns(qualified(call.db_name, call.table_name))),
        CatType::ListPartitions(call) => {
            show(Show::Partitions { table: name(&call.table_name), partition: Vec::new() })
        }
        CatType::GetTableProperties(call) => show(Show::Properties { table: name(&call.table_name), key: None }),
        CatType::GetCreateTableString(call) => {
            show(Show::CreateTable { table: name(&call.table_name), as_serde: call.as_serde })
        }

        CatType::CreateTable(call) => {
            let mut table = new_table(&call.table_name, call.source, call.path, call.schema, call.options)?;
            table.clauses.comment = call.description.filter(|description| !description.is_empty());
            create(table)
        }
        CatType::CreateExternalTable(call) => {
            create(new_table(&call.table_name, call.source, call.path, call.schema, call.options)?)
        }
        CatType::DropTable(call) => {
            execute(Statement::Drop { name: name(&call.table_name), view: false, if_exists: call.if_exists })
        }
        CatType::DropView(call) => {
            execute(Statement::Drop { name: name(&call.view_name), view: true, if_exists: call.if_exists })
        }
        CatType::DropTempView(call) => session.drop_view(&call.view_name, false).map(Query::flag),
        CatType::DropGlobalTempView(call) => session.drop_view(&call.view_name, true).map(Query::flag),
        CatType::TruncateTable(call) => {
            execute(Statement::Truncate { table: name(&call.table_name), partition: Vec::new() })
        }
        CatType::AnalyzeTable(call) => {
            let scope = if call.no_scan { AnalyzeScope::Size } else { AnalyzeScope::Rows };
            execute(Statement::Analyze { table: name(&call.table_name), partition: Vec::new(), scope })
        }
        CatType::RecoverPartitions(call) => {
            let action = AlterTable::RepairPartitions { add: true, drop: false }.into();
            execute(Statement::Alter { name: name(&call.table_name), view: false, action })
        }

        CatType::ListFunctions(proto::ListFunctions { db_name, pattern }) => {
            inquire(Inquiry::Functions { database: db_name.as_deref().map(name), pattern })
        }
        CatType::GetFunction(call) => inquire(Inquiry::Function(qualified(call.db_name, call.function_name))),
        CatType::FunctionExists(call) => inquire(Inquiry::HasFunction(qualified(call.db_name, call.function_name))),

        CatType::CacheTable(call) => {
            let level = types::storage_level(call.storage_level);
            session.persist(&table(&call.table_name), level).map(|()| Query::constant(&[], Vec::new()))
        }
        CatType::IsCached(call) => Ok(Query::flag(session.storage_level(&table(&call.table_name))?.is_some())),
        CatType::UncacheTable(call) => {
            cache(CacheStatement::Uncache { table: name(&call.table_name), if_exists: false })
        }
        CatType::ClearCache(_) => cache(CacheStatement::Clear),
        CatType::RefreshTable(call) => cache(CacheStatement::RefreshTable(name(&call.table_name))),
        CatType::RefreshByPath(_) => cache(CacheStatement::RefreshPath),
    }
}

/// What a call stands for inside a plan: the table that it has created.
pub fn created_table(request: &proto::Catalog) -> Result<fulmen_ast::Relation> {
    match &request.cat_type {
        Some(
            CatType::CreateTable(proto::CreateTable { table_name, .. })
            | CatType::CreateExternalTable(proto::CreateExternalTable { table_name, .. }),
        ) => Ok(table(table_name)),
        _ => Err(fulmen_common::Error::unsupported("a call of spark.catalog inside a DataFrame's plan")),
    }
}

/// Text that does not parse as a name is one part, as it stands.
fn name(text: &str) -> Name {
    fulmen_parser::parse_name(text).unwrap_or_else(|_| vec![text.to_owned()])
}

fn table(text: &str) -> fulmen_ast::Relation {
    RelationKind::Table(name(text)).into()
}

fn qualified(database: Option<String>, object: String) -> Name {
    database.map_or_else(|| name(&object), |database| vec![database, object.clone()])
}

fn new_table(
    table: &str,
    provider: Option<String>,
    path: Option<String>,
    schema: Option<proto::DataType>,
    options: HashMap<String, String>,
) -> Result<CreateTable> {
    let columns = match schema.as_ref().map(types::from_proto).transpose()? {
        None => Vec::new(),
        Some(DataType::Struct(fields)) => fields.iter().cloned().map(Into::into).collect(),
        Some(_) => return Err(invalid_plan("a table's schema is not a struct")),
    };
    let (contents, clauses) = (TableContents::Columns(columns), writes::clauses(provider, path, options));
    Ok(CreateTable { name: name(table), if_not_exists: false, replace: false, contents, clauses })
}
