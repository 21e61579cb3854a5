//! What functions do with collated strings. Those that are not listed take them as plain strings, or pass them on.

use fulmen_common::ErrorKind::{Analysis, Runtime};
use fulmen_common::collation::{INDETERMINATE, Order};
use fulmen_common::{Collation, Condition, DataType as T, Error, Result};
use fulmen_plan::{Expr, ExprKind, Value};

use super::keys::indeterminate;
use super::map_strings;
use super::precedence::{COLLATE, Strength, Winners};
use crate::call::Behaviour::Total;
use crate::call::{Call, string};
use crate::coercion::ONLY_STRING;
use crate::registry::Registry;
use crate::{Typer, fold};

const INDETERMINATE_AT_RUN_TIME: Condition = Condition::new("INDETERMINATE_COLLATION", "42P22", Runtime);
const NAME_NOT_A_STRING: Condition = Condition::new("UNEXPECTED_INPUT_TYPE", "42K09", Analysis);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    /// The arguments take one collation, and the rule does the rest.
    Shares,
    /// The rule itself makes its values share a collation.
    Unifies,
    /// The result has the arguments' collation.
    Keeps,
    /// As `Keeps`, and the kernel is told the collation, which must be known.
    Applies,
    /// As `Applies`, but not for a collation that tells case apart and accents not.
    Searches,
    /// As `Applies`, but only for `UTF8_LCASE`.
    MatchesPattern,
}

/// Each with the names that it is for, separated by spaces.
const TREATMENTS: [(Treatment, &str); 6] = [
    (
        Treatment::Shares,
        "array_contains array_position array_remove array_append array_prepend array_insert array_union array_except \
         array_intersect arrays_overlap element_at try_element_at map_contains_key map_concat levenshtein",
    ),
    (Treatment::Unifies, "= == != <> <=> < <= > >= in when if coalesce greatest least array map"),
    (
        Treatment::Keeps,
        "concat || concat_ws elt lpad rpad overlay mask array_join str_to_map \
         substring substr left right repeat reverse hex conv sentences format_string printf make_valid_utf8 \
         validate_utf8 try_validate_utf8",
    ),
    (Treatment::Applies, "upper ucase lower lcase initcap find_in_set"),
    (
        Treatment::Searches,
        "contains startswith endswith instr locate position replace translate substring_index split_part trim ltrim \
         rtrim btrim",
    ),
    (
        Treatment::MatchesPattern,
        "like ilike rlike regexp regexp_like regexp_count regexp_instr regexp_substr regexp_extract regexp_extract_all \
         regexp_replace split",
    ),
];

/// The functions for which only the first argument's collation counts.
const BY_FIRST_ARGUMENT: &str = "substring substr left right repeat conv sentences format_string printf ilike rlike regexp \
    regexp_like regexp_count regexp_instr regexp_substr regexp_extract regexp_extract_all split";

fn goes_by_first_argument(name: &str) -> bool {
    BY_FIRST_ARGUMENT.split(' ').any(|listed| listed == name)
}

fn treatment(name: &str) -> Option<Treatment> {
    TREATMENTS.iter().find(|(_, names)| names.split(' ').any(|listed| listed == name)).map(|(treatment, _)| *treatment)
}

pub(super) fn register(registry: &mut Registry) {
    registry.rule("collation", 1..=1, |call| {
        Ok(string(&match call.expecting(&[ONLY_STRING])?.data_type(0) {
            T::Collated(name) if &**name == INDETERMINATE => name.to_string(),
            T::Collated(name) => format!("SYSTEM.BUILTIN.{name}"),
            _ => format!("SYSTEM.BUILTIN.{}", Collation::BINARY),
        }))
    });
    registry.rule(COLLATE, 2..=2, |mut call| {
        let Some(Value::String(name)) = fold(&call.args.remove(1))? else {
            return Err(NAME_NOT_A_STRING.error("The name of a collation must be a constant string."));
        };
        let result = Collation::parse(&name)?.data_type();
        Ok(call.expecting(&[ONLY_STRING])?.finish(COLLATE, result, Total))
    });
    registry.kernel(COLLATE, |call| call.arg(0).cloned());
}

/// Types a call of which some argument has collations.
pub(crate) fn type_call(mut call: Call, rule: &dyn Fn(Call) -> Result<Expr>) -> Result<Expr> {
    let (typer, name) = (call.typer, call.name);
    let Some(treatment) = treatment(name).filter(|&treatment| treatment != Treatment::Unifies) else {
        return rule(call);
    };
    let counted = if goes_by_first_argument(name) { 1 } else { call.args.len() };
    let winners = Winners::among(call.args[..counted].iter());
    call.share_collation(0..counted)?;
    if treatment == Treatment::Shares {
        return rule(call);
    }
    let winner = winners.applied_to(&T::String)?;
    let T::Collated(collation) = &winner else { return rule(call) };
    check(&call, treatment, collation)?;
    if name == "like" {
        return typer.call("ilike", call.args);
    }
    let mut result = rule(call)?;
    if let ExprKind::Call { args, .. } = &mut result.kind
        && treatment != Treatment::Keeps
    {
        let collate = |arg: Expr| if arg.data_type.is_string() { typer.coerce(arg, &winner) } else { arg };
        *args = std::mem::take(args).into_iter().map(collate).collect();
    }
    if result.data_type.has_collations() {
        return Ok(result);
    }
    let collated = map_strings(&result.data_type, &|_| winner.clone());
    Ok(match winners.strength {
        Strength::Explicit if collated != result.data_type => {
            Call::new(typer, COLLATE, vec![result]).finish(COLLATE, collated, Total)
        }
        _ => typer.coerce(result, &collated),
    })
}

fn check(call: &Call, treatment: Treatment, collation: &str) -> Result<()> {
    let splits_entries = call.name == "str_to_map";
    if treatment == Treatment::Keeps && !splits_entries {
        return Ok(());
    }
    if collation == INDETERMINATE {
        let error = indeterminate();
        let is_late = splits_entries || call.name == "split_part";
        return Err(if is_late { INDETERMINATE_AT_RUN_TIME.error(error.message()) } else { error });
    }
    let Collation { order, ignores_case, ignores_accents, trims } = Collation::parse(collation)?;
    let has_letters =
        |arg: &Expr| !matches!(fold(arg), Ok(Some(Value::String(text))) if !text.contains(char::is_alphabetic));
    match treatment {
        Treatment::Applies => Ok(()),
        Treatment::MatchesPattern if order != Order::Lowercase || trims => {
            Err(call.unexpected(0, "in UTF8_BINARY or UTF8_LCASE"))
        }
        _ if ignores_accents && !ignores_case => {
            Err(call.unexpected(0, "in a collation that ignores case if it ignores accents"))
        }
        _ if splits_entries && call.args[1..].iter().any(has_letters) => {
            Err(Error::unsupported("collated delimiters in `str_to_map`, unless they are constant symbols"))
        }
        _ => Ok(()),
    }
}

impl Typer {
    /// The collation that a call gives to the string literals among its arguments, unless that is the default.
    pub fn literal_collation(&self, name: &str, args: &[Expr]) -> Option<String> {
        if !args.iter().any(|arg| arg.data_type.has_collations())
            || treatment(name).is_none()
            || goes_by_first_argument(name)
            || name == "like"
        {
            return None;
        }
        match Winners::among(args.iter()).applied_to(&T::String).ok()? {
            T::Collated(collation) => Some(collation.to_string()),
            _ => None,
        }
    }
}
