//! Finds the functions in the text of one of Spark's physical operators.

use std::collections::BTreeSet;

const AGGREGATE_PHASES: [&str; 3] = ["partial_", "merge_", "finalmerge_"];

/// These need a JVM, and may have no column among their arguments.
const JVM_CALLS: [&str; 4] = ["UDF", "java_method", "reflect", "try_reflect"];

/// What Spark's planner writes in place of functions and clauses that applications use, in lower case.
const PLANNER_WORDS: &str = include_str!("planner_words.txt");

/// Strings and columns' names are printed without quotes, and may look like calls. But constant calls have been
/// folded, so a real one has a column, `name#1`, among its arguments, and is not itself followed by a `#`.
pub fn in_text(text: &str) -> BTreeSet<&str> {
    let (bytes, mut calls, mut open, mut last_column) = (text.as_bytes(), BTreeSet::new(), Vec::new(), None);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'(' => open.push(at),
            b'#' if bytes.get(at + 1).is_some_and(u8::is_ascii_digit) => last_column = Some(at),
            b')' => {
                let Some(start) = open.pop() else { continue };
                let Some(name) = name_before(text, start) else { continue };
                let is_call = last_column > Some(start) || JVM_CALLS.contains(&name);
                if is_call && bytes.get(at + 1) != Some(&b'#') {
                    calls.insert(AGGREGATE_PHASES.iter().find_map(|phase| name.strip_prefix(phase)).unwrap_or(name));
                }
            }
            _ => {}
        }
    }
    calls.retain(|name| !PLANNER_WORDS.split_whitespace().any(|word| word.eq_ignore_ascii_case(name)));
    calls
}

/// The operator's own name and the methods of classes do not count.
fn name_before(text: &str, bracket: usize) -> Option<&str> {
    let before = text[..bracket].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
    let name = &text[before.len()..bracket];
    (before.ends_with([' ', '(', '[', ',', '-', '=']) && name.starts_with(char::is_alphabetic)).then_some(name)
}

pub fn has_hive_function(text: &str) -> bool {
    ["HiveSimpleUDF#", "HiveGenericUDF#", "HiveGenericUDTF#"].iter().any(|class| text.contains(class))
}
