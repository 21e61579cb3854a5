//! Runs a region of a plan: each node puts its operator in front of a sink, and asks its input to feed that.

mod joins;
mod ordering;

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use fulmen_common::{Error, Result};
use fulmen_exec::Elements;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{Apply, Column, ColumnId, CteId, Expand, Expr, FilterId, Node, Operation, OrFulmen, Plan, Value};
use futures::StreamExt;
use hashbrown::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use self::joins::Build;
use self::ordering::limited;
use crate::expr::{Expression, ExpressionList, Library, positions_in};
use crate::join::KeyFilter;
use crate::layouts::Layouts;
use crate::pipeline::{
    Collector, Emit, Flow, Footprint, Overflow, Reservation, Sequenced, Sink, Through, Transform, Workers,
};
use crate::simd::collect;
use crate::spill::{Disk, Piece, read_joined};
use crate::vector::{Batch, Flat, Vector};

/// Opens the stream of a [`Node::Input`].
pub type OpenInput<'a> = &'a dyn Fn(usize) -> Result<(SendableRecordBatchStream, Handle)>;

enum Materialized<'a> {
    InMemory { batches: Vec<Batch>, _memory: Reservation<'a> },
    OnDisk(Vec<Piece>),
}

pub struct Region<'a> {
    workers: &'a Workers<'a>,
    library: Library,
    layouts: Arc<Layouts>,
    open_input: OpenInput<'a>,
    /// The join that makes each runtime filter, and each CTE's definition.
    producers: HashMap<FilterId, &'a Plan>,
    definitions: HashMap<CteId, &'a Plan>,
    /// Each of these is computed when it is first needed.
    tables: RefCell<HashMap<usize, Arc<Build<'a>>>>,
    filters: RefCell<HashMap<FilterId, Arc<KeyFilter>>>,
    ctes: RefCell<HashMap<CteId, Arc<Materialized<'a>>>>,
    /// The scans that are waiting for their runtime filters.
    waiting: RefCell<Vec<usize>>,
}

impl<'a> Region<'a> {
    pub fn new(root: &'a Plan, workers: &'a Workers<'a>, open_input: OpenInput<'a>) -> Self {
        let (mut producers, mut definitions) = (HashMap::new(), HashMap::new());
        root.visit(&mut |plan| match &plan.node {
            Node::Join(join) => producers.extend(join.keys.iter().filter_map(|key| Some((key.filter?, plan)))),
            Node::With { id, definition, .. } => drop(definitions.insert(*id, &**definition)),
            _ => {}
        });
        Self { producers, definitions, ..Self::with_layouts(workers, Arc::new(Layouts::new(root)), open_input) }
    }

    /// A region that knows of no runtime filters and no CTEs.
    fn with_layouts(workers: &'a Workers<'a>, layouts: Arc<Layouts>, open_input: OpenInput<'a>) -> Self {
        let (producers, definitions, tables, filters, ctes, waiting) = Default::default();
        let library = workers.context.library;
        Self { workers, library, layouts, open_input, producers, definitions, tables, filters, ctes, waiting }
    }

    fn ids(&self, plan: &Plan) -> &[ColumnId] {
        &self.layouts.of(plan).ids
    }

    /// Pushes all of a node's rows to `sink`, with the columns of its layout.
    #[recursive::recursive]
    pub fn produce(&self, plan: &'a Plan, sink: &dyn Sink) -> Flow {
        let (layout, library) = (self.layouts.of(plan), self.library);
        self.workers.stopwatch().measure(plan.id, sink, |sink| match &plan.node {
            Node::Scan(scan) => self.scan(plan, scan, sink),
            Node::Values { columns, rows } => self.values(plan, columns, rows, sink),
            Node::Stored(stored) => self.stored(plan, stored, sink),
            &Node::Range { start, end, step, .. } => self.range(start, end, step, !layout.ids.is_empty(), sink),
            Node::Input { index, columns } => self.input(plan, *index, columns, sink),
            Node::Filter { input, predicate } => {
                let (ids, output) = (self.ids(input), &positions_in(self.ids(input), &layout.ids)?);
                let make = || {
                    let mut predicate = Expression::new(predicate, ids, library)?;
                    Ok(move |batch: Batch| Ok(batch.project(output).select(predicate.select(&batch)?)))
                };
                self.produce(input, &Through::new(sink, make))
            }
            Node::Project { input, exprs } => {
                let wanted = exprs.iter().filter(|named| layout.ids.contains(&named.column.id));
                self.compute(input, &wanted.map(|named| &named.expr).collect::<Vec<_>>(), sink)
            }
            Node::Join(join) => self.join(plan, join, &layout.columns, sink),
            Node::Aggregate(aggregate) => self.aggregate(plan, aggregate, sink),
            Node::Expand(expand) => self.expand(plan, expand, sink),
            Node::Window(window) => self.window(plan, window, sink),
            Node::Sort { input, keys, limit } => self.sort(plan, input, keys, *limit, sink),
            Node::Limit { input, offset, limit } => limited(*offset, *limit, sink, |sink| self.produce(input, sink)),
            Node::Apply(apply @ Apply { operation: Operation::Unnest { position, outer }, .. }) => {
                self.unnest(plan, apply, *position, *outer, sink)
            }
            Node::Apply(apply) => Err(Error::internal(format_args!("{} has no native form", apply.operation)).into()),
            Node::Union { inputs, .. } => inputs.iter().try_for_each(|input| self.produce(input, sink)),
            Node::With { id, body, .. } => self.produce(body, sink).map(|()| drop(self.ctes.borrow_mut().remove(id))),
            Node::CteRef { id, columns } => self.cte(plan, *id, columns, sink),
        })
    }

