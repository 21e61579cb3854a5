//! The current time, zone and database, which are constants of one statement.
//!
//! A view keeps its plan for later statements. There, each such constant stands inside a call that says how to get it
//! again.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::calendar::truncate_time;
use fulmen_plan::kernels::errors::datetime_overflow;
use fulmen_plan::{Expr, ExprKind, Value};

use crate::Typer;
use crate::call::Behaviour::Total;
use crate::call::{Call, string};
use crate::registry::Registry;
use crate::scalars::datetime::special_value;

const MARK: &str = "of_occasion";

#[derive(Clone, Debug)]
pub struct Occasion {
    pub now_micros: i64,
    pub database: Arc<str>,
    /// Whether later statements will use the plan, through [`Typer::renew`].
    pub keeps_plan: bool,
}

impl Default for Occasion {
    fn default() -> Self {
        let now_micros = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64);
        Self { now_micros, database: "default".into(), keeps_plan: false }
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.rule("current_timezone", 0..=0, |call| call.typer.current("zone", &T::String));
    registry.rule("current_schema current_database", 0..=0, |call| call.typer.current("database", &T::String));
    registry.rule("current_path", 0..=0, |call| call.typer.current("path", &T::String));
    registry.kernel(MARK, |call| Ok(call.columns()?.swap_remove(0)));
}

/// Whether [`Typer::renew`] would change the expression.
pub fn reads_occasion(expr: &Expr) -> bool {
    expr.any(&|part| {
        matches!(&part.kind, ExprKind::Call { function, .. }
            if &*function.name == MARK || function.lambdas.iter().any(|lambda| reads_occasion(&lambda.body)))
    })
}

impl Typer {
    pub fn on(self, occasion: Occasion) -> Self {
        Self { occasion, ..self }
    }

    /// The `zone`, `database` or `path`, or the time that a word such as `now` or `today` stands for.
    pub(crate) fn current(&self, what: &str, data_type: &T) -> Result<Expr> {
        let Occasion { now_micros, database, keeps_plan } = &self.occasion;
        let value = match (what, data_type) {
            ("zone", _) => string(&self.time_zone),
            ("database", _) => string(database),
            ("path", _) => string(&format!("system.builtin,system.session,spark_catalog.{database}")),
            (_, &T::Time(precision)) => {
                let nanos = Zone::named(&self.time_zone)?.split(*now_micros).1 * 1000;
                Expr::literal(Value::Integer(truncate_time(nanos, precision)), data_type.clone())
            }
            _ => {
                Zone::named(&self.time_zone)?;
                special_value(self, what, data_type).ok_or_else(datetime_overflow)?
            }
        };
        if !keeps_plan {
            return Ok(value);
        }
        Ok(Call::new(self, MARK, vec![value, string(what), string(&self.time_zone)]).finish(
            MARK,
            data_type.clone(),
            Total,
        ))
    }

    /// Gives an expression of a kept plan this statement's constants. Dates and times stay in the zone that they had.
    #[recursive::recursive]
    pub fn renew(&self, expr: &mut Expr) -> Result<()> {
        expr.rewrite(&mut |part| {
            let ExprKind::Call { function, args } = &mut part.kind else { return Ok(()) };
            if &*function.name != MARK {
                return function.lambdas.iter_mut().try_for_each(|lambda| self.renew(&mut lambda.body));
            }
            let text = |index: usize| match args.get(index).and_then(Expr::as_literal) {
                Some(Value::String(text)) => Ok(text.clone()),
                _ => Err(Error::internal("A statement's constant has lost its description")),
            };
            let time_zone = if part.data_type.is_string() { self.time_zone.clone() } else { text(2)? };
            part.kind = Self { time_zone, ..self.clone() }.current(&text(1)?, &part.data_type)?.kind;
            Ok(())
        })
    }
}
