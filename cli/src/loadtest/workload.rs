//! One shuffle, whose answer shows whether every row reached its partition whole.

use std::time::Instant;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use fulmen_common::conditions::OUT_OF_MEMORY;

use super::report::{Outcome, Run, Setup};
use crate::options::SessionOptions;
use crate::sql::remote::Remote;

/// Asking for each row's partition keeps the shuffle from being skipped.
fn query(rows: u64, partitions: u32) -> String {
    format!(
        "SELECT count(*), sum(id), count_if(place <> pmod(hash(key), {partitions}) OR text <> hex(key)) \
         FROM (SELECT *, spark_partition_id() AS place \
         FROM (SELECT /*+ REPARTITION({partitions}, key) */ * \
         FROM (SELECT id, xxhash64(id) AS key, hex(xxhash64(id)) AS text FROM range({rows}))))"
    )
}

/// Fails only if the server cannot be reached or refuses a setting.
pub async fn run(url: &str, session: &SessionOptions, setup: Setup, rows: u64) -> Result<Run> {
    let remote = Remote::connect(url, session).await?;
    let (operation_id, start) = (uuid::Uuid::new_v4().to_string(), Instant::now());
    let answer = remote.collect(&query(rows, setup.partitions), &operation_id).await;
    let seconds = start.elapsed().as_secs_f64();
    let usage = remote.usage(&operation_id).await.ok();
    remote.close().await;

    let expected = [rows, rows * (rows - 1) / 2, 0].map(|number| number as i64);
    let (outcome, error) = match answer.as_deref().map(numbers) {
        Ok(found) if found == expected => (Outcome::Succeeded, None),
        Ok(found) => (Outcome::WrongAnswer, Some(format!("expected {expected:?}, but got {found:?}"))),
        Err(error) if is_out_of_memory(&error.to_string()) => (Outcome::OutOfMemory, Some(error.to_string())),
        Err(error) => (Outcome::Failed, Some(format!("{error:#}"))),
    };
    Ok(Run {
        setup,
        outcome,
        seconds,
        peak_memory_bytes: usage.map(|usage| usage.peak_memory_bytes),
        peak_resident_bytes: None,
        spilled_bytes: usage.map(|usage| usage.spilled_bytes),
        shuffle_bytes: usage.map(|usage| usage.shuffle_bytes),
        error,
    })
}

/// The JVM has its own name for it.
fn is_out_of_memory(message: &str) -> bool {
    message.contains(&*OUT_OF_MEMORY.name) || message.contains("OutOfMemory")
}

fn numbers(batches: &[RecordBatch]) -> Vec<i64> {
    let columns = batches.iter().flat_map(RecordBatch::columns);
    columns.filter_map(|column| column.as_primitive_opt::<Int64Type>()).flatten().flatten().collect()
}
