//! Walks a plan from its leaves, and ends a stage wherever a node needs rows that lie in other tasks.

use std::collections::{BTreeMap, BTreeSet};

use fulmen_common::{Error, Result, Settings};
use fulmen_plan::partitions::Step;
use fulmen_plan::stored::Stored;
use fulmen_plan::{
    AggregateFunction, Apply, Column, ColumnId, ColumnSet, CompareOp, CteId, Expr, FilterId, NamedExpr, Node, NodeId,
    Operation, Plan, Value, Window, WindowCall,
};
use fulmen_shuffle::Partitioning;

use super::filters::Publisher;
use super::fragment::{Fragment, Placement};
use super::partitions::runs_in_place;
use super::sizing::{Sizing, range_rows, row_bytes, scan_rows};
use super::{Read, Stage, StageInput, StagedPlan};

/// Cuts an optimised plan into stages for executors with `cores` cores in all.
pub fn cut(plan: &Plan, cores: usize, settings: &Settings) -> Result<StagedPlan> {
    let mut cutter = Cutter {
        sizing: Sizing::new(cores, settings),
        stages: Vec::new(),
        inputs: Vec::new(),
        unions: BTreeMap::new(),
        ctes: BTreeMap::new(),
        publishers: BTreeMap::new(),
        awaited_filters: BTreeSet::new(),
        next_node: 0,
    };
    let mut plan = plan.clone();
    plan.number(&mut cutter.next_node);
    cutter.await_filters_of_large_scans(&plan);
    let needed = plan.output_ids();
    let root = cutter.fragment(plan, &needed)?;
    let result = cutter.seal(root.plan, root.tasks, Partitioning::Single);
    cutter.carry_filters()?;
    cutter.finish(result)
}

pub(super) struct Cutter {
    pub sizing: Sizing,
    /// Their `inputs` stay empty until the end.
    pub stages: Vec<Stage>,
    /// What the `Input` nodes of all stages read.
    pub inputs: Vec<StageInput>,
    unions: BTreeMap<NodeId, Vec<usize>>,
    ctes: BTreeMap<CteId, Shared>,
    pub publishers: BTreeMap<FilterId, Publisher>,
    /// The runtime filters that scans of other stages name.
    pub awaited_filters: BTreeSet<FilterId>,
    next_node: u32,
}

/// The stage of a `With`.
struct Shared {
    stage: usize,
    rows: f64,
    placement: Placement,
}

impl Cutter {
    /// Plans `plan`. Its output keeps the `needed` columns, in their order, and may lose others.
    #[recursive::recursive]
    pub fn fragment(&mut self, mut plan: Plan, needed: &ColumnSet) -> Result<Fragment> {
        let estimate = plan.estimated_rows;
        let reads = columns_read(&plan, needed);
        let mut fragment = match &mut plan.node {
            Node::Scan(_) | Node::Stored(_) | Node::Values { .. } | Node::Range { .. } => self.leaf(plan),
            &mut Node::Apply(Apply {
                operation: Operation::Partitionwise(Step::Align { partitions } | Step::Regroup { partitions }),
                ..
            }) => self.align(plan, partitions, &reads)?,
            Node::Input { .. } => return Err(Error::internal("A plan that is cut into stages cannot have inputs.")),
            Node::CteRef { id, columns } => self.read_cte(*id, columns, needed)?,
            Node::With { id, definition, body } => {
                self.define_cte(*id, definition.take(), body)?;
                self.fragment(body.take(), needed)?
            }
            Node::Union { .. } => self.union(plan)?,
            Node::Join(_) => self.join(plan, &reads)?,
            Node::Aggregate(_) => self.aggregate(plan, &reads)?,
            Node::Filter { .. }
            | Node::Project { .. }
            | Node::Expand(_)
            | Node::Window(_)
            | Node::Apply(_)
            | Node::Sort { .. }
            | Node::Limit { .. } => self.unary(plan, &reads)?,
        };
        fragment.rows = estimate.unwrap_or(fragment.rows);
        Ok(fragment)
    }

    fn leaf(&self, plan: Plan) -> Fragment {
        let (tasks, rows) = match &plan.node {
            Node::Scan(scan) if is_deterministic(&plan) => (self.sizing.scan_tasks(scan), scan_rows(scan)),
            Node::Scan(scan) => (1, scan_rows(scan)),
            Node::Range { start, end, step, .. } => {
                let rows = range_rows(*start, *end, *step) as f64;
                (self.sizing.tasks(rows * 8.0).min((rows as usize).max(1)), rows)
            }
            Node::Stored(Stored { store, .. }) => {
                (self.sizing.tasks(store.bytes() as f64).min(store.chunks().max(1)), store.rows() as f64)
            }
            Node::Values { rows, .. } => (1, rows.len() as f64),
            _ => (1, 0.0),
        };
        Fragment { plan, tasks, rows, placement: Placement::default() }
    }

