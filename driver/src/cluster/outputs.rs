//! Where each task's output is, and which tasks must run because theirs is nowhere.

use std::sync::Arc;

use fulmen_planner::stages::{Role, Stage};
use fulmen_shuffle::Location;

use super::job::TaskRef;

#[derive(Debug, Default)]
pub(super) struct Outputs {
    /// Those that have been planned so far.
    pub stages: Vec<Arc<Stage>>,
    /// By stage and task. One place for each, so a task that ran twice is still read once.
    pub locations: Vec<Vec<Option<Location>>>,
    /// Whether each stage has once been complete, so that the planner has its sizes.
    measured: Vec<bool>,
}

impl Outputs {
    pub fn add(&mut self, stage: Arc<Stage>) {
        self.locations.push(vec![None; stage.tasks]);
        self.measured.push(false);
        self.stages.push(stage);
    }

    /// Says whether the task's stage is now complete for the first time.
    pub fn complete(&mut self, task: TaskRef, location: Location) -> bool {
        let locations = &mut self.locations[task.stage];
        locations[task.index] = Some(location);
        locations.iter().rev().all(Option::is_some) && !std::mem::replace(&mut self.measured[task.stage], true)
    }

    pub fn result(&self) -> Option<&[Option<Location>]> {
        Some(&self.locations[self.stages.iter().position(|stage| stage.role == Role::Result)?])
    }

    /// Leaves out the result, of which the driver has a copy.
    pub fn held_by(&self, executor: &str) -> impl Iterator<Item = TaskRef> {
        let stages = (0..self.stages.len()).filter(|stage| self.stages[*stage].role != Role::Result);
        let tasks = stages.flat_map(|stage| (0..self.stages[stage].tasks).map(move |index| TaskRef { stage, index }));
        tasks.filter(move |task| {
            self.locations[task.stage][task.index].as_ref().is_some_and(|at| *at.executor == *executor)
        })
    }

    pub fn forget(&mut self, executor: &str) {
        for task in self.held_by(executor).collect::<Vec<_>>() {
            self.locations[task.stage][task.index] = None;
        }
    }

    /// For each stage, the tasks that must run before the query can be planned further, or its result is complete.
    ///
    /// A task that is not repeatable may write other rows this time. What was made from its earlier rows is then
    /// forgotten too, or one row could be counted in two partitions or in none.
    pub fn missing(&mut self) -> Vec<Vec<usize>> {
        loop {
            let missing = self.needed();
            let (mut changes, mut forgot) = (vec![false; self.stages.len()], false);
            for (index, stage) in self.stages.iter().enumerate() {
                let stale = stage.inputs.iter().any(|input| changes[input.stage]);
                if stale {
                    self.locations[index].iter_mut().for_each(|output| forgot |= output.take().is_some());
                }
                changes[index] = stale || (!stage.repeatable && !missing[index].is_empty());
            }
            if !forgot {
                return missing;
            }
        }
    }

    fn needed(&self) -> Vec<Vec<usize>> {
        let mut missing = vec![Vec::new(); self.stages.len()];
        let mut is_read = vec![false; self.stages.len()];
        for (index, stage) in self.stages.iter().enumerate().rev() {
            if is_read[index] || !self.measured[index] || stage.role == Role::Result {
                missing[index] = (0..stage.tasks).filter(|task| self.locations[index][*task].is_none()).collect();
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
        let input =
            |stage: &usize| StageInput { stage: *stage, read: Read::Partition, projection: vec![], adapted: vec![] };
        Stage {
            plan: Plan::one_row(),
            tasks: 2,
            role: Role::Source,
            inputs: inputs.iter().map(input).collect(),
            filters: vec![],
            unions: Default::default(),
            partitioning: Partitioning::Single,
            columns: vec![],
            repeatable,
        }
    }

    /// A letter for each task's executor, or `-` if it has not finished. The last stage is the result.
    fn missing_without_a(stages: &[Stage], held: &[&str]) -> Vec<Vec<usize>> {
        let mut outputs = Outputs::default();
        for (stage, executors) in held.iter().enumerate() {
            let role = if stage + 1 == stages.len() { Role::Result } else { Role::Source };
            outputs.add(Arc::new(Stage { role, ..stages[stage].clone() }));
            for (index, executor) in executors.chars().enumerate().filter(|(_, executor)| *executor != '-') {
                let (executor, output) = (executor.to_string().into(), OutputId { stage: 0, task: 0 });
                outputs.complete(TaskRef { stage, index }, Location { executor, address: "".into(), output, rows: 1 });
            }
        }
        outputs.forget("a");
        outputs.missing()
    }

    #[test]
    fn a_lost_output_waits_until_a_stage_that_reads_it_is_planned() {
        let fork = [stage(&[], true), stage(&[], true), stage(&[0, 1], true)];
        assert_eq!(missing_without_a(&fork, &["ab", "a-"]), [vec![], vec![0, 1]]);
        assert_eq!(missing_without_a(&fork, &["ab", "bb", "--"]), [vec![0], vec![], vec![0, 1]]);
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
