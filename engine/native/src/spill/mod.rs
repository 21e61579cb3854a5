//! Batches on disk.

mod encoding;
mod partitions;

use std::sync::{Arc, OnceLock};

use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_exec::spill::{Block, SpillFile};
use fulmen_plan::NodeId;
pub use partitions::{Fitted, Partition, Partitions};

use crate::pipeline::Footprint;
use crate::vector::{BATCH_ROWS, Batch};

/// A file that is made when it is first needed, and is gone with its last [`Piece`].
pub struct Disk<'a> {
    context: &'a QueryContext,
    node: NodeId,
    file: OnceLock<Result<Arc<SpillFile>>>,
}

pub struct Piece {
    file: Arc<SpillFile>,
    block: Block,
    /// The columns that only Arrow can encode.
    opaque: Box<[Block]>,
    pub rows: usize,
    /// In memory.
    pub bytes: usize,
}

impl<'a> Disk<'a> {
    pub fn new(context: &'a QueryContext, node: NodeId) -> Self {
        Self { context, node, file: OnceLock::new() }
    }

    /// Another file for the same operator.
    pub fn sibling(&self) -> Self {
        Self::new(self.context, self.node)
    }

    pub fn write(&self, batch: &Batch) -> Result<Piece> {
        self.context.check_cancelled()?;
        let file = self.file.get_or_init(|| SpillFile::create(self.context, self.node).map(Arc::new)).clone()?;
        let encoded = encoding::encode(batch)?;
        let opaque = encoded.opaque.iter().map(|column| file.write(column)).collect::<Result<_>>()?;
        Ok(Piece { block: file.write_bytes(&encoded.bytes)?, opaque, file, rows: batch.rows, bytes: encoded.size })
    }
}

impl Piece {
    pub fn read(&self) -> Result<Batch> {
        let opaque = self.opaque.iter().map(|block| self.file.read(block)).collect::<Result<_>>()?;
        encoding::decode(&self.file.read_bytes(&self.block)?, opaque, self.rows)
    }

    pub fn needs(&self, footprint: Footprint) -> usize {
        footprint.of(self.rows, self.bytes)
    }
}

/// Cuts `items` into stretches that weigh at most `most` each, or are one item.
pub fn stretches<T>(mut items: &[T], most: usize, weight: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = items.iter().take_while(|item| {
            total += weight(item);
            total <= most
        });
        items.split_off(..fitting.count().max(1))
    })
}

pub fn read_all<'p>(pieces: impl IntoIterator<Item = &'p Piece>) -> Result<Vec<Batch>> {
    pieces.into_iter().map(Piece::read).collect()
}

/// The rows of `pieces`, with small ones joined.
pub fn read_joined(pieces: &[Piece]) -> impl Iterator<Item = Result<Batch>> {
    stretches(pieces, BATCH_ROWS, |piece| piece.rows).map(|pieces| Batch::concat(&read_all(pieces)?))
}
