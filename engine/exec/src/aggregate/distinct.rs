//! Distinct calls as two plain aggregations, which run in parallel and spill.
//!
//! Each input row is copied once for each set of distinct arguments, and once for all other calls, with a tag that
//! says which copy it is. The first aggregation groups by the keys, the tag and the distinct arguments, which removes
//! duplicates and finishes the other calls. The second groups by the keys, and each call takes the rows with its tag.

use fulmen_common::{DataType, Result};
use fulmen_plan::{AggregateCall, AggregateFunction, Column, ColumnSet, CompareOp, Expr};

use super::{hash_aggregate, when};
use crate::keys::KeyForm;
use crate::operator::concatenate;
use crate::relation::{Relation, scratch_column};
use crate::sources::values;

pub(super) fn depends_on_duplicates(call: &AggregateCall) -> bool {
    call.distinct
        && !matches!(call.function, AggregateFunction::Min | AggregateFunction::Max | AggregateFunction::First { .. })
}

/// The calls with the same distinct arguments and filter.
struct ArgumentSet<'a> {
    call: &'a AggregateCall,
    columns: Vec<Column>,
}

const PLAIN_TAG: i64 = -1;

pub(super) fn aggregate(input: Relation, keys: &[Column], calls: &[AggregateCall]) -> Result<Relation> {
    let tag = scratch_column(DataType::Long);
    let has_tag = |value: i64| Expr::compare(CompareOp::Eq, tag.expr(), Expr::long(value));
    let (mut sets, mut first_calls, mut second_calls) = (Vec::<ArgumentSet>::new(), Vec::new(), Vec::new());
    for call in calls {
        if depends_on_duplicates(call) {
            let known = sets.iter().position(|set| set.call.args == call.args && set.call.filter == call.filter);
            let index = known.unwrap_or_else(|| {
                sets.push(ArgumentSet {
                    call,
                    columns: call.args.iter().map(|arg| scratch_column(arg.data_type.clone())).collect(),
                });
                sets.len() - 1
            });
            // A function may need to see that an argument is a literal.
            let arg =
                |(arg, column): (&Expr, &Column)| if arg.as_literal().is_some() { arg.clone() } else { column.expr() };
            let args = call.args.iter().zip(&sets[index].columns).map(arg).collect();
            second_calls.push(AggregateCall { args, filter: Some(has_tag(index as i64)), ..call.clone() });
        } else {
            let finished = scratch_column(call.column.data_type.clone());
            let function = AggregateFunction::First { ignore_nulls: false };
            let second = AggregateCall::new(call.column.clone(), function, vec![finished.expr()]);
            second_calls.push(AggregateCall { filter: Some(has_tag(PLAIN_TAG)), ..second });
            let filter = Some(Expr::and([has_tag(PLAIN_TAG)].into_iter().chain(call.filter.clone())));
            first_calls.push(AggregateCall { column: finished, filter, ..call.clone() });
        }
    }

    let expanded = expand(input, keys, &tag, &sets, &first_calls)?;
    let arguments: Vec<_> = sets.iter().flat_map(|set| set.columns.iter().map(Column::expr)).collect();
    let (expanded, normalized) =
        expanded.with_keys(arguments.iter().map(|arg| (arg, KeyForm::grouping(&arg.data_type))))?;
    let no_rows = match keys.is_empty() && !first_calls.is_empty() {
        true => Some(expanded.then(values(&expanded.columns, &[])?, expanded.columns.clone())),
        false => None,
    };
    let mut unique = hash_aggregate(expanded, &[keys, &[tag], &normalized].concat(), &first_calls)?.watched();
    for (column, original) in unique.columns[keys.len() + 1..].iter_mut().zip(sets.iter().flat_map(|set| &set.columns))
    {
        *column = original.clone();
    }
    if let Some(no_rows) = no_rows {
        // Without keys or rows the first aggregation outputs nothing, yet a count must be 0. So a last row holds what
        // each plain call gives for no rows.
        let defaults = hash_aggregate(no_rows, &[], &first_calls)?;
        let nulls = arguments.iter().map(|arg| Expr::null(arg.data_type.clone()));
        let results = first_calls.iter().map(|call| call.column.expr());
        let row: Vec<_> = [Expr::long(PLAIN_TAG)].into_iter().chain(nulls).chain(results).collect();
        let defaults = defaults.project(&row, unique.columns.clone())?;
        unique.exec = concatenate(defaults.exec.schema(), vec![unique.exec, defaults.exec]);
    }
    hash_aggregate(unique, keys, &second_calls)
}

fn expand(
    input: Relation,
    keys: &[Column],
    tag: &Column,
    sets: &[ArgumentSet],
    plain: &[AggregateCall],
) -> Result<Relation> {
    let mut used = ColumnSet::new();
    plain.iter().flat_map(AggregateCall::expressions).for_each(|expr| expr.add_columns_to(&mut used));
    let passed: Vec<_> =
        input.columns.iter().filter(|column| used.contains(&column.id) || keys.contains(column)).cloned().collect();
    let arguments = sets.iter().flat_map(|set| &set.columns);
    let columns: Vec<_> = passed.iter().chain([tag]).chain(arguments.clone()).cloned().collect();

    let copy = |tag: Expr, own: Option<&ArgumentSet>| {
        let argument = |column: &Column| {
            let own = own.and_then(|set| Some((set.call, set.columns.iter().position(|other| other == column)?)));
            own.map_or_else(
                || Expr::null(column.data_type.clone()),
                |(call, index)| when(call.filter.as_ref(), &call.args[index]),
            )
        };
        passed.iter().map(Column::expr).chain([tag]).chain(arguments.clone().map(argument)).collect::<Vec<_>>()
    };
    let distinct_copies =
        sets.iter().zip(0..).map(|(set, index)| copy(when(set.call.filter.as_ref(), &Expr::long(index)), Some(set)));
    let plain_copy = (!plain.is_empty()).then(|| copy(Expr::long(PLAIN_TAG), None));
    input.expand(&distinct_copies.chain(plain_copy).collect::<Vec<_>>(), columns)
}
