//! `HAVING`, in which a name means an input column where the groups have that, and a select item elsewhere.

use std::cell::RefCell;
use std::sync::Arc;

use fulmen_ast as ast;
use fulmen_common::{DataType, Result};
use fulmen_plan::{Expr, ExprKind};

use super::Groups;
use crate::analyzer::Analyzer;
use crate::errors;
use crate::expressions::Binder;

/// The places in the condition that name an input column, known by the addresses of their names.
#[derive(Default)]
pub(crate) struct Mentions {
    /// Each with the label that only its own column expression has.
    bound: RefCell<Vec<(*const String, Arc<str>)>>,
    ungrouped: Vec<*const String>,
}

impl Mentions {
    pub fn record(&self, name: &[String], column: &mut Expr) {
        if let ExprKind::Column(_, label) = &mut column.kind {
            label.0 = Arc::from(&*label.0);
            self.bound.borrow_mut().push((name.as_ptr(), label.0.clone()));
        }
    }

    pub fn is_ungrouped(&self, name: &[String]) -> bool {
        self.ungrouped.contains(&name.as_ptr())
    }
}

impl Analyzer<'_> {
    pub(super) fn having(&self, condition: &ast::Expr, groups: &Groups, binder: &Binder<'_>) -> Result<Expr> {
        let mentions = Mentions::default();
        let mut bound = binder.with_mentions(&mentions).bind(condition)?;
        let left_over = groups.rewrite(self, &mut bound)?;
        if !left_over.is_empty() {
            let is_left_over = |label: &Arc<str>| left_over.iter().any(|column| Arc::ptr_eq(&column.name, label));
            let ungrouped = mentions.bound.into_inner().into_iter().filter(|(_, label)| is_left_over(label));
            let mentions = Mentions { ungrouped: ungrouped.map(|(name, _)| name).collect(), ..Mentions::default() };
            bound = self.retry(|| binder.with_mentions(&mentions).bind_grouped(condition))?;
        }
        self.typer.cast(bound, &DataType::Boolean).map_err(|error| errors::locate(&condition.origin, error))
    }
}
