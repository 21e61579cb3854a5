//! Random tables, written with random Parquet settings.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use arrow::array::RecordBatch;
use fulmen_common::DataType;
use fulmen_plan::Value;
use fulmen_plan::kernels::text::value_text;
use fulmen_plan::scalar::to_array;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::Random;
use super::expressions::{Column, Family};

pub struct Table {
    pub name: String,
    /// The statement that makes its view.
    pub definition: String,
    pub columns: Vec<Column>,
    pub rows: usize,
}

pub struct Data {
    pub name: &'static str,
    data_type: DataType,
    values: Vec<Value>,
}

const COLUMNS: [(&str, DataType); 17] = [
    ("id", DataType::Long),
    ("k", DataType::Int),
    ("i8", DataType::Byte),
    ("i16", DataType::Short),
    ("i32", DataType::Int),
    ("i64", DataType::Long),
    ("m7", DataType::Decimal(7, 2)),
    ("m18", DataType::Decimal(18, 4)),
    ("m30", DataType::Decimal(30, 6)),
    ("f32", DataType::Float),
    ("f64", DataType::Double),
    ("wild", DataType::Double),
    ("code", DataType::String),
    ("text", DataType::String),
    ("dt", DataType::Date),
    ("ts", DataType::Timestamp),
    ("flag", DataType::Boolean),
];

const WORDS: [&str; 12] = ["", "a", "b", "ab", "A", "é", "日本", "%", "a b", "12", "twelve bytes", "thirteen byte"];

pub fn create(folder: &Path, random: &mut Random) -> Vec<Table> {
    let sizes = [random.pick(&[3000, 9000, 20_000]), 300 + random.below(2000), 5 + random.below(40), random.below(3)];
    sizes.into_iter().enumerate().map(|(index, rows)| create_one(folder, format!("t{index}"), rows, random)).collect()
}

fn create_one(folder: &Path, name: String, rows: usize, random: &mut Random) -> Table {
    let (folder, data) = (folder.join(&name), columns(rows, random));
    let mut cuts = vec![0, rows];
    cuts.extend((0..random.below(3)).map(|_| random.below(rows + 1)));
    cuts.sort_unstable();
    let is_partitioned = random.chance(30);
    for (index, cut) in cuts.windows(2).enumerate() {
        let folder = if is_partitioned { folder.join(format!("part={}", index % 2)) } else { folder.clone() };
        fs::create_dir_all(&folder).unwrap();
        // Later files may lack a column, which is then null.
        let missing = (index > 0 && random.chance(20)).then(|| random.pick(&["i16", "m18", "flag"]));
        let present = data.iter().filter(|column| Some(column.name) != missing);
        let part: Vec<_> = present
            .map(|column| Data {
                values: column.values[cut[0]..cut[1]].to_vec(),
                data_type: column.data_type.clone(),
                ..*column
            })
            .collect();
        fs::write(folder.join(format!("{index}.parquet")), encode(&part, random)).unwrap();
    }
    let mut columns: Vec<_> = data.iter().map(|column| describe(column, random)).collect();
    if is_partitioned {
        columns.push(Column {
            literals: vec!["0".into(), "1".into()],
            ..Column::derived("part".into(), Family::Integer, rows)
        });
    }
    let definition = format!("CREATE TEMPORARY VIEW {name} AS SELECT * FROM parquet.`{}`", folder.display());
    Table { name, definition, columns, rows }
}

pub fn columns(rows: usize, random: &mut Random) -> Vec<Data> {
    COLUMNS
        .into_iter()
        .map(|(name, data_type)| Data { name, values: values(name, &data_type, rows, random), data_type })
        .collect()
}

fn values(name: &str, data_type: &DataType, rows: usize, random: &mut Random) -> Vec<Value> {
    if name == "id" {
        let (start, step) = (random.pick(&[0, 0, 1, -20]), random.pick(&[1, 1, 1, 3, 1_000_003]));
        let shuffle = if random.chance(30) { 7919 } else { 1 };
        return (0..rows).map(|row| Value::Integer(start + step * (row * shuffle % rows) as i64)).collect();
    }
    let spread = match name {
        "k" => rows as i128 / random.pick(&[1, 2, 8]) + 1,
        "code" => 12,
        _ => random.pick(&[1, 5, 100, 100, 30_000, 3_000_000_000, i128::MAX / 2]),
    };
    let (nulls, extremes, skew) =
        (random.pick(&[0, 0, 0, 3, 3, 30, 90, 100]), random.pick(&[0, 0, 0, 2]), random.pick(&[0, 0, 0, 80]));
    let (nulls, skew) = if name == "k" { (nulls % 10, 0) } else { (nulls, skew) };
    let least = if name == "k" || random.chance(50) { 0 } else { -spread };
    let mut numbers: Vec<_> =
        (0..rows).map(|_| if random.chance(skew) { 1 } else { random.between(least, spread) }).collect();
    if random.chance(25) {
        numbers.sort_unstable();
    }
    // Nulls come singly or in runs.
    let (run, mut is_null) = (random.pick(&[1, 1, 70, 1500]).min(rows / 4 + 1), false);
    let value = |(row, number): (usize, i128)| {
        if row % run == 0 {
            is_null = random.chance(nulls);
        }
        let extreme = random.chance(extremes).then(|| random.below(6));
        if is_null { Value::Null } else { value(name, data_type, number, extreme) }
    };
    numbers.into_iter().enumerate().map(value).collect()
}

