//! Small operations on typed plans.

use std::collections::HashMap;
use std::sync::Arc;

use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{
    Aggregate, Column, ColumnId, ColumnSet, CompareOp, CteId, Expand, Expr, ExprKind, Frame, FrameBound, FrameUnits,
    Join, JoinKind, NamedExpr, Node, Plan, Scan, ScanColumn, SortKey, Table, Window, WindowCall, WindowFunction,
};
use itertools::Itertools;

/// Reads all of a table. A partition field takes the place of a data field that has its name.
pub fn scan(table: Arc<Table>) -> Plan {
    let fields = &table.fields;
    let source =
        |index: usize| (table.data_fields..fields.len()).find(|&other| fields[other].name == fields[index].name);
    let columns = (0..fields.len()).map(|index| source(index).unwrap_or(index)).unique().map(|index| {
        let field = &fields[index];
        ScanColumn { column: Column::of(field), field: index }
    });
    Node::Scan(Scan { columns: columns.collect(), table, filters: Vec::new(), runtime_filters: Vec::new() }).into()
}

pub(crate) fn pass_through<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<NamedExpr> {
    columns.into_iter().map(NamedExpr::pass_through).collect()
}

/// Adds columns to the plan's own.
pub(crate) fn extend(plan: Plan, added: Vec<NamedExpr>) -> Plan {
    if added.is_empty() {
        return plan;
    }
    let mut exprs = pass_through(&plan.output());
    exprs.extend(added);
    plan.project(exprs)
}

/// `None` for no conjuncts.
pub(crate) fn conjunction(conjuncts: Vec<Expr>) -> Option<Expr> {
    (!conjuncts.is_empty()).then(|| Expr::and(conjuncts))
}

/// The conjuncts that say that the columns are pairwise equal, or both null.
pub(crate) fn not_distinct(left: &[Column], right: &[Column]) -> Vec<Expr> {
    left.iter()
        .zip(right)
        .map(|(left, right)| Expr::compare(CompareOp::NullSafeEq, left.expr(), right.expr()))
        .collect()
}

pub(crate) fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let nullable = otherwise.nullable || branches.iter().any(|(_, then)| then.nullable);
    let data_type = otherwise.data_type.clone();
    Expr::new(ExprKind::Case { branches, otherwise: otherwise.into() }, data_type, nullable)
}

pub(crate) fn coalesce(first: Expr, second: Expr) -> Expr {
    let (data_type, nullable) = (first.data_type.clone(), second.nullable);
    Expr::new(ExprKind::Coalesce(vec![Expr { nullable: true, ..first }, second]), data_type, nullable)
}

pub(crate) fn nullable(column: &Column) -> Column {
    Column { nullable: true, ..column.clone() }
}

/// Numbers the rows of each partition from 1, in the returned column.
pub(crate) fn number_rows(input: Plan, partition_by: &[Column], order_by: Vec<SortKey>) -> (Plan, Column) {
    let column = Column::new("row_number", DataType::Int, false);
    let frame = Frame { units: FrameUnits::Rows, start: FrameBound::Unbounded, end: FrameBound::CurrentRow };
    let calls =
        vec![WindowCall { column: column.clone(), function: WindowFunction::RowNumber, args: Vec::new(), frame }];
    let partition_by = partition_by.iter().map(Column::expr).collect();
    (Node::Window(Window { input: input.into(), partition_by, order_by, calls, rank_limit: None }).into(), column)
}

/// A reference with fresh columns to a CTE that outputs `columns`.
pub(crate) fn cte_ref(id: CteId, columns: &[Column]) -> Plan {
    Node::CteRef { id, columns: columns.iter().map(|column| (column.renewed(), column.id)).collect() }.into()
}

pub(crate) fn with(id: CteId, definition: Plan, body: Plan) -> Plan {
    Node::With { id, definition: definition.into(), body: body.into() }.into()
}

/// Replaces each reference to a CTE with a copy of its definition.
pub(crate) fn inline(id: CteId, mut definition: Plan, mut body: Plan) -> Result<Plan> {
    let mut remaining = references(id, &body);
    let defined = definition.output();
    body.rewrite(&mut |plan| {
        if let Node::CteRef { id: read, columns } = &plan.node
            && *read == id
        {
            remaining -= 1;
            let copy = if remaining == 0 { definition.take() } else { renewed(&definition)? };
            let copied: HashMap<_, _> = defined.iter().map(|column| column.id).zip(copy.output()).collect();
            let read = |(column, source): &(Column, ColumnId)| {
                Some(NamedExpr { column: column.clone(), expr: copied.get(source)?.expr() })
            };
            *plan = copy.project(columns.iter().filter_map(read).collect());
        }
        Ok(())
    })?;
    Ok(body)
}

pub(crate) fn references(id: CteId, plan: &Plan) -> usize {
    let mut count = 0;
    plan.visit(&mut |plan| count += usize::from(matches!(plan.node, Node::CteRef { id: read, .. } if read == id)));
    count
}

