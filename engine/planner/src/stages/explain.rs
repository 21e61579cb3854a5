//! Stages as text.

use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_shuffle::Partitioning;
use itertools::Itertools;

use super::{Read, Role, Slice, Stage, StageInput, StagedPlan};
use crate::Explainer;
use crate::explain::counted;

/// Each stage with what it reads and writes, and its operators as [`crate::explain`] shows them.
pub fn explain(plan: &StagedPlan, context: &QueryContext) -> Result<String> {
    let mut explainer = Explainer::new(context);
    let mut text = String::new();
    for (index, stage) in plan.stages()?.iter().enumerate() {
        let mut trees = explainer.tree(&stage.plan);
        for (id, keys) in &stage.filters {
            trees += &format!("Keys of {}: {}", explainer.filter(*id), explainer.tree(keys));
        }
        text += &format!("Stage {index}: {}, writes {}\n", counted(stage.tasks, "task"), output(stage, &mut explainer));
        for (number, input) in stage.inputs.iter().enumerate() {
            let notes = adaptations(input).map(|note| format!(", {note}")).join("");
            text += &format!("  input {number}: {} stage {}{notes}\n", reading(stage, input), input.stage);
        }
        text.extend(trees.lines().flat_map(|line| ["  ", line, "\n"]));
    }
    Ok(text)
}

/// What a stage writes.
pub(crate) fn output(stage: &Stage, explainer: &mut Explainer) -> String {
    match (&stage.partitioning, stage.role) {
        (_, Role::Result) => "the result".to_owned(),
        (_, Role::Trial) => "a count of groups, as a trial".to_owned(),
        (Partitioning::Hash { keys, partitions }, _) => {
            format!("hash({}) into {partitions} partitions", keys.iter().map(|key| explainer.expr(key)).join(", "))
        }
        (Partitioning::Stretches { key, partitions, .. }, _) => {
            format!("ranges of {} into {partitions} partitions", explainer.expr(key))
        }
        (Partitioning::Range { keys, bounds }, _) => {
            let keys = keys.iter().map(|key| explainer.expr(&key.expr)).join(", ");
            format!("ranges of {keys} into {} partitions", bounds.len() + 1)
        }
        (Partitioning::Sampled { .. }, _) => "one partition and a sample".to_owned(),
        (Partitioning::Single, _) => "one partition".to_owned(),
    }
}

pub(crate) fn reading(stage: &Stage, input: &StageInput) -> &'static str {
    match input.read {
        Read::Partition | Read::Slices(_) => "shuffled from",
        Read::SameTask => "task by task from",
        Read::All if stage.tasks == 1 => "gathered from",
        Read::All => "broadcast from",
    }
}

/// What real sizes have changed about an input.
pub(crate) fn adaptations(input: &StageInput) -> impl Iterator<Item = String> {
    input.adapted.iter().cloned().chain(slicing(&input.read))
}

/// How a shuffle's partitions were coalesced and split.
fn slicing(read: &Read) -> Vec<String> {
    let Read::Slices(slices) = read else { return Vec::new() };
    let (mut merged, mut split) = ((0, 0), (0, 0));
    for tasks in slices.chunk_by(|a, b| a.partitions == b.partitions) {
        match tasks {
            [Slice { partitions, .. }] if partitions.len() > 1 => merged = (merged.0 + partitions.len(), merged.1 + 1),
            _ if !tasks.iter().map(|task| &task.maps).all_equal() => split = (split.0 + 1, split.1 + tasks.len()),
            _ => {}
        }
    }
    let notes = [(merged, "partition", "coalesced into"), (split, "skewed partition", "split among")];
    let note =
        |((from, to), what, how)| (from > 0).then(|| format!("{} {how} {}", counted(from, what), counted(to, "task")));
    notes.into_iter().filter_map(note).collect()
}