    /// Plans the one input of `plan`. Functions such as `rand` keep state from row to row, so they get one task.
    pub fn input_of(&mut self, plan: &mut Plan, reads: &ColumnSet) -> Result<Fragment> {
        let input = plan.children_mut().pop().map(Plan::take).ok_or_else(|| Error::internal("A node has no input."))?;
        let input = self.fragment(input, reads)?;
        Ok(if is_deterministic(plan) || runs_in_place(plan, &input) { input } else { self.gather(input, reads) })
    }

    fn unary(&mut self, mut plan: Plan, reads: &ColumnSet) -> Result<Fragment> {
        let mut input = self.input_of(&mut plan, reads)?;
        match &plan.node {
            _ if runs_in_place(&plan, &input) => {}
            Node::Project { exprs, .. } => input.placement.define(exprs),
            Node::Expand(expand) => input.rows *= expand.projections.len() as f64,
            Node::Apply(Apply { operation: Operation::Python(call), args, .. }) if let Some(keys) = call.group_keys => {
                input = self.cluster(input, &args[..keys], reads);
                input.placement = Placement::default();
            }
            Node::Apply(Apply { operation: Operation::Python(call), .. }) if call.keeps_input() => {}
            Node::Apply(apply) if !apply.operation.is_row_wise() => input = self.gather(input, reads),
            Node::Window(window) => {
                if !input.is_clustered_by(&window.partition_by) {
                    input = self.keep_best_ranks(input, window);
                }
                input = self.cluster(input, &window.partition_by, reads);
            }
            Node::Sort { keys, limit, .. } => {
                if let Some(limit) = *limit {
                    let keys = keys.clone();
                    input = self.keep_first(input, limit, |input| Node::Sort { input, keys, limit: Some(limit) });
                }
                input = self.gather(input, reads);
                input.rows = limit.map_or(input.rows, |limit| input.rows.min(limit as f64));
            }
            Node::Limit { offset, limit, .. } => {
                if let Some(limit) = limit.map(|limit| limit.saturating_add(*offset)) {
                    input = self.keep_first(input, limit, |input| Node::Limit { input, offset: 0, limit: Some(limit) });
                }
                input = self.gather(input, reads);
                input.rows = limit.map_or(input.rows, |limit| input.rows.min(limit as f64));
            }
            _ => {}
        }
        Ok(input.map(|input| with_inputs(plan, [input])))
    }

    /// Has each of several tasks keep only the `limit` rows that could be among the first of all.
    fn keep_first(&mut self, input: Fragment, limit: u64, node: impl FnOnce(Box<Plan>) -> Node) -> Fragment {
        if input.tasks == 1 {
            return input;
        }
        let rows = input.rows.min(limit as f64 * input.tasks as f64);
        Fragment { rows, ..input.map(|input| self.node(node(input.into()), rows)) }
    }

    /// A row's rank among those of its task is at most its rank among all, so each task can apply the rank limit.
    fn keep_best_ranks(&mut self, input: Fragment, window: &Window) -> Fragment {
        let (Some(limit), [call]) = (window.rank_limit, &window.calls[..]) else { return input };
        let (Ok(limit), rank, rows) = (i32::try_from(limit), call.column.renewed(), input.rows) else { return input };
        let limit = Expr::literal(Value::Integer(limit.into()), rank.data_type.clone());
        let predicate = Expr::compare(CompareOp::LtEq, rank.expr(), limit);
        input.map(|input| {
            let calls = vec![WindowCall { column: rank, ..call.clone() }];
            let ranked = self.node(Node::Window(Window { input: input.into(), calls, ..window.clone() }), rows);
            self.node(Node::Filter { input: ranked.into(), predicate }, rows)
        })
    }

    fn union(&mut self, mut plan: Plan) -> Result<Fragment> {
        let mut inputs = Vec::new();
        for input in plan.children_mut() {
            let needed = input.output_ids();
            inputs.push(self.fragment(input.take(), &needed)?);
        }
        let rows = inputs.iter().map(|input| input.rows).sum::<f64>();
        let layout: Vec<_> = inputs.iter().map(|input| input.tasks).collect();
        let mut tasks = 1;
        if layout.iter().any(|tasks| *tasks > 1) || self.sizing.tasks(rows * row_bytes(&plan.output())) > 1 {
            tasks = layout.iter().sum::<usize>().max(1);
            self.unions.insert(plan.id, layout);
        }
        let plan = with_inputs(plan, inputs.into_iter().map(|input| input.plan));
        Ok(Fragment { plan, tasks, rows, placement: Placement::default() })
    }

