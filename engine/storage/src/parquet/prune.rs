//! Chooses the row groups that a scan must read.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use fulmen_common::{DataType, Result};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::scalar::to_array;
use fulmen_plan::{CompareOp, Expr, ExprKind, FunctionLibrary, Scan, Table, Value};

use super::{ColumnStatistics, Footer, compare_values, footers};

#[derive(Clone, Debug)]
pub struct RowGroupRef {
    /// An index into the table's files.
    pub file: usize,
    /// An index into the footer's row groups.
    pub index: usize,
    pub rows: usize,
    pub footer: Arc<Footer>,
}

impl RowGroupRef {
    /// What is known of one of the table's fields, which may be a partition field.
    pub fn statistics(&self, table: &Table, field: usize) -> ColumnStatistics {
        match field.checked_sub(table.data_fields).map(|index| &table.files[self.file].partition_values[index]) {
            None => self.footer.statistics(self.index, &table.fields[field], table.case_sensitive),
            Some(Value::Null) => ColumnStatistics { bounds: None, nulls: Some(self.rows as u64) },
            Some(value) => ColumnStatistics { bounds: Some((value.clone(), value.clone())), nulls: Some(0) },
        }
    }
}

/// The non-empty row groups in table order, less those that partition values or statistics rule out.
pub fn row_groups(scan: &Scan, library: &dyn FunctionLibrary) -> Result<Vec<RowGroupRef>> {
    let files = files_to_read(scan, library)?;
    let footers = footers(&files.iter().map(|&file| &scan.table.files[file]).collect::<Vec<_>>())?;
    let mut groups = Vec::new();
    for (file, footer) in files.into_iter().zip(footers) {
        let range = scan.table.files[file].range.as_ref();
        for (index, metadata) in footer.metadata.row_groups().iter().enumerate() {
            let group = RowGroupRef { file, index, rows: metadata.num_rows() as usize, footer: footer.clone() };
            if group.rows > 0
                && range.is_none_or(|range| range.contains(&footer.row_group_start(index)))
                && scan.filters.iter().all(|filter| Pruner { scan, group: &group }.may_be(true, filter))
            {
                groups.push(group);
            }
        }
    }
    Ok(groups)
}

/// Applies the filters that read only partition columns, so that other files are never opened.
fn files_to_read(scan: &Scan, library: &dyn FunctionLibrary) -> Result<Vec<usize>> {
    let table = &scan.table;
    let mut files: Vec<_> = (0..table.files.len()).collect();
    let columns: Vec<_> = scan.columns.iter().filter(|scanned| scanned.field >= table.data_fields).collect();
    if columns.is_empty() {
        return Ok(files);
    }
    let ids: Vec<_> = columns.iter().map(|scanned| scanned.column.id).collect();
    for filter in &scan.filters {
        if !filter.is_deterministic() || !filter.columns().iter().all(|id| ids.contains(id)) {
            continue;
        }
        let mut arrays = Vec::new();
        for scanned in &columns {
            let value = |&file: &usize| table.files[file].partition_values[scanned.field - table.data_fields].clone();
            arrays.push(to_array(&files.iter().map(value).collect::<Vec<_>>(), &scanned.column.data_type)?);
        }
        // An error is left to the scan, which raises it only if a row reaches this filter.
        let Ok(passes) = Evaluator::new(filter, &ids, library)?.evaluate(&arrays, files.len()) else { continue };
        if let Some(passes) = passes.as_boolean_opt() {
            let kept = files.iter().enumerate().filter(|&(row, _)| passes.is_valid(row) && passes.value(row));
            files = kept.map(|(_, &file)| file).collect();
        }
    }
    Ok(files)
}

struct Pruner<'a> {
    scan: &'a Scan,
    group: &'a RowGroupRef,
}