/// The columns that a node defines or passes through by name, by shared or mutable reference.
macro_rules! own_columns {
    ($node:expr, $iter:ident $(, $mutable:tt)?) => {
        match $node {
            Node::Scan(scan) => scan.columns.$iter().map(|scanned| & $($mutable)? scanned.column).collect(),
            Node::Stored(stored) => stored.columns.$iter().map(|stored| & $($mutable)? stored.column).collect(),
            Node::Values { columns, .. }
            | Node::Input { columns, .. }
            | Node::Union { columns, .. }
            | Node::Expand(Expand { columns, .. }) => columns.$iter().collect(),
            Node::Range { column, .. } | Node::Join(Join { kind: JoinKind::Mark(column), .. }) => vec![column],
            Node::Project { exprs, .. } => exprs.$iter().map(|named| & $($mutable)? named.column).collect(),
            Node::Aggregate(Aggregate { keys, calls, .. }) => {
                let keys = keys.$iter().map(|key| & $($mutable)? key.column);
                keys.chain(calls.$iter().map(|call| & $($mutable)? call.column)).collect()
            }
            Node::Apply(apply) => apply.columns.$iter().collect(),
            Node::Window(window) => window.calls.$iter().map(|call| & $($mutable)? call.column).collect(),
            Node::CteRef { columns, .. } => columns.$iter().map(|(column, _)| column).collect(),
            Node::Filter { .. } | Node::Join(_) | Node::Sort { .. } | Node::Limit { .. } | Node::With { .. } => Vec::new(),
        }
    };
}

/// A copy in which everything that the plan defines has a fresh id.
pub(crate) fn renewed(plan: &Plan) -> Result<Plan> {
    let mut ctes = HashMap::new();
    plan.visit(&mut |plan| {
        if let Node::With { id, .. } = plan.node {
            ctes.insert(id, CteId::fresh());
        }
    });
    let mut ids: HashMap<ColumnId, ColumnId> = HashMap::new();
    let mut copy = plan.clone();
    copy.rewrite(&mut |plan| {
        for expr in plan.expressions_mut() {
            expr.rewrite(&mut |expr| {
                if let ExprKind::Column(id, _) = &mut expr.kind {
                    *id = *ids.get(id).unwrap_or(id);
                }
                Ok(())
            })?;
        }
        if let Node::With { id, .. } | Node::CteRef { id, .. } = &mut plan.node {
            *id = *ctes.get(id).unwrap_or(id);
        }
        if let Node::CteRef { columns, .. } = &mut plan.node {
            columns.iter_mut().for_each(|(_, source)| *source = *ids.get(source).unwrap_or(source));
        }
        let columns: Vec<&mut Column> = own_columns!(&mut plan.node, iter_mut, mut);
        for column in columns {
            column.id = *ids.entry(column.id).or_insert_with(|| column.renewed().id);
        }
        Ok(())
    })?;
    Ok(copy)
}

/// The columns that an expression reads, with their types, in order of appearance and with repeats.
pub(crate) fn columns_of(expr: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    expr.visit(&mut |expr| {
        if let ExprKind::Column(id, label) = &expr.kind {
            columns.push(Column {
                id: *id,
                name: label.0.clone(),
                data_type: expr.data_type.clone(),
                nullable: expr.nullable,
                metadata: Default::default(),
            });
        }
    });
    columns
}

/// The columns that the plan reads from an outer query.
pub(crate) fn free_columns(plan: &Plan) -> Vec<Column> {
    outer_references(plan).into_iter().unique().collect()
}

/// As [`free_columns`], once for each time that they are read.
pub(crate) fn outer_references(plan: &Plan) -> Vec<Column> {
    let (mut known, mut read) = (ColumnSet::new(), Vec::new());
    plan.visit(&mut |plan| {
        let columns: Vec<&Column> = own_columns!(&plan.node, iter);
        known.extend(columns.iter().map(|column| column.id));
        read.extend(plan.expressions().into_iter().flat_map(columns_of));
    });
    read.retain(|column| !known.contains(&column.id));
    read
}

pub(crate) fn has_at_most_one_row(mut plan: &Plan) -> bool {
    loop {
        match &plan.node {
            Node::Limit { limit: Some(0 | 1), .. } => return true,
            Node::Values { rows, .. } => return rows.len() <= 1,
            Node::Range { start, end, step, .. } => return start.abs_diff(*end) <= step.unsigned_abs(),
            Node::Aggregate(aggregate) => return aggregate.keys.is_empty(),
            Node::Project { input, .. }
            | Node::Filter { input, .. }
            | Node::Sort { input, .. }
            | Node::With { body: input, .. } => plan = input,
            _ => return false,
        }
    }
}

pub(crate) fn is_deterministic(plan: &Plan) -> bool {
    let mut deterministic = true;
    plan.visit(&mut |plan| deterministic = deterministic && plan.expressions().into_iter().all(Expr::is_deterministic));
    deterministic
}

pub(crate) fn reads(expr: &Expr, columns: &ColumnSet) -> bool {
    expr.any(&|part| part.as_column().is_some_and(|id| columns.contains(&id)))
}

/// Makes the projections at the top of the plan pass through a column that they dropped.
pub(crate) fn expose(plan: &mut Plan, column: &Column) -> Result<()> {
    #[recursive::recursive]
    fn outputs(plan: &mut Plan, column: &Column) -> bool {
        match &mut plan.node {
            Node::Project { exprs, .. } if exprs.iter().any(|named| named.column == *column) => true,
            Node::Project { input, exprs } => {
                let found = outputs(input, column);
                exprs.extend(found.then(|| NamedExpr::pass_through(column)));
                found
            }
            Node::Filter { input, .. }
            | Node::Sort { input, .. }
            | Node::Limit { input, .. }
            | Node::With { body: input, .. } => outputs(input, column),
            Node::Window(Window { input, calls, .. }) => {
                calls.iter().any(|call| call.column == *column) || outputs(input, column)
            }
            Node::Apply(apply) if apply.operation.keeps_input() => {
                apply.columns.contains(column) || outputs(&mut apply.input, column)
            }
            Node::Join(join) => join.output().contains(column) || outputs(&mut join.left, column),
            _ => plan.output().contains(column),
        }
    }
    if outputs(plan, column) {
        Ok(())
    } else {
        Err(Error::unsupported(format_args!("reading the dropped column `{}` here", column.name)))
    }
}
