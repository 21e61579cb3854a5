//! Hive's `STORED AS` and `ROW FORMAT`, as the formats and options that read and write the same files.

use fulmen_ast::Properties;
use fulmen_common::Result;

use crate::parser::Parser;

/// Hive's text files have no quotes.
const TEXT_OPTIONS: [(&str, &str); 5] = [
    ("sep", "\u{1}"),
    ("quote", "\0"),
    ("nullValue", "\\N"),
    ("emptyValue", ""),
    ("timestampFormat", "yyyy-MM-dd HH:mm:ss[.SSSSSS]"),
];

#[derive(Default)]
pub(super) struct HiveFormat {
    stored_as: Option<String>,
    row_format: Option<Properties>,
}

impl Parser<'_> {
    /// What follows `STORED AS` or `ROW FORMAT`.
    pub(super) fn hive_clause(&mut self, clause: &str, format: &mut HiveFormat) -> Result<()> {
        if clause == "STORED AS" {
            self.refuse(&["INPUTFORMAT", "SEQUENCEFILE", "RCFILE"])?;
            format.stored_as = Some(self.identifier()?.to_lowercase());
            return Ok(());
        }
        self.refuse(&["SERDE"])?;
        self.expect("DELIMITED")?;
        let mut options = Properties::new();
        for (phrase, option) in
            [("FIELDS TERMINATED BY", "sep"), ("LINES TERMINATED BY", "lineSep"), ("NULL DEFINED AS", "nullValue")]
        {
            self.refuse(&["ESCAPED BY", "COLLECTION ITEMS", "MAP KEYS"])?;
            options.extend(self.after(phrase, Self::string)?.map(|value| (option.to_owned(), value)));
        }
        format.row_format = Some(options);
        Ok(())
    }

    /// The provider and its options, if either clause was given.
    pub(super) fn hive_provider(&self, format: HiveFormat) -> Result<Option<(String, Properties)>> {
        match (format.stored_as.as_deref(), format.row_format) {
            (None, None) => Ok(None),
            (None | Some("textfile"), given) => {
                let mut options = Properties::from(TEXT_OPTIONS.map(|(key, value)| (key.into(), value.into())));
                for key in ["ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace"] {
                    options.insert(key.into(), "false".into());
                }
                options.extend(given.into_iter().flatten());
                Ok(Some(("csv".into(), options)))
            }
            (Some(provider), None) => Ok(Some((provider.to_owned(), Properties::new()))),
            (Some(_), Some(_)) => Err(self.not_allowed("ROW FORMAT DELIMITED goes only with STORED AS TEXTFILE.")),
        }
    }
}
