//! Evaluates arguments once for an expression that reads them several times.

use std::fmt;

use arrow::array::ArrayRef;
use fulmen_common::Result;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::broadcast;
use fulmen_plan::{EvalMode, Expr, ExprKind, Function, Lambda, ScalarKernel};

use crate::library;

pub const NAME: &str = "with_arguments";

/// The value of the lambda for these arguments.
pub fn with_arguments(lambda: Lambda, args: Vec<Expr>) -> Expr {
    let (data_type, nullable) = (lambda.body.data_type.clone(), lambda.body.nullable);
    let function = Function {
        name: NAME.into(),
        mode: EvalMode::Ansi,
        time_zone: None,
        deterministic: lambda.body.is_deterministic(),
        propagates_null: false,
        fallible: lambda.body.is_fallible(),
        lambdas: vec![lambda],
    };
    Expr::new(ExprKind::Call { function, args }, data_type, nullable)
}

pub struct Application(Evaluator);

impl Application {
    pub fn new(lambda: &Lambda) -> Result<Self> {
        let parameters: Vec<_> = lambda.parameters.iter().map(|parameter| parameter.id).collect();
        Evaluator::new(&lambda.body, &parameters, library()).map(Self)
    }
}

impl fmt::Debug for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

impl ScalarKernel for Application {
    fn invoke(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.0.evaluate(&args.iter().map(|arg| broadcast(arg, rows)).collect::<Result<Vec<_>>>()?, rows)
    }
}
