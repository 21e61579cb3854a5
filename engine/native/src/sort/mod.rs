//! Sorting. Only row numbers are moved; the output is codes into the unsorted columns.

mod order;
mod runs;
mod shares;
mod strings;
mod top;

use fulmen_plan::SortKey;
pub use order::{Direction, Field, rank_candidates, sort_rows};
pub use runs::Runs;
pub use strings::prefix;
pub use top::{LARGEST_LIMIT, TopRows};

use self::shares::SMALLEST_SHARE;
use crate::pipeline::{Flow, Workers};
use crate::vector::{Values, Vector};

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
