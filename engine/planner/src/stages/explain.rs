//! Stages as text.

use fulmen_exec::QueryContext;
use fulmen_shuffle::Partitioning;
use itertools::Itertools;

use super::{Read, Stage, StageInput, StagedPlan};
use crate::Explainer;

/// Each stage with what it reads and writes, and its operators as [`crate::explain`] shows them.
pub fn explain(plan: &StagedPlan, context: &QueryContext) -> String {
    let mut explainer = Explainer::new(context);
    let mut text = String::new();
    for (index, stage) in plan.stages.iter().enumerate() {
        let tree = explainer.tree(&stage.plan);
        let output = output(plan, index, &mut explainer);
        text += &format!(
            "Stage {index}: {} task{}, writes {output}\n",
            stage.tasks,
            if stage.tasks == 1 { "" } else { "s" }
        );
        for (number, input) in stage.inputs.iter().enumerate() {
            let read = reading(stage, input);
            text += &format!("  input {number}: {read} stage {}\n", input.stage);
        }
        text.extend(tree.lines().flat_map(|line| ["  ", line, "\n"]));
    }
    text
}

/// What a stage writes.
pub(crate) fn output(plan: &StagedPlan, index: usize, explainer: &mut Explainer) -> String {
    match &plan.stages[index].partitioning {
        Partitioning::Hash { keys, partitions } => {
            format!("hash({}) into {partitions} partitions", keys.iter().map(|key| explainer.expr(key)).join(", "))
        }
        Partitioning::Stretches { key, partitions, .. } => {
            format!("ranges of {} into {partitions} partitions", explainer.expr(key))
        }
        Partitioning::Single if index + 1 == plan.stages.len() => "the result".to_owned(),
        Partitioning::Single | Partitioning::Sampled { .. } => "one partition".to_owned(),
        Partitioning::Range { bounds, .. } => format!("{} ranges", bounds.len() + 1),
    }
}

pub(crate) fn reading(stage: &Stage, input: &StageInput) -> &'static str {
    match input.read {
        Read::Partition => "shuffled from",
        Read::SameTask => "task by task from",
        Read::All if stage.tasks == 1 => "gathered from",
        Read::All => "broadcast from",
    }
}