    fn define_cte(&mut self, id: CteId, definition: Plan, body: &Plan) -> Result<()> {
        let mut needed = ColumnSet::new();
        body.visit(&mut |plan| match &plan.node {
            Node::CteRef { id: read, columns } if *read == id => needed.extend(columns.iter().map(|(_, id)| *id)),
            _ => {}
        });
        let fragment = self.fragment(definition, &needed)?;
        let (rows, placement) = (fragment.rows, fragment.placement.clone());
        let stage = self.write(fragment, Partitioning::Single, &needed);
        self.ctes.insert(id, Shared { stage, rows, placement });
        Ok(())
    }

    fn read_cte(&mut self, id: CteId, columns: &[(Column, ColumnId)], needed: &ColumnSet) -> Result<Fragment> {
        let shared = self.ctes.get(&id).ok_or_else(|| Error::internal("A CTE is read outside its WITH."))?;
        let (stage, rows, placement) = (shared.stage, shared.rows, shared.placement.renamed(columns));
        let columns: Vec<_> = columns.iter().filter(|(column, _)| needed.contains(&column.id)).cloned().collect();
        let plan = self.read_as(stage, Read::SameTask, columns, rows);
        Ok(Fragment { plan, tasks: self.stages[stage].tasks, rows, placement })
    }

    /// Brings rows with equal `keys` into one task, and all rows if there are no keys.
    pub fn cluster(&mut self, input: Fragment, keys: &[Expr], needed: &ColumnSet) -> Fragment {
        if input.is_clustered_by(keys) {
            return input;
        }
        let partitions = if keys.is_empty() { 1 } else { self.sizing.partitions(input.bytes(needed)) };
        self.shuffle(input, keys, partitions, needed)
    }

    /// Ends the stage, and starts one of `partitions` tasks that reads it.
    pub fn shuffle(&mut self, input: Fragment, keys: &[Expr], partitions: usize, needed: &ColumnSet) -> Fragment {
        if partitions == 1 {
            return self.broadcast(input, needed);
        }
        let rows = input.rows;
        let stage =
            self.write(input, Partitioning::Hash { keys: keys.to_vec(), partitions: partitions as u32 }, needed);
        let plan = self.read(stage, Read::Partition, rows);
        Fragment { plan, tasks: partitions, rows, placement: Placement::hashed_by(keys) }
    }

    pub fn gather(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        if input.tasks == 1 { input } else { self.broadcast(input, needed) }
    }

    /// Ends the stage, and gives a leaf that has all its rows in any task.
    pub fn broadcast(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        let rows = input.rows;
        let plan = match &input.plan.node {
            // These rows are stored already.
            Node::Input { index, .. } => {
                self.inputs[*index].read = Read::All;
                input.plan
            }
            _ => {
                let stage = self.write(input, Partitioning::Single, needed);
                self.read(stage, Read::All, rows)
            }
        };
        Fragment { plan, tasks: 1, rows, placement: Placement::default() }
    }

    /// Ends the stage, and starts one whose tasks each go on with the same rows.
    pub fn store(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        let (tasks, rows, placement) = (input.tasks, input.rows, input.placement.clone());
        let stage = self.write(input, Partitioning::Single, needed);
        Fragment { plan: self.read(stage, Read::SameTask, rows), tasks, rows, placement }
    }

    /// Makes a stage that writes the `needed` columns.
    pub fn write(&mut self, fragment: Fragment, partitioning: Partitioning, needed: &ColumnSet) -> usize {
        let kept = fragment.columns(needed);
        let mut plan = fragment.plan;
        if kept.len() < plan.output().len() {
            let exprs = kept.iter().map(NamedExpr::pass_through).collect();
            plan = self.node(Node::Project { input: plan.into(), exprs }, fragment.rows);
        }
        self.seal(plan, fragment.tasks, partitioning)
    }

    fn seal(&mut self, plan: Plan, tasks: usize, partitioning: Partitioning) -> usize {
        let mut repeatable = true;
        plan.visit(&mut |plan| {
            repeatable &= is_repeatable(plan);
            if let Node::Scan(scan) = &plan.node {
                self.await_filters(scan);
            }
        });
        self.stages.push(Stage { columns: plan.output(), plan, tasks, inputs: Vec::new(), partitioning, repeatable });
        self.stages.len() - 1
    }

