//! Which columns each node of a region must really output, and in what order.

use fulmen_plan::{Column, ColumnId, ColumnSet, Node, Plan};
use hashbrown::HashMap;

pub struct NodeLayout {
    pub columns: Vec<Column>,
    pub ids: Vec<ColumnId>,
}

/// Nodes are known by address, since the plan is borrowed for as long as this lives.
#[derive(Default)]
pub struct Layouts(HashMap<usize, NodeLayout>);

pub fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl Layouts {
    pub fn new(root: &Plan) -> Self {
        let mut layouts = Self::default();
        layouts.add(root, &root.output_ids());
        layouts
    }

    pub fn of(&self, plan: &Plan) -> &NodeLayout {
        &self.0[&address(plan)]
    }

    #[recursive::recursive]
    fn add(&mut self, plan: &Plan, wanted: &ColumnSet) {
        let output = plan.output();
        let is_wanted = |column: &Column| wanted.contains(&column.id);
        let columns: Vec<Column> = output.iter().filter(|column| is_wanted(column)).cloned().collect();
        let mut needed: ColumnSet = columns.iter().map(|column| column.id).collect();
        self.0.insert(address(plan), NodeLayout { ids: columns.iter().map(|column| column.id).collect(), columns });
        match &plan.node {
            Node::Union { inputs, .. } => {
                for input in inputs {
                    let own = input.output().into_iter().zip(&output).filter(|(_, column)| is_wanted(column));
                    self.add(input, &own.map(|(own, _)| own.id).collect());
                }
                return;
            }
            Node::With { definition, body, .. } => {
                self.add(definition, &definition.output_ids());
                return self.add(body, wanted);
            }
            Node::Project { exprs, .. } => {
                exprs
                    .iter()
                    .filter(|named| is_wanted(&named.column))
                    .for_each(|named| named.expr.add_columns_to(&mut needed));
            }
            _ => plan.expressions().into_iter().for_each(|expr| expr.add_columns_to(&mut needed)),
        }
        plan.children().into_iter().for_each(|child| self.add(child, &needed));
    }
}
