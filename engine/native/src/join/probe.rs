//! One thread's probe of a join table.

use fulmen_common::Result;
use fulmen_plan::{Column, ColumnId};

use super::bounds::{BoundsIndex, Sides};
use super::index::{Rows, pair_runs, runs_of};
use super::keys::equal_keys;
use super::{Alone, BUILD_ROW, JoinTable, row_numbers};
use crate::expr::{Expression, ExpressionList, Library, positions_in};
use crate::pipeline::{Emit, Flow, Transform};
use crate::simd::gather;
use crate::vector::{Batch, Codes, Flat, Vector};

/// Sorting the build rows by their bounds pays only for a batch with this many pairs, and this many for each row.
const MANY_PAIRS: usize = 1 << 14;
const MANY_PAIRS_PER_ROW: usize = 6;

/// Each hit may pair with its run of `rows`.
struct Runs<'a> {
    hits: Vec<u32>,
    runs: Vec<(u32, u32)>,
    rows: &'a [u32],
}

pub struct Prober<'a> {
    table: &'a JoinTable,
    layout: &'a [ColumnId],
    library: Library,
    /// Compiled when first needed, since spilled rows come with their keys.
    keys: Option<ExpressionList>,
    condition: Option<(Picker, Expression)>,
    bounds: Option<Sides>,
    output: Picker,
    /// Where the mark goes in the output, if anything reads it.
    mark: Option<usize>,
    outputs_build_row: bool,
}

/// Makes a batch of some columns of both sides.
struct Picker {
    probe: Vec<usize>,
    /// Only the picked columns.
    build: Batch,
    /// For each picked column, its place among the probe's followed by the build's.
    order: Vec<usize>,
}

impl Picker {
    fn new(table: &JoinTable, probe_layout: &[ColumnId], columns: &[ColumnId]) -> Result<Self> {
        let (probe, build): (Vec<_>, Vec<_>) = columns.iter().partition(|column| probe_layout.contains(column));
        Ok(Self {
            order: positions_in(&[&probe[..], &build[..]].concat(), columns)?,
            probe: positions_in(probe_layout, &probe)?,
            build: table.columns.project(&positions_in(&table.layout, &build)?),
        })
    }

    /// Without `probe_rows`, each probe row once.
    fn pick(&self, batch: &Batch, probe_rows: Option<&Codes>, build_rows: &Codes) -> Batch {
        let probe = batch.project(&self.probe);
        let mut both = match probe_rows {
            Some(rows) => probe.take(rows.clone()),
            None => probe,
        };
        both.columns.extend(self.build.take(build_rows.clone()).columns);
        both.project(&self.order)
    }
}

impl<'a> Prober<'a> {
    pub fn new(table: &'a JoinTable, layout: &'a [ColumnId], output: &[Column], library: Library) -> Result<Self> {
        let condition = table.condition.as_ref().map(|condition| {
            let columns: Vec<_> = condition.columns().into_iter().collect();
            Ok((Picker::new(table, layout, &columns)?, Expression::new(condition, &columns, library)?))
        });
        let mut output: Vec<_> = output.iter().map(|column| column.id).collect();
        let outputs_build_row = output.pop_if(|id| *id == BUILD_ROW).is_some();
        let mark = output.iter().position(|id| !layout.contains(id) && !table.layout.contains(id));
        mark.into_iter().for_each(|position| _ = output.remove(position));
        Ok(Self {
            table,
            layout,
            library,
            keys: None,
            bounds: None,
            condition: condition.transpose()?,
            output: Picker::new(table, layout, &output)?,
            mark,
            outputs_build_row,
        })
    }

