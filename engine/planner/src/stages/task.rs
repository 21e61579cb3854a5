//! One task's share of a stage, as it travels to an executor.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fulmen_common::{Error, Result, Settings};
use fulmen_plan::replica::Stretch;
use fulmen_plan::{Apply, DataFile, FilterId, NamedExpr, Node, NodeId, Operation, Plan, Scan, Table};
use fulmen_shuffle::{ALL_PARTITIONS, Location, Partitioning, Source};
use serde::{Deserialize, Serialize};

use super::filters::named;
use super::sizing::{extent, range_rows, stored_bytes};
use super::{Read, Role, Stage};
use crate::partitions::can_broadcast;

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub plan: Plan,
    /// What the `Input` nodes of the plan and of the filters read, by their index.
    pub inputs: Vec<TaskInput>,
    pub filters: Vec<TaskFilter>,
    /// The joins against a broadcast side, each with a number that is equal for the tasks that can share its table.
    pub shared_tables: Vec<(NodeId, u64)>,
    pub partitioning: Partitioning,
    pub settings: Settings,
    /// Whether to report what each node did.
    pub profiled: bool,
}

impl Task {
    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, Vec::new()).map_err(Error::internal)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|error| Error::internal(format_args!("Cannot decode a task: {error}.")))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TaskInput {
    Shuffle(Source),
    Replica(Stretch),
}

/// A runtime filter that a join of another stage has left.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskFilter {
    pub id: FilterId,
    /// Gives the keys, as its one column.
    pub keys: Plan,
    /// Equal for the tasks of a query that can share it.
    pub identity: u64,
}

impl Task {
    /// Task `index` of `stages[stage]`. `outputs` says where the output of each task of each earlier stage is.
    pub fn new(
        stages: &[Arc<Stage>],
        (stage, index): (usize, usize),
        outputs: &[Vec<Option<Location>>],
        settings: &Settings,
        profiled: bool,
    ) -> Result<Self> {
        let stage = &*stages[stage];
        let mut narrower = Narrower { stages, stage, outputs, inputs: Vec::new(), shared_tables: Vec::new() };
        let mut plan = stage.plan.clone();
        narrower.narrow(&mut plan, Share { index, of: stage.tasks })?;
        let (named, mut filters) = (named(&plan), Vec::new());
        for (id, keys) in stage.filters.iter().filter(|(id, _)| named.contains_key(id)) {
            let mut filter =
                TaskFilter { id: *id, keys: keys.clone(), identity: narrower.identity(("filter", id), keys) };
            narrower.narrow(&mut filter.keys, Share { index: 0, of: 1 })?;
            filters.push(filter);
        }
        Ok(Self {
            plan,
            inputs: narrower.inputs,
            filters,
            shared_tables: narrower.shared_tables,
            partitioning: stage.partitioning.clone(),
            settings: settings.clone(),
            // A trial runs nodes that a later stage runs in full.
            profiled: profiled && stage.role != Role::Trial,
        })
    }
}

#[derive(Clone, Copy)]
struct Share {
    index: usize,
    of: usize,
}

impl Share {
    /// Shares of one total are adjacent, and together cover it.
    fn bounds(self, total: u128) -> (u128, u128) {
        let bound = |index: usize| total * index as u128 / self.of as u128;
        (bound(self.index), bound(self.index + 1))
    }
}

struct Narrower<'a> {
    stages: &'a [Arc<Stage>],
    stage: &'a Stage,
    outputs: &'a [Vec<Option<Location>>],
    inputs: Vec<TaskInput>,
    shared_tables: Vec<(NodeId, u64)>,
}

