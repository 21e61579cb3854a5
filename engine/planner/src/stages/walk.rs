//! Plans a query from its leaves up, as far as the stages that have run allow.
//!
//! A node is planned in two steps. The first moves its inputs' rows to where it needs them. If that ends a stage, the
//! node waits for the stage's sizes and takes the step again, so the step must leave alone what is already in place.
//! The second puts the node on top of its inputs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fulmen_common::{Error, Result, Settings};
use fulmen_plan::partitions::Step;
use fulmen_plan::stored::Stored;
use fulmen_plan::{Apply, Column, ColumnId, ColumnSet, CteId, Node, Operation, Plan};
use fulmen_shuffle::Partitioning;

use super::cut::{Cutter, is_deterministic, with_inputs};
use super::distinct::spread_distinct_calls;
use super::fragment::{Fragment, Placement};
use super::join::by_role;
use super::partitions::runs_in_place;
use super::sizing::{range_rows, row_bytes, scan_rows};
use super::{Read, Role, Stage, TaskSizes};
use crate::partitions::take_hint;

pub(super) struct Walk {
    cutter: Cutter,
    root: Part,
}

/// A subtree of the plan.
struct Part {
    /// Until it is planned.
    open: Option<Box<Open>>,
    /// From then until its parent takes it.
    fragment: Option<Fragment>,
    /// The drafts that its last step made.
    waits_for: Range<usize>,
    /// The optimizer's estimate.
    rows: Option<f64>,
    row_bytes: f64,
}

struct Open {
    /// Without its inputs.
    plan: Plan,
    inputs: Vec<Part>,
    /// The columns of its output that are read.
    needed: ColumnSet,
    /// The columns of its inputs that are.
    reads: ColumnSet,
    /// Whether it is a join with a broadcast hint.
    is_hinted: bool,
}

impl Walk {
    pub fn start(mut plan: Plan, cores: usize, settings: &Settings) -> Result<Self> {
        spread_distinct_calls(&mut plan, cores)?;
        let cutter = Cutter::new(&mut plan, cores, settings);
        let needed = plan.output_ids();
        let mut walk = Self { cutter, root: Part::new(plan, needed, &mut BTreeMap::new()) };
        walk.advance()?;
        Ok(walk)
    }

    pub fn stages(&self) -> &[Arc<Stage>] {
        &self.cutter.stages
    }

    /// Goes on after a stage has run. Without the sizes of its `tasks`, estimates stand in.
    pub fn resume(&mut self, stage: usize, tasks: Vec<TaskSizes>) -> Result<()> {
        self.cutter.measure(stage, tasks)?;
        self.advance()
    }

    fn advance(&mut self) -> Result<()> {
        // A new draft may wait for the keys of a join that the walk has already passed.
        loop {
            let drafts = self.cutter.drafts.len();
            self.cutter.advance(&mut self.root)?;
            if self.cutter.drafts.len() == drafts {
                break;
            }
        }
        if self.cutter.is_ready(&self.root) {
            let root = self.cutter.take(&mut self.root)?;
            self.cutter.seal(root, Partitioning::Single, Role::Result);
        }
        self.cutter.release()
    }
}

impl Part {
    /// `cte_reads` gathers the columns that are read of each CTE.
    #[recursive::recursive]
    fn new(mut plan: Plan, needed: ColumnSet, cte_reads: &mut BTreeMap<CteId, ColumnSet>) -> Self {
        let row_bytes = row_bytes(plan.output().iter().filter(|column| needed.contains(&column.id)));
        let (rows, mut reads, mut is_hinted) = (plan.estimated_rows, columns_read(&plan, &needed), false);
        match &mut plan.node {
            Node::Join(join) => is_hinted = take_hint(&mut join.left) | take_hint(&mut join.right),
            Node::CteRef { id, columns } => {
                let read = columns.iter().filter(|(column, _)| needed.contains(&column.id));
                cte_reads.entry(*id).or_default().extend(read.map(|(_, defined)| *defined));
            }
            _ => {}
        }
        let inputs = match &mut plan.node {
            Node::With { id, definition, body } => {
                let body = Self::new(body.take(), needed.clone(), cte_reads);
                reads = cte_reads.remove(id).unwrap_or_default();
                vec![Self::new(definition.take(), reads.clone(), cte_reads), body]
            }
            Node::Union { inputs, .. } => {
                let whole = |input: &mut Plan| {
                    let needed = input.output_ids();
                    Self::new(input.take(), needed, cte_reads)
                };
                inputs.iter_mut().map(whole).collect()
            }
            _ => {
                plan.children_mut().into_iter().map(|input| Self::new(input.take(), reads.clone(), cte_reads)).collect()
            }
        };
        let open = Some(Box::new(Open { plan, inputs, needed, reads, is_hinted }));
        Self { open, fragment: None, waits_for: 0..0, rows, row_bytes }
    }
}

impl Cutter {
    #[recursive::recursive]
    fn advance(&mut self, part: &mut Part) -> Result<()> {
        let Some(open) = &mut part.open else { return Ok(()) };
        open.inputs.iter_mut().try_for_each(|input| self.advance(input))?;
        if self.have_run(&part.waits_for) {
            let first = self.drafts.len();
            part.fragment = self.step(open)?;
            part.waits_for = first..self.drafts.len();
            part.open.take_if(|_| part.fragment.is_some());
        }
        Ok(())
    }

    fn have_run(&self, drafts: &Range<usize>) -> bool {
        self.drafts[drafts.clone()].iter().all(|draft| draft.sizes.is_some())
    }

    fn is_ready(&self, part: &Part) -> bool {
        part.fragment.is_some() && self.have_run(&part.waits_for)
    }

