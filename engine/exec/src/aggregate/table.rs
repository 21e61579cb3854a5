//! A hash aggregate that spills its groups' states by the hash of their keys, and then merges each part by itself.
//! States are merged in the order of the input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::row::OwnedRow;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use fulmen_common::Result;
use fulmen_plan::compact::batch_bytes;
use fulmen_plan::{OrFulmen, new_batch};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batch::{columns_at, cut, keep_rows};
use crate::operator::Batches;
use crate::sink::{BatchIter, Sink, holding, lazily};
use crate::sort::SortKeys;
use crate::spill::{Budget, Scatter, Scope};

/// After so many rows it is clear whether grouping them makes them fewer.
const SAMPLE_ROWS: usize = 100_000;
/// Keys whose hashes stay together so long have the same hash.
const MAX_LEVELS: u32 = 16;

pub(super) type Call = (Arc<AggregateFunctionExpr>, Option<PhysicalExprRef>);

pub(super) struct Grouping {
    /// Their positions in the input's rows.
    keys: Vec<usize>,
    /// With their filters.
    calls: Vec<Call>,
    /// How many columns each call's state has.
    widths: Vec<usize>,
    /// The keys, and then the calls' states.
    pub states: SchemaRef,
    output: SchemaRef,
}

/// What an aggregate is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Given {
    Rows,
    States,
}

impl Grouping {
    pub fn new(input: &Schema, keys: Vec<usize>, calls: Vec<Call>, output: SchemaRef) -> Result<Arc<Self>> {
        let states =
            calls.iter().map(|(function, _)| function.state_fields()).collect::<Result<Vec<_>, _>>().or_fulmen()?;
        let fields = keys.iter().map(|&key| input.field(key)).chain(states.iter().flatten().map(AsRef::as_ref));
        let fields = fields.enumerate().map(|(at, field)| Field::new(at.to_string(), field.data_type().clone(), true));
        let (widths, states) = (states.iter().map(Vec::len).collect(), Schema::new(fields.collect::<Vec<_>>()).into());
        Ok(Arc::new(Self { keys, calls, widths, states, output }))
    }

    /// The positions of the keys among the states.
    pub fn state_keys(&self) -> Vec<usize> {
        (0..self.keys.len()).collect()
    }
}

/// A call's arguments and filter for a batch of rows.
fn arguments((function, filter): &Call, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
    let evaluate =
        |expr: &PhysicalExprRef| expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).or_fulmen();
    let filter = filter.as_ref().map(evaluate).transpose()?.map(|passes| passes.as_boolean().clone());
    Ok((function.expressions().iter().map(evaluate).collect::<Result<_>>()?, filter))
}

fn accumulator((function, _): &Call) -> Result<Box<dyn GroupsAccumulator>> {
    if function.groups_accumulator_supported() {
        return function.create_groups_accumulator().or_fulmen();
    }
    let function = function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}

struct Table {
    grouping: Arc<Grouping>,
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    groups: Vec<usize>,
    /// How many it has been given.
    rows: usize,
}

impl Table {
    fn new(grouping: &Arc<Grouping>) -> Result<Self> {
        let keys = grouping.states.project(&grouping.state_keys()).or_fulmen()?;
        Ok(Self {
            grouping: grouping.clone(),
            keys: new_group_values(keys.into(), &GroupOrdering::None).or_fulmen()?,
            accumulators: grouping.calls.iter().map(accumulator).collect::<Result<_>>()?,
            groups: Vec::new(),
            rows: 0,
        })
    }