    pub fn read(&mut self, stage: usize, read: Read, rows: f64) -> Plan {
        let columns = self.stages[stage].columns.iter().map(|column| (column.clone(), column.id)).collect();
        self.read_as(stage, read, columns, rows)
    }

    /// Each entry of `columns` reads the stage's column of that id.
    pub fn read_as(&mut self, stage: usize, read: Read, columns: Vec<(Column, ColumnId)>, rows: f64) -> Plan {
        let stored = &self.stages[stage].columns;
        let placed = |(column, id)| Some((column, stored.iter().position(|stored| stored.id == id)?));
        let (columns, projection) = columns.into_iter().filter_map(placed).unzip();
        self.inputs.push(StageInput { stage, read, projection });
        self.node(Node::Input { index: self.inputs.len() - 1, columns }, rows)
    }

    /// A node that the original plan does not have.
    pub fn node(&mut self, node: Node, rows: f64) -> Plan {
        self.next_node += 1;
        Plan { node, id: NodeId(self.next_node - 1), estimated_rows: Some(rows) }
    }

    /// The stages that `stage` reads directly.
    fn sources(&self, stage: usize) -> Vec<usize> {
        let mut sources = Vec::new();
        self.stages[stage].plan.visit(&mut |plan| {
            if let Node::Input { index, .. } = plan.node {
                sources.push(self.inputs[index].stage);
            }
        });
        sources
    }

    /// `stage` and all that it depends on, each after its own sources.
    pub fn upstream(&self, stage: usize) -> Vec<usize> {
        let (mut order, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![(stage, false)]);
        while let Some((stage, expanded)) = pending.pop() {
            if expanded {
                order.push(stage);
            } else if seen.insert(stage) {
                pending.push((stage, true));
                pending.extend(self.sources(stage).into_iter().rev().map(|source| (source, false)));
            }
        }
        order
    }

    /// Orders the stages that `result` needs, and gives each its own list of inputs.
    fn finish(mut self, result: usize) -> Result<StagedPlan> {
        let order = self.upstream(result);
        let places: BTreeMap<_, _> = order.iter().copied().zip(0..).collect();
        let mut stages = Vec::new();
        for old in order {
            let plan = self.stages[old].plan.take();
            let mut stage = Stage { plan, ..self.stages[old].clone() };
            stage.plan.rewrite(&mut |plan| {
                if let Node::Input { index, .. } = &mut plan.node {
                    let input = &self.inputs[std::mem::replace(index, stage.inputs.len())];
                    stage.inputs.push(StageInput { stage: places[&input.stage], ..input.clone() });
                }
                Ok(())
            })?;
            stages.push(stage);
        }
        Ok(StagedPlan { stages, unions: self.unions })
    }
}

pub(super) fn with_inputs(mut plan: Plan, inputs: impl IntoIterator<Item = Plan>) -> Plan {
    plan.children_mut().into_iter().zip(inputs).for_each(|(child, input)| *child = input);
    plan
}

/// The columns of its inputs that a node needs in order to give the `needed` ones.
fn columns_read(plan: &Plan, needed: &ColumnSet) -> ColumnSet {
    let mut reads = match &plan.node {
        Node::Project { .. } | Node::Aggregate(_) | Node::Expand(_) => ColumnSet::new(),
        Node::Apply(apply) if !apply.operation.keeps_input() => ColumnSet::new(),
        _ => needed.clone(),
    };
    plan.expressions().into_iter().for_each(|expr| expr.add_columns_to(&mut reads));
    reads
}

pub(super) fn is_deterministic(plan: &Plan) -> bool {
    plan.expressions().into_iter().all(Expr::is_deterministic)
}

/// Whether the rows that a node outputs depend only on its input's rows, and not on their order or on chance.
fn is_repeatable(plan: &Plan) -> bool {
    is_deterministic(plan)
        && match &plan.node {
            Node::Limit { .. } | Node::Sort { limit: Some(_), .. } | Node::Window(_) => false,
            Node::Apply(apply) => apply.operation.is_row_wise(),
            Node::Aggregate(aggregate) => aggregate.calls.iter().all(|call| match call.function {
                AggregateFunction::Count | AggregateFunction::Min | AggregateFunction::Max => true,
                AggregateFunction::Sum(_) => !call.column.data_type.is_floating(),
                AggregateFunction::First { .. } | AggregateFunction::Library(_) => false,
            }),
            _ => true,
        }
}
