//! Which collation wins where strings meet.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::collation::INDETERMINATE;
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::{Expr, ExprKind};
use itertools::Itertools;

use crate::call::Call;
use crate::coercion::contains;

const EXPLICIT_MISMATCH: Condition = Condition::new("COLLATION_MISMATCH.EXPLICIT", "42P21", Analysis);

/// The kernel that changes nothing, and marks a collation as explicit.
pub(super) const COLLATE: &str = "collate";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// Of a literal, or a string made from another type.
    Default,
    /// Of a column.
    Implicit,
    Explicit,
}

fn has_strings(value: &Expr) -> bool {
    contains(&value.data_type, &T::is_string)
}

#[recursive::recursive]
pub(super) fn strength(value: &Expr) -> Strength {
    match &value.kind {
        _ if !has_strings(value) => Strength::Default,
        ExprKind::Call { function, .. } if &*function.name == COLLATE => Strength::Explicit,
        ExprKind::Column(..) => Strength::Implicit,
        ExprKind::Cast { input, .. } if has_strings(input) => Strength::Implicit,
        _ => value.children().into_iter().map(strength).max().unwrap_or(Strength::Default),
    }
}

/// The collations of the strongest among some values.
pub(super) struct Winners {
    pub strength: Strength,
    types: Vec<T>,
}

impl Winners {
    pub fn among<'a>(values: impl Iterator<Item = &'a Expr>) -> Self {
        let strongest = values.filter(|value| has_strings(value)).map(|value| (strength(value), &value.data_type));
        let strongest = strongest.max_set_by_key(|(strength, _)| *strength);
        let strength = strongest.first().map_or(Strength::Default, |(strength, _)| *strength);
        Self { strength, types: strongest.into_iter().map(|(_, data_type)| data_type).unique().cloned().collect() }
    }

    /// The type, with the winning collation for each of its strings.
    pub fn applied_to(&self, data_type: &T) -> Result<T> {
        let Some((first, others)) = self.types.split_first() else { return Ok(data_type.clone()) };
        let settle = |own: &T, other: &T| match self.strength {
            _ if own == other => Ok(own.clone()),
            Strength::Explicit => {
                Err(EXPLICIT_MISMATCH.error(format!("COLLATE asks for both \"{own}\" and \"{other}\".")))
            }
            Strength::Default if *own == T::String || *other == T::String => {
                Ok(if *own == T::String { other } else { own }.clone())
            }
            _ => Ok(T::Collated(INDETERMINATE.into())),
        };
        let start = meet(data_type, first, &|_, winner| Ok(winner.clone()))?;
        others.iter().try_fold(start, |own, other| meet(&own, other, &settle))
    }
}

/// `own`, with each string settled against the one in its place in `other`. An element or a key stands in the place of
/// its array or map.
#[recursive::recursive]
fn meet(own: &T, other: &T, settle: &dyn Fn(&T, &T) -> Result<T>) -> Result<T> {
    Ok(match (own, other) {
        (T::Array { element, contains_null }, T::Array { element: other, .. }) => {
            T::Array { element: meet(element, other, settle)?.into(), contains_null: *contains_null }
        }
        (T::Array { element, contains_null }, _) => {
            T::Array { element: meet(element, other, settle)?.into(), contains_null: *contains_null }
        }
        (T::Map { key, value, value_contains_null }, _) => {
            let (key, value) = match other {
                T::Map { key: a, value: b, .. } => (meet(key, a, settle)?, meet(value, b, settle)?.into()),
                _ => (meet(key, other, settle)?, value.clone()),
            };
            T::Map { key: key.into(), value, value_contains_null: *value_contains_null }
        }
        (_, T::Array { element: part, .. } | T::Map { key: part, .. }) => meet(own, part, settle)?,
        (T::Struct(fields), T::Struct(others)) if fields.len() == others.len() => {
            let field = |(field, other): (&Field, &Field)| {
                Ok(Field { data_type: meet(&field.data_type, &other.data_type, settle)?, ..field.clone() })
            };
            T::Struct(fields.iter().zip(&**others).map(field).collect::<Result<_>>()?)
        }
        _ if own.is_string() && other.is_string() => settle(own, other)?,
        _ => own.clone(),
    })
}

impl Call<'_> {
    /// Gives the strings in the arguments at these positions one collation.
    pub fn share_collation(&mut self, positions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        if !positions.clone().any(|index| self.data_type(index).has_collations()) {
            return Ok(());
        }
        let winners = Winners::among(positions.clone().map(|index| &self.args[index]));
        for index in positions {
            self.convert(index, &winners.applied_to(self.data_type(index))?);
        }
        Ok(())
    }
}
