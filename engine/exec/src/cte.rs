//! A subplan that is computed once and read many times.

use std::sync::{Arc, OnceLock};

use futures::{FutureExt, TryFutureExt};

use crate::operator::{operator, read};
use crate::relation::Relation;
use crate::sink::{Computation, fill, when_ready};
use crate::spill::{Scope, Spool};

/// An operator whose partitions can each be read any number of times.
pub(crate) fn materialize(definition: Relation) -> Relation {
    let computations: Vec<OnceLock<Computation<Spool>>> =
        (0..definition.partitions()).map(|_| OnceLock::new()).collect();
    // It holds its rows to the end of the query, so it takes half of what other operators may.
    let scope = Scope { peers: 2 * computations.len().max(1), ..definition.scope() };
    let (schema, count) = (definition.exec.schema(), computations.len());
    let exec = operator("Materialize", schema, count, vec![definition.exec], move |inputs, partition, task| {
        let computation = computations[partition].get_or_init(|| {
            let spool = Spool::new(&scope, "common table expression");
            fill(read(&inputs[0], partition, task), spool).map_ok(Arc::new).boxed().shared()
        });
        when_ready(computation.clone().map_ok(Spool::replay))
    });
    Relation { exec, ..definition }
}
