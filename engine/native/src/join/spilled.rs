//! The join of inputs that are on disk, partitioned alike.
//!
//! A build partition that is still too large, because few keys fill it, is taken in chunks, and the probe partition
//! is read once for each.

use arrow::buffer::BooleanBuffer;
use fulmen_plan::{Column, ColumnId, Join};

use super::{FOOTPRINT, JoinTable, Prober};
use crate::pipeline::{Emit, Flow, Workers};
use crate::spill::{Partition, Piece, read_all, read_joined, stretches};
use crate::vector::{BATCH_ROWS, ranges};

/// Each side's rows hold its columns, then its keys.
pub struct SpilledJoin<'a> {
    pub join: &'a Join,
    pub build_columns: &'a [Column],
    pub probe_columns: &'a [ColumnId],
    pub output: &'a [Column],
    /// For one table.
    pub budget: usize,
}

impl SpilledJoin<'_> {
    pub fn run(&self, [build, probe]: [Partition; 2], alone: &Workers, emit: Emit) -> Flow {
        let mut chunks: Vec<&[Piece]> = stretches(&build.pieces, self.budget, |piece| piece.needs(FOOTPRINT)).collect();
        chunks.resize(chunks.len().max(1), &[]);
        // For each probe batch, the rows that an earlier chunk matched.
        let mut earlier: Vec<BooleanBuffer> = Vec::new();
        for (index, &chunk) in chunks.iter().enumerate() {
            let table = JoinTable::new(self.join, self.build_columns, read_all(chunk)?, alone)?;
            let mut prober = Prober::new(&table, self.probe_columns, self.output, alone.context.library)?;
            let mut earlier_batches = std::mem::take(&mut earlier).into_iter();
            let pieces = if chunks.len() > 1 || table.needs_probe() { &probe.pieces[..] } else { &[] };
            for joined in read_joined(pieces) {
                alone.context.check_cancelled()?;
                for mut batch in joined?.pieces() {
                    let keys = batch.columns.split_off(self.probe_columns.len());
                    let mut matched = prober.emit_pairs(&batch, &keys, emit)?;
                    earlier_batches
                        .next()
                        .iter()
                        .flat_map(BooleanBuffer::set_indices)
                        .for_each(|row| matched[row] = true);
                    if index + 1 < chunks.len() {
                        earlier.push(matched.into());
                    } else {
                        prober.emit_alone(&batch, &matched, emit)?;
                    }
                }
            }
            if let Some(unpaired) = table.unpaired(self.output) {
                ranges(table.rows, BATCH_ROWS).try_for_each(|rows| emit(unpaired(rows)?))?;
            }
        }
        Ok(())
    }
}
