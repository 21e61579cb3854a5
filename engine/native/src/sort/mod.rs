//! Sorting. Only row numbers are moved; the output is codes into the unsorted columns.

mod order;
mod ranges;
mod runs;
mod shares;
mod strings;
mod top;

use fulmen_common::Result;
use fulmen_plan::SortKey;
use itertools::Itertools;
pub use order::{Direction, Field, rank_candidates, sort_rows};
pub use ranges::sort_by_ranges;
pub use runs::Runs;
pub use strings::prefix;
pub use top::{LARGEST_LIMIT, TopRows};

use self::shares::SMALLEST_SHARE;
use crate::pipeline::{Flow, Halt, Workers};
use crate::radix::PARTITION_ROWS;
use crate::vector::{Values, Vector};

/// Up to this many rows are sorted together.
pub const FEW_ROWS: usize = 4 * PARTITION_ROWS;

impl Direction {
    pub fn of(key: &SortKey) -> Self {
        Self { descending: key.descending, nulls_first: key.nulls_first }
    }
}

/// The fields of some key columns. A thread takes a column of numbers, and all share one of strings.
pub fn fields(columns: &[Vector], directions: impl Iterator<Item = Direction>, workers: &Workers) -> Flow<Vec<Field>> {
    let (rows, keys) = (columns.first().map_or(0, Vector::len), columns.iter().zip(directions).collect::<Vec<_>>());
    let is_shared = |column: &Vector| rows > 2 * SMALLEST_SHARE && matches!(column.base.values, Values::Text(_));
    let mut fields = workers.map(&keys, rows, |&(column, direction)| match is_shared(column) {
        true => Ok(Vec::new()),
        false => Field::of(column, direction, None),
    })?;
    for (fields, (column, direction)) in fields.iter_mut().zip(keys).filter(|(_, (column, _))| is_shared(column)) {
        *fields = Field::of(column, direction, Some(workers))?;
    }
    Ok(fields.into_iter().flatten().collect())
}

/// The first `limit` rows in the order of the keys, found on this thread alone.
fn sorted_rows<'k>(keys: impl Iterator<Item = (&'k Vector, Direction)>, rows: usize, limit: usize) -> Result<Vec<u32>> {
    let fields: Vec<_> =
        keys.map(|(column, direction)| Field::of(column, direction, None)).flatten_ok().try_collect()?;
    sort_rows(&fields, rows, limit, None).map_err(Halt::into_error)
}
