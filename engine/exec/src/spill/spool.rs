//! A list of batches, in memory as far as the query's share allows.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use fulmen_plan::compact::{batch_bytes, detach};

use super::{Block, Budget, Scope, SpillFile};
use crate::sink::{BatchIter, Sink, produce};

pub(crate) struct Spool {
    scope: Scope,
    /// `None` to keep nothing in memory.
    budget: Option<Budget>,
    file: Option<Arc<SpillFile>>,
    pieces: VecDeque<Piece>,
    /// What has been pushed in all.
    pub rows: usize,
    pub bytes: usize,
}

enum Piece {
    Memory(RecordBatch, usize),
    Disk(Arc<SpillFile>, Block),
}

impl Spool {
    pub fn new(scope: &Scope, purpose: &str) -> Self {
        let budget = Some(scope.budget(purpose));
        Self { scope: scope.clone(), budget, file: None, pieces: VecDeque::new(), rows: 0, bytes: 0 }
    }

    pub fn on_disk(scope: &Scope, file: &Arc<SpillFile>) -> Self {
        Self {
            scope: scope.clone(),
            budget: None,
            file: Some(file.clone()),
            pieces: VecDeque::new(),
            rows: 0,
            bytes: 0,
        }
    }

    /// The number of batches.
    pub fn len(&self) -> usize {
        self.pieces.len()
    }

    /// Adds the batches of a spool that is on disk.
    pub fn append(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.pieces.extend(other.pieces);
    }

    pub fn read(&self, index: usize) -> Result<RecordBatch> {
        self.scope.context.check_cancelled()?;
        match &self.pieces[index] {
            Piece::Memory(batch, _) => Ok(batch.clone()),
            Piece::Disk(file, block) => file.read(block),
        }
    }

    pub fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let batch = (self.len() > 0).then(|| self.read(0)).transpose()?;
        if let (Some(Piece::Memory(_, bytes)), Some(budget)) = (self.pieces.pop_front(), &self.budget) {
            budget.hold(budget.size() - bytes);
        }
        Ok(batch)
    }

    pub fn drain(mut self) -> BatchIter {
        produce(move || self.pop())
    }

    pub fn replay(self: Arc<Self>) -> BatchIter {
        Box::new((0..self.len()).map(move |index| self.read(index)))
    }
}

impl Sink for Spool {
    type Output = Self;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let bytes = batch_bytes(&batch);
        self.rows += batch.num_rows();
        self.bytes += bytes;
        if let Some(budget) = &self.budget {
            let before = budget.size();
            if budget.admit(before + bytes) {
                let (batch, held) = detach(&batch).or_fulmen()?;
                budget.hold(before + held);
                self.pieces.push_back(Piece::Memory(batch, held));
                return Ok(());
            }
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.scope.spill_file()?),
        };
        self.pieces.push_back(Piece::Disk(file.clone(), file.write(&batch)?));
        Ok(())
    }

    fn finish(self) -> Result<Self> {
        Ok(self)
    }
}
