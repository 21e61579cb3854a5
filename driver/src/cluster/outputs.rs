//! Where each task's output is, and which tasks must run because theirs is nowhere.

use fulmen_planner::stages::Stage;
use fulmen_shuffle::Location;

/// By stage and task. One place for each, so a task that ran twice is still read once.
#[derive(Debug)]
pub(super) struct Outputs(pub Vec<Vec<Option<Location>>>);

impl Outputs {
    pub fn new(stages: &[Stage]) -> Self {
        Self(stages.iter().map(|stage| vec![None; stage.tasks]).collect())
    }

    /// Forgets what `executor` holds. The driver holds the last stage's outputs.
    pub fn forget(&mut self, executor: &str) {
        for output in self.0.iter_mut().rev().skip(1).flatten() {
            output.take_if(|location| *location.executor == *executor);
        }
    }

    /// For each stage, the tasks that must run before the result is complete.
    ///
    /// A task that is not repeatable may write other rows this time. What was made from its earlier rows is then
    /// forgotten too, or one row could be counted in two partitions or in none.
    pub fn missing(&mut self, stages: &[Stage]) -> Vec<Vec<usize>> {
        loop {
            let missing = self.needed(stages);
            let (mut changes, mut forgot) = (vec![false; stages.len()], false);
            for (index, stage) in stages.iter().enumerate() {
                let stale = stage.inputs.iter().any(|input| changes[input.stage]);
                if stale {
                    self.0[index].iter_mut().for_each(|output| forgot |= output.take().is_some());
                }
                changes[index] = stale || (!stage.repeatable && !missing[index].is_empty());
            }
            if !forgot {
                return missing;
            }
        }
    }

    fn needed(&self, stages: &[Stage]) -> Vec<Vec<usize>> {
        let mut missing = vec![Vec::new(); stages.len()];
        let mut is_read = vec![false; stages.len()];
        for (index, stage) in stages.iter().enumerate().rev() {
            if is_read[index] || index + 1 == stages.len() {
                missing[index] = (0..stage.tasks).filter(|task| self.0[index][*task].is_none()).collect();
            }
            if !missing[index].is_empty() {
                stage.inputs.iter().for_each(|input| is_read[input.stage] = true);
            }
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use fulmen_plan::Plan;
    use fulmen_planner::stages::{Read, StageInput};
    use fulmen_shuffle::{OutputId, Partitioning};

    use super::*;

    fn stage(inputs: &[usize], repeatable: bool) -> Stage {
        let input = |stage: &usize| StageInput { stage: *stage, read: Read::Partition, projection: Vec::new() };
        let inputs = inputs.iter().map(input).collect();
        Stage {
            plan: Plan::one_row(),
            tasks: 2,
            inputs,
            partitioning: Partitioning::Single,
            columns: vec![],
            repeatable,
        }
    }

    /// A letter for each task's executor, or `-` if it has not finished.
    fn missing_without_a(stages: &[Stage], held: &[&str]) -> Vec<Vec<usize>> {
        let location = |executor: char| {
            let output = OutputId { stage: 0, task: 0 };
            (executor != '-').then(|| Location {
                executor: executor.to_string().into(),
                address: "".into(),
                output,
                rows: 1,
            })
        };
        let mut outputs = Outputs(held.iter().map(|tasks| tasks.chars().map(location).collect()).collect());
        outputs.forget("a");
        outputs.missing(stages)
    }

    #[test]
    fn only_lost_outputs_that_are_still_needed_run_again() {
        let chain = [stage(&[], true), stage(&[0], true), stage(&[1], true)];
        assert_eq!(missing_without_a(&chain, &["ab", "bb", "a-"]), [vec![], vec![], vec![1]]);
        assert_eq!(missing_without_a(&chain, &["ab", "ba", "a-"]), [vec![0], vec![1], vec![1]]);
    }

    #[test]
    fn a_shared_stage_runs_again_for_its_unfinished_reader_only() {
        let diamond = [stage(&[], true), stage(&[0], true), stage(&[0], true), stage(&[1, 2], true)];
        assert_eq!(missing_without_a(&diamond, &["ab", "bb", "b-", "--"]), [vec![0], vec![], vec![1], vec![0, 1]]);
    }

    #[test]
    fn everything_after_an_unrepeatable_task_runs_again_with_it() {
        let chain = [stage(&[], false), stage(&[0], true), stage(&[1], true)];
        assert_eq!(missing_without_a(&chain, &["ab", "ba", "b-"]), [vec![0], vec![0, 1], vec![0, 1]]);
        assert_eq!(missing_without_a(&chain, &["bb", "ba", "b-"]), [vec![], vec![1], vec![1]]);
    }
}
