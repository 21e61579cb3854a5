//! A session in this process, in one of the engine's modes.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use fulmen_common::settings::{
    BROADCAST_THRESHOLD, ENGINE, INSTRUCTION_SET, QUERY_MEMORY, RUNTIME, THREADS, TIME_ZONE, WAREHOUSE,
};
use fulmen_common::{Field, Result, Settings};
use fulmen_plan::Value;
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::text::{Style, Text};
use fulmen_plan::scalar::value_at;
use fulmen_session::{Session, off_thread};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    settings: &'static [(&'static str, &'static str)],
}

pub const STANDARD: Variant = Variant { name: "standard", settings: &[(ENGINE.key, "default"), (THREADS.key, "1")] };
pub const NATIVE: Variant = Variant { name: "native", settings: &[(THREADS.key, "3")] };

/// Every way to run a query that must give the same answer as [`STANDARD`].
pub const OTHERS: [Variant; 7] = [
    Variant {
        name: "sort-merge",
        settings: &[(ENGINE.key, "default"), (BROADCAST_THRESHOLD.key, "-1"), (THREADS.key, "2")],
    },
    Variant { name: "lightning", settings: &[(RUNTIME.key, "default"), (THREADS.key, "3")] },
    NATIVE,
    Variant { name: "native-avx2", settings: &[(INSTRUCTION_SET.key, "avx2"), (THREADS.key, "2")] },
    Variant { name: "native-portable", settings: &[(INSTRUCTION_SET.key, "portable"), (THREADS.key, "1")] },
    // With one byte, every operator spills whatever it is given.
    Variant {
        name: "lightning-spilling",
        settings: &[(RUNTIME.key, "default"), (QUERY_MEMORY.key, "1b"), (THREADS.key, "2")],
    },
    Variant { name: "native-spilling", settings: &[(QUERY_MEMORY.key, "1b"), (THREADS.key, "3")] },
];

/// Each mode, with less memory than large inputs need.
pub const CRAMPED: [Variant; 3] = [
    Variant { name: "standard-2m", settings: &[(ENGINE.key, "default"), (QUERY_MEMORY.key, "2m"), (THREADS.key, "2")] },
    Variant {
        name: "lightning-2m",
        settings: &[(RUNTIME.key, "default"), (QUERY_MEMORY.key, "2m"), (THREADS.key, "3")],
    },
    Variant { name: "native-2m", settings: &[(QUERY_MEMORY.key, "2m"), (THREADS.key, "3")] },
];

static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Engine {
    pub name: &'static str,
    session: Arc<Session>,
    _warehouse: tempfile::TempDir,
}

pub struct Answer {
    pub fields: Vec<Field>,
    batches: Vec<RecordBatch>,
    zone: Zone,
}

impl Engine {
    pub fn new(variant: Variant) -> Self {
        let mut settings = Settings::default();
        for (key, value) in variant.settings {
            settings.set(key, value).unwrap();
        }
        let warehouse = tempfile::tempdir().unwrap();
        settings.set(WAREHOUSE.key, warehouse.path().to_str().unwrap()).unwrap();
        Self { name: variant.name, session: Session::new(settings, None).unwrap(), _warehouse: warehouse }
    }

    pub fn run(&self, sql: &str) -> Result<Answer> {
        let (session, sql, cancel) = (self.session.clone(), sql.to_owned(), CancellationToken::new());
        TOKIO.block_on(off_thread(move || {
            let query = session.sql(&sql, &cancel)?.into_query();
            let zone = Zone::named(session.settings().text(&TIME_ZONE))?;
            Ok(Answer { zone, fields: query.fields(), batches: query.collect(&cancel)? })
        }))
    }
}

impl Answer {
    /// Each value as a cast to a string gives it, and `NULL` for null.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let cell = |batch: &RecordBatch, row: usize, (column, field): (usize, &Field)| match value_at(
            batch.column(column),
            row,
            &field.data_type,
        )
        .unwrap()
        {
            Value::Null => "NULL".to_owned(),
            value => {
                Text { value: &value, data_type: &field.data_type, zone: self.zone, style: Style::Cast }.to_string()
            }
        };
        let rows = self.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
        rows.map(|(batch, row)| self.fields.iter().enumerate().map(|field| cell(batch, row, field)).collect()).collect()
    }
}
