//! Delta Lake tables: Parquet files that a log names. `deltalake-core` replays the log and writes its checkpoints.

mod features;
mod log;
mod schema;
mod write;

use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::{DataFile, FileFormat, FunctionLibrary, Table, Value};

use self::log::{Snapshot, When};
pub(crate) use self::write::write;
use crate::TableSource;
use crate::format::Options;
use crate::partitions::parse_texts;
use crate::store::{Store, is_local, join, normalize, to_url};
use crate::table::Parts;

const NO_TABLE: Condition = Condition::new("DELTA_TABLE_NOT_FOUND", "42P01", ErrorKind::Analysis);

pub fn is_delta(format: &str) -> bool {
    format.eq_ignore_ascii_case("delta")
}

pub(crate) fn open(source: &TableSource, options: Options, library: &dyn FunctionLibrary) -> Result<Table> {
    let [location] = &source.locations(&options)[..] else {
        return Err(Error::unsupported("reading a Delta table from any number of paths but one"));
    };
    if options.flag("readChangeFeed", "", false)? || options.flag("readChangeData", "", false)? {
        return Err(Error::unsupported("reading a Delta table's change data feed"));
    }
    let (root, store) = (normalize(location)?, Store::new(&options));
    let snapshot = Snapshot::load(&root, when(&options, library)?, &store)?;
    // A catalog may know a table that nothing has been written to yet.
    let Some(snapshot) = snapshot else {
        let missing = || NO_TABLE.error(format!("There is no Delta table at {}.", to_url(&root)));
        source.schema.as_ref().ok_or_else(missing)?;
        let (partition_fields, files) = (Vec::new(), Vec::new());
        return Parts { format: FileFormat::Parquet, options, partition_fields, files, keeps_places: true }
            .into_table(source, &store);
    };
    features::check_reading(&snapshot)?;
    let rows = snapshot.partition_values(&options, library)?;
    let file = |(file, partition_values): (&log::LoggedFile, Vec<Value>)| {
        let is_absolute = is_local(&file.path) || file.path.split('/').next().is_some_and(|first| first.ends_with(':'));
        let path = if is_absolute { normalize(&file.path)? } else { join(&root, &file.path) };
        Ok(DataFile {
            partition_values,
            ..DataFile::new(&path, file.size, file.modified_millis.saturating_mul(1_000_000))
        })
    };
    let files = snapshot.files.iter().zip(rows).map(file).collect::<Result<_>>()?;
    let partition_fields = snapshot.partition_fields()?;
    let source = TableSource { schema: Some(snapshot.fields.clone()), ..source.clone() };
    let parts = Parts { format: FileFormat::Parquet, options, partition_fields, files, keeps_places: true };
    let mut table = parts.into_table(&source, &store)?;
    table.locations.push(format!("version {}", snapshot.version));
    Ok(table)
}

fn when(options: &Options, library: &dyn FunctionLibrary) -> Result<When> {
    match (options.number("versionAsOf", "")?, options.get("timestampAsOf")) {
        (None, None) => Ok(When::Latest),
        (Some(version), None) => Ok(When::Version(version)),
        (None, text) => {
            match parse_texts(&Field::new("", DataType::Timestamp, true), &[text], options, library).as_deref() {
                Ok(&[Value::Integer(micros)]) => Ok(When::Micros(micros)),
                _ => Err(options.invalid("timestampAsOf", "", "a timestamp")),
            }
        }
        _ => Err(options.invalid("timestampAsOf", "", "left out if versionAsOf is given")),
    }
}
