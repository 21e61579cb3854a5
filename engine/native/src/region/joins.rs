//! Joins, the aggregates that share their tables, and the scans that wait for their runtime filters.

use std::cmp::Reverse;
use std::sync::Arc;

use fulmen_common::{DataType, Error, Result};
use fulmen_exec::shared::Claim;
use fulmen_plan::{Aggregate, Column, Expr, FilterId, GroupJoin, Join, NamedExpr, Node, Plan, Scan};

use super::Region;
use crate::aggregate::Aggregation;
use crate::join::{BUILD_ROW, FOOTPRINT, JoinTable, KeyFilter, Prober, SpilledJoin};
use crate::layouts::address;
use crate::pipeline::{Collector, Emit, Flow, Footprint, Reservation, Sequenced, Sink, Through, Workers};
use crate::scan::TableScan;
use crate::simd::collect;
use crate::spill::{Fitted, Partitions};
use crate::vector::Batch;

const SMALL_TABLE_BYTES: u64 = 16 << 20;
const SHARED_TABLE_BYTES: u64 = 2 << 20;

/// A join's build side.
pub(super) enum Build<'a> {
    InMemory { table: Arc<JoinTable>, memory: Reservation<'a> },
    OnDisk { partitions: Partitions<'a>, columns: Vec<Column> },
}

/// The table of a broadcast side, as one task leaves it to others.
struct SharedTable {
    table: Arc<JoinTable>,
    columns: Vec<Column>,
}

impl<'a> Build<'a> {
    fn table(&self) -> Option<&JoinTable> {
        match self {
            Self::InMemory { table, .. } => Some(table),
            Self::OnDisk { .. } => None,
        }
    }
}

fn spill_to(partitions: &Partitions) -> impl Fn(Sequenced) -> Result<()> + Sync {
    |batches| partitions.write(0, batches.into_iter().map(|(_, batch)| Ok(batch)))
}

/// The size of the table, if a plan only reads a small one and waits for no other.
fn small_scan(mut plan: &Plan) -> Option<u64> {
    while let Node::Filter { input, .. } | Node::Project { input, .. } = &plan.node {
        plan = input;
    }
    let Node::Scan(scan) = &plan.node else { return None };
    let bytes = scan.table.files.iter().map(|file| file.size).sum();
    (scan.runtime_filters.is_empty() && bytes <= SMALL_TABLE_BYTES).then_some(bytes)
}

impl<'a> Region<'a> {
    /// Builds the joins' small tables side by side, since each would leave all threads but one idle. `alone` has one
    /// thread. A failure is left for the join to meet, if it ever runs.
    pub fn build_small_tables(&self, root: &'a Plan, alone: &'a Workers<'a>) -> Flow {
        let mut joins = Vec::new();
        root.visit(&mut |plan| {
            if let Node::Join(join) = &plan.node {
                joins.extend(small_scan(join.sides().0).map(|bytes| (bytes, plan, join)));
            }
        });
        joins.sort_by_key(|&(bytes, ..)| Reverse(bytes));
        // One that outweighs all the others is built by all threads.
        while let [(bytes, ..), others @ ..] = &joins[..]
            && *bytes > 2 * others.iter().map(|&(bytes, ..)| bytes).sum::<u64>() + SHARED_TABLE_BYTES
        {
            joins.remove(0);
        }
        if joins.len() < 2 || self.workers.threads() == 1 {
            return Ok(());
        }
        let layouts = &self.layouts;
        let tables = self.workers.map(joins, usize::MAX, |(_, plan, join)| {
            let region =
                Region::with_layouts(alone, layouts.clone(), &|_| Err(Error::internal("A scan has no input.")));
            let table = alone.stopwatch().charge(Some(plan.id), || region.build(plan, join));
            Ok(table.ok().map(|table| (address(plan), table)))
        })?;
        self.tables.borrow_mut().extend(tables.into_iter().flatten());
        Ok(())
    }

    pub(super) fn scan(&self, plan: &'a Plan, scan: &'a Scan, sink: &dyn Sink) -> Flow {
        self.waiting.borrow_mut().push(address(plan));
        let filters =
            scan.runtime_filters.iter().map(|filter| Ok(self.filter(filter.id)?.map(|keys| (filter.column, keys))));
        let filters = filters.filter_map(Flow::transpose).collect::<Flow<_>>();
        self.waiting.borrow_mut().pop();
        let scan = TableScan::new(scan, filters?, self.ids(plan), self.workers.context)?;
        scan.run(scan.morsels(self.workers.threads()), self.workers, sink)
    }

    /// A runtime filter, unless its join is in another region, has spilled or depends on a scan that is waiting.
    fn filter(&self, id: FilterId) -> Flow<Option<Arc<KeyFilter>>> {
        if let Some(filter) = self.filters.borrow().get(&id) {
            return Ok(Some(filter.clone()));
        }
        let Some(plan @ Plan { node: Node::Join(join), .. }) = self.producers.get(&id).copied() else {
            return Ok(self.workers.context.shared.filter(id));
        };
        if !self.tables.borrow().contains_key(&address(plan)) && self.needs_waiting_scan(join.sides().0) {
            return Ok(None);
        }
        let make = || {
            Flow::Ok(
                self.build(plan, join)?.table().map(|table| table.filter(id, self.workers)).transpose()?.map(Arc::new),
            )
        };
        let filter = self.workers.stopwatch().charge(Some(plan.id), make)?;
        self.filters.borrow_mut().extend(filter.clone().map(|filter| (id, filter)));
        Ok(filter)
    }

    fn needs_waiting_scan(&self, plan: &'a Plan) -> bool {
        let (mut unvisited, mut seen) = (vec![plan], Vec::new());
        while let Some(plan) = unvisited.pop() {
            match &plan.node {
                Node::Scan(_) if self.waiting.borrow().contains(&address(plan)) => return true,
                Node::CteRef { id, .. } if !seen.contains(id) => {
                    seen.push(*id);
                    unvisited.extend(self.definitions.get(id));
                }
                _ => unvisited.extend(plan.children()),
            }
        }
        false
    }

    /// The columns of one side that a join's condition or output reads.
    fn columns_read(&self, plan: &Plan, join: &Join, side: &Plan) -> Vec<Column> {
        let read: Vec<_> =
            join.condition.iter().flat_map(Expr::columns).chain(self.ids(plan).iter().copied()).collect();
        self.layouts.of(side).columns.iter().filter(|column| read.contains(&column.id)).cloned().collect()
    }

    fn build(&self, plan: &'a Plan, join: &'a Join) -> Flow<Arc<Build<'a>>> {
        if let Some(build) = self.tables.borrow().get(&address(plan)) {
            return Ok(build.clone());
        }
        let columns = self.columns_read(plan, join, join.sides().0);
        let once = self.workers.context.shared.tables.get(&plan.id);
        let build = match once.map(|once| futures::executor::block_on(once.claim())) {
            Some(Claim::Made(ref made))
                if let Some(shared) = made.downcast_ref::<SharedTable>().filter(|it| it.columns == columns) =>
            {
                Build::InMemory { table: shared.table.clone(), memory: self.workers.reserve("join") }
            }
            Some(Claim::First(maker)) => {
                let build = self.build_anew(plan, join, columns.clone())?;
                if let Build::InMemory { table, memory } = &build {
                    memory.resize(0);
                    if !maker.keep(Arc::new(SharedTable { table: table.clone(), columns }), table.size()) {
                        memory.resize(table.size());
                    }
                }
                build
            }
            _ => self.build_anew(plan, join, columns)?,
        };
        let build = Arc::new(build);
        self.tables.borrow_mut().insert(address(plan), build.clone());
        Ok(build)
    }

    fn build_anew(&self, plan: &'a Plan, join: &'a Join, columns: Vec<Column>) -> Flow<Build<'a>> {
        let (side, memory) = (join.sides().0, self.workers.reserve("join"));
        let keys = JoinTable::build_keys(join).collect::<Vec<_>>();
        let partitions = Partitions::new(self.disk(plan), columns.len()..columns.len() + keys.len());
        let build = match self.collect(side, &columns, &keys, &memory, FOOTPRINT, &spill_to(&partitions))? {
            Some(batches) => {
                let table = JoinTable::new(join, &columns, batches, self.workers)?;
                memory.resize(table.size());
                Some(Build::InMemory { table: Arc::new(table), memory })
            }
            None => None,
        };
        Ok(build.unwrap_or(Build::OnDisk { partitions, columns }))
    }

    pub(super) fn join(&self, plan: &'a Plan, join: &'a Join, output: &[Column], sink: &dyn Sink) -> Flow {
        let (build, probe, library) = (self.build(plan, join)?, join.sides().1, self.library);
        let table = match &*build {
            Build::InMemory { table, .. } => table,
            Build::OnDisk { partitions, columns } => return self.join_on_disk(plan, join, partitions, columns, sink),
        };
        let ids = self.ids(probe);
        if table.needs_probe() {
            self.produce(probe, &Through::new(sink, || Prober::new(table, ids, output, library)))?;
        }
        // Scans elsewhere may still ask for the filters, which outlive the table.
        for id in join.keys.iter().filter_map(|key| key.filter) {
            self.filter(id)?;
        }
        self.tables.borrow_mut().remove(&address(plan));
        table.unpaired(output).map_or(Ok(()), |batch| self.workers.run_rows(table.rows, batch, sink))
    }

    /// The build stays among the tables, emptied, which tells scans that it has no filters.
    fn join_on_disk(
        &self,
        plan: &'a Plan,
        join: &'a Join,
        build: &Partitions<'a>,
        build_columns: &[Column],
        sink: &dyn Sink,
    ) -> Flow {
        let (side, memory, workers) = (join.sides().1, self.workers.reserve("join"), self.workers);
        let columns = self.columns_read(plan, join, side);
        let probe = Partitions::new(self.disk(plan), columns.len()..columns.len() + join.keys.len());
        let overflow = spill_to(&probe);
        let collector = Collector::new(&memory, Footprint { per_row: 0 }, &overflow);
        self.extend(side, &columns, join.keys.iter().map(|key| key.sides(join.build).1), &collector)?;
        collector.overflow_all(workers)?;
        let Fitted { groups, budget } = Partitions::fit([build, &probe], FOOTPRINT, &memory, workers)?;
        let probe_columns = &columns.iter().map(|column| column.id).collect::<Vec<_>>();
        let spilled =
            SpilledJoin { join, build_columns, probe_columns, output: &self.layouts.of(plan).columns, budget };
        let read = |sides, emit: Emit| spilled.run(sides, &workers.alone(), emit);
        workers.run(groups.into_iter(), || Ok(&read), sink)
    }

    pub(super) fn aggregate(&self, plan: &'a Plan, aggregate: &'a Aggregate, sink: &dyn Sink) -> Flow {
        let produced: Vec<_> = plan.output().iter().map(|column| column.id).collect();
        self.narrowed(plan, &produced, sink, |sink| {
            if let Some(joined) = aggregate.by_build_row.then(|| aggregate.group_join()).flatten() {
                let build =
                    self.workers.stopwatch().charge(Some(joined.plan.id), || self.build(joined.plan, joined.join))?;
                if let Some(table) = build.table().filter(|table| table.has_unique_keys()) {
                    return self.group_join(plan, aggregate, &joined, &table.group_keys(&joined.keys)?, sink);
                }
            }
            let input = self.ids(&aggregate.input);
            let aggregation = Aggregation::new(plan, aggregate, &aggregate.keys, input, self.workers);
            self.produce(&aggregate.input, &aggregation)?;
            aggregation.finish(self.ids(plan), self.workers, sink)
        })
    }

    /// Groups by the number of the build row, which is dense, and looks the `keys` up by it afterwards.
    fn group_join(
        &self,
        plan: &Plan,
        aggregate: &'a Aggregate,
        joined: &GroupJoin<'a>,
        keys: &Batch,
        sink: &dyn Sink,
    ) -> Flow {
        let row = Column { id: BUILD_ROW, ..Column::new("row", DataType::Long, false) };
        let by_row = [NamedExpr::pass_through(&row)];
        let output: Vec<_> = self.layouts.of(joined.plan).columns.iter().cloned().chain([row]).collect();
        let ids: Vec<_> = output.iter().map(|column| column.id).collect();
        let aggregation = Aggregation::new(plan, aggregate, &by_row, &ids, self.workers);
        let join = |sink: &dyn Sink| self.join(joined.plan, joined.join, &output, sink);
        self.workers.stopwatch().measure(joined.plan.id, &aggregation, join)?;
        let look_up = |groups: Batch| {
            let rows = groups.columns[0].flat();
            let mut found = keys.take(collect(rows.ints()?.iter().map(|&row| row as u32)));
            found.columns.extend(groups.columns.into_iter().skip(1));
            Ok(found)
        };
        aggregation.finish(&[BUILD_ROW], self.workers, &Through::new(sink, || Ok(look_up)))
    }
}
