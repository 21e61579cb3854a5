//! Sorting. Only row numbers are moved; the output is codes into the unsorted columns.

mod order;
mod top;

use fulmen_plan::SortKey;
pub use order::{Direction, Field, rank_candidates, sort_rows};
pub use top::{LARGEST_LIMIT, TopRows};

use crate::pipeline::{Flow, Reservation, Workers};
use crate::vector::{Batch, Vector};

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

/// Joins `batches`, which `memory` holds, and reserves what sorting them by this many keys takes.
pub fn concat_for_sorting(batches: Vec<Batch>, keys: usize, memory: &Reservation, workers: &Workers) -> Flow<Batch> {
    memory.grow(batches.iter().map(Batch::size).sum())?;
    let all = workers.concat(batches)?;
    memory.resize(all.size() + all.rows * (keys * size_of::<u64>() + size_of::<u128>() + size_of::<u32>()))?;
    Ok(all)
}
