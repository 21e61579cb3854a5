//! The stream around each plan node, which yields to other tasks, notices cancellation and feeds the profile.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_plan::{NodeId, NodeProfile};
use futures::{Stream, StreamExt};

use crate::QueryContext;
use crate::batch::relabel;
use crate::operator::{Batches, Exec, pipe};

thread_local! {
    /// The time that watched streams have taken within the poll that is being timed.
    static NESTED_NANOS: Cell<u64> = const { Cell::new(0) };
}

/// What a stream adds to the profile.
#[derive(Clone, Copy)]
pub(crate) enum Account {
    /// Rows and time.
    Output(NodeId),
    /// Time only, for a part of a node that runs in a task of its own.
    Work(NodeId),
}

/// Also drops empty batches, and gives the others `schema`.
pub(crate) fn watch(input: Exec, schema: SchemaRef, account: Account, context: &Arc<QueryContext>) -> Exec {
    let context = context.clone();
    pipe("Watch", schema.clone(), input, move |batches, _| {
        Watched {
            batches: Some(batches),
            owes_budget: false,
            schema: schema.clone(),
            account,
            context: context.clone(),
        }
        .boxed()
    })
}

struct Watched {
    /// Dropped at the end, which frees the memory of the operators below.
    batches: Option<Batches>,
    /// A batch is paid for afterwards. Paying first would spend the task's budget before reaching a deep plan's leaves.
    owes_budget: bool,
    schema: SchemaRef,
    account: Account,
    context: Arc<QueryContext>,
}

impl Watched {
    #[recursive::recursive]
    fn poll_batch(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        while let Some(batches) = &mut self.batches {
            self.context.check_cancelled()?;
            if self.owes_budget {
                ready!(tokio::task::coop::poll_proceed(task)).made_progress();
                self.owes_budget = false;
            }
            let batch = ready!(batches.poll_next_unpin(task)).transpose()?;
            self.owes_budget = true;
            match batch {
                Some(batch) if batch.num_rows() > 0 => return Poll::Ready(Some(relabel(&self.schema, batch))),
                Some(_) => {}
                None => self.batches = None,
            }
        }
        Poll::Ready(None)
    }
}

impl Stream for Watched {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(profile) = self.context.profile.clone() else { return self.poll_batch(task) };
        let (before, start) = (NESTED_NANOS.replace(0), Instant::now());
        let poll = self.poll_batch(task);
        let elapsed = start.elapsed().as_nanos() as u64;
        let nanos = elapsed.saturating_sub(NESTED_NANOS.replace(before.saturating_add(elapsed)));
        let (node, rows) = match (self.account, &poll) {
            (Account::Output(node), Poll::Ready(Some(Ok(batch)))) => (node, batch.num_rows() as u64),
            (Account::Output(node) | Account::Work(node), _) => (node, 0),
        };
        profile.add(node, NodeProfile { rows, nanos });
        poll
    }
}

impl Drop for Watched {
    #[recursive::recursive]
    fn drop(&mut self) {
        self.batches = None;
    }
}
