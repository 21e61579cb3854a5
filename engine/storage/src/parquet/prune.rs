//! Chooses the row groups that a scan must read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fulmen_common::{DataType, Result};
use fulmen_plan::{CompareOp, Expr, ExprKind, Scan, Table, Value};

use super::calendar::{Calendars, Rebase};
use super::{ColumnStatistics, Footer, compare_values, footers};
use crate::format::Options;
use crate::store::Store;

#[derive(Clone, Debug)]
pub struct RowGroupRef {
    /// An index into the table's files.
    pub file: usize,
    /// An index into the footer's row groups.
    pub index: usize,
    pub rows: usize,
    pub footer: Arc<Footer>,
    /// The file's, with the options for what it leaves open.
    pub(super) calendars: Calendars,
}

impl RowGroupRef {
    /// What is known of one of the table's fields, which may be a partition field.
    pub fn statistics(&self, table: &Table, field: usize) -> ColumnStatistics {
        match field.checked_sub(table.data_fields).map(|index| &table.files[self.file].partition_values[index]) {
            None if self.is_rebased(&table.fields[field].data_type) => ColumnStatistics::default(),
            None => self.footer.statistics(self.index, &table.fields[field], table.case_sensitive),
            Some(value) => ColumnStatistics::of_constant(value, self.rows as u64),
        }
    }

    /// Whether values of this type are converted or checked for their calendar as they are read.
    pub fn is_rebased(&self, data_type: &DataType) -> bool {
        matches!(data_type, DataType::Date | DataType::Timestamp) && self.calendars.datetime != Some(Rebase::Corrected)
    }

    /// Where in the file the table's `fields` are.
    pub(crate) fn byte_ranges(&self, table: &Table, fields: &[usize]) -> Vec<Range<u64>> {
        let chunks = self.footer.metadata.row_group(self.index).columns();
        let read = self.leaves(table, fields).into_iter().filter_map(|leaf| chunks.get(leaf));
        read.map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length).collect()
    }

    pub(super) fn leaves(&self, table: &Table, fields: &[usize]) -> BTreeSet<usize> {
        let stored = fields.iter().filter_map(|&field| table.fields[..table.data_fields].get(field));
        stored.flat_map(|field| self.footer.leaves(field, table.case_sensitive)).collect()
    }
}

/// The non-empty row groups of `files` in order, less those that statistics rule out.
pub(crate) fn row_groups(scan: &Scan, files: &[usize], store: &Store, options: &Options) -> Result<Vec<RowGroupRef>> {
    let defaults = Calendars::for_reading(options)?;
    let footers = footers(&files.iter().map(|&file| &scan.table.files[file]).collect::<Vec<_>>(), store, options)?;
    let mut groups = Vec::new();
    for (&file, footer) in files.iter().zip(footers) {
        let Some(footer) = footer else { continue };
        let (range, calendars) = (scan.table.files[file].range.as_ref(), footer.calendars.or(defaults));
        // A corrupt row group must be in some range, whose reader reports it.
        let last_byte = scan.table.files[file].size.saturating_sub(1);
        for (index, metadata) in footer.metadata.row_groups().iter().enumerate() {
            let rows = metadata.num_rows() as usize;
            let group = RowGroupRef { file, index, rows, footer: footer.clone(), calendars };
            if group.rows > 0
                && range.is_none_or(|range| range.contains(&footer.row_group_middle(index).min(last_byte)))
                && scan.filters.iter().all(|filter| Pruner { scan, group: &group }.may_be(true, filter))
            {
                groups.push(group);
            }
        }
    }
    Ok(groups)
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
