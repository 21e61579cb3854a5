//! A plan's operators as plain data of bounded size.

use fulmen_exec::QueryContext;
use fulmen_plan::{Apply, Node, NodeId, Operation, Plan, Profile};
use serde::Serialize;

use super::Subject;
use crate::Explainer;
use crate::placement::{Placement, Runtime};
use crate::stages::{self, Stage};

const MAX_OPERATORS: usize = 500;
const MAX_DETAIL_BYTES: usize = 600;
/// What an operator and its profile take besides their text.
const OPERATOR_BYTES: usize = 300;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outline {
    /// Parents come first.
    operators: Vec<Operator>,
    stages: Vec<StageOutline>,
    /// With those that are left out.
    pub operator_count: usize,
    pub native_count: usize,
    pub stage_count: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Operator {
    #[serde(skip)]
    node: NodeId,
    parent: Option<usize>,
    stage: Option<usize>,
    /// The line that `EXPLAIN` prints.
    text: String,
    native: bool,
    /// Why the native runtime does not run it.
    reason: Option<String>,
    /// Set where rows come from another stage.
    source: Option<Source>,
    estimated_rows: Option<f64>,
    rows: u64,
    nanos: u64,
    spilled_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
struct Source {
    stage: usize,
    read: &'static str,
    adapted: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct StageOutline {
    stage: usize,
    tasks: usize,
    output: String,
}

/// At most `bytes` of `text`, and a mark if that is not all.
pub fn shortened(text: &str, bytes: usize) -> String {
    match text.floor_char_boundary(bytes) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

impl Outline {
    pub fn of(subject: &Subject, context: &QueryContext) -> Self {
        let all = if let Subject::Staged(staged) = subject { staged.stages().unwrap_or_default() } else { Vec::new() };
        let mut drawer = Drawer { outline: Self::default(), explainer: Explainer::new(context), stage: None };
        let placement = |plan| Placement::of(plan, context.settings.mode());
        match subject {
            Subject::Local(plan) => drawer.add(plan, Some(&placement(plan)), None),
            Subject::Staged(_) => {
                drawer.outline.stage_count = all.len();
                for (index, stage) in all.iter().enumerate() {
                    let has_room = drawer.outline.operators.len() < MAX_OPERATORS;
                    drawer.stage = Some((index, &**stage));
                    drawer.add(&stage.plan, Some(&placement(&stage.plan)), None);
                    if has_room {
                        let output = shortened(&stages::output(stage, &mut drawer.explainer), MAX_DETAIL_BYTES);
                        drawer.outline.stages.push(StageOutline { stage: index, tasks: stage.tasks, output });
                    }
                }
            }
        }
        drawer.outline
    }

    pub fn measure(&mut self, profile: &Profile) {
        let (work, spills) = (profile.snapshot(), profile.spills());
        for operator in &mut self.operators {
            let work = work.get(&operator.node).copied().unwrap_or_default();
            (operator.rows, operator.nanos) = (work.rows, work.nanos);
            operator.spilled_bytes = spills.get(&operator.node).copied().unwrap_or_default();
        }
    }

    pub fn bytes(&self) -> usize {
        let text = self.operators.iter().map(|operator| operator.text.len()).sum::<usize>();
        text + self.operator_count * OPERATOR_BYTES
    }
}

struct Drawer<'a> {
    outline: Outline,
    explainer: Explainer<'a>,
    stage: Option<(usize, &'a Stage)>,
}

impl Drawer<'_> {
    /// A recursion's step has no placement, as it is planned anew for each level.
    #[recursive::recursive]
    fn add(&mut self, plan: &Plan, placement: Option<&Placement>, parent: Option<usize>) {
        let (runtime, index) = (placement.map(|placement| &placement.runtime), self.outline.operators.len());
        let native = runtime == Some(&Runtime::Native);
        let source = match (&plan.node, self.stage) {
            (Node::Input { index, .. }, Some((_, stage))) => stage.inputs.get(*index).map(|input| Source {
                stage: input.stage,
                read: stages::reading(stage, input),
                adapted: stages::adaptations(input).collect(),
            }),
            _ => None,
        };
        // Reading another stage's output is the shuffle's work, not a runtime's.
        if source.is_none() {
            self.outline.operator_count += 1;
            self.outline.native_count += usize::from(native);
        }
        if index < MAX_OPERATORS {
            let reason = match runtime {
                Some(Runtime::Default(reason)) => reason.as_deref().map(|reason| shortened(reason, MAX_DETAIL_BYTES)),
                Some(Runtime::Native) => None,
                None => Some("a recursion's step is planned for each level".to_owned()),
            };
            self.outline.operators.push(Operator {
                node: plan.id,
                parent,
                stage: self.stage.map(|(index, _)| index),
                text: shortened(&self.explainer.operator(plan, runtime), MAX_DETAIL_BYTES),
                native,
                reason,
                source,
                estimated_rows: plan.estimated_rows,
                rows: 0,
                nanos: 0,
                spilled_bytes: 0,
            });
        }
        let mut children = plan.children();
        if let Node::Apply(Apply { operation: Operation::Recurse(recursion), .. }) = &plan.node {
            children.push(&recursion.step);
        }
        for (place, child) in children.into_iter().enumerate() {
            self.add(child, placement.and_then(|placement| placement.children.get(place)), Some(index));
        }
    }
}
