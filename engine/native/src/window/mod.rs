//! Window functions. Ranks, and aggregates over a whole partition or from its start to the current row, have kernels
//! here. The default runtime's kernels compute the others, on the rows as they are sorted here.

mod spilled;

use arrow::array::ArrayRef;
use fulmen_common::Result;
use fulmen_exec::{QueryContext, WindowKernel, WindowLayout, WindowResults};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{AggregateFunction, Expr, Frame, FrameBound, FrameUnits, Window, WindowCall, WindowFunction};
use itertools::Itertools;
pub use spilled::{footprint, run_spilled, sort_keys, spill};

use crate::aggregate::{Groups, accumulator};
use crate::expr::Library;
use crate::pipeline::{Flow, Halt, Sink, Workers};
use crate::radix::{BLOCK_ROWS, Block};
use crate::simd::{collect, gather, positions, positions_of};
use crate::sort::{Direction, FEW_ROWS, Field, fields, rank_candidates, sort_rows};
use crate::vector::{BATCH_ROWS, Batch, Codes, Flat, Layout, Vector};

const SHARE_BATCHES: usize = 64;

fn has_kernel(call: &WindowCall) -> bool {
    match (&call.function, &call.frame) {
        _ if call.args.iter().any(|arg| Layout::of(&arg.data_type) == Layout::Opaque) => false,
        (WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank, _) => true,
        (WindowFunction::Aggregate(function), Frame { start: FrameBound::Unbounded, end, .. }) => {
            *end == FrameBound::Unbounded
                || (*end == FrameBound::CurrentRow && !matches!(function, AggregateFunction::Library(_)))
        }
        _ => false,
    }
}

/// The sorted rows, and for each whether it starts a partition, and whether it starts a run of equal sort keys.
struct Sorted {
    order: Codes,
    partitions: Vec<bool>,
    peers: Vec<bool>,
}

/// `batches` hold the columns that pass through, the partition keys, the sort keys, and each call's arguments.
pub fn run(window: &Window, batches: Vec<Batch>, passed: usize, workers: &Workers, sink: &dyn Sink) -> Flow {
    let few = FEW_ROWS / BATCH_ROWS;
    let batches = if window.rank_limit.is_some() { thinned(window, batches, passed, few, workers)? } else { batches };
    let rows = count_rows(&batches);
    if rows <= FEW_ROWS || window.partition_by.is_empty() {
        let all = workers.concat(batches)?;
        let output = if rows == 0 { all } else { compute(window, all, passed, workers)? };
        return workers.run_rows(output.rows, |rows| Ok(output.slice(rows)), sink);
    }
    let shares = batches.into_iter().chunks(BLOCK_ROWS / BATCH_ROWS);
    let keys = passed..passed + window.partition_by.len();
    let block = |share: Vec<Batch>| Block::new(&Batch::concat(&share)?, keys.clone(), 0);
    let blocks = workers.map(shares.into_iter().map(Iterator::collect), rows, block)?;
    Block::run(&blocks, |rows| compute(window, rows, passed, &workers.alone()), workers, sink)
}

fn count_rows(batches: &[Batch]) -> usize {
    batches.iter().map(|batch| batch.rows).sum()
}

/// The fields of the partition keys and then of the sort keys, and how many the former are.
fn key_fields(window: &Window, keys: &[Vector], workers: &Workers) -> Flow<(Vec<Field>, usize)> {
    let (partition_keys, sort_keys) = keys.split_at(window.partition_by.len());
    let mut all = fields(partition_keys, std::iter::repeat(Direction::ASCENDING), workers)?;
    let partition_fields = all.len();
    all.extend(fields(sort_keys, window.order_by.iter().map(Direction::of), workers)?);
    Ok((all, partition_fields))
}

/// Some rows, among which are all that can be within the rank limit.
fn candidates(window: &Window, (partition, order): (&[Field], &[Field]), rows: usize) -> Option<Vec<u32>> {
    rank_candidates(partition, order, rows, window.rank_limit?.min(rows as u64) as usize)
}

/// Drops rows that are beyond the rank limit even within their share of the input, a share to a thread, for as long as
/// that drops most and over `few` batches are left.
fn thinned(window: &Window, batches: Vec<Batch>, passed: usize, few: usize, workers: &Workers) -> Flow<Vec<Batch>> {
    let (keys, alone) = (passed..passed + window.partition_by.len() + window.order_by.len(), workers.alone());
    let thin = |share: &[Batch]| {
        let all = Batch::concat(share)?;
        let (fields, partition_fields) =
            key_fields(window, &all.columns[keys.clone()], &alone).map_err(Halt::into_error)?;
        Ok(match candidates(window, fields.split_at(partition_fields), all.rows) {
            Some(rows) => all.select(rows).compacted(),
            None => all,
        })
    };
    let (mut rest, mut kept) = (batches.into_iter(), Vec::new());
    while rest.len() > few {
        let round: Vec<_> = rest.by_ref().take(SHARE_BATCHES * workers.threads()).collect();
        let left = workers.map(round.chunks(round.len().div_ceil(workers.threads())), usize::MAX, thin)?;
        let pays = count_rows(&left) * 2 < count_rows(&round);
        kept.extend(left);
        if !pays {
            break;
        }
    }
    kept.extend(rest);
    Ok(kept)
}

