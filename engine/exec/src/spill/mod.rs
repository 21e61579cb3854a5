//! Files for the rows that a query's operators cannot keep in memory.

mod budget;
mod scatter;
mod spool;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::human_readable_size;
use fulmen_common::Result;
use fulmen_common::settings::{SPILL_COMPRESS, SPILL_LIMIT};
pub use fulmen_plan::scratch::{Block, init};
use fulmen_plan::scratch::{SPILL_FAILED, ScratchFile};
use fulmen_plan::{NodeId, Profile};

pub(crate) use self::budget::{Budget, Scope, rows_within};
pub(crate) use self::scatter::Scatter;
pub(crate) use self::spool::Spool;
use crate::QueryContext;
use crate::memory::{Usage, process_pool};

/// A nameless file under `spark.local.dir`, which is gone when this is dropped. Any number of threads may write and
/// read at once, and batches may differ in schema.
#[derive(Debug)]
pub struct SpillFile {
    file: ScratchFile,
    node: NodeId,
    usage: Arc<Usage>,
    profile: Option<Arc<Profile>>,
    /// The most bytes that the query may spill in all.
    quota: u64,
}

impl SpillFile {
    pub fn create(context: &QueryContext, node: NodeId) -> Result<Self> {
        let quota = u64::try_from(context.settings.number(&SPILL_LIMIT)).ok().filter(|bytes| *bytes > 0);
        Ok(Self {
            file: ScratchFile::create(context.settings.flag(&SPILL_COMPRESS))?,
            node,
            usage: context.usage.clone(),
            profile: context.profile.clone(),
            quota: quota.unwrap_or(u64::MAX),
        })
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Block> {
        self.count(self.file.write(batch)?)
    }

    /// Stores bytes as they are, for [`Self::read_bytes`].
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<Block> {
        self.count(self.file.write_bytes(bytes)?)
    }

    fn count(&self, block: Block) -> Result<Block> {
        let bytes = block.bytes() as u64;
        self.usage.add_spilled(bytes);
        process_pool().usage.add_spilled(bytes);
        if let Some(profile) = &self.profile {
            profile.add_spilled(self.node, bytes);
        }
        if self.usage.spilled_bytes() > self.quota {
            return Err(SPILL_FAILED.error(format!(
                "The query has spilled more than the {} that {} allows.",
                human_readable_size(self.quota as usize),
                SPILL_LIMIT.key
            )));
        }
        Ok(block)
    }

    pub fn read(&self, block: &Block) -> Result<RecordBatch> {
        self.file.read(block)
    }

    pub fn read_bytes(&self, block: &Block) -> Result<Vec<u8>> {
        self.file.read_bytes(block)
    }

    pub fn read_columns(&self, block: &Block, columns: &[usize]) -> Result<RecordBatch> {
        self.file.read_columns(block, columns)
    }
}
