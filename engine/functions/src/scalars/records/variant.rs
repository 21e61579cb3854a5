//! Functions on variants.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::kernels::variant::{self, Builder, DUPLICATE_KEY, Item, Variant, Variants, generate};
use fulmen_plan::kernels::{Batch, broadcast};
use fulmen_plan::scalar::{list_array, struct_array};
use fulmen_plan::{EvalMode, Expr};
use fulmen_records::json;
use fulmen_records::variant::{Edit, MISMATCH, Path, Schema};
use itertools::Itertools;

use super::arguments::{TEXT, VARIANT, options, schema};
use crate::aggregates::fold::{Fold, Rows};
use crate::call::Behaviour::{Failing, HandlesNulls, Partial, Total};
use crate::call::{Call, nullable};
use crate::coercion::{ANY, BOOLEAN, Param};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};

const INVALID_GET_PATH: Condition = Condition::new("INVALID_VARIANT_GET_PATH", "22023", Runtime);
const INVALID_EDIT_PATH: Condition = Condition::new("INVALID_VARIANT_PATH", "22023", Runtime);

pub fn register(registry: &mut Registry) {
    registry.rule("parse_json try_parse_json", 1..=1, |call| {
        let mut call = call.expecting(&[TEXT])?;
        call.args.push(Expr::boolean(options(&call, MANY)?.flag("session.allowDuplicateKeys", false)?));
        Ok(call.finish("parse_json", T::Variant, Failing))
    });
    registry.kernel("parse_json", |call| {
        let (texts, allows_duplicates) = (call.reader::<&str>(0)?, call.reader::<bool>(1)?.get(0) == Some(true));
        generate(call.rows, |row, builder| {
            match texts.get(row).map(|text| json::to_variant(text, builder, allows_duplicates)) {
                Some(Err(error)) if call.mode != EvalMode::Try => Err(error),
                outcome => Ok(matches!(outcome, Some(Ok(())))),
            }
        })
    });

    registry.rule("to_variant_object", 1..=1, |call| {
        require_cast(
            call.data_type(0).is_nested() && variant::can_cast_from(call.data_type(0), true),
            call.data_type(0),
            &T::Variant,
        )?;
        Ok(call.finish("to_variant_object", T::Variant, Failing))
    });
    registry.kernel("to_variant_object", |call| {
        variant::cast(&broadcast(call.arg(0)?, call.rows)?, &call.types[0], &T::Variant, call.mode, call.zone)
    });

    registry.rule("variant_get try_variant_get", 2..=3, |mut call| {
        let to = if call.args.len() > 2 { schema(&call, 2)? } else { T::Variant };
        require_cast(variant::can_cast_to(&to), &T::Variant, &to)?;
        call.args.truncate(2);
        Ok(nullable(call.expecting(&[VARIANT, TEXT])?.finish("variant_get", to, Failing)))
    });
    registry.kernel("variant_get", |call| {
        let (variants, texts, mut paths) = (Variants::new(call.arg(0)?), call.reader::<&str>(1)?, call.prepared(1));
        let find = |row| {
            let Some((variant, text)) = variants.get(row).zip(texts.get(row)) else { return Ok(None) };
            paths.get(text, || Path::parse(text).ok_or_else(|| invalid_path(INVALID_GET_PATH, text)))?.find(variant)
        };
        variant::cast_values(&(0..call.rows).map(find).collect::<Result<Vec<_>>>()?, call.result, call.mode, call.zone)
    });

    let never_null = HandlesNulls { nullable: false, fallible: false };
    registry.function("is_variant_null", (&[VARIANT], T::Boolean), never_null, |call| {
        let variants = Variants::new(call.arg(0)?);
        call.generate(|row| Ok(Some(matches!(variants.get(row).map(Variant::item).transpose()?, Some(Item::Null)))))
    });
    registry.function("is_valid_variant", (&[VARIANT], T::Boolean), Total, |call| {
        let (variants, mut copy) = (Variants::new(call.arg(0)?), Builder::default());
        call.generate(|row| {
            copy.clear();
            let has_version = |variant: Variant| variant.metadata.first().is_some_and(|header| header & 15 == 1);
            Ok(variants.get(row).map(|it| has_version(it) && it.item().and_then(|item| copy.push(item)).is_ok()))
        })
    });
    registry.function("schema_of_variant", (&[VARIANT], T::String), Total, |call| {
        let (variants, mut schema) = (Variants::new(call.arg(0)?), Schema::default());
        call.generate(|row| {
            variants
                .get(row)
                .map(|variant| schema.add(variant).map(|()| std::mem::take(&mut schema).to_string()))
                .transpose()
        })
    });

    registry.aggregate("schema_of_variant_agg", 1..=1, |call, calls| {
        Ok(calls.never_null("schema_of_variant_agg", call.expecting(&[VARIANT])?.args, [], T::String))
    });
    registry.accumulator("schema_of_variant_agg", |setup| setup.fold(MergedSchema));

    // The rows of the generator `variant_explode`.
    let entry =
        [Field::new("pos", T::Int, false), Field::new("key", T::String, true), Field::new("value", T::Variant, false)];
    let entry_list = T::Array { element: T::Struct(entry.into()).into(), contains_null: false };
    registry.function("variant_entries", (&[VARIANT], entry_list), never_null, entries);

    register_edits(registry);
}

