//! What names mean: temporary views, and the databases, tables, views and functions of the lasting catalog.

mod context;
mod functions;
mod names;
pub(crate) mod schema;
mod tables;
mod views;
mod warehouse;

pub use context::{CURRENT_CATALOG, GLOBAL_NAMESPACE};
pub(crate) use context::{Context, Found, matcher};
pub(crate) use names::Names;
pub(crate) use tables::FileTable;
pub(crate) use views::{Address, Body, TemporaryView, Views, captured_settings};
pub(crate) use warehouse::{Warehouse, check_name};
