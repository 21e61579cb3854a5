//! Turns a plan into operators: one `NativeExec` for each largest native region, and default operators elsewhere.

use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_exec::{DefaultRuntime, Exec, QueryContext};
use fulmen_native::native_exec;
use fulmen_plan::python::PythonCall;
use fulmen_plan::{Apply, Expr, Node, NodeId, Operation, Plan, SortKey};

use crate::placement::{Placement, Runtime};

/// The id of the edge of a region. Its rows are counted by the node that makes them.
const UNPROFILED: NodeId = NodeId(u32::MAX);

/// `Node::Input` indexes `inputs`. The result can be run once.
pub fn lower(plan: &Plan, inputs: &[Exec], context: &Arc<QueryContext>) -> Result<Exec> {
    let placement = Placement::of(plan, context.settings.mode());
    Lowering { inputs, context, default: DefaultRuntime::new(context.clone()) }.lower(plan, &placement)
}

/// The order in which a Python function must be given its rows.
fn python_order(call: &PythonCall, args: &[Expr]) -> Vec<SortKey> {
    let directions = std::iter::repeat_n(&(false, true), call.group_keys.unwrap_or(0)).chain(&call.order);
    let key = |(expr, &(descending, nulls_first)): (&Expr, _)| SortKey { expr: expr.clone(), descending, nulls_first };
    args.iter().zip(directions).map(key).collect()
}

struct Lowering<'a> {
    inputs: &'a [Exec],
    context: &'a Arc<QueryContext>,
    default: DefaultRuntime,
}

impl Lowering<'_> {
    #[recursive::recursive]
    fn lower(&mut self, plan: &Plan, placement: &Placement) -> Result<Exec> {
        if placement.runtime == Runtime::Native {
            let (mut region, mut edges) = (plan.clone(), Vec::new());
            self.cut_region(&mut region, placement, &mut edges)?;
            return Ok(native_exec(region, edges, self.context.clone()));
        }
        let inputs = match &plan.node {
            Node::Input { index, .. } => vec![self.input(*index)?],
            Node::Apply(Apply { input, operation: Operation::Recurse(recursion), .. }) => {
                let anchor = self.lower(input, &placement.children[0])?;
                let (step, context) = (recursion.step.clone(), self.context.clone());
                return self.default.recurse(plan, anchor, Arc::new(move |level| lower(&step, &[level], &context)));
            }
            // The sort is added only now, so that stages keep it beside the function, and either runtime can run it.
            Node::Apply(Apply { input, operation: Operation::Python(call), args, .. })
                if let keys = python_order(call, args)
                    && !keys.is_empty() =>
            {
                let sorted = Plan { id: UNPROFILED, ..Node::Sort { input: input.clone(), keys, limit: None }.into() };
                vec![self.lower(&sorted, &Placement::of(&sorted, self.context.settings.mode()))?]
            }
            Node::With { id, definition, body } => {
                let exec = self.lower(definition, &placement.children[0])?;
                self.default.define(*id, definition, exec);
                vec![self.lower(body, &placement.children[1])?]
            }
            _ => {
                let children = plan.children().into_iter().zip(&placement.children);
                children.map(|(child, placement)| self.lower(child, placement)).collect::<Result<_>>()?
            }
        };
        self.default.lower(plan, inputs)
    }

    /// Replaces whatever feeds the region with an `Input` that indexes `edges`.
    #[recursive::recursive]
    fn cut_region(&mut self, plan: &mut Plan, placement: &Placement, edges: &mut Vec<Exec>) -> Result<()> {
        if let Node::Input { index, .. } = &mut plan.node {
            edges.push(self.input(*index)?);
            *index = edges.len() - 1;
        } else if placement.runtime != Runtime::Native {
            edges.push(self.lower(plan, placement)?);
            plan.node = Node::Input { index: edges.len() - 1, columns: plan.output() };
            plan.id = UNPROFILED;
        }
        let mut children = plan.children_mut().into_iter().zip(&placement.children);
        children.try_for_each(|(child, placement)| self.cut_region(child, placement, edges))
    }

    fn input(&self, index: usize) -> Result<Exec> {
        self.inputs.get(index).cloned().ok_or_else(|| Error::internal(format_args!("The plan has no input {index}")))
    }
}
