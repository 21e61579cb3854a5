//! The table of functions. Each family of functions adds its typing rules and kernels to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion::logical_expr::AggregateUDF;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{Expr, FrameKernel, Function, FunctionLibrary, ScalarKernel};
use itertools::Itertools;

use crate::aggregates::accumulator::{Recipe, Setup};
use crate::aggregates::{self, AggregateRule};
use crate::call::{Behaviour, Call};
use crate::coercion::Param;
use crate::errors::{UNRESOLVED_ROUTINE, WRONG_NUM_ARGS};
use crate::kernel::{BoundKernel, Invocation, Kernel};
use crate::parameters::Parameter;
use crate::windows::{self, WindowRule};
use crate::{Typer, scalars, shared_arguments};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Scalar,
    /// Usable over a window too.
    Aggregate,
    Window,
}

/// How many arguments a function takes.
pub type Arity = RangeInclusive<usize>;
pub const MANY: usize = usize::MAX;

pub type Accumulator = fn(&Setup) -> Result<Recipe>;

pub enum Rule {
    Scalar(Box<dyn Fn(Call) -> Result<Expr> + Send + Sync>),
    Aggregate(AggregateRule),
    Window(WindowRule),
}

/// `names` are separated by spaces, and the first is the one that plans hold.
#[derive(Default)]
pub struct Registry {
    rules: BTreeMap<&'static str, Arc<(Arity, Rule)>>,
    kernels: BTreeMap<&'static str, Box<Kernel>>,
    accumulators: BTreeMap<&'static str, Accumulator>,
    parameters: BTreeMap<&'static str, Vec<Parameter>>,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    crate::stored::register(&mut registry);
    scalars::register(&mut registry);
    aggregates::register(&mut registry);
    windows::register(&mut registry);
    crate::sketches::register(&mut registry);
    crate::collation::register(&mut registry);
    registry
});

impl Registry {
    /// A scalar function with one signature.
    pub fn function(
        &mut self,
        names: &'static str,
        (params, result): (&[Param], DataType),
        behaviour: Behaviour,
        kernel: impl Fn(&Invocation) -> Result<ArrayRef> + Send + Sync + 'static,
    ) {
        let (name, params) = (names.split(' ').next().unwrap_or(names), params.to_vec());
        let required = params.iter().filter(|param| !matches!(param, Param::Optional(..))).count();
        self.rule(names, required..=params.len(), move |call| {
            Ok(call.expecting(&params)?.finish(name, result.clone(), behaviour))
        });
        self.kernel(name, kernel);
    }

    /// A scalar function's typing rule, which gives any expression: a call of a kernel, or something simpler.
    pub fn rule(
        &mut self,
        names: &'static str,
        arity: Arity,
        rule: impl Fn(Call) -> Result<Expr> + Send + Sync + 'static,
    ) {
        self.add(names, arity, Rule::Scalar(Box::new(rule)));
    }

    pub fn add(&mut self, names: &'static str, arity: Arity, rule: Rule) {
        let entry = Arc::new((arity, rule));
        self.rules.extend(names.split(' ').map(|name| (name, entry.clone())));
    }

    pub fn kernel(
        &mut self,
        name: &'static str,
        kernel: impl Fn(&Invocation) -> Result<ArrayRef> + Send + Sync + 'static,
    ) {
        self.kernels.insert(name, Box::new(kernel));
    }

    /// Lets functions take named arguments. A parameter with a default may be left out.
    pub fn parameters(&mut self, names: &'static str, parameters: &[Parameter]) {
        self.parameters.extend(names.split(' ').map(|name| (name, parameters.to_vec())));
    }

    pub fn accumulator(&mut self, names: &'static str, accumulator: Accumulator) {
        self.accumulators.extend(names.split(' ').map(|name| (name, accumulator)));
    }
}

