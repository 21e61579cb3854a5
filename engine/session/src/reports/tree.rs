//! The text of `printSchema`.

use fulmen_common::{DataType, Field};

/// Shows nested types down to `levels`.
pub fn schema_tree(fields: Vec<Field>, levels: usize) -> String {
    let mut text = "root\n".to_owned();
    describe_parts(&DataType::Struct(fields.into()), " |", levels, &mut text);
    text
}

/// Appends the lines for what a nested type holds.
#[recursive::recursive]
fn describe_parts(data_type: &DataType, prefix: &str, levels: usize, text: &mut String) {
    let parts = match data_type {
        _ if levels == 0 => return,
        DataType::Struct(fields) => {
            fields.iter().map(|field| (&*field.name, &field.data_type, Some(("nullable", field.nullable)))).collect()
        }
        DataType::Array { element, contains_null } => {
            vec![("element", &**element, Some(("containsNull", *contains_null)))]
        }
        DataType::Map { key, value, value_contains_null } => {
            vec![("key", &**key, None), ("value", &**value, Some(("valueContainsNull", *value_contains_null)))]
        }
        _ => return,
    };
    for (name, data_type, nullability) in parts {
        let note = nullability.map(|(label, nullable)| format!(" ({label} = {nullable})")).unwrap_or_default();
        text.push_str(&format!("{prefix}-- {name}: {}{note}\n", type_name(data_type)));
        describe_parts(data_type, &format!("{prefix}    |"), levels - 1, text);
    }
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Byte => "byte".into(),
        DataType::Short => "short".into(),
        DataType::Int => "integer".into(),
        DataType::Long => "long".into(),
        DataType::Array { .. } => "array".into(),
        DataType::Map { .. } => "map".into(),
        DataType::Struct(_) => "struct".into(),
        other => other.to_string(),
    }
}