    /// Pushes `exprs` of each of `input`'s rows.
    fn compute(&self, input: &'a Plan, exprs: &[&Expr], sink: &dyn Sink) -> Flow {
        let (ids, library) = (self.ids(input), self.library);
        let make = || {
            let mut list = ExpressionList::new(exprs.iter().copied(), ids, library)?;
            Ok(move |batch: Batch| Ok(Batch::new(list.evaluate(&batch)?, batch.rows)))
        };
        self.produce(input, &Through::new(sink, make))
    }

    /// Pushes `columns`, then `exprs`, of each of `input`'s rows.
    fn extend<'e>(
        &self,
        input: &'a Plan,
        columns: &[Column],
        exprs: impl Iterator<Item = &'e Expr>,
        sink: &dyn Sink,
    ) -> Flow {
        let columns: Vec<Expr> = columns.iter().map(Column::expr).collect();
        self.compute(input, &columns.iter().chain(exprs.collect::<Vec<_>>()).collect::<Vec<_>>(), sink)
    }

    /// Runs `produce`, whose batches have the columns `produced`, and passes on those of `plan`'s layout.
    fn narrowed(
        &self,
        plan: &Plan,
        produced: &[ColumnId],
        sink: &dyn Sink,
        produce: impl FnOnce(&dyn Sink) -> Flow,
    ) -> Flow {
        let output = &positions_in(produced, self.ids(plan))?;
        produce(&Through::new(sink, || Ok(|batch: Batch| Ok(batch.project(output)))))
    }

    fn expand(&self, plan: &'a Plan, expand: &'a Expand, sink: &dyn Sink) -> Flow {
        struct Projections(Vec<ExpressionList>);
        impl Transform for Projections {
            fn apply(&mut self, batch: Batch, emit: Emit) -> Flow {
                self.0.iter_mut().try_for_each(|list| emit(Batch::new(list.evaluate(&batch)?, batch.rows)))
            }
        }
        let all: Vec<_> = expand.columns.iter().map(|column| column.id).collect();
        let (wanted, ids, library) = (positions_in(&all, self.ids(plan))?, self.ids(&expand.input), self.library);
        let list = |exprs: &Vec<Expr>| ExpressionList::new(wanted.iter().map(|&index| &exprs[index]), ids, library);
        let make = || expand.projections.iter().map(list).collect::<Result<_>>().map(Projections);
        self.produce(&expand.input, &Through::new(sink, make))
    }

    fn unnest(&self, plan: &'a Plan, apply: &'a Apply, position: bool, outer: bool, sink: &dyn Sink) -> Flow {
        struct Unnesting(arrow::datatypes::DataType, bool, bool);
        impl Transform for Unnesting {
            fn apply(&mut self, mut batch: Batch, emit: Emit) -> Flow {
                let collections = batch.columns.remove(batch.columns.len() - 1).to_arrow(&self.0)?;
                Elements::new(collections, self.1, self.2)?.try_for_each(|piece| {
                    let (rows, own) = piece?;
                    let mut output = batch.take(rows);
                    output.columns.extend(own.iter().map(Vector::from_arrow));
                    emit(output)
                })
            }
        }
        let is_own = |column: &Column| apply.columns.contains(column);
        let passed: Vec<_> = self.layouts.of(plan).columns.iter().filter(|column| !is_own(column)).cloned().collect();
        let produced: Vec<_> = passed.iter().chain(&apply.columns).map(|column| column.id).collect();
        let make = || Ok(Unnesting(to_arrow(&apply.args[0].data_type), position, outer));
        self.narrowed(plan, &produced, sink, |sink| {
            self.extend(&apply.input, &passed, apply.args.iter(), &Through::new(sink, make))
        })
    }

    /// Keeps `columns`, then `exprs`, of all of `input`'s rows, unless they go to `overflow`.
    fn collect(
        &self,
        input: &'a Plan,
        columns: &[Column],
        exprs: &[&Expr],
        memory: &Reservation,
        footprint: Footprint,
        overflow: Overflow,
    ) -> Flow<Option<Vec<Batch>>> {
        let collector = Collector::new(memory, footprint, overflow);
        self.extend(input, columns, exprs.iter().copied(), &collector)?;
        collector.finish(self.workers)
    }

    fn disk(&self, plan: &Plan) -> Disk<'a> {
        Disk::new(self.workers.context, plan.id)
    }

    fn materialize(&self, definition: &'a Plan) -> Flow<Materialized<'a>> {
        let (memory, disk, pieces) = (self.workers.reserve("CTE"), self.disk(definition), Mutex::new(Vec::new()));
        let overflow = |batches: Sequenced| {
            let written = batches.into_iter().map(|(sequence, batch)| Ok((sequence, disk.write(&batch)?)));
            written.collect::<Result<Vec<_>>>().map(|written| pieces.lock().extend(written))
        };
        let collector = Collector::new(&memory, Footprint { per_row: 0 }, &overflow);
        self.produce(definition, &collector)?;
        let Some(batches) = collector.finish(self.workers)? else {
            let in_order = pieces.into_inner().into_iter().sorted_by_key(|(sequence, _)| *sequence);
            return Ok(Materialized::OnDisk(in_order.map(|(_, piece)| piece).collect()));
        };
        // Nothing will copy them.
        memory.shrink(batches.iter().map(Batch::size).sum());
        Ok(Materialized::InMemory { batches, _memory: memory })
    }

    fn cte(&self, plan: &'a Plan, id: CteId, columns: &[(Column, ColumnId)], sink: &dyn Sink) -> Flow {
        let definition = *self.definitions.get(&id).ok_or_else(|| Error::internal("A CTE is outside its region."))?;
        let known = self.ctes.borrow().get(&id).cloned();
        let held = match known {
            Some(held) => held,
            None => {
                let held = Arc::new(self.materialize(definition)?);
                self.ctes.borrow_mut().entry(id).or_insert(held).clone()
            }
        };
        let wanted = columns.iter().filter(|(column, _)| self.ids(plan).contains(&column.id));
        let output = &positions_in(self.ids(definition), &wanted.map(|(_, source)| *source).collect::<Vec<_>>())?;
        let sink = Through::new(sink, || Ok(|batch: Batch| Ok(batch.project(output))));
        match &*held {
            Materialized::InMemory { batches, .. } => self.workers.run_batches(batches, &sink),
            Materialized::OnDisk(pieces) => {
                let read = |pieces: &[Piece], emit: Emit| read_joined(pieces).try_for_each(|batch| emit(batch?));
                self.workers.run(pieces.chunks(8), || Ok(&read), &sink)
            }
        }
    }

    fn wanted_of(&self, plan: &Plan, columns: &[Column]) -> Result<Vec<usize>> {
        positions_in(&columns.iter().map(|column| column.id).collect::<Vec<_>>(), self.ids(plan))
    }

    fn values(&self, plan: &Plan, columns: &[Column], rows: &[Vec<Value>], sink: &dyn Sink) -> Flow {
        let wanted = self.wanted_of(plan, columns)?;
        let batch = |range: std::ops::Range<usize>| {
            let column = |&index: &usize| {
                let values: Vec<_> = rows[range.clone()].iter().map(|row| row[index].clone()).collect();
                Ok(Flat::from_values(&values, &columns[index].data_type)?.into())
            };
            Ok(Batch::new(wanted.iter().map(column).collect::<Result<_>>()?, range.len()))
        };
        self.workers.run_rows(rows.len(), batch, sink)
    }

    fn stored(&self, plan: &Plan, stored: &fulmen_plan::stored::Stored, sink: &dyn Sink) -> Flow {
        let wanted = self.wanted_of(plan, &plan.output())?;
        let fields: Vec<_> = wanted.iter().map(|&index| stored.columns[index].field).collect();
        let read = |chunk: usize, emit: Emit| Batch::pieces_of(&stored.store.read(chunk, &fields)?).try_for_each(emit);
        self.workers.run(0..stored.store.chunks(), || Ok(&read), sink)
    }

    fn range(&self, start: i64, end: i64, step: i64, is_read: bool, sink: &dyn Sink) -> Flow {
        let is_empty = step == 0 || (end > start) != (step > 0);
        let rows = if is_empty { 0 } else { end.abs_diff(start).div_ceil(step.unsigned_abs()) as usize };
        let batch = |rows: std::ops::Range<usize>| {
            let values = || collect(rows.clone().map(|row| start.wrapping_add((row as i64).wrapping_mul(step))));
            Ok(Batch::new(is_read.then(|| Flat::from_ints(values()).into()).into_iter().collect(), rows.len()))
        };
        self.workers.run_rows(rows, batch, sink)
    }

    fn input(&self, plan: &Plan, index: usize, columns: &[Column], sink: &dyn Sink) -> Flow {
        let (wanted, (mut stream, runtime)) = (self.wanted_of(plan, columns)?, (self.open_input)(index)?);
        let read = |batch: Result<arrow::array::RecordBatch>, emit: Emit| {
            Batch::pieces_of(&batch?.project(&wanted).or_fulmen()?).try_for_each(emit)
        };
        let batches = std::iter::from_fn(move || runtime.block_on(stream.next()).map(OrFulmen::or_fulmen));
        self.workers.run(batches, || Ok(&read), sink)
    }
}
