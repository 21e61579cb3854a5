//! `arrays_zip`, whose fields are named after its arguments.

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::Expr;

use super::Binder;
use super::naming::given_name;

impl Binder<'_> {
    pub(super) fn zip(&self, args: &[ast::Expr]) -> Result<Expr> {
        let mut zipped = self.analyzer.typer.call("arrays_zip", self.arguments(args)?)?;
        let mut names = Vec::new();
        for arg in args {
            match &arg.kind {
                ExprKind::Star(star) => names.extend(self.star(star)?.iter().map(|each| Some(each.name.to_string()))),
                kind => {
                    let field = self.analyzer.name_parts.borrow().fields.get(&std::ptr::from_ref(kind)).cloned();
                    names.push(
                        given_name(arg)
                            .map(str::to_owned)
                            .or(field.filter(|_| matches!(kind, ExprKind::Extract { .. }))),
                    );
                }
            }
        }
        if let DataType::Array { element, .. } = &mut zipped.data_type
            && let DataType::Struct(fields) = &**element
        {
            let named = |(field, name): (&Field, Option<String>)| Field {
                name: name.map_or(field.name.clone(), Into::into),
                ..field.clone()
            };
            *element = DataType::Struct(fields.iter().zip(names).map(named).collect()).into();
        }
        Ok(zipped)
    }
}
