//! `fulmen sql`.

pub mod address;
mod output;
pub mod remote;
mod shell;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use clap::Args;
use fulmen_common::{Field, Settings};
use fulmen_session::{Session, off_thread};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use self::output::Format;
use self::remote::Remote;
use crate::interrupt::until_ctrl_c;
use crate::options::SessionOptions;

#[derive(Args)]
pub struct Sql {
    /// Statements to run, separated by semicolons
    #[arg(short, long = "execute", value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "file")]
    execute: Option<String>,
    /// A file of statements to run
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Run on a Spark Connect server, such as sc://localhost:15002, instead of in this process
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    #[command(flatten)]
    session: SessionOptions,
}

/// A statement's result. Dropping it stops the query.
struct Rows {
    fields: Vec<Field>,
    batches: BoxStream<'static, Result<RecordBatch>>,
    /// Gives the time zone in which to print.
    settings: Settings,
}

enum Engine {
    Local(Arc<Session>),
    Remote(Box<Remote>),
}

impl Sql {
    pub fn of_file(file: PathBuf, remote: Option<String>, session: SessionOptions) -> Self {
        Self { execute: None, file: Some(file), remote, format: Format::Table, session }
    }

    pub async fn run(self) -> Result<()> {
        let script = match (self.execute, &self.file) {
            (Some(text), _) => Some(text),
            (None, Some(file)) => {
                Some(std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?)
            }
            (None, None) if std::io::stdin().is_terminal() => None,
            (None, None) => Some(std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?),
        };
        let engine = match &self.remote {
            Some(url) => Engine::Remote(Remote::connect(url, &self.session).await?.into()),
            None => Engine::Local(self.session.open(None).await?),
        };
        let outcome = match script {
            Some(script) => engine.run_script(&script, self.format).await,
            None => shell::run(&engine, self.format).await,
        };
        if let Engine::Remote(remote) = engine {
            remote.close().await;
        }
        outcome
    }
}

impl Engine {
    /// Prints the result of each statement, up to the first that fails or to Ctrl-C.
    async fn run_script(&self, script: &str, format: Format) -> Result<()> {
        let cancel = CancellationToken::new();
        let _stop_when_done = cancel.clone().drop_guard();
        let statements = async {
            for statement in fulmen_parser::split_statements(script) {
                let outcome = async { format.print(self.run(statement, cancel.clone()).await?).await }.await;
                outcome.map_err(|error| locate(error, script, statement))?;
            }
            Ok(())
        };
        until_ctrl_c(statements).await
    }

    async fn run(&self, statement: &str, cancel: CancellationToken) -> Result<Rows> {
        let (session, statement) = match self {
            Self::Remote(remote) => return remote.run(statement).await,
            Self::Local(session) => (session.clone(), statement.to_owned()),
        };
        let rows = off_thread(move || {
            let query = session.sql(&statement, &cancel)?.into_query();
            let fields = query.fields();
            Ok(Rows { fields, batches: query.start(&cancel)?.err_into().boxed(), settings: session.settings() })
        });
        Ok(rows.await?)
    }
}

/// An error counts lines from the start of its statement, which is a slice of `script`.
fn locate(error: anyhow::Error, script: &str, statement: &str) -> anyhow::Error {
    let before = script.get(..statement.as_ptr().addr() - script.as_ptr().addr()).unwrap_or_default();
    match before.matches('\n').count() {
        0 => error,
        lines => error.context(format!("in the statement at line {}", lines + 1)),
    }
}
