//! A client sends each SQL query twice: once to learn of its errors, and at once again for its rows. What was done
//! for the first serves the second, and the optimizer works while the client is between the two.

use std::time::{Duration, Instant};

use fulmen_common::Result;
use fulmen_plan::{Node, Plan};
use fulmen_storage::store::is_local;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::threads::in_background;
use crate::{Query, Session};

/// An analyzed plan has fixed the current time and the list of its files, so it is reused only this soon.
const REUSE_WINDOW: Duration = Duration::from_secs(1);

pub(crate) struct CheckedQuery {
    text: String,
    query: Query,
    time: Instant,
}

/// A plan that is being optimised before it is asked for.
pub(crate) struct EarlyPlan {
    plan: JoinHandle<Result<Plan>>,
    _cancel: DropGuard,
}

impl Session {
    /// Holds the analysis of `text` for [`Self::take_checked`].
    pub fn keep_checked(&self, text: String, mut query: Query) {
        // A client that did not run its last query as it stood is building views or DataFrames on them.
        if self.checked.lock().is_none() {
            query.early = EarlyPlan::start(&query);
        }
        *self.checked.lock() = Some(CheckedQuery { text, query, time: Instant::now() });
    }

    pub fn take_checked(&self, text: &str) -> Option<Query> {
        let checked = self.checked.lock().take_if(|checked| checked.text == text)?;
        (checked.query.changes == self.changes() && checked.time.elapsed() < REUSE_WINDOW).then_some(checked.query)
    }
}

impl EarlyPlan {
    fn start(query: &Query) -> Option<Self> {
        // An object store charges for the samples of a query that may never run.
        let (mut has_scans, mut is_remote) = (false, false);
        query.plan.visit(&mut |plan| {
            if let Node::Scan(scan) = &plan.node {
                has_scans = true;
                is_remote |= scan.table.files.iter().any(|file| !is_local(&file.path));
            }
        });
        if !has_scans || is_remote || !query.cache.is_empty() {
            return None;
        }
        let (plan, span) = (query.plan.clone(), tracing::Span::current());
        let context = query.context(&CancellationToken::new(), false);
        let cancel = context.cancel.clone().drop_guard();
        let plan = in_background(move || span.in_scope(|| fulmen_planner::optimize(plan, &context))).ok()?;
        Some(Self { plan, _cancel: cancel })
    }

    /// Nothing if it failed, which is left for the query's own attempt to report.
    pub(crate) fn wait(self, cancel: &CancellationToken) -> Option<Plan> {
        Handle::current().block_on(cancel.run_until_cancelled(self.plan))?.ok()?.ok()
    }
}