impl Pruner<'_> {
    /// Whether `predicate` could be `outcome` for some row.
    #[recursive::recursive]
    fn may_be(&self, outcome: bool, predicate: &Expr) -> bool {
        match (&predicate.kind, outcome) {
            (ExprKind::Literal(value), _) => *value == Value::Boolean(outcome),
            (ExprKind::Column(..), _) => self.may_compare(predicate, CompareOp::Eq, &[Value::Boolean(outcome)]),
            (ExprKind::Not(input), _) => self.may_be(!outcome, input),
            (ExprKind::And(operands), true) | (ExprKind::Or(operands), false) => {
                operands.iter().all(|operand| self.may_be(outcome, operand))
            }
            (ExprKind::And(operands) | ExprKind::Or(operands), _) => {
                operands.iter().any(|operand| self.may_be(outcome, operand))
            }
            (ExprKind::IsNull(input), true) | (ExprKind::IsNotNull(input), false) => {
                self.statistics(input).nulls != Some(0)
            }
            (ExprKind::IsNull(input) | ExprKind::IsNotNull(input), _) => {
                self.statistics(input).nulls != Some(self.group.rows as u64)
            }
            (ExprKind::InList { input, values }, true) => self.may_compare(input, CompareOp::Eq, values),
            (ExprKind::Compare { op, left, right }, _) => {
                let (input, op, value) = match (left.as_literal(), right.as_literal()) {
                    (_, Some(value)) => (left, *op, value),
                    (Some(value), _) => (right, op.flipped(), value),
                    _ => return true,
                };
                let op = match (op, outcome) {
                    (CompareOp::NullSafeEq, _) if !outcome || value.is_null() => return true,
                    (op, true) => op,
                    (CompareOp::Eq | CompareOp::NullSafeEq, false) => CompareOp::NotEq,
                    (CompareOp::NotEq, false) => CompareOp::Eq,
                    (CompareOp::Lt, false) => CompareOp::GtEq,
                    (CompareOp::LtEq, false) => CompareOp::Gt,
                    (CompareOp::Gt, false) => CompareOp::LtEq,
                    (CompareOp::GtEq, false) => CompareOp::Lt,
                };
                self.may_compare(input, op, std::slice::from_ref(value))
            }
            (ExprKind::Like { input, pattern }, true) => {
                let prefix = pattern.split(['%', '_', '\\']).next().unwrap_or_default();
                match self.statistics(input).bounds {
                    Some((Value::String(min), Value::String(max))) => {
                        *max >= *prefix && (*min <= *prefix || min.starts_with(prefix))
                    }
                    _ => true,
                }
            }
            _ => true,
        }
    }

    /// Whether `input op value` could be true for some row and one of `values`.
    fn may_compare(&self, input: &Expr, op: CompareOp, values: &[Value]) -> bool {
        let statistics = self.statistics(input);
        if statistics.nulls == Some(self.group.rows as u64) {
            return false;
        }
        let Some((min, max)) = &statistics.bounds else { return true };
        let nan = Value::float(f64::NAN);
        values.iter().filter(|value| !value.is_null()).any(|value| {
            holds_between(min, max, op, value)
                || (input.data_type.is_floating() && holds_between(&nan, &nan, op, value))
        })
    }

    /// Sees through casts that keep every value as it is.
    fn statistics(&self, mut expr: &Expr) -> ColumnStatistics {
        while let ExprKind::Cast { input, .. } = &expr.kind
            && keeps_values(&input.data_type, &expr.data_type)
        {
            expr = input;
        }
        let scanned = self.scan.columns.iter().find(|scanned| expr.as_column() == Some(scanned.column.id));
        scanned.map(|scanned| self.group.statistics(&self.scan.table, scanned.field)).unwrap_or_default()
    }
}

fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::{Byte, Decimal, Double, Float, Int, Long, Short};
    match (from, to) {
        (Decimal(from, from_scale), Decimal(to, to_scale)) => from <= to && from_scale == to_scale,
        pair => matches!(pair, (Byte, Short) | (Byte | Short, Int) | (Byte | Short | Int, Long) | (Float, Double)),
    }
}

fn holds_between(min: &Value, max: &Value, op: CompareOp, value: &Value) -> bool {
    let Some((least, greatest)) = compare_values(min, value).zip(compare_values(max, value)) else { return true };
    match op {
        CompareOp::Eq | CompareOp::NullSafeEq => least.is_le() && greatest.is_ge(),
        CompareOp::NotEq => least.is_ne() || greatest.is_ne(),
        CompareOp::Lt => least.is_lt(),
        CompareOp::LtEq => least.is_le(),
        CompareOp::Gt => greatest.is_gt(),
        CompareOp::GtEq => greatest.is_ge(),
    }
}
