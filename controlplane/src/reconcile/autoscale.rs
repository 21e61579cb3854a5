//! Spark's dynamic allocation: more workers while tasks wait, and fewer when they idle.

use fulmen_dataproc::nodes::{Load, Process, Role, Wish};
use fulmen_dataproc::records::{Autoscaling, Workload};

use super::group::Group;
use crate::nodes::report;

impl Group<'_> {
    /// How many workers there should be. Those that have idled for too long are drained.
    pub fn autoscale(&mut self, master: &Process, workload: &Workload) -> u32 {
        let asked = self.record.scaled_workers.unwrap_or(workload.executors);
        let (Some(rules), Some(load)) = (&workload.autoscaling, &report(master).load) else { return asked };
        let present = self.wanted(Role::Worker).count() as u32;
        if load.waiting_tasks > 0 {
            let since = *self.record.backlog_since_millis.get_or_insert(self.now);
            if self.has_come(since.saturating_add_unsigned(rules.backlog_millis)) {
                let cores = self.wanted(Role::Worker).map(|worker| worker.cores).min().unwrap_or(1);
                self.record.scaled_workers = Some(asked.max(grown(present, cores, load, rules)));
                // The next round waits for the master's next report, or it would follow at once.
                self.record.backlog_since_millis = Some(self.now + ROUND_MILLIS);
            }
            return self.record.scaled_workers.unwrap_or(asked);
        }
        self.record.backlog_since_millis = None;
        let mut left = present;
        for (name, since) in load.workers_idle_since_millis.iter().rev() {
            let is_wanted = self.wanted(Role::Worker).any(|worker| worker.name == *name && report(worker).ready);
            if is_wanted
                && left > rules.min_executors
                && self.has_come(since.saturating_add_unsigned(rules.idle_millis))
            {
                self.ask(Wish::Drain, |process| process.role() == Role::Worker && process.name == *name);
                left -= 1;
                self.record.scaled_workers = Some(left);
            }
        }
        self.record.scaled_workers.unwrap_or(asked)
    }
}

const ROUND_MILLIS: i64 = 500;

/// Enough for the ratio's share of the tasks, but at most twice as many as there are.
fn grown(present: u32, cores: u32, load: &Load, rules: &Autoscaling) -> u32 {
    let tasks = load.waiting_tasks.saturating_add(load.running_tasks) as f64;
    let needed = (tasks * rules.allocation_ratio / f64::from(cores)).ceil() as u32;
    needed.min(present.saturating_mul(2)).max(1).min(rules.max_executors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_follows_the_ratio_and_at_most_doubles() {
        let rules = Autoscaling { max_executors: 10, allocation_ratio: 0.3, ..Autoscaling::default() };
        let with = |present, waiting_tasks| {
            grown(present, 4, &Load { waiting_tasks, running_tasks: 8, ..Load::default() }, &rules)
        };
        assert_eq!([with(2, 32), with(2, 1000), with(8, 1000), with(0, 1)], [3, 4, 10, 1]);
    }
}
