//! The default column names of these functions, which leave out schemas and options.

use fulmen_common::DataType;

use super::arguments::parse_schema;

pub fn call_text(name: &str, args: &[String]) -> Option<String> {
    let shown = match (name, args) {
        ("from_json", [_, schema, ..])
            if matches!(parse_schema(schema, &Default::default()), Ok(DataType::Map { .. })) =>
        {
            return Some("entries".to_owned());
        }
        ("from_json" | "from_csv" | "from_xml" | "to_json" | "to_csv" | "to_xml", [input, ..])
        | ("schema_of_json" | "schema_of_csv" | "schema_of_xml", [input, ..]) => input.clone(),
        ("variant_get" | "try_variant_get", [input, path, ..]) => format!("{input}, {path}"),
        ("variant_set" | "try_variant_set", [_, _, _]) | ("variant_strip_nulls", [_]) => args.join(", ") + ", true",
        _ => return None,
    };
    Some(format!("{name}({shown})"))
}
