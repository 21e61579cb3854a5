//! Seeds for the random functions that are given none.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use fulmen_ast::PlanId;
use fulmen_plan::Expr;

/// A DataFrame gets the same seeds whenever it is analyzed, so that all its actions see the same rows.
pub(crate) struct Seeds(Cell<u64>);

fn scramble(value: u64) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

impl Default for Seeds {
    fn default() -> Self {
        Self(Cell::new(RandomState::new().hash_one(0)))
    }
}

impl Seeds {
    pub fn next(&self) -> i64 {
        self.0.set(scramble(self.0.get()));
        self.0.get() as i64
    }

    /// Runs `analyze` with the seeds of a DataFrame, if the relation is one.
    pub fn within<T>(&self, frame: Option<PlanId>, analyze: impl FnOnce() -> T) -> T {
        let Some(frame) = frame else { return analyze() };
        let outer = self.0.replace(frame as u64);
        let result = analyze();
        self.0.set(outer);
        result
    }

    /// Adds a seed to the arguments of a random function that lacks one.
    pub fn complete(&self, function: &str, mut args: Vec<Expr>) -> Vec<Expr> {
        let unseeded = match function {
            "rand" | "random" | "randn" | "uuid" => 0,
            "randstr" | "shuffle" => 1,
            "uniform" => 2,
            _ => return args,
        };
        if args.len() == unseeded {
            args.push(Expr::long(self.next()));
        }
        args
    }
}