    fn take(&mut self, part: &mut Part) -> Result<Fragment> {
        let fragment = part.fragment.take().ok_or_else(|| Error::internal("An input has not been planned."))?;
        Ok(self.settle(fragment))
    }

    /// Gives nothing if the node has to wait.
    fn step(&mut self, open: &mut Open) -> Result<Option<Fragment>> {
        let Open { plan, inputs, needed, reads, is_hinted } = open;
        let (first, is_ready) = (self.drafts.len(), inputs.iter().all(|input| self.is_ready(input)));
        // How many times the optimizer's estimate an input has turned out to be.
        let surprise =
            |part: &Part, input: &Fragment| part.rows.map_or(1.0, |rows| input.rows.max(1.0) / rows.max(1.0));
        let estimate = plan.estimated_rows;
        Ok(match (&plan.node, &mut inputs[..]) {
            (Node::Input { .. }, _) => {
                return Err(Error::internal("A plan that is cut into stages cannot have inputs."));
            }
            (Node::CteRef { id, columns }, _) => self.read_cte(*id, columns, needed),
            (Node::With { id, .. }, [definition, body]) => {
                if self.is_ready(definition) {
                    let definition = self.take(definition)?;
                    let placement = definition.placement.clone();
                    let draft = self.write(definition, Partitioning::Single, reads);
                    self.ctes.insert(*id, (draft, placement));
                }
                self.is_ready(body).then(|| self.take(body)).transpose()?
            }
            (Node::Join(join), [left, right]) if !is_ready => {
                let (build, probe) = by_role(join.build, left, right);
                if self.is_ready(build) {
                    let (side, probe_bytes) = (self.take(build)?, probe.rows.unwrap_or(0.0) * probe.row_bytes);
                    build.fragment = Some(self.store_build_early(join, side, probe_bytes, *is_hinted, reads));
                }
                None
            }
            _ if !is_ready => None,
            (Node::Union { .. }, inputs) => {
                let inputs = inputs.iter_mut().map(|input| self.take(input)).collect::<Result<_>>()?;
                Some(self.union(plan.take(), inputs))
            }
            (_, []) => Some(self.leaf(plan.take())),
            (_, [part]) => {
                let mut input = self.take(part)?;
                if !is_deterministic(plan) && !runs_in_place(plan, &input) {
                    // Functions such as `rand` keep state from row to row.
                    input = self.gather(input, reads);
                }
                if let Node::Apply(Apply { operation: Operation::Partitionwise(step), .. }) = &plan.node
                    && let Step::Align { partitions } | Step::Regroup { partitions } = *step
                {
                    return Ok(Some(self.align(plan.take(), input, partitions, reads)));
                }
                let input = self.move_rows(plan, input, reads);
                if self.drafts.len() > first {
                    part.fragment = Some(input);
                    return Ok(None);
                }
                let estimate = estimate.map(|rows| match plan.node {
                    Node::Aggregate(_) => rows,
                    _ => rows * surprise(part, &input),
                });
                Some(super::unary::on_top(plan.take(), input, estimate))
            }
            (_, [left_part, right_part]) => {
                let sides = (self.take(left_part)?, self.take(right_part)?);
                let (left, right) = self.bring_together(plan, sides, *is_hinted, reads)?;
                if self.drafts.len() > first {
                    (left_part.fragment, right_part.fragment) = (Some(left), Some(right));
                    return Ok(None);
                }
                // A side that is smaller than expected has often only met its runtime filters early.
                let growth = surprise(left_part, &left).max(1.0) * surprise(right_part, &right).max(1.0);
                Some(self.join(plan.take(), left, right, estimate.map(|rows| rows * growth))?)
            }
            _ => return Err(Error::internal("A node has too many inputs.")),
        })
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
        Fragment { rows: plan.estimated_rows.unwrap_or(rows), plan, tasks, placement: Placement::default() }
    }

    fn union(&mut self, plan: Plan, inputs: Vec<Fragment>) -> Fragment {
        let rows = inputs.iter().map(|input| input.rows).sum::<f64>();
        let layout: Vec<_> = inputs.iter().map(|input| input.tasks).collect();
        let mut tasks = 1;
        if layout.iter().any(|tasks| *tasks > 1) || self.sizing.tasks(rows * row_bytes(&plan.output())) > 1 {
            tasks = layout.iter().sum::<usize>().max(1);
            self.unions.insert(plan.id, layout);
        }
        let plan = with_inputs(plan, inputs.into_iter().map(|input| input.plan));
        Fragment { plan, tasks, rows, placement: Placement::default() }
    }

    /// Gives nothing until the CTE's stage has run.
    fn read_cte(&mut self, id: CteId, columns: &[(Column, ColumnId)], needed: &ColumnSet) -> Option<Fragment> {
        let (draft, placement) = self.ctes.get(&id).filter(|(draft, _)| self.drafts[*draft].sizes.is_some())?;
        let (draft, placement) = (*draft, placement.renamed(columns));
        let (tasks, rows) = (self.drafts[draft].stage.tasks, self.drafts[draft].rows);
        let columns = columns.iter().filter(|(column, _)| needed.contains(&column.id)).cloned().collect();
        Some(Fragment { plan: self.read_as(draft, Read::SameTask, columns, rows), tasks, rows, placement })
    }
}

/// The columns of its inputs that a node needs in order to give the `needed` ones.
pub(super) fn columns_read(plan: &Plan, needed: &ColumnSet) -> ColumnSet {
    let mut reads = match &plan.node {
        Node::Project { .. } | Node::Aggregate(_) | Node::Expand(_) => ColumnSet::new(),
        Node::Apply(apply) if !apply.operation.keeps_input() => ColumnSet::new(),
        _ => needed.clone(),
    };
    plan.expressions().into_iter().for_each(|expr| expr.add_columns_to(&mut reads));
    reads
}
