//! The partitions in which Spark reads a table's files.

use std::cmp::Reverse;
use std::sync::Arc;

use fulmen_common::Settings;
use fulmen_common::settings::{MAX_PARTITION_BYTES, OPEN_COST};
use fulmen_plan::{DataFile, Scan, ScanColumn, Value};

use super::{Numbers, number_column};
use crate::stages::extent;

/// However small the setting, a file is not cut into more pieces than this.
const MAX_SPLITS: u64 = 100_000;

/// Puts the files in the order of their partitions, whose numbers become one more of the values that paths give.
pub(super) fn number(scan: &mut Scan, settings: &Settings) -> Numbers {
    let length = |file: &DataFile| extent(file).end.saturating_sub(extent(file).start);
    let open_cost = settings.number(&OPEN_COST).max(0) as u64;
    let total = scan.table.files.iter().fold(0_u64, |sum, file| sum.saturating_add(length(file) + open_cost));
    let per_core = (total / u64::from(settings.default_parallelism())).max(open_cost);
    let most = per_core.min(settings.number(&MAX_PARTITION_BYTES).max(0) as u64).max(1);

    let split = |file: &DataFile| {
        let (whole, step) = (extent(file), most.max(length(file) / MAX_SPLITS));
        if length(file) <= step {
            return vec![file.clone()];
        }
        let piece = |start: u64| DataFile { range: Some(start..whole.end.min(start + step)), ..file.clone() };
        whole.clone().step_by(step as usize).map(piece).collect()
    };
    let mut files: Vec<_> = scan.table.files.iter().flat_map(split).collect();
    files.sort_by_key(|file| Reverse(length(file)));
    let (mut last, mut filled) = (0, 0_u64);
    for file in &mut files {
        if filled > 0 && filled.saturating_add(length(file)) > most {
            (last, filled) = (last + 1, 0);
        }
        filled = filled.saturating_add(length(file) + open_cost);
        file.partition_values.push(Value::Integer(i64::from(last)));
    }

    let (column, table) = (number_column(), Arc::make_mut(&mut scan.table));
    table.files = files;
    table.fields.push(column.field());
    scan.columns.push(ScanColumn { column: column.clone(), field: table.fields.len() - 1 });
    if last == 0 { Numbers::SINGLE } else { Numbers::of(column, last + 1) }
}