/// The output for rows that are whole partitions.
fn compute(window: &Window, mut all: Batch, passed: usize, workers: &Workers) -> Flow<Batch> {
    let mut args = all.columns.split_off(passed + window.partition_by.len() + window.order_by.len()).into_iter();
    let keys = all.columns.split_off(passed);
    let sort_keys = &keys[window.partition_by.len()..];
    let (mut all_fields, partition_fields) = key_fields(window, &keys, workers)?;
    if let Some(rows) = candidates(window, all_fields.split_at(partition_fields), all.rows) {
        all_fields.iter_mut().for_each(|field| field.keep(&rows));
        all = all.select(rows);
    }
    let order = sort_rows(&all_fields, all.rows, all.rows, Some(workers))?;
    let mut partitions = collect((0..all.rows).map(|place| place == 0));
    all_fields[..partition_fields].iter().for_each(|field| field.mark_changes(&order, &mut partitions));
    let mut peers = partitions.clone();
    all_fields[partition_fields..].iter().for_each(|field| field.mark_changes(&order, &mut peers));
    drop(all_fields);
    let sorted = Sorted { order: order.into(), partitions, peers };
    let calls = window.calls.iter().map(|call| (call, args.by_ref().take(call.args.len()).collect::<Vec<_>>()));
    let layout =
        (!window.calls.iter().all(has_kernel)).then(|| sorted.layout(window, sort_keys.first())).transpose()?;
    let results = workers.map(calls, all.rows, |(call, args)| match &layout {
        Some(layout) if !has_kernel(call) => sorted.compute_generally(call, &args, layout, workers.context),
        _ => sorted.compute(call, &args, workers.context.library),
    })?;
    let mut output = all.take(sorted.order.clone());
    output.columns.extend(results);
    if let (Some(limit), Some(_)) = (window.rank_limit, window.calls.first()) {
        // A dense rank is never above another rank.
        let dense = window.calls.iter().any(|call| call.function == WindowFunction::DenseRank);
        let ranks = sorted.ranks(if dense { &WindowFunction::DenseRank } else { &WindowFunction::Rank });
        output = output.select(positions(ranks.iter().map(|&rank| rank as u64 <= limit)));
    }
    Ok(output)
}

impl Sorted {
    fn ranks(&self, function: &WindowFunction) -> Vec<i64> {
        let (mut row, mut rank, mut dense) = (0, 0, 0);
        collect(self.partitions.iter().zip(&self.peers).map(|(&partition, &peers)| {
            (row, dense) = if partition { (1, 1) } else { (row + 1, dense + i64::from(peers)) };
            rank = if peers { row } else { rank };
            match function {
                WindowFunction::Rank => rank,
                WindowFunction::DenseRank => dense,
                _ => row,
            }
        }))
    }

    fn layout(&self, window: &Window, first_key: Option<&Vector>) -> Result<WindowLayout> {
        let runs = |starts: &[bool]| {
            let edges = positions_of(starts).into_iter().map(|start| start as usize).chain([starts.len()]);
            edges.tuple_windows().map(|(start, end)| start..end).collect()
        };
        let is_read = window.calls.iter().any(|call| call.frame.units == FrameUnits::Range);
        let key = window.order_by.first().zip(first_key).filter(|_| is_read);
        Ok(WindowLayout {
            partitions: runs(&self.partitions),
            peers: runs(&self.peers),
            order_key: key.map(|(key, values)| self.sorted_array(values, &key.expr)).transpose()?,
            descending: window.order_by.first().is_some_and(|key| key.descending),
        })
    }

    fn sorted_array(&self, values: &Vector, of: &Expr) -> Result<ArrayRef> {
        values.take(&self.order).to_arrow(&to_arrow(&of.data_type))
    }

    fn compute_generally(
        &self,
        call: &WindowCall,
        args: &[Vector],
        layout: &WindowLayout,
        context: &QueryContext,
    ) -> Result<Vector> {
        let args = args
            .iter()
            .zip(&call.args)
            .map(|(values, arg)| self.sorted_array(values, arg))
            .collect::<Result<Vec<_>>>()?;
        Ok(match WindowKernel::new(call, context.library)?.evaluate(&args, layout, context)? {
            WindowResults::Each(values) => Flat::from_arrow(&values).into(),
            WindowResults::Shared { values, value_of_row } => {
                Vector::coded(Flat::from_arrow(&values).into(), value_of_row.values().to_vec())
            }
        })
    }

    fn compute(&self, call: &WindowCall, args: &[Vector], library: Library) -> Result<Vector> {
        let function = match &call.function {
            WindowFunction::Aggregate(function) => function,
            ranking => return Ok(Flat::from_ints(self.ranks(ranking)).into()),
        };
        // Rows that share a frame form a group.
        let (rows, is_running) = (self.order.len(), call.frame.end == FrameBound::CurrentRow);
        let starts = match (is_running, call.frame.units) {
            (false, _) => &self.partitions,
            (true, FrameUnits::Range) => &self.peers,
            (true, FrameUnits::Rows) => &vec![true; rows],
        };
        let mut total = 0;
        let ids = collect(starts.iter().map(|&starts| {
            total += u32::from(starts);
            total - 1
        }));
        let mut accumulator = accumulator(function, &call.args, &call.column.data_type, library)?;
        let args: Vec<_> = args.iter().map(|arg| arg.take(&self.order)).collect();
        accumulator.update(Groups { ids: Some(&ids), rows, total: total as usize, covers_new: true }, &args)?;
        if is_running {
            accumulator.carry(&gather(&self.partitions, &positions(starts.iter().copied())))?;
        }
        Ok(accumulator.finish()?.take(&ids.into()))
    }
}
