//! The default names of string functions, where they depend on the arguments' types.

use fulmen_ast::{self as ast, ExprKind, Literal};
use fulmen_common::DataType;
use fulmen_functions::call_text;
use fulmen_plan::kernels::text::value_sql;
use fulmen_plan::{Expr, Value};

use super::Binder;

/// What a call's name needs to know of its bound arguments.
pub(crate) struct Arguments {
    types: Vec<DataType>,
    /// The collation that string literals were given.
    collation: Option<String>,
}

impl Binder<'_> {
    pub(super) fn note_arguments(&self, call: &ast::Call, name: &str, args: &[Expr]) {
        let collation = self.analyzer.typer.literal_collation(name, args);
        if collation.is_some() || matches!(name, "lpad" | "rpad" | "to_char" | "to_varchar") {
            let types = args.iter().map(|arg| arg.data_type.clone()).collect();
            self.analyzer.name_parts.borrow_mut().arguments.insert(call, Arguments { types, collation });
        }
    }

    /// The text of a call, given that of its arguments.
    pub(super) fn text_by_arguments(&self, call: &ast::Call, mut texts: Vec<String>) -> String {
        let parts = self.analyzer.name_parts.borrow();
        let Some(Arguments { types, collation }) = parts.arguments.get(&std::ptr::from_ref(call)) else {
            return call_text(&call.name, &texts, call.distinct);
        };
        for (text, arg) in texts.iter_mut().zip(&call.args) {
            if let (Some(collation), ExprKind::Literal(Literal::String(value))) = (collation, &arg.kind) {
                let quoted = value_sql(&Value::String(value.as_str().into()), &DataType::String, "UTC");
                *text = format!("{quoted} collate {collation}");
            }
        }
        let (name, list) = (call.name.to_lowercase(), texts.join(", "));
        match (name.as_str(), types.first(), texts.as_slice()) {
            ("lpad" | "rpad", Some(DataType::Binary), [_, _]) => format!("{name}({list}, X'00')"),
            ("to_char" | "to_varchar", Some(DataType::Binary), [bytes, format]) => match format.to_lowercase().as_str()
            {
                "utf-8" => format!("decode({bytes}, utf-8)"),
                "base64" if name == "to_varchar" => format!("{name}({bytes})"),
                function => format!("{function}({bytes})"),
            },
            ("to_char" | "to_varchar", Some(given), _)
                if !given.is_numeric() && !given.is_string() && *given != DataType::Null =>
            {
                format!("date_format({list})")
            }
            _ => call_text(&name, &texts, call.distinct),
        }
    }
}
