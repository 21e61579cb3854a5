//! Chooses the runtime of each node.

use std::collections::{BTreeMap, BTreeSet};

use fulmen_common::Mode;
use fulmen_plan::{CteId, Node, Plan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Runtime {
    Native,
    /// With the reason, if the mode prefers the native runtime.
    Default(Option<String>),
}

/// A tree of the plan's shape.
pub(crate) struct Placement {
    pub runtime: Runtime,
    pub children: Vec<Placement>,
}

impl Placement {
    pub fn of(plan: &Plan, mode: Mode) -> Self {
        Self::with_support(plan, mode, &fulmen_native::supports)
    }

    fn with_support(plan: &Plan, mode: Mode, supports: &dyn Fn(&Plan) -> Result<(), String>) -> Self {
        let mut placer = Placer { mode, supports, shared: BTreeSet::new(), regions: 0, homes: BTreeMap::new() };
        // Giving a CTE to the default runtime splits a region, which may part another CTE from its readers.
        loop {
            let shared = placer.shared.len();
            let placement = placer.place(plan, None);
            if placer.shared.len() == shared {
                return placement;
            }
        }
    }
}

struct Placer<'a> {
    mode: Mode,
    supports: &'a dyn Fn(&Plan) -> Result<(), String>,
    /// The CTEs that are not all within one native region, and so are held by the default runtime.
    shared: BTreeSet<CteId>,
    regions: usize,
    /// The native region of each `With`.
    homes: BTreeMap<CteId, Option<usize>>,
}

impl Placer<'_> {
    #[recursive::recursive]
    fn place(&mut self, plan: &Plan, parent_region: Option<usize>) -> Placement {
        let runtime = match &plan.node {
            _ if self.mode != Mode::Native => Runtime::Default(None),
            Node::Input { .. } if parent_region.is_none() => Runtime::Default(None),
            Node::Input { .. } => Runtime::Native,
            Node::With { id, .. } | Node::CteRef { id, .. } if self.shared.contains(id) => {
                Runtime::Default(Some("the CTE is read across runtimes".to_owned()))
            }
            _ => (self.supports)(plan).map_or_else(|reason| Runtime::Default(Some(reason)), |()| Runtime::Native),
        };
        self.regions += 1;
        let region = (runtime == Runtime::Native).then(|| parent_region.unwrap_or(self.regions));
        match &plan.node {
            Node::With { id, .. } => drop(self.homes.insert(*id, region)),
            Node::CteRef { id, .. } if self.homes.get(id) != Some(&region) => drop(self.shared.insert(*id)),
            _ => {}
        }
        Placement { runtime, children: plan.children().into_iter().map(|child| self.place(child, region)).collect() }
    }
}

#[cfg(test)]
mod tests {
    use fulmen_plan::Expr;

    use super::*;

    /// A letter for each node's runtime, parents first, if only filters are not native.
    fn letters(plan: &Plan, mode: Mode) -> String {
        fn write(placement: &Placement) -> String {
            let own = if placement.runtime == Runtime::Native { "n" } else { "d" };
            own.to_owned() + &placement.children.iter().map(write).collect::<String>()
        }
        let supports =
            |plan: &Plan| if matches!(plan.node, Node::Filter { .. }) { Err("filter".to_owned()) } else { Ok(()) };
        write(&Placement::with_support(plan, mode, &supports))
    }

    fn with(id: u64, definition: Plan, body: Plan) -> Plan {
        Node::With { id: CteId(id), definition: definition.into(), body: body.into() }.into()
    }

    fn reader(id: u64) -> Plan {
        Node::CteRef { id: CteId(id), columns: Vec::new() }.into()
    }

    fn union(inputs: Vec<Plan>) -> Plan {
        Node::Union { inputs, columns: Vec::new() }.into()
    }

    #[test]
    fn a_cte_is_native_only_within_one_region() {
        let foreign = |plan: Plan| plan.filter(Expr::boolean(false));
        let whole = with(1, foreign(Plan::one_row()), union(vec![reader(1), reader(1)]));
        assert_eq!(letters(&whole, Mode::Native), "ndnnnn");
        assert_eq!(letters(&whole, Mode::Lightning), "dddddd");
        let split = with(1, Plan::one_row(), union(vec![reader(1), foreign(reader(1))]));
        assert_eq!(letters(&split, Mode::Native), "dnnddd");
        let nested = with(1, Plan::one_row(), with(2, reader(1), foreign(reader(2))));
        assert_eq!(letters(&nested, Mode::Native), "dndddd");
    }
}
