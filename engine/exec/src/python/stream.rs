//! Gives one worker all the batches of a partition, and puts its results beside the rows that they came from.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::take;
use fulmen_common::{Error, Result};
use fulmen_plan::{OrFulmen, new_batch};
use fulmen_python::{Conversation, Event, Task};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Layout, flattened, in_worker};
use crate::operator::Batches;
use crate::sink::Sink;
use crate::spill::{Scope, Spool};

pub(super) struct Streaming {
    conversation: Conversation,
    input: Batches,
    layout: Layout,
    /// A table function's results name rows of the latest batch. Others' match the rows in turn.
    is_table: bool,
    /// The kept columns of the rows that get the next results.
    current: Option<RecordBatch>,
    /// And of those after them. A function may read all its input before it yields anything.
    waiting: Spool,
    scope: Scope,
}

impl Streaming {
    pub fn run(
        task: Arc<Task>,
        partition: usize,
        mut batches: Batches,
        layout: Layout,
        is_table: bool,
        scope: Scope,
    ) -> Batches {
        let start = async move {
            // An empty partition starts no worker.
            let Some(first) = batches.try_next().await? else { return Ok::<_, Error>(stream::empty().boxed()) };
            let input = stream::iter([Ok(first)]).chain(batches).fuse().boxed();
            let conversation = in_worker(&scope, task.start(partition)).await?;
            let waiting = Spool::new(&scope, "a Python function's input");
            let this = Self { conversation, input, layout, is_table, current: None, waiting, scope };
            let next = |mut this: Self| async { Ok(this.next().await?.map(|batches| (batches, this))) };
            Ok(flattened(stream::try_unfold(this, next)))
        };
        stream::once(start).try_flatten().boxed()
    }

    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        loop {
            match in_worker(&self.scope, self.conversation.next()).await? {
                Event::Done(_) => return Ok(None),
                Event::Output(results) if self.is_table => return Ok(Some(vec![self.beside_named_rows(&results)?])),
                Event::Output(results) => return self.beside_next_rows(results).map(Some),
                Event::WantsInput => {
                    let next = self.input.try_next().await?.map(|batch| self.layout.split(&batch)).transpose()?;
                    let (kept, sent) = next.unzip();
                    match kept {
                        Some(kept) if !self.is_table && self.layout.kept > 0 => self.waiting.push(kept)?,
                        kept if self.is_table => self.current = kept,
                        _ => {}
                    }
                    self.conversation.send(sent).await?;
                }
            }
        }
    }

    fn beside_named_rows(&self, results: &RecordBatch) -> Result<RecordBatch> {
        let (positions, own) = (results.column(0), &results.columns()[1..]);
        let kept = (0..self.layout.kept).map(|column| match &self.current {
            Some(batch) => take(batch.column(column), positions, None).or_fulmen(),
            None => Ok(new_null_array(self.layout.output.field(column).data_type(), positions.len())),
        });
        let columns = kept.chain(own.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        new_batch(&self.layout.output, columns, results.num_rows())
    }

    fn beside_next_rows(&mut self, mut results: RecordBatch) -> Result<Vec<RecordBatch>> {
        if self.layout.kept == 0 {
            return Ok(vec![new_batch(&self.layout.output, results.columns().to_vec(), results.num_rows())?]);
        }
        let mut joined = Vec::new();
        while results.num_rows() > 0 {
            let kept = if self.current.is_some() { self.current.take() } else { self.waiting.pop()? };
            let kept = kept.ok_or_else(|| Error::internal("A Python function gave extra rows"))?;
            let rows = kept.num_rows().min(results.num_rows());
            joined.push(self.layout.join(&kept.slice(0, rows), &results.slice(0, rows))?);
            if rows < kept.num_rows() {
                self.current = Some(kept.slice(rows, kept.num_rows() - rows));
            }
            results = results.slice(rows, results.num_rows() - rows);
        }
        Ok(joined)
    }
}
