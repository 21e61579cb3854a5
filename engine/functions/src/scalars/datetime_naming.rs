//! The default column names of date and time functions that differ from their calls.

use super::datetime_patterns::DEFAULT_PATTERN;

pub fn call_text(name: &str, args: &[String]) -> Option<String> {
    let list = args.join(", ");
    Some(match (name, args) {
        ("window" | "session_window", _) => name.to_owned(),
        ("time", [input]) => input.clone(),
        ("unix_timestamp", []) => format!("{name}(current_timestamp(), {DEFAULT_PATTERN})"),
        ("unix_timestamp" | "to_unix_timestamp" | "from_unixtime", [_]) => format!("{name}({list}, {DEFAULT_PATTERN})"),
        ("convert_timezone", [_, _]) => format!("{name}(current_timezone(), {list})"),
        ("current_time" | "localtime", _) => format!("current_time({})", args.first().map_or("6", String::as_str)),
        ("make_timestamp_ltz" | "try_make_timestamp_ltz", [_, _] | [_, _, _]) => format!("make_timestamp({list})"),
        ("try_make_timestamp_ntz", [_, _]) => format!("{name}(make_timestamp_ntz({list}))"),
        ("try_make_timestamp", [fields @ .., _]) if fields.len() == 6 => format!("{name}({})", fields.join(", ")),
        ("try_to_time", _) => format!("{name}(to_time({list}))"),
        ("time_bucket", [_, time]) => {
            let kind = if time.starts_with("TIMESTAMP_NTZ") { "TIMESTAMP_NTZ" } else { "TIMESTAMP" };
            format!("{name}({list}, {kind} '1970-01-01 00:00:00')")
        }
        _ => return None,
    })
}
