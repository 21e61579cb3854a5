//! Hides credentials in text that is shown or exported.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

pub const HIDDEN: &str = "*********(redacted)";

/// What the name of a credential contains.
pub(crate) const SECRET: &str =
    "secret|password|passwd|token|credential|(?:access|private|account|api|encryption)[._-]?key";

/// Each keeps its groups and hides what is between or after them. Both Rust and JavaScript read them.
/// Their order keeps one from cutting up the mark that another has left.
pub(crate) fn rules() -> [String; 5] {
    // Bounded, since JavaScript's matcher would otherwise take quadratic time on a long word.
    let name = format!("(?:{SECRET})[a-z0-9_.#-]{{0,40}}");
    // The closing quote may have been cut off.
    let quoted = r#"(?:'(?:[^'\\]|\\.|'')*'?|"(?:[^"\\]|\\.)*"?)"#;
    [
        format!(r#"({name}(?:=|#[0-9]+ = ))[^\s'"&;,)]+"#),
        format!(r#"({name}['"`]?(?:\s*[=:]\s*|\s+)){quoted}"#),
        format!(r"(\bSET\s+`?[a-z0-9_.-]*{name}`?\s*=\s*)[^;\n]+"),
        r"(://[^/\s:@]+:)[^/\s@]+(@)".to_owned(),
        format!(r"(\b(?:try_)?aes_(?:en|de)crypt\s*\((?:[^,()]|\([^()]*\))*,\s*){quoted}"),
    ]
}

fn compiled(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).case_insensitive(true).build().ok()
}

/// SQL, a plan's line or a message.
pub fn text(text: &str) -> String {
    static RULES: LazyLock<Vec<Regex>> = LazyLock::new(|| rules().iter().filter_map(|rule| compiled(rule)).collect());
    let replacement = format!("${{1}}{HIDDEN}${{2}}");
    RULES.iter().fold(text.to_owned(), |text, rule| match rule.replace_all(&text, &replacement) {
        Cow::Borrowed(_) => text,
        Cow::Owned(changed) => changed,
    })
}

/// The value of a setting.
pub fn value(key: &str, value: &str) -> String {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| compiled(SECRET));
    if NAME.as_ref().is_none_or(|name| name.is_match(key)) { HIDDEN.to_owned() } else { text(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_wherever_sql_takes_them() {
        for given in [
            "SET spark.hadoop.fs.s3a.secret.key = hunter2",
            "CREATE TABLE t USING csv OPTIONS (password 'hunter2', path 'a')",
            "CREATE TABLE t USING csv OPTIONS ('fs.s3a.access.key' = 'it''s hunter2')",
            "SELECT * FROM users WHERE api_key=\"hunter2",
            "SELECT * FROM parquet.`s3a://me:hunter2@bucket/a`",
            "SELECT 'https://host/a?token=hunter2&b=1'",
            "SELECT aes_encrypt(concat(a, b), 'hunter2')",
            r#"{"private_key": "hunter2"}"#,
            "Filter (password#3 = hunter2)",
        ] {
            let shown = text(given);
            assert!(!shown.contains("hunter2") && shown.contains(HIDDEN), "{shown}");
        }
    }

    #[test]
    fn other_text_stays() {
        for given in ["SELECT token, count(*) FROM words WHERE kind = 'a' GROUP BY token", "sc://localhost:15002/a@b"] {
            assert_eq!(text(given), given);
        }
        assert_eq!(
            text("SET a.password=x; SELECT token='y'"),
            format!("SET a.password={HIDDEN}; SELECT token={HIDDEN}")
        );
        assert_eq!(value("spark.sql.shuffle.partitions", "8"), "8");
        assert_eq!(value("spark.executorEnv.API_KEY", "8"), HIDDEN);
    }
}