struct MergedSchema;

impl Fold for MergedSchema {
    type State = Schema;

    fn update(&self, rows: Rows<Schema>) -> Result<()> {
        let variants = Variants::new(rows.batch.arg(0)?);
        let mut present = rows.groups.iter().enumerate().filter_map(|(row, &group)| Some((group, variants.get(row)?)));
        present.try_for_each(|(group, variant)| rows.states[group].add(variant))
    }

    fn merge(&self, schema: &mut Schema, later: Schema) -> Result<()> {
        schema.merge(later);
        Ok(())
    }

    fn finish(&self, schemas: &[Schema], output: Batch) -> Result<ArrayRef> {
        output.generate(|row| Ok(Some(schemas[row].to_string())))
    }
}

fn require_cast(is_allowed: bool, from: &T, to: &T) -> Result<()> {
    let message = || format!("{} cannot be cast to {}.", quoted([from]), quoted([to]));
    if is_allowed { Ok(()) } else { Err(mismatch("CAST_WITHOUT_SUGGESTION", message())) }
}

fn invalid_path(condition: Condition, text: &str) -> Error {
    condition.error(format!(
        "'{text}' is not a valid path here. A path is `$` and steps such as `.name`, `['name']` or `[0]`."
    ))
}

fn entries(call: &Invocation) -> Result<ArrayRef> {
    let (variants, mut lengths, mut entries) = (Variants::new(call.arg(0)?), Vec::new(), Vec::new());
    for row in 0..call.rows {
        let before = entries.len();
        if let Some(item @ (Item::Array(members) | Item::Object(members))) =
            variants.get(row).map(Variant::item).transpose()?
        {
            for index in 0..members.count {
                let key = matches!(item, Item::Object(_)).then(|| members.key(index)).transpose()?;
                entries.push((index as i32, key, members.value(index)?));
            }
        }
        lengths.push(entries.len() - before);
    }
    let T::Array { element, .. } = call.result else { return Err(Error::internal("Entries must be an array")) };
    let column = |result| Batch { args: &[], rows: entries.len(), result };
    let columns = vec![
        column(&T::Int).generate(|row| Ok(Some(entries[row].0)))?,
        column(&T::String).generate(|row| Ok(entries[row].1))?,
        variant::cast_values(
            &entries.iter().map(|entry| Some(entry.2)).collect_vec(),
            &T::Variant,
            call.mode,
            call.zone,
        )?,
    ];
    list_array(
        call.result,
        OffsetBuffer::from_lengths(lengths),
        struct_array(element, columns, None, entries.len())?,
        None,
    )
}

