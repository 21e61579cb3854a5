//! `*`, `table.*`, `struct.*` and `* EXCEPT (..)`.

use std::rc::Rc;
use std::sync::Arc;

use fulmen_ast::Star;
use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::{Expr, Value};
use itertools::Itertools;

use super::{Binder, string};
use crate::errors::{self, quoted};
use crate::scope::{Attribute, unresolved_column};

/// One of the columns or fields that a star stands for.
#[derive(Clone)]
pub(crate) struct Expanded {
    pub name: Arc<str>,
    pub qualifier: Rc<[String]>,
    pub expr: Expr,
}

impl From<&Attribute> for Expanded {
    fn from(attribute: &Attribute) -> Self {
        Self {
            name: attribute.column.name.clone(),
            qualifier: attribute.qualifier.clone(),
            expr: attribute.column.expr(),
        }
    }
}

impl Binder<'_> {
    pub fn star(&self, star: &Star) -> Result<Vec<Expanded>> {
        let mut all: Vec<Expanded> = match star.plan_id {
            Some(plan_id) => self.in_frame(plan_id, "'*'", |frame| {
                Ok(frame.scope.columns().map(|column| Some(self.descendant(column.id)?.0.into())).collect())
            })?,
            None if star.qualifier.is_empty() => self.scope.visible.iter().map(Expanded::from).collect(),
            None => self.qualified_star(&star.qualifier)?,
        };
        if let Some(pattern) = &star.pattern {
            let flags = if self.analyzer.matcher.case_sensitive { "" } else { "(?i)" };
            let whole = string(&format!("{flags}\\A(?:{pattern})\\z"));
            let mut kept = Vec::new();
            for each in all {
                let matches = self.analyzer.typer.call("rlike", vec![string(&each.name), whole.clone()])?;
                kept.extend((fold(&matches)? == Some(Value::Boolean(true))).then_some(each));
            }
            all = kept;
        }
        self.without(all, star.except.iter().map(Vec::as_slice).collect())
    }

    fn qualified_star(&self, qualifier: &[String]) -> Result<Vec<Expanded>> {
        for scope in std::iter::once(self.scope).chain(self.environment.outer.map(|outer| outer.scope)) {
            let attributes = scope.hidden.iter().chain(&scope.visible);
            let of_table =
                attributes.filter(|attribute| self.analyzer.matcher.qualifies(&attribute.qualifier, qualifier));
            let expanded: Vec<_> = of_table.map(Expanded::from).collect();
            if !expanded.is_empty() {
                return Ok(expanded);
            }
        }
        if self.reference(qualifier, None)?.is_none() && self.analyzer.file_metadata(qualifier, self.scope)?.is_none() {
            return Err(
                errors::STAR_EXPANSION.error(format!("There is no table or struct named {}.", quoted(qualifier)))
            );
        }
        self.fields(self.column(qualifier, None)?)
    }

    fn fields(&self, structure: Expr) -> Result<Vec<Expanded>> {
        let DataType::Struct(fields) = &structure.data_type else {
            return Err(errors::STAR_EXPANSION
                .error(format!("Only a struct has fields, and this is a {}.", structure.data_type.sql())));
        };
        let field = |name: &Arc<str>| {
            let expr = self.analyzer.typer.extract_value(structure.clone(), string(name))?;
            Ok(Expanded { name: name.clone(), qualifier: Rc::new([]), expr })
        };
        fields.iter().map(|each| field(&each.name)).collect()
    }

    /// Removes the named columns, and rebuilds the structs that lose a field.
    #[recursive::recursive]
    fn without(&self, all: Vec<Expanded>, names: Vec<&[String]>) -> Result<Vec<Expanded>> {
        if names.is_empty() {
            return Ok(all);
        }
        let attribute = |each: &Expanded| Attribute {
            column: fulmen_plan::Column::new(each.name.clone(), each.expr.data_type.clone(), true),
            qualifier: each.qualifier.clone(),
            repeats: false,
        };
        let attributes: Vec<_> = all.iter().map(attribute).collect();
        let find = |name| {
            let found = self.analyzer.matcher.find(attributes.iter(), name)?;
            found
                .map(|(found, fields)| (found.column.id, fields))
                .ok_or_else(|| unresolved_column(name, attributes.iter()))
        };
        let mut removed = names.into_iter().map(find).collect::<Result<Vec<_>>>()?.into_iter().into_group_map();
        let mut kept = Vec::new();
        for (each, attribute) in all.into_iter().zip(&attributes) {
            match removed.remove(&attribute.column.id) {
                None => kept.push(each),
                Some(paths) if paths.iter().all(|path| !path.is_empty()) => {
                    let fields = self.without(self.fields(each.expr)?, paths)?;
                    let pairs = fields.into_iter().flat_map(|field| [string(&field.name), field.expr]).collect();
                    kept.push(Expanded { expr: self.analyzer.typer.call("named_struct", pairs)?, ..each });
                }
                Some(paths) if paths.len() > 1 => {
                    return Err(
                        errors::EXCEPT_OVERLAPS.error(format!("EXCEPT removes `{}` more than once.", each.name))
                    );
                }
                Some(_) => {}
            }
        }
        Ok(kept)
    }
}