/// Finds a function and checks the number of its arguments.
pub fn lookup<'a>(typer: &'a Typer, name: &str, args: Vec<Expr>) -> Result<(&'static Rule, Call<'a>)> {
    let Some((name, entry)) = REGISTRY.rules.get_key_value(name.to_lowercase().as_str()) else {
        let similar = suggestions(name).iter().map(|name| format!("`{name}`")).join(", ");
        let hint = if similar.is_empty() { similar } else { format!(" Did you mean one of these? [{similar}].") };
        return Err(UNRESOLVED_ROUTINE.error(format!("Fulmen has no function named `{name}`.{hint}")));
    };
    let (arity, rule) = &**entry;
    if !arity.contains(&args.len()) {
        let expected = match (*arity.start(), *arity.end()) {
            (least, MANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return Err(WRONG_NUM_ARGS.error(format!("`{name}` takes {expected} arguments, but got {}.", args.len())));
    }
    Ok((rule, scalars::nano_timestamps::admit(Call::new(typer, name, args))?))
}

pub fn parameters_of(name: &str) -> Option<&'static [Parameter]> {
    REGISTRY.parameters.get(name.to_lowercase().as_str()).map(Vec::as_slice)
}

pub fn type_scalar(typer: &Typer, name: &str, args: Vec<Expr>) -> Result<Expr> {
    match lookup(typer, name, args)? {
        (Rule::Scalar(rule), call) if call.types().any(DataType::has_collations) => {
            crate::collation::type_call(call, rule)
        }
        (Rule::Scalar(rule), call) => rule(call),
        _ => Err(Error::internal(format_args!("`{name}` is not a scalar function"))),
    }
}

pub fn kind_of(name: &str) -> Option<FunctionKind> {
    REGISTRY.rules.get(name.to_lowercase().as_str()).map(|entry| match entry.1 {
        Rule::Scalar(_) => FunctionKind::Scalar,
        Rule::Aggregate(_) => FunctionKind::Aggregate,
        Rule::Window(_) => FunctionKind::Window,
    })
}

/// The names of all functions and operators, sorted.
pub fn names() -> Vec<&'static str> {
    REGISTRY.rules.keys().copied().collect()
}

/// Up to three functions with similar names, the closest first.
pub fn suggestions(name: &str) -> Vec<&'static str> {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let distances = REGISTRY.rules.keys().map(|&known| (strsim::damerau_levenshtein(&name, known), known));
    distances.filter(|(distance, _)| *distance <= 1 + name.len() / 4).sorted().take(3).map(|(_, known)| known).collect()
}

pub fn library() -> &'static dyn FunctionLibrary {
    &Library
}

#[derive(Debug)]
struct Library;

impl FunctionLibrary for Library {
    fn scalar(&self, function: &Function, args: &[Expr], result: &DataType) -> Result<Arc<dyn ScalarKernel>> {
        if let Some(kernel) = scalars::partitioned::stateful_kernel(&function.name, args, result) {
            return Ok(kernel);
        }
        if let (shared_arguments::NAME, [lambda]) = (&*function.name, &*function.lambdas) {
            return Ok(Arc::new(shared_arguments::Application::new(lambda)?));
        }
        let kernel = REGISTRY.kernels.get(&*function.name).ok_or_else(|| missing(function))?;
        Ok(Arc::new(BoundKernel::new(&**kernel, function, args, result)?))
    }

    fn aggregate(&self, function: &Function, args: &[Expr], result: &DataType) -> Result<Arc<AggregateUDF>> {
        let setup = Setup::new(function, args, result);
        recipe(&setup, function).and_then(|recipe| setup.into_udf(recipe))
    }

    fn sliding(&self, function: &Function, args: &[Expr], result: &DataType) -> Result<Option<Box<dyn FrameKernel>>> {
        let setup = Setup::new(function, args, result);
        recipe(&setup, function).map(|recipe| setup.into_frame_kernel(recipe))
    }
}

fn recipe(setup: &Setup, function: &Function) -> Result<Recipe> {
    REGISTRY.accumulators.get(setup.name).ok_or_else(|| missing(function))?(setup)
}

fn missing(function: &Function) -> Error {
    Error::unsupported(&function.name)
}
