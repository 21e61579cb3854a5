//! Drops each column as soon as it is dead, so that joins, sorts and shuffles do not carry it.

use fulmen_common::Result;
use fulmen_plan::Plan;

use super::prune_columns::prune;
use crate::Optimizer;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    prune(plan, true);
    Ok(())
}
