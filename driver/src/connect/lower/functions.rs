//! The functions that only Connect's clients call, or call with other arguments than SQL does.

use fulmen_ast::{self as ast, Expr, ExprKind, FrameBound, FrameUnits, Literal};

pub(super) fn function(name: &str, args: Vec<Expr>, distinct: bool) -> Expr {
    match (name, &args[..]) {
        ("distributed_sequence_id", []) => sequence_id(),
        ("distributed_id", []) => Expr::call("monotonically_increasing_id", args),
        _ => ExprKind::Call(ast::Call { name: name.to_owned(), args, distinct, ..Default::default() }).into(),
    }
}

/// Counts the rows from zero, in their order.
fn sequence_id() -> Expr {
    let frame =
        ast::Frame { units: FrameUnits::Rows, start: FrameBound::UnboundedPreceding, end: FrameBound::CurrentRow };
    let order_by = vec![ast::SortOrder { expr: Literal::Boolean(true).into(), descending: false, nulls_first: true }];
    let spec = ast::WindowSpec { frame: Some(frame), order_by, ..Default::default() };
    let count = ExprKind::Window { function: Expr::call("count", vec![Expr::star()]).into(), spec: spec.into() };
    Expr::call("-", vec![count.into(), Literal::Long(1).into()])
}
