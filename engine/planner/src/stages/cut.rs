//! Ends a stage, and starts the fragment that reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fulmen_common::{Error, Result, Settings};
use fulmen_plan::{AggregateFunction, Column, ColumnId, ColumnSet, CteId, Expr, NamedExpr, Node, NodeId, Plan};
use fulmen_shuffle::Partitioning;

use super::filters::Filters;
use super::fragment::{Fragment, Placement};
use super::keys::shared_keys;
use super::sizes::Sizes;
use super::sizing::Sizing;
use super::{Read, Role, Stage, StageInput, TaskSizes};

pub(super) struct Cutter {
    pub sizing: Sizing,
    pub drafts: Vec<Draft>,
    /// The drafts that have been released to run.
    pub stages: Vec<Arc<Stage>>,
    /// What the `Input` nodes of all drafts read. Each `stage` here is a draft.
    pub inputs: Vec<StageInput>,
    pub unions: BTreeMap<NodeId, Vec<usize>>,
    /// The draft of each `With`, and where its rows are.
    pub ctes: BTreeMap<CteId, (usize, Placement)>,
    pub filters: Filters,
    /// For some aggregates and windows, the places of the keys that are enough to shuffle by.
    pub shared_keys: BTreeMap<NodeId, Vec<usize>>,
    /// The draft that finds out whether an aggregate's first phase pays.
    pub trials: BTreeMap<NodeId, usize>,
    next_node: u32,
}

/// A stage, which may still be waiting for its runtime filters.
pub(super) struct Draft {
    /// It has no `inputs`, and loses its plan when it is released.
    pub stage: Stage,
    /// An estimate.
    pub rows: f64,
    /// Its place among the stages.
    pub place: Option<usize>,
    /// Once it has run.
    pub sizes: Option<Arc<Sizes>>,
}

impl Cutter {
    /// Numbers the nodes of `plan`.
    pub fn new(plan: &mut Plan, cores: usize, settings: &Settings) -> Self {
        let (sizing, mut next_node) = (Sizing::new(cores, settings), 0);
        plan.number(&mut next_node);
        let (filters, shared_keys) = (Filters::new(plan, &sizing), shared_keys(plan, sizing.many_keys()));
        let (drafts, stages, inputs, unions, ctes, trials) = Default::default();
        Self { sizing, drafts, stages, inputs, unions, ctes, filters, shared_keys, trials, next_node }
    }

    pub fn measure(&mut self, stage: usize, tasks: Vec<TaskSizes>) -> Result<()> {
        let draft = self.drafts.iter_mut().find(|draft| draft.place == Some(stage));
        let draft = draft.ok_or_else(|| Error::internal("A stage has run that was never planned."))?;
        tasks.iter().for_each(|task| self.sizing.note_memory(task.memory));
        draft.sizes = Some(Arc::new(Sizes::new(draft, tasks, self.sizing.adapts)));
        Ok(())
    }

    /// If the fragment only reads a stage that has run: the index of that input, and the stage's sizes.
    pub fn stored(&self, fragment: &Fragment) -> Option<(usize, Arc<Sizes>)> {
        let Node::Input { index, .. } = fragment.plan.node else { return None };
        Some((index, self.drafts[self.inputs[index].stage].sizes.clone()?))
    }

    pub fn partitioning_of(&self, input: usize) -> &Partitioning {
        &self.drafts[self.inputs[input].stage].stage.partitioning
    }

    /// What the `needed` columns take in memory.
    pub fn bytes(&self, fragment: &Fragment, needed: &ColumnSet) -> f64 {
        let Some((index, sizes)) = self.stored(fragment) else { return fragment.bytes(needed) };
        let columns = fragment.plan.output().into_iter().zip(&self.inputs[index].projection);
        let read = columns.filter(|(column, _)| needed.contains(&column.id));
        read.map(|(_, place)| sizes.columns[*place]).sum::<f64>().max(sizes.rows)
    }

    /// Has a fragment that only reads a stage take on that stage's real size, and as many tasks as that needs.
    pub fn settle(&mut self, mut fragment: Fragment) -> Fragment {
        let Some((index, sizes)) = self.stored(&fragment) else { return fragment };
        (fragment.rows, fragment.plan.estimated_rows) = (sizes.rows, Some(sizes.rows));
        match (&self.inputs[index].read, self.partitioning_of(index)) {
            (Read::Partition, Partitioning::Hash { .. }) => self.coalesce(&mut fragment, index, &sizes),
            (Read::SameTask, _) if fragment.tasks > 1 && self.sizing.is_tiny(sizes.bytes()) => {
                return self.broadcast(fragment, &ColumnSet::new());
            }
            _ => {}
        }
        fragment
    }

    /// Brings rows with equal `keys` into one task, and all rows if there are no keys. It shuffles only by those at
    /// the places in `enough`, if there are any.
    pub fn cluster(&mut self, input: Fragment, keys: &[Expr], enough: &[usize], needed: &ColumnSet) -> Fragment {
        let partitions = if keys.is_empty() { 1 } else { self.sizing.shuffle_partitions(self.bytes(&input, needed)) };
        let is_coarse = self.hashed_input(&input).is_some() && !input.placement.is_fine_enough_for(partitions);
        if input.is_clustered_by(keys) && !is_coarse {
            return input;
        }
        if let Some((index, _)) = self.stored(&input).filter(|_| is_coarse) {
            self.inputs[index].adapted.push("shuffled again, into more partitions".to_owned());
        }
        let keys = if enough.is_empty() { keys.to_vec() } else { pick(keys, enough) };
        self.shuffle(input, keys, partitions, needed)
    }

