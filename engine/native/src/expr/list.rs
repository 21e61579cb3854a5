//! Several expressions over one batch, with what they have in common computed once.

use fulmen_common::Result;
use fulmen_plan::{Column, ColumnId, Expr, ExprKind};
use hashbrown::HashMap;

use super::{Expression, Library};
use crate::vector::{Batch, Vector};

pub struct ExpressionList {
    /// Each is appended to the batch, for those after it and for `outputs`.
    common: Vec<Expression>,
    outputs: Vec<Expression>,
}

impl ExpressionList {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>, layout: &[ColumnId], library: Library) -> Result<Self> {
        let mut exprs: Vec<Expr> = exprs.into_iter().cloned().collect();
        super::together::parse_once(&mut exprs);
        let mut uses = HashMap::new();
        exprs.iter().for_each(|expr| count_uses(expr, &mut uses));
        let mut sharing = Sharing { uses, known: HashMap::new(), layout: layout.to_vec(), common: Vec::new(), library };
        let outputs = exprs.iter().map(|expr| {
            let mut rewritten = expr.clone();
            sharing.rewrite(expr, &mut rewritten)?;
            Expression::new(&rewritten, &sharing.layout, library)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Self { common: sharing.common, outputs })
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vec<Vector>> {
        let mut extended;
        let mut batch = batch;
        if !self.common.is_empty() {
            extended = batch.clone();
            for common in &mut self.common {
                let values = common.evaluate(&extended)?;
                extended.columns.push(values);
            }
            batch = &extended;
        }
        self.outputs.iter_mut().map(|output| output.evaluate(batch)).collect()
    }
}

/// The operands that are evaluated for every row.
pub(super) fn unconditional(expr: &Expr) -> usize {
    match expr.kind {
        ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Case { .. } | ExprKind::Coalesce(_) => 1,
        _ => usize::MAX,
    }
}

fn is_leaf(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Column(..) | ExprKind::Literal(_))
}

#[recursive::recursive]
fn count_uses<'a>(expr: &'a Expr, uses: &mut HashMap<&'a Expr, usize>) {
    if is_leaf(expr) {
        return;
    }
    let count = uses.entry(expr).or_default();
    *count += 1;
    if *count == 1 {
        expr.children().into_iter().take(unconditional(expr)).for_each(|child| count_uses(child, uses));
    }
}

struct Sharing<'a> {
    uses: HashMap<&'a Expr, usize>,
    known: HashMap<&'a Expr, Column>,
    layout: Vec<ColumnId>,
    common: Vec<Expression>,
    library: Library,
}

impl<'a> Sharing<'a> {
    /// `copy` starts equal to `expr`.
    #[recursive::recursive]
    fn rewrite(&mut self, expr: &'a Expr, copy: &mut Expr) -> Result<()> {
        if is_leaf(expr) {
            return Ok(());
        }
        if let Some(column) = self.known.get(expr) {
            *copy = column.expr();
            return Ok(());
        }
        for (child, copy) in expr.children().into_iter().zip(copy.children_mut()).take(unconditional(expr)) {
            self.rewrite(child, copy)?;
        }
        if self.uses.get(expr).is_some_and(|&uses| uses > 1) && expr.is_deterministic() {
            let column = Column::new("common", expr.data_type.clone(), true);
            self.common.push(Expression::new(copy, &self.layout, self.library)?);
            self.layout.push(column.id);
            *copy = column.expr();
            self.known.insert(expr, column);
        }
        Ok(())
    }
}
