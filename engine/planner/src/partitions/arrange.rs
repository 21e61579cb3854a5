//! Carries out an arrangement of partitions, as far as anything above it can tell.

use fulmen_common::settings::{SHUFFLE_PARTITIONS, SHUFFLE_WRITER};
use fulmen_common::{DataType, Error, Result, Settings};
use fulmen_plan::partitions::{Arrangement, Step, call, checked_count, int, stateful_call};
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
        // Whoever asks for the hash writer wants to see it at work.
        let is_studied = self.settings.is(&SHUFFLE_WRITER, "hash");
        let shows = match arrangement {
            Arrangement::Broadcast => {
                let numbers = self.walk(plan, need)?;
                *plan = plan.take().apply(Operation::Arrange(arrangement), Vec::new(), Vec::new());
                return Ok(numbers);
            }
            Arrangement::Slices(_) | Arrangement::Distribute | Arrangement::Coalesce(_) => need.numbers,
            Arrangement::RoundRobin(_) => need.numbers || is_studied,
            Arrangement::SortWithin(_) => need.numbers || need.order,
            _ => need.numbers || need.order || is_studied,
        };
        if !shows {
            return self.walk(plan, need);
        }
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
                self.prepare_keys(plan, &mut turn, Need { numbers: false, ..need })?;
                regroup(plan, turn.swap_remove(0), partitions)
            }
            Arrangement::ById(partitions) => {
                self.prepare_keys(plan, &mut args, Need { numbers: false, ..need })?;
                regroup(plan, args.swap_remove(0), partitions)
            }
            Arrangement::Hash(given) => {
                self.shuffle(plan, args, given, need, |_, keys, partitions| partition_of_hash(keys, partitions))?
            }
            Arrangement::Ranges(given, directions) => {
                self.shuffle(plan, args, given, need, |plan, keys, partitions| {
                    let column = number_column();
                    add_step(plan, Step::Bound { partitions, directions }, keys, vec![column.clone()]);
                    column.expr()
                })?
            }
        })
    }

    /// Resolves the input of a repartitioning.
    fn prepare_keys(&mut self, input: &mut Plan, keys: &mut Vec<Expr>, need: Need) -> Result<Numbers> {
        let observer = keys.iter().any(observes);
        let mut numbers =
            self.distributed(input, Need { numbers: observer || need.numbers, order: observer || need.order })?;
        compute_keys(input, keys, &mut numbers)?;
        Ok(numbers)
    }

    /// `number` gives each row's partition, from the keys and the count of partitions.
    fn shuffle(
        &mut self,
        plan: &mut Plan,
        mut keys: Vec<Expr>,
        given: Option<u32>,
        need: Need,
        number: impl FnOnce(&mut Plan, Vec<Expr>, u32) -> Expr,
    ) -> Result<Numbers> {
        let partitions = given.map_or_else(|| shuffle_partitions(self.settings), Ok)?;
        let (bytes, merges) = (input_bytes(plan), given.is_none() && self.settings.merges_small_partitions());
        let is_tiny = merges && bytes < SMALLEST_MERGED_BYTES;
        let sources = self.prepare_keys(plan, &mut keys, Need { numbers: is_tiny, ..need })?;
        let number = number(plan, keys, partitions);
        let numbers = regroup(plan, number, partitions);
        if is_tiny {
            // The one merged partition holds all that the first source wrote, then all that the second did.
            regroup(plan, sources.expr(), sources.partitions);
            return Ok(Numbers::SINGLE);
        }
        if !merges || !need.numbers {
            return Ok(numbers);
        }
        let for_all_cores = (bytes / SMALLEST_MERGED_BYTES).min(self.settings.default_parallelism().into());
        let merged = for_all_cores.max(bytes / LARGEST_MERGED_BYTES).clamp(1, partitions.into());
        Ok(merge(plan, numbers, merged as u32))
    }
}

pub(super) fn shuffle_partitions(settings: &Settings) -> Result<u32> {
    checked_count(settings.number(&SHUFFLE_PARTITIONS), SHUFFLE_PARTITIONS.key)
}

pub(super) fn partition_of_hash(mut keys: Vec<Expr>, partitions: u32) -> Expr {
    keys.insert(0, int(partitions));
    call("partition_of_hash", keys, DataType::Int)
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

pub(super) fn input_bytes(plan: &Plan) -> u64 {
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
