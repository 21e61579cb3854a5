//! Holds a result to `spark.driver.maxResultSize`.

use fulmen_common::settings::MAX_RESULT_SIZE;
use fulmen_common::{Condition, ErrorKind, Result, Settings};
use fulmen_exec::memory::human_readable_size;

const RESULT_TOO_LARGE: Condition = Condition::new("RESULT_TOO_LARGE", "54000", ErrorKind::Execution);

pub struct ResultSize {
    bytes: usize,
    limit: usize,
}

impl ResultSize {
    pub fn new(settings: &Settings) -> Self {
        let limit = usize::try_from(settings.number(&MAX_RESULT_SIZE)).ok().filter(|bytes| *bytes > 0);
        Self { bytes: 0, limit: limit.unwrap_or(usize::MAX) }
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes <= self.limit {
            return Ok(());
        }
        Err(RESULT_TOO_LARGE.error(format!(
            "The result has reached {}, which is bigger than {} ({}). Write it to files, return fewer rows, or raise \
             that setting.",
            human_readable_size(self.bytes),
            MAX_RESULT_SIZE.key,
            human_readable_size(self.limit)
        )))
    }
}
