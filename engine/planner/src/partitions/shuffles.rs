//! With the hash writer, rows are repartitioned wherever Spark would shuffle them, so that a lone driver meets the
//! writer's limits as a cluster does.

use fulmen_common::settings::{BROADCAST_THRESHOLD, SHUFFLE_WRITER};
use fulmen_common::{Result, Settings};
use fulmen_plan::partitions::Step;
use fulmen_plan::{Expr, Node, Plan};

use super::arrange::{partition_of_hash, shuffle_partitions};
use super::{add_step, is_hinted};

const ASSUMED_VALUE_BYTES: f64 = 8.0;

/// With any writer, an absurd number of partitions fails the queries that would use it.
pub(crate) fn shuffle_as_spark(plan: &mut Plan, settings: &Settings) -> Result<()> {
    let (partitions, is_hash) = (shuffle_partitions(settings), settings.is(&SHUFFLE_WRITER, "hash"));
    if partitions.as_ref().is_ok_and(|&partitions| !is_hash || partitions == 1) {
        return Ok(());
    }
    let is_broadcast = |side: &Plan| {
        let bytes = side.estimated_rows.map(|rows| rows * side.output().len() as f64 * ASSUMED_VALUE_BYTES);
        is_hinted(side) || bytes.is_some_and(|bytes| bytes <= settings.number(&BROADCAST_THRESHOLD) as f64)
    };
    let shuffle = |input: &mut Plan, keys: Vec<Expr>| -> Result<()> {
        if !keys.is_empty() && keys.iter().all(Expr::is_deterministic) {
            let (partitions, estimated_rows) = (partitions.clone()?, input.estimated_rows);
            add_step(input, Step::Regroup { partitions }, vec![partition_of_hash(keys, partitions)], Vec::new());
            input.estimated_rows = estimated_rows;
        }
        Ok(())
    };
    plan.rewrite(&mut |plan| match &mut plan.node {
        Node::Aggregate(node) => shuffle(&mut node.input, node.keys.iter().map(|key| key.expr.clone()).collect()),
        Node::Window(node) => shuffle(&mut node.input, node.partition_by.clone()),
        Node::Join(node) if !is_broadcast(&node.left) && !is_broadcast(&node.right) => {
            shuffle(&mut node.left, node.keys.iter().map(|key| key.left.clone()).collect())?;
            shuffle(&mut node.right, node.keys.iter().map(|key| key.right.clone()).collect())
        }
        _ => Ok(()),
    })
}
