//! Carries out an arrangement of partitions, as far as anything above it can tell.

use fulmen_common::settings::SHUFFLE_PARTITIONS;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::partitions::{Arrangement, MAX_PARTITIONS, Step, call, int, stateful_call};
use fulmen_plan::{Apply, Expr, Node, Operation, Plan, SortKey};

use super::functions::{evaluate_stateful, observes};
use super::{Need, Numbers, Resolver, add_step, number_column, slice_of, slice_range};
use crate::stages::stored_bytes;

/// Spark merges the partitions of a shuffle whose count it chose itself into ones between these sizes.
const SMALLEST_MERGED_BYTES: u64 = 1 << 20;
const LARGEST_MERGED_BYTES: u64 = 64 << 20;

impl Resolver<'_> {
    pub(super) fn arrange(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        let Node::Apply(Apply { input, operation: Operation::Arrange(arrangement), mut args, .. }) = plan.take().node
        else {
            return Err(Error::internal("Not an arrangement."));
        };
        *plan = *input;
        let shows = match arrangement {
            Arrangement::Broadcast => {
                let numbers = self.walk(plan, need)?;
                *plan = plan.take().apply(Operation::Arrange(arrangement), Vec::new(), Vec::new());
                return Ok(numbers);
            }
            Arrangement::Slices(_)
            | Arrangement::Distribute
            | Arrangement::Coalesce(_)
            | Arrangement::RoundRobin(_) => need.numbers,
            _ => need.numbers || need.order,
        };
        if !shows {
            return self.walk(plan, need);
        }
        let shuffled = self.settings.number(&SHUFFLE_PARTITIONS).clamp(1, MAX_PARTITIONS.into()) as u32;
        Ok(match arrangement {
            Arrangement::Slices(partitions) => slice_range(plan, partitions),
            Arrangement::Distribute | Arrangement::Broadcast => self.distributed(plan, need)?,
            Arrangement::Coalesce(1) | Arrangement::RoundRobin(1) => {
                self.walk(plan, Need { numbers: false, ..need })?;
                Numbers::SINGLE
            }
            Arrangement::Coalesce(partitions) => {
                let numbers = self.distributed(plan, need)?;
                merge(plan, numbers, partitions)
            }
            Arrangement::SortWithin(directions) => {
                let mut numbers = self.distributed(plan, Need::ALL)?;
                compute_keys(plan, &mut args, &mut numbers)?;
                numbers.align(plan);
                let first = |expr| SortKey { expr, descending: false, nulls_first: true };
                let keys = directions.into_iter().zip(args).map(|(direction, key)| direction.of(key));
                let keys = numbers.column.iter().map(|column| first(column.expr())).chain(keys).collect();
                *plan = Node::Sort { input: plan.take().into(), keys, limit: None }.into();
                numbers
            }
            Arrangement::RoundRobin(partitions) => {
                let mut turn = vec![stateful_call("round_robin", vec![int(partitions)], DataType::Int)];
                self.prepare_keys(plan, &mut turn, need)?;
                regroup(plan, turn.swap_remove(0), partitions)
            }
            Arrangement::ById(partitions) => {
                self.prepare_keys(plan, &mut args, need)?;
                regroup(plan, args.swap_remove(0), partitions)
            }
            Arrangement::Hash(given) => {
                let partitions = given.unwrap_or(shuffled);
                self.prepare_keys(plan, &mut args, need)?;
                args.insert(0, int(partitions));
                let numbers = regroup(plan, call("partition_of_hash", args, DataType::Int), partitions);
                self.merge_unless_given(plan, numbers, given, need)
            }
            Arrangement::Ranges(given, directions) => {
                let (partitions, column) = (given.unwrap_or(shuffled), number_column());
                self.prepare_keys(plan, &mut args, need)?;
                add_step(plan, Step::Bound { partitions, directions }, args, vec![column.clone()]);
                let numbers = regroup(plan, column.expr(), partitions);
                self.merge_unless_given(plan, numbers, given, need)
            }
        })
    }

    /// Resolves the input of a repartitioning.
    fn prepare_keys(&mut self, input: &mut Plan, keys: &mut Vec<Expr>, need: Need) -> Result<()> {
        let observer = keys.iter().any(observes);
        let mut numbers = self.distributed(input, Need { numbers: observer, order: observer || need.order })?;
        compute_keys(input, keys, &mut numbers)
    }

    fn merge_unless_given(&self, plan: &mut Plan, numbers: Numbers, given: Option<u32>, need: Need) -> Numbers {
        if given.is_some() || !need.numbers || !self.settings.merges_small_partitions() {
            return numbers;
        }
        let bytes = input_bytes(plan);
        let for_all_cores = (bytes / SMALLEST_MERGED_BYTES).min(self.settings.default_parallelism().into());
        let partitions = for_all_cores.max(bytes / LARGEST_MERGED_BYTES).clamp(1, numbers.partitions.into());
        merge(plan, numbers, partitions as u32)
    }
}

/// Has `input` compute the parts of `keys` that depend on its partitions.
fn compute_keys(input: &mut Plan, keys: &mut Vec<Expr>, numbers: &mut Numbers) -> Result<()> {
    if keys.iter().any(observes) {
        let mut reader = input.take().apply(Operation::Arrange(Arrangement::Distribute), keys.clone(), Vec::new());
        evaluate_stateful(&mut reader, numbers)?;
        if let Node::Apply(apply) = reader.node {
            (*input, *keys) = (*apply.input, apply.args);
        }
    }
    Ok(())
}

fn regroup(plan: &mut Plan, number: Expr, partitions: u32) -> Numbers {
    let mut numbers = Numbers::computed(plan, number, partitions);
    if partitions > 1 {
        add_step(plan, Step::Regroup { partitions }, vec![numbers.expr()], Vec::new());
        numbers.aligned = true;
    }
    numbers
}

/// Joins adjacent partitions until there are at most `partitions`.
fn merge(plan: &mut Plan, numbers: Numbers, partitions: u32) -> Numbers {
    if partitions >= numbers.partitions {
        return numbers;
    }
    let number = slice_of(numbers.expr(), (0, 1, numbers.partitions.into()), partitions);
    Numbers::computed(plan, number, partitions)
}

fn input_bytes(plan: &Plan) -> u64 {
    let mut bytes = 0_u64;
    plan.visit(&mut |plan| {
        bytes = bytes.saturating_add(match &plan.node {
            Node::Scan(scan) => stored_bytes(scan),
            Node::Stored(stored) => stored.store.bytes() as u64,
            Node::Range { start, end, step, .. } => {
                (crate::stages::range_rows(*start, *end, *step) as u64).saturating_mul(8)
            }
            _ => 0,
        });
    });
    bytes
}