fn register_edits(registry: &mut Registry) {
    let yes = || Some(Expr::boolean(true));
    registry.rule("variant_insert try_variant_insert", 3..=3, |call| edit_rule(call, "variant_insert"));
    registry.kernel("variant_insert", |call| edit(call, |value, _| Edit::Insert(value)));
    registry
        .rule("variant_array_append try_variant_array_append", 3..=3, |call| edit_rule(call, "variant_array_append"));
    registry.kernel("variant_array_append", |call| edit(call, |value, _| Edit::Append(value)));
    registry.rule("variant_set try_variant_set", 3..=4, |call| edit_rule(call, "variant_set"));
    registry.kernel("variant_set", |call| edit(call, Edit::Set));
    registry.parameters(
        "variant_set try_variant_set",
        &[("v", None), ("path", None), ("val", None), ("create_if_missing", yes())],
    );

    registry.rule("variant_delete", 2..=MANY, |call| {
        let call = call.expecting(&[VARIANT, TEXT])?;
        let delete = |variant, path| {
            call.with([variant, path]).finish(
                "variant_delete",
                T::Variant,
                HandlesNulls { nullable: true, fallible: true },
            )
        };
        call.args.iter().cloned().reduce(delete).ok_or_else(|| Error::internal("`variant_delete` has no arguments"))
    });
    registry.kernel("variant_delete", |call| {
        let (variants, texts, mut paths) = (Variants::new(call.arg(0)?), call.reader::<&str>(1)?, call.prepared(1));
        generate(call.rows, |row, builder| {
            match (variants.get(row), texts.get(row)) {
                (None, _) => return Ok(false),
                (Some(variant), None) => builder.push(variant.item()?)?,
                (Some(variant), Some(text)) => {
                    Edit::Delete.apply(variant.item()?, paths.get(text, || edit_path(text, call))?, builder)?;
                }
            }
            Ok(true)
        })
    });

    let params = [VARIANT, Param::Optional(Expr::boolean(true))];
    registry.parameters("variant_strip_nulls", &[("v", None), ("include_arrays", yes())]);
    registry.function("variant_strip_nulls", (&params, T::Variant), Partial, |call| {
        let (variants, flags) = (Variants::new(call.arg(0)?), call.reader::<bool>(1)?);
        generate(call.rows, |row, builder| {
            let Some((variant, strips_arrays)) = variants.get(row).zip(flags.get(row)) else { return Ok(false) };
            let keep = |member: &Item, is_field: bool| !(matches!(member, Item::Null) && (is_field || strips_arrays));
            builder.push_filtered(variant.item()?, &keep).map(|()| true)
        })
    });
}

fn edit_rule(call: Call, kernel: &str) -> Result<Expr> {
    let mut call = call.expecting(&[VARIANT, TEXT, ANY, BOOLEAN])?;
    require_cast(variant::can_cast_from(call.data_type(2), false), call.data_type(2), &T::Variant)?;
    call.convert(2, &T::Variant);
    if call.args.len() < 4 {
        call.args.push(Expr::boolean(true));
    }
    Ok(nullable(call.finish(kernel, T::Variant, Failing)))
}

/// Only an append can aim at the whole variant.
fn edit_path(text: &str, call: &Invocation) -> Result<Path> {
    let path = Path::parse(text).filter(|path| !path.is_root() || call.name == "variant_array_append");
    path.ok_or_else(|| invalid_path(INVALID_EDIT_PATH, text))
}

fn edit<'a>(call: &'a Invocation, make: fn(Item<'a>, bool) -> Edit<'a>) -> Result<ArrayRef> {
    let (variants, values) = (Variants::new(call.arg(0)?), Variants::new(call.arg(2)?));
    let (texts, flags, mut paths) = (call.reader::<&str>(1)?, call.reader::<bool>(3)?, call.prepared(1));
    generate(call.rows, |row, builder| {
        let (Some(variant), Some(text), Some(value), Some(flag)) =
            (variants.get(row), texts.get(row), values.get(row), flags.get(row))
        else {
            return Ok(false);
        };
        match make(value.item()?, flag).apply(variant.item()?, paths.get(text, || edit_path(text, call))?, builder) {
            Err(error) if call.mode == EvalMode::Try && [MISMATCH, DUPLICATE_KEY].contains(error.condition()) => {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    })
}
