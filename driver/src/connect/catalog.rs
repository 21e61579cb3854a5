//! The calls of `spark.catalog` that concern temporary views.

use fulmen_common::{DataType, Field, Result};
use fulmen_plan::Value;
use fulmen_session::{CURRENT_CATALOG, CURRENT_DATABASE, GLOBAL_NAMESPACE, ListedView, Query, Session};

use super::conditions::{required, unsupported_variant};
use super::proto::catalog::CatType;
use super::{lower, proto};

fn text(value: &str) -> Value {
    Value::String(value.into())
}

pub fn answer(session: &Session, request: &proto::Catalog) -> Result<Query> {
    let single = |value, data_type| Query::constant(&[Field::new("value", data_type, false)], vec![vec![value]]);
    let flag = |value| single(Value::Boolean(value), DataType::Boolean);
    Ok(match required(request.cat_type.as_ref(), "catalog call")? {
        CatType::CurrentCatalog(_) => single(text(CURRENT_CATALOG), DataType::String),
        CatType::CurrentDatabase(_) => single(text(CURRENT_DATABASE), DataType::String),
        CatType::DropTempView(view) => flag(session.drop_view(std::slice::from_ref(&view.view_name))),
        CatType::DropGlobalTempView(view) => {
            flag(session.drop_view(&[GLOBAL_NAMESPACE.into(), view.view_name.clone()]))
        }
        CatType::TableExists(table) => flag(session.has_view(&match &table.db_name {
            Some(database) => vec![database.clone(), table.table_name.clone()],
            None => lower::table_name(&table.table_name)?,
        })),
        CatType::ListTables(list) => {
            let namespace = list.db_name.as_deref().map(lower::table_name).transpose()?;
            list_tables(session.list_views(namespace.as_deref(), list.pattern.as_deref())?)
        }
        other => return Err(unsupported_variant("catalog call", other)),
    })
}

fn list_tables(views: Vec<ListedView>) -> Query {
    let text_field = |name| Field::new(name, DataType::String, true);
    let fields = [
        text_field("name"),
        text_field("catalog"),
        Field::new("namespace", DataType::Array { element: DataType::String.into(), contains_null: true }, true),
        text_field("description"),
        text_field("tableType"),
        Field::new("isTemporary", DataType::Boolean, false),
    ];
    let row = |view: ListedView| {
        let namespace = Value::List(view.global.then(|| text(GLOBAL_NAMESPACE)).into_iter().collect());
        vec![text(&view.name), Value::Null, namespace, Value::Null, text("TEMPORARY"), Value::Boolean(true)]
    };
    Query::constant(&fields, views.into_iter().map(row).collect())
}
