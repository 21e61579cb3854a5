//! Cuts Spark's physical plan at its exchanges, so that a stage's metrics tell which operators it ran.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use fulmen_ast::MAX_DEPTH;
use serde_json::value::RawValue;

use super::application::Verdict;
use super::events::PlanNode;
use super::operators;
use super::support::Support;

/// The metrics of an exchange that the stage above it reports.
const READ_METRICS: [&str; 2] = ["records read", "fetch wait time"];
const WRITE_METRICS: [&str; 2] = ["shuffle records written", "shuffle write time"];

/// All versions of one query's plan, which adaptive execution revises as it runs.
#[derive(Default)]
pub struct SparkPlan {
    /// The operators between exchanges.
    fragments: Vec<Vec<Verdict>>,
    fragment_of_metric: HashMap<i64, usize>,
    pub scans_rdd: bool,
}

impl SparkPlan {
    /// Adds a version, and puts all that it uses into `verdicts`.
    pub fn add(
        &mut self,
        root: &RawValue,
        text: &str,
        support: &Support,
        verdicts: &mut BTreeSet<Verdict>,
    ) -> Result<()> {
        let mut pending = vec![(root, self.new_fragment(), 0)];
        while let Some((json, above, depth)) = pending.pop() {
            ensure!(depth < MAX_DEPTH, "the plan is too deep");
            let node: PlanNode = serde_json::from_str(json.get())?;
            let name = node.node_name.as_str();
            let is_exchange = name == "Exchange";
            let is_boundary = is_exchange || name == "BroadcastExchange" || name.starts_with("Subquery");
            let below = if is_boundary { self.new_fragment() } else { above };
            for metric in &node.metrics {
                let fragment = match metric.name.as_str() {
                    _ if name == "ReusedExchange" => continue,
                    _ if !is_exchange => below,
                    name if READ_METRICS.contains(&name) => above,
                    name if WRITE_METRICS.contains(&name) => below,
                    _ => continue,
                };
                self.fragment_of_metric.insert(metric.accumulator_id, fragment);
            }
            self.scans_rdd |= name.starts_with("Scan ExistingRDD");
            let found = operators::judge(&node, text, support);
            self.fragments[below].extend(found.iter().min().cloned());
            verdicts.extend(found);
            pending.extend(node.children.iter().map(|child| (*child, below, depth + 1)));
        }
        Ok(())
    }

    fn new_fragment(&mut self) -> usize {
        self.fragments.push(Vec::new());
        self.fragments.len() - 1
    }

    pub fn operators(&self, metrics: impl Iterator<Item = i64>) -> Vec<Verdict> {
        let fragments: BTreeSet<_> = metrics.filter_map(|id| self.fragment_of_metric.get(&id)).collect();
        fragments.into_iter().flat_map(|fragment| self.fragments[*fragment].iter().cloned()).collect()
    }
}
