//! `WITH`, and what the names that it defines mean.

use fulmen_ast::{self as ast, RelationKind};
use fulmen_common::Result;
use fulmen_common::settings::CTE_PRECEDENCE;
use fulmen_plan::{Column, CteId, Plan};

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::Binder;
use crate::plans::{self, cte_ref, free_columns, inline, references, renewed};
use crate::scope::{Bound, Matcher, Scope};

/// Recursive CTEs that each read the one before twice would otherwise double the plan without bound.
const MAX_COPIED_NODES: usize = 100_000;

pub(super) enum Definition {
    /// The plan has a column for each of the scope's.
    Plain(CteId, Bound),
    /// Each reference gets a copy, which its own `LIMIT` can stop.
    Recursive(Plan),
    /// A recursive CTE within its step, where it is the level before.
    Level(CteId, Vec<Column>),
    /// A recursive CTE anywhere else in its own query.
    Unfinished,
}

/// The CTEs of one `WITH` that have been defined so far.
#[derive(Clone, Copy)]
pub(crate) struct CteScope<'a> {
    parent: Option<&'a CteScope<'a>>,
    defined: &'a [(&'a str, Definition)],
    /// The clause whose subquery holds the `WITH`.
    outer: Option<&'a Binder<'a>>,
    /// This is the scope of a definition rather than of the body.
    defining: bool,
    /// The parent's names win.
    yields: bool,
}

impl<'a> CteScope<'a> {
    /// The scope in which a recursive CTE sees itself.
    pub(super) fn within(environment: Environment<'a>, itself: &'a [(&'a str, Definition)]) -> Self {
        Self { parent: environment.ctes, defined: itself, outer: environment.outer, defining: true, yields: false }
    }

    #[recursive::recursive]
    fn find(&self, matcher: Matcher, name: &str) -> Option<&Definition> {
        let own = || self.defined.iter().find(|(cte, _)| matcher.same(cte, name)).map(|(_, definition)| definition);
        let inherited = || self.parent?.find(matcher, name);
        if self.yields { inherited().or_else(own) } else { own().or_else(inherited) }
    }
}

impl<'a> Environment<'a> {
    /// All CTEs in sight, each before those that it can read.
    pub(super) fn definitions(self) -> impl Iterator<Item = &'a (&'a str, Definition)> {
        std::iter::successors(self.ctes, |scope| scope.parent).flat_map(|scope| scope.defined.iter().rev())
    }
}

impl Analyzer<'_> {
    pub(super) fn with(
        &self,
        ctes: &[ast::Cte],
        environment: Environment<'_>,
        body: &dyn Fn(Environment<'_>) -> Result<Bound>,
    ) -> Result<Bound> {
        let legacy = self.settings.is(&CTE_PRECEDENCE, "LEGACY");
        if legacy && ctes.iter().any(|cte| cte.recursive) {
            let message = format!("WITH RECURSIVE needs {} to be other than LEGACY.", CTE_PRECEDENCE.key);
            return Err(errors::RECURSION_IN_LEGACY_MODE.error(message));
        }
        // Spark 2 put outer CTEs into the body of such a `WITH` first, and never into its definitions.
        let address = |outer: Option<&Binder<'_>>| outer.map(|outer| std::ptr::from_ref(outer).addr());
        let detached = |parent: &CteScope<'_>| parent.defining || address(parent.outer) != address(environment.outer);
        let yields = legacy && environment.ctes.is_some_and(detached);
        let empty =
            CteScope { parent: environment.ctes, defined: &[], outer: environment.outer, defining: false, yields };

        let mut defined = Vec::new();
        for cte in ctes {
            let scope =
                CteScope { parent: empty.parent.filter(|_| !yields), defined: &defined, defining: true, ..empty };
            let inside = Environment { ctes: Some(&scope), ..environment };
            self.check_shadowing(&cte.query, inside)?;
            let definition = match cte.recursive {
                true => self.recursive_definition(cte, inside)?,
                false => plain(self.relation(&cte.query, inside)?),
            };
            defined.push((cte.name.as_str(), definition));
        }
        let mut bound = body(Environment { ctes: Some(&CteScope { defined: &defined, ..empty }), ..environment })?;
        for (_, definition) in defined.into_iter().rev() {
            let Definition::Plain(id, Bound { plan: definition, .. }) = definition else { continue };
            let shared = references(id, &bound.plan) > 1 && free_columns(&definition).is_empty();
            bound.plan =
                if shared { plans::with(id, definition, bound.plan) } else { inline(id, definition, bound.plan)? };
        }
        Ok(bound)
    }

    /// Where the settings ask for it, refuses a CTE or a subquery whose own `WITH` hides an outer CTE.
    pub fn check_shadowing(&self, query: &ast::Relation, environment: Environment<'_>) -> Result<()> {
        let (RelationKind::With { ctes, .. }, Some(scope)) = (&query.kind, environment.ctes) else { return Ok(()) };
        let hides = |cte: &&ast::Cte| scope.find(self.matcher, &cte.name).is_some();
        match ctes.iter().find(hides).filter(|_| self.settings.is(&CTE_PRECEDENCE, "EXCEPTION")) {
            Some(cte) => Err(errors::AMBIGUOUS_CTE.error(format!(
                "Two nested CTEs are named `{}`. Rename one, or set {} to CORRECTED to mean the inner one.",
                cte.name, CTE_PRECEDENCE.key
            ))),
            None => Ok(()),
        }
    }

    /// A reference to the CTE of this name, if there is one.
    pub(super) fn cte(&self, name: &[String], environment: Environment<'_>) -> Result<Option<Bound>> {
        let ([name], Some(scope)) = (name, environment.ctes) else { return Ok(None) };
        let reference = |definition: &Definition| match definition {
            Definition::Plain(id, bound) => Ok(bound.scope.over(cte_ref(*id, &bound.plan.output()))),
            Definition::Level(id, columns) => Ok(cte_ref(*id, columns).into()),
            Definition::Recursive(plan) => {
                let mut nodes = 0;
                plan.visit(&mut |_| nodes += 1);
                if nodes > MAX_COPIED_NODES {
                    return Err(errors::TOO_COMPLEX.error("Recursive CTEs read each other too often."));
                }
                Ok(renewed(plan)?.into())
            }
            Definition::Unfinished => Err(errors::INVALID_RECURSION.error(format!(
                "The recursive CTE `{name}` must be a UNION ALL in which only the last query reads `{name}`."
            ))),
        };
        scope.find(self.matcher, name).map(reference).transpose()
    }
}

pub(super) fn plain(query: Bound) -> Definition {
    let scope = Scope { visible: query.scope.visible.clone(), ..Scope::default() };
    Definition::Plain(CteId::fresh(), Bound { plan: query.into_plan(), scope })
}
