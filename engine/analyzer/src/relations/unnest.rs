//! `UNNEST(..) [WITH ORDINALITY]`.

use fulmen_ast as ast;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{Column, Expr, NamedExpr, Operation, Plan, Value};

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::plans::coalesce;
use crate::scope::Bound;

impl Analyzer<'_> {
    pub(super) fn unnest(&self, arrays: &[ast::Expr], ordinality: bool, environment: Environment<'_>) -> Result<Bound> {
        let mut arrays = arrays.iter().map(|array| self.constant(array, environment)).collect::<Result<Vec<_>>>()?;
        if let Some(other) = arrays.iter().find(|array| !matches!(array.data_type, DataType::Array { .. })) {
            return Err(errors::UNEXPECTED_TYPE.error(format!("UNNEST takes arrays, not a {}.", other.data_type.sql())));
        }
        let input = self.attach(Plan::one_row(), arrays.iter_mut().collect())?;
        let zipped = arrays.len() > 1;
        let or_empty = |array: Expr| {
            let empty = Expr::literal(Value::List([].into()), array.data_type.clone());
            coalesce(array, empty)
        };
        let array = match zipped {
            true => self.typer.call("arrays_zip", arrays.into_iter().map(or_empty).collect())?,
            false => arrays.remove(0),
        };
        let DataType::Array { element, contains_null } = &array.data_type else {
            return Err(Error::internal("Zipped arrays are no array"));
        };
        let position = Column::new("position", DataType::Int, false);
        let element = Column::new("col", (**element).clone(), *contains_null);
        let mut exprs = Vec::new();
        match &element.data_type {
            DataType::Struct(fields) if zipped => {
                for (index, field) in fields.iter().enumerate() {
                    let name = Expr::literal(Value::String(field.name.clone()), DataType::String);
                    exprs.push(NamedExpr::new(format!("col{index}"), self.typer.extract_value(element.expr(), name)?));
                }
            }
            _ => exprs.push(NamedExpr::pass_through(&element)),
        }
        if ordinality {
            exprs.push(NamedExpr::new("ordinality", self.typer.call("+", vec![position.expr(), Expr::long(1)])?));
        }
        let rows =
            input.apply(Operation::Unnest { position: true, outer: false }, vec![array], vec![position, element]);
        Ok(rows.project(exprs).into())
    }
}
