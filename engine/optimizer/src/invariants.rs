//! What must be true of every plan, before and after each pass.

use foldhash::{HashMap, HashSet};
use fulmen_common::DataType;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{Column, ColumnId, CteId, Expr, ExprKind, FilterId, Node, Plan};
use itertools::Itertools;

use crate::plans::defined_columns;

type Check = Result<(), String>;

/// Checks that each id is defined once, that every column is available where it is read, and that types agree.
pub fn check(plan: &Plan) -> Check {
    let mut checker = Checker::default();
    checker.check(plan)?;
    require(checker.awaited.is_subset(&checker.published), || "no join publishes a scan's runtime filter".to_owned())
}

#[derive(Default)]
struct Checker {
    defined: HashSet<ColumnId>,
    definitions: HashMap<CteId, Vec<Column>>,
    published: HashSet<FilterId>,
    awaited: HashSet<FilterId>,
}

impl Checker {
    #[recursive::recursive]
    fn check(&mut self, plan: &Plan) -> Check {
        if let Node::With { id, definition, body } = &plan.node {
            self.check(definition)?;
            require(self.definitions.insert(*id, definition.output()).is_none(), || {
                format!("{id:?} is defined twice")
            })?;
            self.check(body)?;
            self.definitions.remove(id);
            return Ok(());
        }
        plan.children().into_iter().try_for_each(|child| self.check(child))?;
        for column in defined_columns(plan) {
            require(self.defined.insert(column.id), || format!("{} is defined twice", column.expr()))?;
        }
        let output = plan.output();
        require(output.iter().all_unique(), || "a column is output twice".to_owned())?;
        let available = match &plan.node {
            Node::Scan(_) => output,
            _ => plan.children().into_iter().flat_map(Plan::output).collect(),
        };
        plan.expressions().into_iter().try_for_each(|expr| check_expr(expr, &available))?;
        self.check_node(plan, &available)
    }

    fn check_node(&mut self, plan: &Plan, available: &[Column]) -> Check {
        let is_boolean = |expr: &Expr| same_type(&expr.data_type, &DataType::Boolean);
        match &plan.node {
            Node::Scan(scan) => {
                for filter in &scan.runtime_filters {
                    self.awaited.insert(filter.id);
                    find(available, filter.column)?;
                }
                scan.filters.iter().try_for_each(is_boolean)
            }
            Node::Filter { predicate, .. } => is_boolean(predicate),
            Node::Project { exprs, .. } | Node::Aggregate(fulmen_plan::Aggregate { keys: exprs, .. }) => {
                exprs.iter().try_for_each(|named| same_type(&named.column.data_type, &named.expr.data_type))
            }
            Node::Join(join) => {
                for key in &join.keys {
                    self.published.extend(key.filter);
                    check_expr(&key.left, &join.left.output())?;
                    check_expr(&key.right, &join.right.output())?;
                    same_type(&key.left.data_type, &key.right.data_type)?;
                }
                join.condition.iter().try_for_each(is_boolean)
            }
            Node::Expand(expand) => expand.projections.iter().try_for_each(|projection| {
                same_types(projection.iter().map(|expr| &expr.data_type).collect(), &expand.columns)
            }),
            Node::Union { inputs, columns } => inputs.iter().try_for_each(|input| {
                same_types(input.output().iter().map(|column| &column.data_type).collect(), columns)
            }),
            Node::CteRef { id, columns } => {
                let definition = self.definitions.get(id).ok_or_else(|| format!("{id:?} is not in scope"))?;
                columns
                    .iter()
                    .try_for_each(|(own, read)| same_type(&own.data_type, &find(definition, *read)?.data_type))
            }
            _ => Ok(()),
        }
    }
}

#[recursive::recursive]
fn check_expr(expr: &Expr, available: &[Column]) -> Check {
    match &expr.kind {
        ExprKind::Column(id, _) => {
            find(available, *id).and_then(|column| same_type(&column.data_type, &expr.data_type))
        }
        ExprKind::Compare { left, right, .. } => same_type(&left.data_type, &right.data_type),
        _ => Ok(()),
    }
    .map_err(|fault| format!("{fault} in {expr}"))?;
    expr.children().into_iter().try_for_each(|child| check_expr(child, available))
}

fn find(columns: &[Column], id: ColumnId) -> Result<&Column, String> {
    columns.iter().find(|column| column.id == id).ok_or_else(|| format!("column #{} is not available", id.0))
}

fn same_types(types: Vec<&DataType>, columns: &[Column]) -> Check {
    require(types.len() == columns.len(), || format!("{} columns stand for {}", types.len(), columns.len()))?;
    types.into_iter().zip(columns).try_for_each(|(data_type, column)| same_type(data_type, &column.data_type))
}

/// Nested types may differ in nullability.
fn same_type(left: &DataType, right: &DataType) -> Check {
    require(left == right || to_arrow(left) == to_arrow(right), || format!("{left} stands for {right}"))
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(fault()) }
}
