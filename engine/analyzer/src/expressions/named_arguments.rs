//! Calls of built-in functions whose arguments have names.

use fulmen_ast::{self as ast, ExprKind, Literal};
use fulmen_common::Result;
use fulmen_functions::{arrange_arguments, kind_of};

/// The call with all its arguments by position, if that differs from how it was written.
pub(super) fn by_position(call: &ast::Call) -> Result<Option<ast::Call>> {
    let has_names = call.args.iter().any(|arg| matches!(arg.kind, ExprKind::Named { .. }));
    if !(has_names || call.args.is_empty()) || kind_of(&call.name).is_none() {
        return Ok(None);
    }
    let args = call.args.iter().map(|arg| match &arg.kind {
        ExprKind::Named { name, value } => (Some(name.as_str()), (**value).clone()),
        _ => (None, arg.clone()),
    });
    let args = arrange_arguments(&call.name, args.collect(), |default| {
        Literal::Analyzed(std::sync::Arc::new(default.clone())).into()
    })?;
    Ok(has_names.then(|| ast::Call { args, ..call.clone() }))
}
