//! Sorting. Only row numbers are moved; the output is codes into the unsorted columns.

mod order;
mod runs;
mod top;

use fulmen_plan::SortKey;
pub use order::{Direction, Field, prefix, rank_candidates, sort_rows};
pub use runs::Runs;
pub use top::{LARGEST_LIMIT, TopRows};

use crate::pipeline::{Flow, Workers};
use crate::vector::Vector;

impl Direction {
    pub fn of(key: &SortKey) -> Self {
        Self { descending: key.descending, nulls_first: key.nulls_first }
    }
}

/// The fields of some key columns, a column per thread.
pub fn fields(columns: &[Vector], directions: impl Iterator<Item = Direction>, workers: &Workers) -> Flow<Vec<Field>> {
    let rows = columns.first().map_or(0, Vector::len);
    let fields =
        workers.map(columns.iter().zip(directions), rows, |(column, direction)| Field::of(column, direction))?;
    Ok(fields.into_iter().flatten().collect())
}
