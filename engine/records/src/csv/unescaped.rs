//! What to do with a quote that should have been escaped.

use fulmen_common::Result;

use crate::Options;

/// The option `unescapedQuoteHandling`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnescapedQuotes {
    /// The field keeps its quotes, and goes on to the next delimiter.
    StopAtDelimiter,
    StopAtClosingQuote,
    /// Delimiters that were taken to be within quotes end fields after all.
    BackToDelimiter,
    SkipValue,
    RaiseError,
}

impl UnescapedQuotes {
    pub fn of(options: &Options) -> Result<Self> {
        const KEY: &str = "unescapedQuoteHandling";
        Ok(match options.text(KEY, "STOP_AT_DELIMITER").to_uppercase().as_str() {
            "STOP_AT_DELIMITER" => Self::StopAtDelimiter,
            "STOP_AT_CLOSING_QUOTE" => Self::StopAtClosingQuote,
            "BACK_TO_DELIMITER" => Self::BackToDelimiter,
            "SKIP_VALUE" => Self::SkipValue,
            "RAISE_ERROR" => Self::RaiseError,
            _ => {
                let choices = "STOP_AT_DELIMITER, STOP_AT_CLOSING_QUOTE, BACK_TO_DELIMITER, SKIP_VALUE or RAISE_ERROR";
                return Err(options.invalid(KEY, choices));
            }
        })
    }
}