    fn runs(
        &mut self,
        batch: &Batch,
        hits: &[u32],
        numbers: &[u32],
        starts: &[u32],
        rows: &'a [u32],
    ) -> Result<Runs<'a>> {
        let (table, runs) = (self.table, runs_of(starts, numbers));
        let has_many_pairs = || {
            let pairs: usize = runs.iter().map(|(start, end)| (end - start) as usize).sum();
            pairs >= MANY_PAIRS.max(MANY_PAIRS_PER_ROW * hits.len()).max(rows.len() / 16)
        };
        if let Some(bounds) = table.bounds.as_ref().filter(|_| has_many_pairs()) {
            let index = table.bounds_index.get_or_init(|| {
                let sides = bounds.build_side(&table.layout, self.library).ok()?.evaluate(&table.columns)?;
                Some(BoundsIndex::new(starts, rows, sides))
            });
            let own = match &mut self.bounds {
                Some(own) => own,
                none => none.insert(bounds.probe_side(self.layout, self.library)?),
            };
            if let Some(index) = index
                && let Some(sides) = own.evaluate(batch)
            {
                let (hits, runs) = index.runs(hits, numbers, &sides);
                return Ok(Runs { hits, runs, rows: &index.rows });
            }
        }
        Ok(Runs { hits: hits.to_vec(), runs, rows })
    }

    /// Drops the pairs whose keys only hashed alike, and those that fail the condition.
    fn confirm(&mut self, batch: &Batch, keys: &[Vector], probe: &mut Codes, build: &mut Codes) -> Result<()> {
        let narrow = |kept: Vec<u32>, probe: &mut Codes, build: &mut Codes| {
            if kept.len() < probe.len() {
                (*probe, *build) = (gather(probe, &kept).into(), gather(build, &kept).into());
            }
        };
        if !self.table.encoding.is_exact() && !self.table.has_pure_runs {
            narrow(equal_keys(keys, probe, &self.table.keys, build)?, probe, build);
        }
        if let Some((picker, condition)) = &mut self.condition
            && !probe.is_empty()
        {
            narrow(condition.select(&picker.pick(batch, Some(probe), build))?, probe, build);
        }
        Ok(())
    }

    /// Outputs the probe rows that the join's kind keeps on their own.
    pub fn emit_alone(&self, batch: &Batch, matched: &[bool], emit: Emit) -> Flow {
        let table = self.table;
        if table.probe_alone == Alone::None {
            return Ok(());
        }
        let kept: Codes = table.probe_alone.choose(0..batch.rows as u32, matched).into();
        let null_rows = if table.outputs_pairs { vec![table.rows as u32; kept.len()] } else { Vec::new() };
        let mut output = self.output.pick(batch, (kept.len() < batch.rows).then_some(&kept), &null_rows.into());
        if let Some(position) = self.mark {
            output.columns.insert(position, Flat::from_flags(matched, None).into());
        }
        emit(output)
    }

    /// Returns which rows matched, if `emit_alone` needs to know.
    pub fn emit_pairs(&mut self, batch: &Batch, keys: &[Vector], emit: Emit) -> Flow<Vec<bool>> {
        let table = self.table;
        let encoded = table.encoding.encode(keys, batch.rows)?;
        let mut matched = vec![false; if table.probe_alone == Alone::None { 0 } else { batch.rows }];
        if table.by_key && table.probe_alone == Alone::None {
            table.mark(&table.index.find(&encoded)?.1);
        } else if table.by_key {
            table.index.hits(&encoded)?.iter().for_each(|&row| matched[row as usize] = true);
        } else {
            let (mut hits, mut numbers) = table.index.find(&encoded)?;
            if let (Rows::Many { starts, rows }, true) = (&table.index.rows, table.has_pure_runs) {
                let firsts = gather(rows, &gather(starts, &numbers));
                let kept = equal_keys(keys, &hits.clone().into(), &table.keys, &firsts.into())?;
                (hits, numbers) = (gather(&hits, &kept), gather(&numbers, &kept));
            }
            let is_unique = !matches!(table.index.rows, Rows::Many { .. });
            let runs = match &table.index.rows {
                Rows::Many { starts, rows } => Some(self.runs(batch, &hits, &numbers, starts, rows)?),
                _ => None,
            };
            let mut on_pairs = |probe: Vec<u32>, build: Vec<u32>| {
                let (mut probe, mut build) = (probe.into(), build.into());
                self.confirm(batch, keys, &mut probe, &mut build)?;
                if table.probe_alone != Alone::None {
                    probe.iter().for_each(|&row| matched[row as usize] = true);
                }
                if table.build_alone != Alone::None {
                    table.mark(&build);
                }
                let each_once = is_unique && probe.len() == batch.rows;
                // An empty batch still lets a long run of rejected pairs notice a cancellation.
                let mut output = match table.outputs_pairs {
                    true => self.output.pick(batch, (!each_once).then_some(&probe), &build),
                    false => Batch::default(),
                };
                output.columns.extend(self.outputs_build_row.then(|| row_numbers(&build)));
                emit(output)
            };
            match (runs, &table.index.rows) {
                (Some(Runs { hits, runs, rows }), _) => pair_runs(&hits, &runs, rows, on_pairs)?,
                (_, Rows::One(rows)) => on_pairs(hits, gather(rows, &numbers))?,
                _ => on_pairs(hits, numbers)?,
            }
        }
        Ok(matched)
    }
}

impl Transform for Prober<'_> {
    fn apply(&mut self, batch: Batch, emit: Emit) -> Flow {
        let exprs = self.table.join_keys.iter().map(|key| key.sides(self.table.build).1);
        let keys = match &mut self.keys {
            Some(keys) => keys,
            none => none.insert(ExpressionList::new(exprs, self.layout, self.library)?),
        };
        let keys = keys.evaluate(&batch)?;
        let matched = self.emit_pairs(&batch, &keys, emit)?;
        self.emit_alone(&batch, &matched, emit)
    }
}