    fn add(&mut self, batch: &RecordBatch, given: Given) -> Result<()> {
        let grouping = &self.grouping;
        let keys = columns_at(batch, &if given == Given::Rows { grouping.keys.clone() } else { grouping.state_keys() });
        self.keys.intern(&keys, &mut self.groups).or_fulmen()?;
        self.rows += batch.num_rows();
        let (total, mut next) = (self.keys.len(), keys.len());
        for ((accumulator, call), width) in self.accumulators.iter_mut().zip(&grouping.calls).zip(&grouping.widths) {
            if given == Given::Rows {
                let (args, filter) = arguments(call, batch)?;
                accumulator.update_batch(&args, &self.groups, filter.as_ref(), total).or_fulmen()?;
            } else {
                accumulator.merge_batch(&batch.columns()[next..next + width], &self.groups, total).or_fulmen()?;
                next += width;
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.keys.size() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    /// It may double with the next batch, or be copied when it is output.
    fn reserved_bytes(&self) -> usize {
        2 * self.bytes()
    }

    /// Whether nearly every row has been a group of its own.
    fn is_futile(&self) -> bool {
        self.keys.len() * 5 > self.rows * 4
    }

    /// Takes all groups, as states or as results.
    fn take(&mut self, as_states: bool) -> Result<BatchIter> {
        let Self { grouping, mut keys, accumulators, .. } = std::mem::replace(self, Self::new(&self.grouping)?);
        let rows = keys.len();
        if rows == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut columns = keys.emit(EmitTo::All).or_fulmen()?;
        drop(keys);
        for mut accumulator in accumulators {
            match as_states {
                true => columns.extend(accumulator.state(EmitTo::All).or_fulmen()?),
                false => columns.push(accumulator.evaluate(EmitTo::All).or_fulmen()?),
            }
        }
        Ok(cut(new_batch(if as_states { &grouping.states } else { &grouping.output }, columns, rows)?))
    }

    /// A state for each row, without grouping them.
    fn states_of(&self, batch: RecordBatch, given: Given) -> Result<RecordBatch> {
        if given == Given::States {
            return Ok(batch);
        }
        let mut columns = columns_at(&batch, &self.grouping.keys);
        for (accumulator, call) in self.accumulators.iter().zip(&self.grouping.calls) {
            let (args, filter) = arguments(call, &batch)?;
            columns.extend(accumulator.convert_to_state(&args, filter.as_ref()).or_fulmen()?);
        }
        new_batch(&self.grouping.states, columns, batch.num_rows())
    }
}

/// Makes rows into fewer states. It outputs its groups whenever its memory is full, and gives up on rows that prove to
/// be mostly distinct.
pub(super) fn partial(batches: Batches, grouping: &Arc<Grouping>, scope: &Scope) -> Batches {
    let (mut table, mut budget, mut has_given_up) = (Table::new(grouping), scope.budget("aggregate"), false);
    let step = move |batch: Option<Result<RecordBatch>>| -> Result<BatchIter> {
        let table = table.as_mut().map_err(|error| error.clone())?;
        if let Some(batch) = batch.transpose()? {
            if has_given_up {
                return Ok(Box::new(std::iter::once(table.states_of(batch, Given::Rows))));
            }
            table.add(&batch, Given::Rows)?;
            let fits = budget.admit(table.reserved_bytes());
            has_given_up = (!fits || table.rows >= SAMPLE_ROWS) && table.is_futile();
            if fits && !has_given_up {
                return Ok(Box::new(std::iter::empty()));
            }
        }
        Ok(holding(table.take(true)?, budget.take()))
    };
    let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    batches.map(Some).chain(stream::iter([None])).map(step).map_ok(stream::iter).try_flatten().boxed()
}

pub(super) struct Aggregator {
    table: Table,
    given: Given,
    scope: Scope,
    /// How often its input has been spilled.
    level: u32,
    budget: Budget,
    spilled: Option<Scatter>,
    /// Whether rows go to disk without being grouped first.
    has_given_up: bool,
    /// The key of the table's one group, if that has grown too large to be output as a state. Other groups go to disk.
    giant: Option<(Arc<SortKeys>, OwnedRow)>,
}

impl Aggregator {
    pub fn new(grouping: &Arc<Grouping>, given: Given, scope: Scope, level: u32) -> Result<Self> {
        let (table, budget) = (Table::new(grouping)?, scope.budget("aggregate"));
        Ok(Self { table, given, scope, level, budget, spilled: None, has_given_up: false, giant: None })
    }

    fn scatter(&mut self) -> Result<&mut Scatter> {
        let keys = self.table.grouping.state_keys();
        Ok(match &mut self.spilled {
            Some(scatter) => scatter,
            none => none.insert(Scatter::new(&self.scope, &keys, Scatter::fan_out(&self.scope), self.level)?),
        })
    }

    fn spill(&mut self) -> Result<()> {
        self.table.take(true)?.try_for_each(|states| self.scatter()?.push(states?))?;
        self.budget.free();
        Ok(())
    }

    /// Makes the group of these states, which is the table's only one, its giant.
    fn keep_only(&mut self, states: &RecordBatch) -> Result<()> {
        let order: Vec<_> =
            self.table.grouping.state_keys().into_iter().map(|key| (key, SortOptions::default())).collect();
        let keys = SortKeys::new(&self.table.grouping.states, &order)?;
        let key = keys.of(&states.slice(0, 1))?.row(0).owned();
        self.giant = Some((keys, key));
        self.budget.require(self.table.reserved_bytes())
    }

    /// Merges the states that are marked as the giant's, and spills the others.
    fn add_beside_giant(&mut self, states: RecordBatch, is_giant: BooleanBuffer) -> Result<()> {
        let others = keep_rows(states.clone(), &BooleanArray::new(!&is_giant, None))?;
        if others.num_rows() > 0 {
            self.scatter()?.push(others)?;
        }
        self.table.add(&keep_rows(states, &BooleanArray::new(is_giant, None))?, Given::States)?;
        self.budget.require(self.table.reserved_bytes())
    }
}

impl Sink for Aggregator {
    type Output = BatchIter;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some((keys, giant)) = &self.giant {
            let keys = keys.of(&batch)?;
            return self.add_beside_giant(batch, keys.iter().map(|key| key == giant.row()).collect());
        }
        let may_be_giant = self.given == Given::States
            && self.spilled.is_none()
            && self.table.keys.len() <= 1
            && self.table.bytes() + batch_bytes(&batch) > self.scope.working_bytes() / 8;
        match &mut self.spilled {
            _ if batch.num_rows() == 0 => return Ok(()),
            Some(scatter) if self.has_given_up => return scatter.push(self.table.states_of(batch, self.given)?),
            _ => self.table.add(&batch, self.given)?,
        }
        if may_be_giant && self.table.keys.len() == 1 {
            return self.keep_only(&batch);
        }
        let bytes = self.table.reserved_bytes();
        if if self.level == 0 { self.budget.admit(bytes) } else { self.budget.admit_again(bytes) } {
            return Ok(());
        }
        // An empty table takes some memory too, so dividing a few small groups would gain nothing.
        let is_indivisible = self.table.keys.len() == 1
            || self.level >= MAX_LEVELS
            || bytes <= 2 * Table::new(&self.table.grouping)?.reserved_bytes();
        if self.level > 0 && self.spilled.is_none() && is_indivisible {
            return self.budget.require(bytes);
        }
        self.has_given_up = self.table.is_futile();
        self.spill()
    }

    fn finish(mut self) -> Result<BatchIter> {
        if self.spilled.is_some() && self.giant.is_none() {
            self.spill()?;
        }
        let held = holding(self.table.take(false)?, self.budget.take());
        let Self { table: Table { grouping, .. }, scope, level, spilled, .. } = self;
        let parts = spilled.map(Scatter::finish).transpose()?.into_iter().flatten().filter(|part| part.rows > 0);
        Ok(Box::new(held.chain(parts.flat_map(move |part| {
            let merging = Self::new(&grouping, Given::States, scope.clone(), level + 1);
            lazily(move || merging?.consume(part.drain()))
        }))))
    }
}

/// Merges all states into one row of results, whatever their one key is, and even if there are none.
pub(super) struct OnlyGroup {
    grouping: Arc<Grouping>,
    accumulators: Vec<Box<dyn Accumulator>>,
    budget: Budget,
}

impl OnlyGroup {
    pub fn new(grouping: &Arc<Grouping>, scope: &Scope) -> Result<Self> {
        let accumulators = grouping.calls.iter().map(|(function, _)| function.create_accumulator().or_fulmen());
        Ok(Self {
            grouping: grouping.clone(),
            accumulators: accumulators.collect::<Result<_>>()?,
            budget: scope.budget("aggregate"),
        })
    }
}

impl Sink for OnlyGroup {
    type Output = BatchIter;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let mut next = self.grouping.keys.len();
        for (accumulator, width) in self.accumulators.iter_mut().zip(&self.grouping.widths) {
            accumulator.merge_batch(&batch.columns()[next..next + width]).or_fulmen()?;
            next += width;
        }
        self.budget.require(2 * self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>())
    }

    fn finish(mut self) -> Result<BatchIter> {
        let results = self.accumulators.iter_mut().map(|accumulator| accumulator.evaluate()?.to_array());
        Ok(cut(new_batch(&self.grouping.output, results.collect::<Result<_, _>>().or_fulmen()?, 1)?))
    }
}
