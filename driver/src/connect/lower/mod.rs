//! Connect's relations and expressions as the unresolved plan. Protobuf's decoder has bounded their depth.

mod expressions;
mod literals;
mod relations;

use fulmen_ast as ast;
use fulmen_common::{Condition, Error, ErrorKind, Result, Settings};

use super::proto;

const QUALIFIED_VIEW: Condition = Condition::new("TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", "428EK", ErrorKind::Analysis);

/// The relations that subqueries refer to by plan id.
struct Lowering<'a> {
    references: &'a [proto::Relation],
    settings: &'a Settings,
}

pub fn relation(relation: &proto::Relation, settings: &Settings) -> Result<ast::Relation> {
    Lowering { references: &[], settings }.relation(relation)
}

pub fn sql_text(sql: &proto::Sql) -> Result<&str> {
    #[expect(deprecated, reason = "Spark 3.5 clients send parameters this way")]
    let parameters = sql.args.len() + sql.pos_args.len() + sql.named_arguments.len() + sql.pos_arguments.len();
    if parameters > 0 {
        return Err(Error::unsupported("SQL parameters"));
    }
    Ok(&sql.query)
}

pub fn table_name(text: &str) -> Result<ast::Name> {
    fulmen_parser::parse_name(text)
}

pub fn view_name(text: &str) -> Result<String> {
    let [name] = <[String; 1]>::try_from(table_name(text)?)
        .map_err(|_| QUALIFIED_VIEW.error(format!("A temporary view's name has one part, unlike {text}.")))?;
    Ok(name)
}
