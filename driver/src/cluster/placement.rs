//! Which executor gets a query's next task.

use std::cmp::Reverse;
use std::collections::HashMap;

use ballista_scheduler::state::execution_stage::PendingPartitions;
use fulmen_common::Settings;
use fulmen_common::settings::{EXCLUDE_SKEWED, SKEW_MAX_EXECUTORS, SKEW_MAX_SHARE, SKEW_MIN_TASKS, SKEW_RATIO};

/// An executor that may run the query.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub id: &'a str,
    pub free_slots: usize,
}

/// What one query has learnt about the executors.
pub(super) struct Placement {
    skew: Option<SkewRule>,
    /// The map tasks that each executor has finished, by stage.
    finished: HashMap<usize, HashMap<String, usize>>,
    /// How often an executor could not write its blocks, or others could not read them.
    faults: HashMap<String, usize>,
}

struct SkewRule {
    min_tasks: usize,
    ratio: f64,
    max_executors: usize,
    max_share: f64,
}

impl Placement {
    pub fn new(settings: &Settings) -> Self {
        let skew = settings.flag(&EXCLUDE_SKEWED).then(|| SkewRule {
            min_tasks: settings.number(&SKEW_MIN_TASKS) as usize,
            ratio: settings.factor(&SKEW_RATIO),
            max_executors: settings.number(&SKEW_MAX_EXECUTORS) as usize,
            max_share: settings.factor(&SKEW_MAX_SHARE),
        });
        Self { skew, finished: HashMap::new(), faults: HashMap::new() }
    }

    pub fn finish_map_task(&mut self, stage: usize, executor: &str) {
        if self.skew.is_some() {
            *self.finished.entry(stage).or_default().entry(executor.to_owned()).or_default() += 1;
        }
    }

    pub fn blame(&mut self, executor: &str) {
        *self.faults.entry(executor.to_owned()).or_default() += 1;
    }

    /// The one with the most free slots, among those that are neither at fault nor skewed. A query that has no task
    /// running takes a skewed one too, since other queries might hold the rest for any length of time.
    pub fn choose<'a>(&self, stage: usize, mut candidates: Vec<Candidate<'a>>, is_running: bool) -> Option<&'a str> {
        let faults = |candidate: &Candidate| self.faults.get(candidate.id).copied().unwrap_or(0);
        let best = *candidates.iter().min_by_key(|candidate| faults(candidate))?;
        // If all are at fault they may be cut off from each other, and one alone needs no network.
        candidates.retain(|candidate| faults(candidate) == 0 || candidate.id == best.id);
        let skewed = self.skewed(stage, &candidates);
        let usable = candidates.iter().filter(|c| c.free_slots > 0 && !(is_running && skewed.contains(&c.id)));
        usable.max_by_key(|candidate| (!skewed.contains(&candidate.id), candidate.free_slots)).map(|chosen| chosen.id)
    }

    /// Those with a lopsided share of the stage's map output, the worst first.
    fn skewed<'a>(&self, stage: usize, candidates: &[Candidate<'a>]) -> Vec<&'a str> {
        let (Some(rule), Some(finished)) = (&self.skew, self.finished.get(&stage)) else { return Vec::new() };
        let mut counts: Vec<_> = candidates.iter().map(|c| (c.id, finished.get(c.id).copied().unwrap_or(0))).collect();
        let average = counts.iter().map(|(_, count)| count).sum::<usize>() as f64 / counts.len() as f64;
        let most = rule.max_executors.min((rule.max_share * counts.len() as f64).ceil() as usize).min(counts.len() - 1);
        counts.retain(|(_, count)| *count >= rule.min_tasks && *count as f64 >= rule.ratio * average);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        counts.into_iter().take(most).map(|(id, _)| id).collect()
    }
}

