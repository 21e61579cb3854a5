//! Keeps only the rows that can be among the first few.

use fulmen_common::{DataType, Result};
use fulmen_plan::{Column, CompareOp, Expr, SortKey};
use parking_lot::Mutex;

use super::{Direction, Field, Runs, sort_rows};
use crate::expr::Expression;
use crate::pipeline::{Chain, Consumer, Flow, Reservation, Sink, Turn, Workers};
use crate::simd::collect;
use crate::spill::Disk;
use crate::vector::{BATCH_ROWS, Batch, Flat, Vector};

/// Above this, keeping the best rows as they arrive saves little.
pub const LARGEST_LIMIT: u64 = 1 << 16;

/// A sink for batches that end in their sort keys. It appends each row's place in the input, which breaks ties.
pub struct TopRows<'a> {
    keys: &'a [SortKey],
    limit: usize,
    kept: Mutex<Vec<Batch>>,
    /// Where the best rows go if even they are too large to keep.
    pub runs: Runs<'a>,
    memory: &'a Reservation<'a>,
    alone: &'a Workers<'a>,
}

impl<'a> TopRows<'a> {
    pub fn new(
        keys: &'a [SortKey],
        first_key: usize,
        limit: u64,
        disk: Disk<'a>,
        memory: &'a Reservation<'a>,
        alone: &'a Workers<'a>,
    ) -> Self {
        let place =
            SortKey { expr: Column::new("place", DataType::Long, false).expr(), descending: false, nulls_first: true };
        let runs = Runs::new(disk, first_key, &[keys, &[place.clone(), place]].concat(), Some(limit));
        Self { keys, limit: limit as usize, kept: Mutex::default(), runs, memory, alone }
    }

    /// The first rows, unless they are among the `runs`.
    pub fn finish(&self) -> Flow<Option<Batch>> {
        let best = self.best(&std::mem::take(&mut *self.kept.lock()))?;
        if self.runs.is_empty() {
            return Ok(Some(best));
        }
        if best.rows > 0 {
            self.runs.add(vec![(0, best)], self.alone)?;
        }
        self.memory.resize(0);
        Ok(None)
    }

    fn best(&self, batches: &[Batch]) -> Flow<Batch> {
        let all = Batch::concat(batches)?;
        let directions = self.keys.iter().map(Direction::of).chain([Direction::ASCENDING; 2]);
        let columns = all.columns.iter().skip(all.columns.len().saturating_sub(self.keys.len() + 2));
        let mut fields = Vec::new();
        for (column, direction) in columns.zip(directions) {
            fields.extend(Field::of(column, direction, None)?);
        }
        Ok(all.take(sort_rows(&fields, all.rows, self.limit, None)?).compacted())
    }

    /// A test of the first key that is true for rows that sort after the last of `best`.
    fn beaten(&self, best: &Batch) -> Result<Option<Expression>> {
        let key = &self.keys[0];
        let data_type: &DataType = &key.expr.data_type;
        let last = best.columns[best.columns.len() - self.keys.len() - 2].slice(best.rows - 1..best.rows);
        let last = last.to_arrow(&fulmen_plan::arrow_types::to_arrow(data_type))?;
        let last = fulmen_plan::scalar::value_at(&last, 0, data_type)?;
        let column = Column::new("key", data_type.clone(), true);
        let test = match (last.is_null(), key.nulls_first) {
            (true, true) => column.expr().is_not_null(),
            (true, false) => return Ok(None),
            (false, nulls_first) => {
                let op = if key.descending { CompareOp::Lt } else { CompareOp::Gt };
                let worse = Expr::compare(op, column.expr(), Expr::literal(last, data_type.clone()));
                if nulls_first { worse } else { Expr::or([worse, column.expr().is_null()]) }
            }
        };
        Expression::new(&test, &[column.id], self.alone.context.library).map(Some)
    }
}

impl Sink for TopRows<'_> {
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(Keeping { top: self, batches: Vec::new(), rows: 0, reserved: 0, arrived: 0, beaten: None }))
    }
}

struct Keeping<'a> {
    top: &'a TopRows<'a>,
    batches: Vec<Batch>,
    rows: usize,
    reserved: usize,
    arrived: i64,
    beaten: Option<Expression>,
}

impl Consumer for Keeping<'_> {
    fn push(&mut self, mut batch: Batch, turn: &Turn) -> Flow {
        if let Some(beaten) = &mut self.beaten {
            let flags = beaten.test(&batch.project(&[batch.columns.len() - self.top.keys.len()]), true)?;
            batch = batch.select(crate::simd::positions(flags.iter().map(|beaten| !beaten)));
        }
        if batch.rows == 0 {
            return Ok(());
        }
        let places = collect((0..batch.rows).map(|row| self.arrived + row as i64));
        batch
            .columns
            .extend([vec![turn.sequence as i64; batch.rows], places].map(|ints| Vector::from(Flat::from_ints(ints))));
        (self.arrived, self.rows) = (self.arrived + batch.rows as i64, self.rows + batch.rows);
        let (top, batch) = (self.top, batch.compacted());
        let mut needed = self.reserved + top.runs.footprint().of(batch.rows, batch.size());
        self.batches.push(batch);
        if self.rows >= 2 * self.top.limit + BATCH_ROWS / 4 {
            let best = self.top.best(&self.batches)?;
            self.beaten = self.top.beaten(&best)?;
            needed = top.runs.footprint().of(best.rows, best.size());
            (self.rows, self.batches) = (best.rows, vec![best]);
        }
        top.memory.grow(needed);
        top.memory.shrink(std::mem::replace(&mut self.reserved, needed));
        if top.memory.calls_for_spilling(needed) {
            top.runs.add(self.batches.drain(..).map(|batch| (0, batch)).collect(), top.alone)?;
            top.memory.shrink(needed);
            (self.rows, self.reserved) = (0, 0);
        }
        Ok(())
    }

    fn flush(&mut self, _: &Turn) -> Flow {
        Ok(())
    }
}

impl Drop for Keeping<'_> {
    fn drop(&mut self) {
        self.top.kept.lock().append(&mut self.batches);
    }
}
