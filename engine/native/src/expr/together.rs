//! Calls that each take one part out of the same text parse it once, as one call that gives a struct of the parts.

use fulmen_common::{DataType, Field};
use fulmen_plan::{Expr, ExprKind, Function, Value};
use hashbrown::HashMap;

use super::list::unconditional;

/// Each function whose last argument names the part, and the one that takes any number of those.
const FUNCTIONS: [(&str, &str); 2] =
    [("regexp_extract", "regexp_extract_each"), ("get_json_object", "get_json_objects")];
const MOST_PARTS: usize = 64;

/// What such calls have in common: the function and the other arguments.
type Source = (Function, Vec<Expr>);

fn as_part(expr: &Expr) -> Option<(Source, &Expr)> {
    let ExprKind::Call { function, args } = &expr.kind else { return None };
    let (_, name) = FUNCTIONS.iter().find(|(one, _)| **one == *function.name)?;
    let (part, others) = args.split_last()?;
    let is_plain = expr.data_type == DataType::String && expr.is_deterministic();
    part.as_literal().filter(|part| is_plain && **part != Value::Null)?;
    Some(((Function { name: (*name).into(), ..function.clone() }, others.to_vec()), part))
}

/// Visits the outermost such calls among those that are evaluated for every row.
#[recursive::recursive]
fn each_part(expr: &mut Expr, visit: &mut dyn FnMut(Source, Expr, &mut Expr)) {
    if let Some((source, part)) = as_part(expr) {
        let part = part.clone();
        return visit(source, part, expr);
    }
    let count = unconditional(expr);
    expr.children_mut().into_iter().take(count).for_each(|child| each_part(child, visit));
}

pub fn parse_once(exprs: &mut [Expr]) {
    let mut sources: HashMap<Source, Vec<Expr>> = HashMap::new();
    for expr in exprs.iter_mut() {
        each_part(expr, &mut |source, part, _| {
            let parts = sources.entry(source).or_default();
            if !parts.contains(&part) && parts.len() < MOST_PARTS {
                parts.push(part);
            }
        });
    }
    sources.retain(|_, parts| parts.len() > 1);
    for expr in exprs.iter_mut().filter(|_| !sources.is_empty()) {
        each_part(expr, &mut |source, part, call| {
            let Some(parts) = sources.get(&source) else { return };
            let Some(position) = parts.iter().position(|known| *known == part) else { return };
            let (function, mut args) = source;
            let field = Function { name: "field".into(), fallible: false, ..function.clone() };
            let fields = (0..parts.len()).map(|at| Field::new(at.to_string(), DataType::String, true));
            args.extend_from_slice(parts);
            let all = Expr::new(ExprKind::Call { function, args }, DataType::Struct(fields.collect()), true);
            let args = vec![all, Expr::literal(Value::Integer(position as i64), DataType::Int)];
            call.kind = ExprKind::Call { function: field, args };
        });
    }
}
