//! Connect's relations and expressions as the unresolved plan.

mod aggregates;
mod expressions;
mod functions;
mod joins;
pub mod literals;
mod local;
mod parse;
pub mod python;
mod relations;
mod statistics;

use std::cell::{Cell, RefCell};

use fulmen_ast::{self as ast, MAX_DEPTH, PlanId};
use fulmen_common::{Condition, ErrorKind, Result, Settings};
use fulmen_session::{Query, Session};
use tokio_util::sync::CancellationToken;

use super::conditions::too_deep;
use super::proto;
use super::proto::execute_plan_response::ObservedMetrics;

const QUALIFIED_VIEW: Condition = Condition::new("TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", "428EK", ErrorKind::Analysis);

/// What lowering one request needs. It runs queries where their results decide a relation's columns.
pub struct Context<'a> {
    pub session: &'a Session,
    pub cancel: &'a CancellationToken,
    pub settings: Settings,
    /// Added to plan ids, which every client counts from zero, so that sessions draw different random numbers.
    salt: PlanId,
    /// The metrics of `observe`, if the request is one that computes them.
    observed: Option<RefCell<Vec<ObservedMetrics>>>,
    depth: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Lowering<'a> {
    context: &'a Context<'a>,
    /// The relations that subqueries refer to by plan id.
    references: &'a [proto::Relation],
}

impl<'a> Context<'a> {
    pub fn new(session: &'a Session, salt: PlanId, cancel: &'a CancellationToken) -> Self {
        Self { session, cancel, settings: session.settings(), salt, observed: None, depth: Cell::new(0) }
    }

    /// Has lowering compute the metrics that the plan observes.
    pub fn observing(self) -> Self {
        Self { observed: Some(RefCell::default()), ..self }
    }

    pub fn into_metrics(self) -> Vec<ObservedMetrics> {
        self.observed.map(RefCell::into_inner).unwrap_or_default()
    }

    pub fn relation(&self, relation: &proto::Relation) -> Result<ast::Relation> {
        Lowering { context: self, references: &[] }.relation(relation)
    }

    pub fn analyze(&self, relation: &proto::Relation) -> Result<Query> {
        self.session.analyze(&self.relation(relation)?)
    }

    #[expect(deprecated, reason = "Spark 3.5 clients send parameters as `args` and `pos_args`")]
    pub fn statement(&self, sql: &proto::Sql) -> Result<ast::Statement> {
        let lowering = Lowering { context: self, references: &[] };
        let named = sql.named_arguments.iter().map(|(name, value)| Ok((name.clone(), lowering.expr(value)?)));
        let named = named.chain(sql.args.iter().map(|(name, value)| Ok((name.clone(), literals::literal(value)?))));
        let positional = sql
            .pos_arguments
            .iter()
            .map(|value| lowering.expr(value))
            .chain(sql.pos_args.iter().map(literals::literal));
        let arguments = fulmen_session::Arguments {
            named: named.collect::<Result<_>>()?,
            positional: positional.collect::<Result<_>>()?,
        };
        self.session.parse(&sql.query, &arguments)
    }

    /// Gives `lowered` the plan id of the DataFrame that it stands for.
    pub fn identified(&self, mut lowered: ast::Relation, relation: &proto::Relation) -> ast::Relation {
        if lowered.plan_id.is_some() {
            lowered = ast::RelationKind::Identity(lowered.into()).into();
        }
        ast::Relation { plan_id: self.plan_id(plan_id_of(relation)), ..lowered }
    }

    fn plan_id(&self, id: Option<i64>) -> Option<PlanId> {
        id.map(|id| id.wrapping_add(self.salt))
    }

    fn nested<T>(&self, lower: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let lowered = if depth < MAX_DEPTH { lower() } else { Err(too_deep()) };
        self.depth.set(depth);
        lowered
    }
}

pub fn plan_id_of(relation: &proto::Relation) -> Option<i64> {
    relation.common.as_ref().and_then(|common| common.plan_id)
}

pub fn table_name(text: &str) -> Result<ast::Name> {
    fulmen_parser::parse_name(text)
}

pub fn view_name(text: &str) -> Result<String> {
    let [name] = <[String; 1]>::try_from(table_name(text)?)
        .map_err(|_| QUALIFIED_VIEW.error(format!("A temporary view's name has one part, unlike {text}.")))?;
    Ok(name)
}
