//! Gives one worker all the batches of a partition, and puts its results beside the rows that they came from.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::take;
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;
use fulmen_python::{Conversation, Event, Task};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Layout, flattened};
use crate::operator::{Batches, new_batch};

pub(super) struct Streaming {
    conversation: Conversation,
    input: Batches,
    layout: Layout,
    /// A table function's results name rows of the latest batch. Others' match the rows in turn.
    is_table: bool,
    /// The kept columns of the rows that may still get results.
    waiting: VecDeque<RecordBatch>,
}

impl Streaming {
    pub fn run(task: Arc<Task>, partition: usize, mut batches: Batches, layout: Layout, is_table: bool) -> Batches {
        let start = async move {
            // An empty partition starts no worker.
            let Some(first) = batches.try_next().await? else { return Ok::<_, Error>(stream::empty().boxed()) };
            let input = stream::iter([Ok(first)]).chain(batches).fuse().boxed();
            let conversation = task.start(partition).await?;
            let this = Self { conversation, input, layout, is_table, waiting: VecDeque::new() };
            let next = |mut this: Self| async { Ok(this.next().await?.map(|batches| (batches, this))) };
            Ok(flattened(stream::try_unfold(this, next)))
        };
        stream::once(start).try_flatten().boxed()
    }

    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        loop {
            match self.conversation.next().await? {
                Event::Done(_) => return Ok(None),
                Event::Output(results) if self.is_table => return Ok(Some(vec![self.beside_named_rows(&results)?])),
                Event::Output(results) => return self.beside_next_rows(results).map(Some),
                Event::WantsInput => {
                    let next = self.input.try_next().await?.map(|batch| self.layout.split(&batch)).transpose()?;
                    let (kept, sent) = next.unzip();
                    if self.is_table || self.layout.kept == 0 {
                        self.waiting.clear();
                    }
                    self.waiting.extend(kept);
                    self.conversation.send(sent).await?;
                }
            }
        }
    }

    fn beside_named_rows(&self, results: &RecordBatch) -> Result<RecordBatch> {
        let (positions, own) = (results.column(0), &results.columns()[1..]);
        let kept = (0..self.layout.kept).map(|column| match self.waiting.front() {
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
            let kept = self.waiting.pop_front().ok_or_else(|| Error::internal("A Python function gave extra rows"))?;
            let rows = kept.num_rows().min(results.num_rows());
            joined.push(self.layout.join(&kept.slice(0, rows), &results.slice(0, rows))?);
            if rows < kept.num_rows() {
                self.waiting.push_front(kept.slice(rows, kept.num_rows() - rows));
            }
            results = results.slice(rows, results.num_rows() - rows);
        }
        Ok(joined)
    }
}
