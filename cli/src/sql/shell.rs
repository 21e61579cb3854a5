//! The interactive shell.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Config, Editor};

use super::Engine;
use super::output::Format;

const HISTORY_ENTRIES: usize = 2000;

pub(super) async fn run(engine: &Engine, format: Format) -> Result<()> {
    let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.auto_add_history(true).build();
    let mut editor = Editor::<Statements, DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(Statements));
    let history = history_file();
    // The shell works without its history, which is missing at first and may be unwritable.
    let _ = history.as_ref().map(|file| editor.load_history(file));
    eprintln!(
        "Fulmen {}. End a statement with a semicolon. Ctrl-C cancels and Ctrl-D exits.",
        env!("CARGO_PKG_VERSION")
    );
    loop {
        let input = match tokio::task::block_in_place(|| editor.readline("fulmen> ")) {
            Ok(input) if is_exit(&input) => return Ok(()),
            Ok(input) if input.trim().is_empty() => continue,
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|file| editor.append_history(file));
        let began = Instant::now();
        match engine.run_script(&input, format).await {
            Ok(()) => eprintln!("Took {:.3} s", began.elapsed().as_secs_f64()),
            Err(error) => eprintln!("error: {error:#}"),
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let chosen = std::env::var_os("FULMEN_HISTORY").map(PathBuf::from);
    chosen.or_else(|| Some(std::env::home_dir()?.join(".fulmen_history")))
}

fn is_exit(input: &str) -> bool {
    ["exit", "quit"].iter().any(|word| input.trim().trim_end_matches(';').eq_ignore_ascii_case(word))
}

/// Whether the input ends between statements, and not in one, or in a string or a comment.
fn is_complete(input: &str) -> bool {
    let count = |text: &str| fulmen_parser::split_statements(text).len();
    count(&format!("{input}\nnext")) > count(input)
}

/// Keeps reading lines until the statement ends, so that history holds it whole.
struct Statements;

impl Validator for Statements {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let done = is_exit(context.input()) || is_complete(context.input());
        Ok(if done { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::Helper for Statements {}

impl rustyline::highlight::Highlighter for Statements {}

impl rustyline::completion::Completer for Statements {
    type Candidate = String;
}

impl rustyline::hint::Hinter for Statements {
    type Hint = String;
}
