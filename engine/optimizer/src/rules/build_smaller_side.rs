//! Standard mode's choice of build side, by Spark's measure: the bytes of the files below, scaled by row width.

use fulmen_common::Result;
use fulmen_plan::{Node, Plan, Side};

use crate::Optimizer;
use crate::cost::width;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    choose(plan);
    Ok(())
}

/// Returns the size of the plan's output.
#[recursive::recursive]
fn choose(plan: &mut Plan) -> f64 {
    let inputs: Vec<f64> = plan.children_mut().into_iter().map(choose).collect();
    let total = inputs.iter().sum();
    match &mut plan.node {
        Node::Scan(scan) => {
            let bytes: u64 = scan.table.files.iter().map(|file| file.size).sum();
            let read: f64 = scan.columns.iter().map(|scanned| width(&scanned.column.data_type)).sum();
            let all: f64 = scan.table.fields.iter().map(|field| width(&field.data_type)).sum();
            bytes as f64 * (read + 1.0) / (all + 1.0)
        }
        Node::Values { columns, rows } => (8 * columns.len() * rows.len()) as f64,
        Node::Stored(stored) => (8 * stored.columns.len() * stored.store.rows()) as f64,
        Node::Range { start, end, step, .. } => 8.0 * ((*end as f64 - *start as f64) / *step as f64).max(0.0),
        Node::Aggregate(aggregate) if aggregate.keys.is_empty() => 8.0,
        Node::Limit { limit: Some(rows), .. } | Node::Sort { limit: Some(rows), .. } => {
            f64::min(total, 64.0 * *rows as f64)
        }
        Node::Input { .. } | Node::CteRef { .. } => f64::from(u32::MAX),
        Node::Join(join) => {
            join.build = if inputs[0] < inputs[1] { Side::Left } else { Side::Right };
            total
        }
        _ => total,
    }
}