/// Equal numbers give equal values in all tables, so that joins find matches.
fn value(name: &str, data_type: &DataType, number: i128, extreme: Option<usize>) -> Value {
    let within =
        |least: i128, greatest: i128| extreme.map_or(number % (greatest + 1), |which| [least, greatest, -1][which % 3]);
    let integer = |bits: u32| Value::Integer(within(-(1 << (bits - 1)), (1 << (bits - 1)) - 1) as i64);
    let special = [f64::NAN, -f64::NAN, -0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY];
    match *data_type {
        DataType::Byte => integer(8),
        DataType::Short => integer(16),
        DataType::Int => integer(32),
        DataType::Long => integer(64),
        DataType::Decimal(precision, _) => {
            Value::Decimal(within(1 - 10i128.pow(precision.into()), 10i128.pow(precision.into()) - 1))
        }
        DataType::Double if name == "wild" => match number % 11 {
            which @ 0..6 => Value::float(special[which as usize]),
            6 => Value::float(f64::MAX),
            _ => Value::float(number as f64 / 7.0),
        },
        // Small quarters add up exactly, in any order.
        DataType::Float | DataType::Double => {
            Value::float(extreme.map_or((number % 100_000) as f64 / 4.0, |which| special[which]))
        }
        DataType::String => {
            let word = |digit: u128| WORDS[(digit % 12) as usize];
            let digits =
                std::iter::successors(Some(number.unsigned_abs()), |rest| Some(rest / 12).filter(|rest| *rest > 0));
            Value::String(digits.map(word).collect::<String>().repeat(if extreme.is_some() { 30 } else { 1 }).into())
        }
        DataType::Date => Value::Integer((number % 20_000) as i64 + 10_000),
        DataType::Timestamp => Value::Integer((number % 40_000) as i64 * 43_200_000_500),
        _ => Value::Boolean(number % 2 == 0),
    }
}

fn describe(data: &Data, random: &mut Random) -> Column {
    let family = match data.data_type {
        DataType::Decimal(..) => Family::Decimal,
        DataType::Float | DataType::Double => Family::Float,
        DataType::String => Family::String,
        DataType::Date => Family::Date,
        DataType::Timestamp => Family::Timestamp,
        DataType::Boolean => Family::Boolean,
        _ => Family::Integer,
    };
    let mut counts = HashMap::new();
    data.values.iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let literal = |value: Value| {
        let text = value_text(&value, &data.data_type, "UTC");
        match family {
            _ if value.is_null() => None,
            Family::Integer | Family::Decimal | Family::Boolean => Some(text),
            Family::String => Some(format!("'{text}'")),
            _ => Some(format!("CAST('{text}' AS {})", data.data_type)),
        }
    };
    let literals = (0..data.values.len().min(8)).filter_map(|_| literal(random.pick(&data.values))).collect();
    let repeats = if matches!(data.name, "i16" | "m18" | "flag") {
        data.values.len()
    } else {
        counts.into_values().max().unwrap_or(0)
    };
    Column { name: data.name.to_owned(), family, repeats, sums_exactly: data.name != "wild", literals }
}

/// The bytes of a Parquet file.
pub fn encode(data: &[Data], random: &mut Random) -> Vec<u8> {
    let rows = data[0].values.len();
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ];
    let page_rows = random.pick(&[50, 333, 1024, 20_000]);
    let mut properties = WriterProperties::builder()
        .set_writer_version(random.pick(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_max_row_group_row_count(Some((rows / random.pick(&[1, 1, 2, 7]) + 1).max(4)))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows.min(1024))
        .set_dictionary_page_size_limit(random.pick(&[200, 4000, 1 << 20, 1 << 20]))
        .set_statistics_truncate_length(random.pick(&[None, Some(2), Some(64)]))
        .set_offset_index_disabled(random.chance(50));
    for column in data {
        use Encoding::{BYTE_STREAM_SPLIT, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY, PLAIN, RLE};
        let unusual: &[_] = match column.data_type {
            DataType::Boolean => &[RLE],
            DataType::Float | DataType::Double => &[BYTE_STREAM_SPLIT],
            DataType::String => &[DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY],
            DataType::Decimal(19.., _) => &[DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
            _ => &[DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
        };
        let statistics = random.pick(&[EnabledStatistics::None, EnabledStatistics::Chunk, EnabledStatistics::Page]);
        properties = properties
            .set_column_encoding(column.name.into(), if random.chance(20) { random.pick(unusual) } else { PLAIN })
            .set_column_dictionary_enabled(column.name.into(), random.chance(60))
            .set_column_compression(column.name.into(), random.pick(&codecs))
            .set_column_statistics_enabled(column.name.into(), statistics);
    }
    let columns = data.iter().map(|column| {
        let is_optional = column.values.contains(&Value::Null) || random.chance(50);
        (column.name, to_array(&column.values, &column.data_type).unwrap(), is_optional)
    });
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}
