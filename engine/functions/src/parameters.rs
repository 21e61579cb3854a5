//! Named arguments, as in `mask(str => 'a')`.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Result};
use fulmen_plan::Expr;
use itertools::Itertools;

use crate::errors::WRONG_NUM_ARGS;
use crate::registry;

const NOT_SUPPORTED: Condition = Condition::new("NAMED_PARAMETERS_NOT_SUPPORTED", "4274K", Analysis);
const POSITIONAL_AFTER_NAMED: Condition = Condition::new("UNEXPECTED_POSITIONAL_ARGUMENT", "4274K", Analysis);
const UNRECOGNIZED: Condition = Condition::new("UNRECOGNIZED_PARAMETER_NAME", "4274K", Analysis);
const MISSING: Condition = Condition::new("REQUIRED_PARAMETER_NOT_FOUND", "4274K", Analysis);
const NAMED_TWICE: Condition =
    Condition::new("DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE", "4274K", Analysis);
const POSITIONAL_AND_NAMED: Condition =
    Condition::new("DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.BOTH_POSITIONAL_AND_NAMED", "4274K", Analysis);

/// A name and a default.
pub type Parameter = (&'static str, Option<Expr>);

/// Puts the arguments of a built-in function in the order of its parameters. If it has named parameters, those left
/// out become `default` of their defaults; otherwise no argument may have a name.
pub fn arrange_arguments<A>(
    function: &str,
    args: Vec<(Option<&str>, A)>,
    default: impl Fn(&Expr) -> A,
) -> Result<Vec<A>> {
    let Some(parameters) = registry::parameters_of(function) else {
        if args.iter().any(|(name, _)| name.is_some()) {
            return Err(NOT_SUPPORTED.error(format!("`{function}` takes its arguments by position only.")));
        }
        return Ok(args.into_iter().map(|(_, arg)| arg).collect());
    };
    let names: Vec<_> = parameters.iter().map(|(name, _)| *name).collect();
    assign_arguments(function, &names, args, |index| parameters[index].1.as_ref().map(&default))
}

/// Gives each of any routine's parameters its argument, or else what `default` has for its position.
pub fn assign_arguments<A>(
    routine: &str,
    parameters: &[&str],
    args: Vec<(Option<&str>, A)>,
    default: impl Fn(usize) -> Option<A>,
) -> Result<Vec<A>> {
    let (given, positional) = (args.len(), args.iter().take_while(|(name, _)| name.is_none()).count());
    if args[positional..].iter().any(|(name, _)| name.is_none()) {
        return Err(POSITIONAL_AFTER_NAMED
            .error(format!("In the call of `{routine}`, an argument without a name follows a named one.")));
    }
    let mut assigned: Vec<_> = (0..parameters.len().max(positional)).map(|_| None).collect();
    for (position, (name, arg)) in args.into_iter().enumerate() {
        let Some(name) = name else {
            assigned[position] = Some(arg);
            continue;
        };
        let index = parameters.iter().position(|parameter| parameter.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = parameters.iter().map(|parameter| format!("`{parameter}`")).join(", ");
            UNRECOGNIZED.error(format!("`{routine}` has no parameter `{name}`. Its parameters are {known}."))
        })?;
        if assigned[index].replace(arg).is_some() {
            let condition = if index < positional { POSITIONAL_AND_NAMED } else { NAMED_TWICE };
            return Err(condition.error(format!("The parameter `{name}` of `{routine}` is given twice.")));
        }
    }
    if given > parameters.len() {
        return Err(
            WRONG_NUM_ARGS.error(format!("`{routine}` takes {} arguments at most, but got {given}.", parameters.len()))
        );
    }
    let complete = |(index, arg): (usize, Option<A>)| {
        let missing = || MISSING.error(format!("`{routine}` needs an argument for `{}`.", parameters[index]));
        arg.or_else(|| default(index)).ok_or_else(missing)
    };
    assigned.into_iter().enumerate().map(complete).collect()
}