    /// Ends the stage, and starts one that reads its `partitions`.
    pub fn shuffle(&mut self, input: Fragment, keys: Vec<Expr>, partitions: u32, needed: &ColumnSet) -> Fragment {
        if partitions == 1 {
            return self.gather(input, needed);
        }
        let (rows, placement) = (input.rows, Placement::hashed_by(&keys, partitions));
        let draft = self.write(input, Partitioning::Hash { keys, partitions }, needed);
        Fragment { plan: self.read(draft, Read::Partition, rows), tasks: partitions as usize, rows, placement }
    }

    pub fn gather(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        if input.tasks == 1 { input } else { self.broadcast(input, needed) }
    }

    /// Gives a leaf that has all the rows in any task.
    pub fn broadcast(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        let input = self.store(input, needed);
        if let Node::Input { index, .. } = input.plan.node {
            self.inputs[index].read = Read::All;
        }
        Fragment { tasks: 1, placement: Placement::default(), ..input }
    }

    /// Ends the stage, unless the rows are stored already, and starts one whose tasks each go on with the same rows.
    pub fn store(&mut self, input: Fragment, needed: &ColumnSet) -> Fragment {
        match input.plan.node {
            Node::Input { .. } => input,
            _ => self.store_as(input, Partitioning::Single, needed),
        }
    }

    /// `partitioning` keeps each task's rows together.
    pub fn store_as(&mut self, input: Fragment, partitioning: Partitioning, needed: &ColumnSet) -> Fragment {
        let (tasks, rows, placement) = (input.tasks, input.rows, input.placement.clone());
        let draft = self.write(input, partitioning, needed);
        Fragment { plan: self.read(draft, Read::SameTask, rows), tasks, rows, placement }
    }

    /// Makes a draft that writes the `needed` columns.
    pub fn write(&mut self, fragment: Fragment, partitioning: Partitioning, needed: &ColumnSet) -> usize {
        let fragment = self.narrowed(fragment, needed);
        self.seal(fragment, partitioning, Role::Source)
    }

    pub fn narrowed(&mut self, fragment: Fragment, needed: &ColumnSet) -> Fragment {
        let (kept, rows) = (fragment.columns(needed), fragment.rows);
        if kept.len() == fragment.plan.output().len() {
            return fragment;
        }
        let exprs = kept.iter().map(NamedExpr::pass_through).collect();
        fragment.map(|input| self.node(Node::Project { input: input.into(), exprs }, rows))
    }

    pub fn seal(&mut self, fragment: Fragment, partitioning: Partitioning, role: Role) -> usize {
        let (Fragment { plan, tasks, rows, .. }, mut repeatable, mut unions) = (fragment, true, BTreeMap::new());
        plan.visit(&mut |plan| {
            repeatable &= is_repeatable(plan);
            unions.extend(self.unions.get(&plan.id).map(|layout| (plan.id, layout.clone())));
            if let Node::Scan(scan) = &plan.node {
                self.filters.expect(scan);
            }
        });
        let (columns, inputs, filters) = (plan.output(), Vec::new(), Vec::new());
        let stage = Stage { plan, tasks, role, inputs, filters, unions, partitioning, columns, repeatable };
        self.drafts.push(Draft { stage, rows, place: None, sizes: None });
        self.drafts.len() - 1
    }

    pub fn read(&mut self, draft: usize, read: Read, rows: f64) -> Plan {
        let columns = self.drafts[draft].stage.columns.iter().map(|column| (column.clone(), column.id)).collect();
        self.read_as(draft, read, columns, rows)
    }

    /// Each entry of `columns` reads the draft's column of that id.
    pub fn read_as(&mut self, draft: usize, read: Read, columns: Vec<(Column, ColumnId)>, rows: f64) -> Plan {
        let stored = &self.drafts[draft].stage.columns;
        let placed = |(column, id)| Some((column, stored.iter().position(|stored| stored.id == id)?));
        let (columns, projection) = columns.into_iter().filter_map(placed).unzip();
        self.inputs.push(StageInput { stage: draft, read, projection, adapted: Vec::new() });
        self.node(Node::Input { index: self.inputs.len() - 1, columns }, rows)
    }

    /// A node that the original plan does not have.
    pub fn node(&mut self, node: Node, rows: f64) -> Plan {
        self.next_node += 1;
        Plan { node, id: NodeId(self.next_node - 1), estimated_rows: Some(rows) }
    }

    /// The drafts that `plan` reads.
    pub fn sources(&self, plan: &Plan) -> BTreeSet<usize> {
        let mut sources = BTreeSet::new();
        plan.visit(&mut |plan| {
            if let Node::Input { index, .. } = plan.node {
                sources.insert(self.inputs[index].stage);
            }
        });
        sources
    }
}

pub(super) fn pick(keys: &[Expr], places: &[usize]) -> Vec<Expr> {
    places.iter().map(|place| keys[*place].clone()).collect()
}

pub(super) fn with_inputs(mut plan: Plan, inputs: impl IntoIterator<Item = Plan>) -> Plan {
    plan.children_mut().into_iter().zip(inputs).for_each(|(child, input)| *child = input);
    plan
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
