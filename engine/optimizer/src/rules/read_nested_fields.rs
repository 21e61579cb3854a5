//! Makes each field that is taken from a Parquet table's struct a column of the scan. The rest of the struct then goes
//! unread, and the field has statistics and filters as any column does.

use std::sync::Arc;

use fulmen_common::{DataType, Result};
use fulmen_plan::{Column, ColumnId, Expr, FileFormat, NamedExpr, Node, Plan, Scan, ScanColumn, absent, nested};

use crate::Optimizer;
use crate::plans::{count_nodes, keeping_output};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    let has_structs = |plan: &Plan| {
        matches!(&plan.node, Node::Scan(scan) if scan.table.format == FileFormat::Parquet
            && scan.columns.iter().any(|scanned| matches!(scanned.column.data_type, DataType::Struct(_))))
    };
    if count_nodes(plan, has_structs) == 0 {
        return Ok(());
    }
    keeping_output(plan, split)
}

#[recursive::recursive]
fn split(plan: &mut Plan) -> Result<()> {
    let is_positional = matches!(plan.node, Node::Union { .. });
    for child in plan.children_mut() {
        if is_positional { keeping_output(child, split)? } else { split(child)? }
    }
    let mut exprs: Vec<Expr> = plan.expressions().into_iter().cloned().collect();
    for expr in &mut exprs {
        replace(expr, &mut |id, path| match &mut plan.node {
            Node::Scan(scan) => add_to_scan(scan, id, path),
            _ => plan.children_mut().into_iter().find_map(|child| provide(child, id, path)),
        });
    }
    plan.expressions_mut().into_iter().zip(exprs).for_each(|(old, new)| *old = new);
    Ok(())
}

#[recursive::recursive]
fn replace(expr: &mut Expr, find: &mut dyn FnMut(ColumnId, &[usize]) -> Option<Column>) {
    match expr.as_field() {
        Some((id, path)) => {
            if let Some(column) = find(id, &path).filter(|column| column.data_type == expr.data_type) {
                *expr = column.expr();
            }
        }
        None => expr.children_mut().into_iter().for_each(|child| replace(child, find)),
    }
}

/// Adds the field to the plan's output, if the struct comes straight from a scan.
#[recursive::recursive]
fn provide(plan: &mut Plan, id: ColumnId, path: &[usize]) -> Option<Column> {
    match &mut plan.node {
        Node::Scan(scan) => add_to_scan(scan, id, path),
        Node::Project { input, exprs } => {
            let (source, outer) = exprs.iter().find(|named| named.column.id == id).and_then(|named| {
                named.expr.as_column().map(|source| (source, Vec::new())).or_else(|| named.expr.as_field())
            })?;
            let column = provide(input, source, &[&outer, path].concat())?;
            if !exprs.iter().any(|named| named.column.id == column.id) {
                exprs.push(NamedExpr::pass_through(&column));
            }
            Some(column)
        }
        Node::Apply(apply) if !apply.operation.keeps_input() => None,
        Node::With { body, .. } => provide(body, id, path),
        Node::Filter { .. }
        | Node::Sort { .. }
        | Node::Limit { .. }
        | Node::Join(_)
        | Node::Window(_)
        | Node::Apply(_) => plan.children_mut().into_iter().find_map(|child| provide(child, id, path)),
        _ => None,
    }
}

fn add_to_scan(scan: &mut Scan, id: ColumnId, path: &[usize]) -> Option<Column> {
    let scanned = scan.columns.iter().find(|scanned| scanned.column.id == id)?;
    let whole = scan.table.fields[..scan.table.data_fields].get(scanned.field)?;
    if scan.table.format != FileFormat::Parquet || absent::value(whole).is_some() {
        return None;
    }
    let (mut names, mut stored, mut read) = (nested::path(whole), &whole.data_type, &scanned.column.data_type);
    for &position in path {
        let (DataType::Struct(stored_fields), DataType::Struct(read_fields)) = (stored, read) else { return None };
        names.push(&stored_fields.get(position)?.name);
        (stored, read) = (&stored_fields[position].data_type, &read_fields.get(position)?.data_type);
    }
    let (field, column) = (nested::field(&names, stored.clone())?, Column::new(names.join("."), read.clone(), true));
    let place = scan.table.fields.iter().position(|known| *known == field).unwrap_or_else(|| {
        let table = Arc::make_mut(&mut scan.table);
        let place = table.data_fields;
        table.fields.insert(place, field);
        table.data_fields += 1;
        scan.columns.iter_mut().filter(|scanned| scanned.field >= place).for_each(|scanned| scanned.field += 1);
        place
    });
    if let Some(known) = scan.columns.iter().find(|scanned| scanned.field == place) {
        return Some(known.column.clone());
    }
    scan.columns.push(ScanColumn { column: column.clone(), field: place });
    Some(column)
}