/// Puts first the task whose stretch of stored rows is nearest to an executor's `position`, from 0 to 1. So each
/// executor gets the same stretches in every query, and one that runs out of them takes its neighbours' last.
pub(super) fn nearest_first(pending: &mut PendingPartitions, position: f64) {
    let home = position * pending.total_partitions() as f64 - 0.5;
    let mut tasks = pending.next_slice(pending.remaining());
    tasks.sort_by(|a, b| (*a as f64 - home).abs().total_cmp(&(*b as f64 - home).abs()));
    pending.reschedule(tasks);
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [&str; 4] = ["a", "b", "c", "d"];

    fn candidates(free_slots: &[usize]) -> Vec<Candidate<'static>> {
        IDS.iter().zip(free_slots).map(|(id, free_slots)| Candidate { id, free_slots: *free_slots }).collect()
    }

    fn placement(finished: &[usize], properties: &[(&str, &str)]) -> Placement {
        let mut settings = Settings::default();
        settings.set(EXCLUDE_SKEWED.key, "true").unwrap();
        for (key, value) in properties {
            settings.set(&format!("spark.scheduler.shuffleSkew.{key}"), value).unwrap();
        }
        let mut placement = Placement::new(&settings);
        for (id, count) in IDS.iter().zip(finished) {
            (0..*count).for_each(|_| placement.finish_map_task(0, id));
        }
        placement
    }

    fn skewed(finished: &[usize], properties: &[(&str, &str)]) -> String {
        placement(finished, properties).skewed(0, &candidates(&vec![1; finished.len()])).concat()
    }

    #[test]
    fn each_property_bounds_which_executors_are_skewed() {
        assert_eq!(skewed(&[9, 0], &[]), "");
        assert_eq!(skewed(&[10, 0], &[]), "a");
        assert_eq!(skewed(&[3, 0], &[("minFinishedTasks", "3")]), "a");
        assert_eq!(skewed(&[14, 5], &[]), "");
        assert_eq!(skewed(&[15, 5], &[]), "a");
        assert_eq!(skewed(&[15, 5], &[("ratio", "1.6")]), "");
        assert_eq!(skewed(&[20, 30, 0, 0], &[]), "b");
        assert_eq!(skewed(&[20, 30, 0, 0], &[("maxExecutorsRatio", "0.5")]), "ba");
        assert_eq!(skewed(&[20, 30, 0, 0], &[("maxExecutorsRatio", "0.5"), ("maxExecutorsNumber", "1")]), "b");
        assert_eq!(skewed(&[20, 20], &[("maxExecutorsRatio", "1"), ("ratio", "1")]), "a");
    }

    #[test]
    fn a_skewed_executor_is_used_only_when_the_query_would_stand_still() {
        let placement = placement(&[10, 0], &[]);
        assert_eq!(placement.choose(0, candidates(&[4, 1]), false), Some("b"));
        assert_eq!(placement.choose(0, candidates(&[4, 0]), true), None);
        assert_eq!(placement.choose(0, candidates(&[4, 0]), false), Some("a"));
        assert_eq!(placement.choose(1, candidates(&[4, 1]), true), Some("a"));
    }

    #[test]
    fn an_executor_takes_its_own_stretches_before_others() {
        let mut pending = PendingPartitions::new(6);
        let taken = [0.75, 0.25, 0.75, 0.75, 0.75, 0.25].map(|position| {
            nearest_first(&mut pending, position);
            pending.next_slice(1)[0]
        });
        assert_eq!((taken[0], taken[1], taken[4], taken[5]), (4, 1, 2, 0));
    }

    #[test]
    fn executors_at_fault_are_avoided_but_for_the_last() {
        let mut placement = Placement::new(&Settings::default());
        placement.blame("a");
        assert_eq!(placement.choose(0, candidates(&[4, 1]), false), Some("b"));
        assert_eq!(placement.choose(0, candidates(&[4, 0]), false), None);
        (0..2).for_each(|_| placement.blame("b"));
        assert_eq!(placement.choose(0, candidates(&[1, 4]), false), Some("a"));
    }
}