impl Narrower<'_> {
    /// Names what is made from the inputs of `plan`, which changes if any of their tasks has run again.
    fn identity(&self, name: impl Hash, plan: &Plan) -> u64 {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        plan.visit(&mut |plan| {
            if let Node::Input { index, .. } = plan.node {
                let outputs = self.outputs[self.stage.inputs[index].stage].iter().flatten();
                outputs.for_each(|location| location.output.hash(&mut hasher));
            }
        });
        hasher.finish()
    }

    /// Leaves each leaf only its `share`. Literal rows are never in a fragment of several tasks.
    #[recursive::recursive]
    fn narrow(&mut self, plan: &mut Plan, mut share: Share) -> Result<()> {
        plan.estimated_rows = plan.estimated_rows.map(|rows| rows / share.of as f64);
        match &mut plan.node {
            Node::Scan(scan) if share.of > 1 => scan.table = Arc::new(narrow_table(scan, share)),
            Node::Apply(Apply { operation: Operation::Write { task, .. }, .. }) => *task = share.index,
            Node::Range { start, end, step, .. } if share.of > 1 => {
                let rows = range_rows(*start, *end, *step);
                let (first, last) = share.bounds(rows);
                let value = |row: u128| match row < rows {
                    true => (i128::from(*start) + row as i128 * i128::from(*step)) as i64,
                    false => *end,
                };
                (*start, *end) = (value(first), value(last));
            }
            Node::Stored(stored) => {
                let (first, last) = share.bounds(stored.store.chunks() as u128);
                let chunks = first as usize..last as usize;
                if stored.is_replicated() {
                    self.inputs.push(TaskInput::Replica(Stretch::of(stored, chunks)));
                    plan.node = Node::Input { index: self.inputs.len() - 1, columns: plan.output() };
                } else {
                    *stored = stored.part(chunks)?;
                }
            }
            Node::Input { index, columns } => {
                let input = &self.stage.inputs[std::mem::replace(index, self.inputs.len())];
                let all = &self.outputs[input.stage][..];
                let (outputs, partitions) = match &input.read {
                    Read::Partition => (all, share.index as u32..share.index as u32 + 1),
                    Read::Slices(slices) => {
                        let slice = &slices[share.index];
                        (&all[slice.maps.clone()], slice.partitions.clone())
                    }
                    Read::SameTask => (&all[share.index..=share.index], ALL_PARTITIONS),
                    Read::All => (all, ALL_PARTITIONS),
                };
                let mut locations: Vec<_> = (outputs.iter().cloned().collect::<Option<_>>())
                    .ok_or_else(|| Error::internal("A task was started before its input was complete."))?;
                locations.retain(|location| location.rows > 0);
                let rows = locations.iter().map(|location| location.rows as f64).sum::<f64>();
                plan.estimated_rows = Some(match &input.read {
                    Read::Partition => rows / share.of as f64,
                    Read::Slices(slices) => slices[share.index].rows,
                    Read::SameTask | Read::All => rows,
                });
                let stored = self.stages[input.stage].columns.clone();
                let columns = columns.iter().cloned().zip(input.projection.iter().copied()).collect();
                self.inputs.push(TaskInput::Shuffle(Source { locations, partitions, stored, columns }));
            }
            Node::Join(join) if share.of > 1 && can_broadcast(&join.kind, join.build) => {
                if let build @ Plan { node: Node::Input { index, .. }, .. } = join.sides().0
                    && matches!(self.stage.inputs[*index].read, Read::All)
                {
                    self.shared_tables.push((plan.id, self.identity(("table", plan.id), build)));
                }
            }
            Node::Union { inputs, columns } => {
                if let Some(layout) = self.stage.unions.get(&plan.id) {
                    let mut branch = 0;
                    while share.index >= layout[branch] {
                        share.index -= layout[branch];
                        branch += 1;
                    }
                    share.of = layout[branch];
                    let input = inputs.swap_remove(branch);
                    let named = |(column, source): (_, fulmen_plan::Column)| NamedExpr { column, expr: source.expr() };
                    let exprs = columns.drain(..).zip(input.output()).map(named).collect();
                    plan.node = Node::Project { input: input.into(), exprs };
                }
            }
            _ => {}
        }
        plan.children_mut().into_iter().try_for_each(|child| self.narrow(child, share))
    }
}

/// Lays the files end to end and takes a stretch of bytes.
fn narrow_table(scan: &Scan, share: Share) -> Table {
    let (from, to) = share.bounds(stored_bytes(scan).into());
    let (from, to) = (from as u64, to as u64);
    let (mut files, mut position) = (Vec::new(), 0);
    for file in &scan.table.files {
        let whole = extent(file);
        let length = whole.end.saturating_sub(whole.start);
        let (start, end) = (from.saturating_sub(position), to.saturating_sub(position).min(length));
        // An empty file goes to one task too, which reports it if that is an error.
        let takes_empty = file.size == 0 && from <= position && (position < to || share.index + 1 == share.of);
        if takes_empty || (start == 0 && end == length && length > 0) {
            files.push(file.clone());
        } else if start < end {
            files.push(DataFile { range: Some(whole.start + start..whole.start + end), ..file.clone() });
        }
        position += length;
    }
    let Table { name, locations, format, fields, data_fields, case_sensitive, options, files: _ } = &*scan.table;
    Table {
        name: name.clone(),
        locations: locations.clone(),
        format: *format,
        fields: fields.clone(),
        data_fields: *data_fields,
        case_sensitive: *case_sensitive,
        options: options.clone(),
        files,
    }
}
