use arrow::array::{
    Date32Array, Decimal128Array, ListArray, StringArray, StructArray, TimestampMicrosecondArray,
    TimestampMillisecondArray, TimestampNanosecondArray, UInt8Array, UInt32Array, UInt64Array,
};
use arrow::datatypes::UInt16Type;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tempfile::tempdir;

use super::*;
use crate::format::Options;
use crate::parquet::footer;
use crate::store::Store;

fn with_metadata(entries: &[(&str, &str)]) -> WriterProperties {
    let entries = entries.iter().map(|(key, value)| KeyValue::new(key.to_string(), value.to_string())).collect();
    WriterProperties::builder().set_key_value_metadata(Some(entries)).build()
}

#[test]
fn types_map_as_in_spark() {
    let folder = tempdir().unwrap();
    let list = ListArray::from_iter_primitive::<UInt16Type, _, _>([Some([Some(65535), None])]);
    let columns: Vec<(_, ArrayRef)> = vec![
        ("a", Arc::new(UInt8Array::from(vec![255]))),
        ("b", Arc::new(UInt32Array::from(vec![u32::MAX]))),
        ("c", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("d", Arc::new(TimestampMillisecondArray::from(vec![1500]).with_timezone("+02:00"))),
        ("e", Arc::new(TimestampMicrosecondArray::from(vec![-1]))),
        ("f", Arc::new(list)),
    ];
    write(&folder.path().join("f"), columns);
    let table = open(folder.path()).unwrap();
    assert_eq!(schema(&table), "struct<a:smallint,b:bigint,c:decimal(20,0),d:timestamp,e:timestamp_ntz,f:array<int>>");
    let row = "255 4294967295 18446744073709551615 TIMESTAMP '1970-01-01 00:00:01.5' TIMESTAMP_NTZ '1969-12-31 23:59:59.999999'";
    assert!(read(&table).unwrap()[0].starts_with(&format!("{row} [65535,")));
    let options = Options::default();
    let footer = footer(&Store::new(&options).input(&table.files[0]).unwrap(), &options).unwrap();
    let verbatim =
        |field: &Field| footer.flat_column(field, false).map(|leaf| footer.is_verbatim(leaf, &field.data_type));
    let (no, yes) = (Some(false), Some(true));
    assert_eq!(table.fields.iter().map(verbatim).collect::<Vec<_>>(), [no, no, no, no, yes, None]);

    write(&folder.path().join("nanos"), vec![("t", Arc::new(TimestampNanosecondArray::from(vec![1])))]);
    assert_eq!(condition(open(&folder.path().join("nanos"))), "PARQUET_TYPE_ILLEGAL");
}

#[test]
fn int96_covers_years_that_nanoseconds_cannot() {
    let folder = tempdir().unwrap();
    let schema = Arc::new(parse_message_type("message m { required int96 t; }").unwrap());
    let mut writer =
        SerializedFileWriter::new(fs::File::create(folder.path().join("f")).unwrap(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![1999, 0, 5_373_484])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    assert_eq!(read(&open(folder.path()).unwrap()).unwrap(), ["TIMESTAMP '9999-12-31 00:00:00.000001'"]);
}

#[test]
fn the_legacy_calendar_is_rebased() {
    let folder = tempdir().unwrap();
    let read_as_written_by = |version: &str, values: ArrayRef| {
        let path = folder.path().join(format!("{version} {}", values.len()));
        write_with(&path, vec![("x", values)], with_metadata(&[("org.apache.spark.version", version)]));
        read(&open(&path)?)
    };
    let dates = || Arc::new(Date32Array::from(vec![-719_164, -354_280, -141_428, -141_427]));
    let rebased = ["0001-01-01", "1000-01-01", "1582-10-04", "1582-10-15"].map(|date| format!("DATE '{date}'"));
    assert_eq!(read_as_written_by("2.4.8", dates()).unwrap(), rebased);
    assert_eq!(read_as_written_by("3.5.0", dates()).unwrap()[2], "DATE '1582-10-14'");
    let timestamps = |micros: Vec<i64>| Arc::new(TimestampMicrosecondArray::from(micros).with_timezone("UTC"));
    assert_eq!(read_as_written_by("2.4.8", timestamps(vec![0])).unwrap(), ["TIMESTAMP '1970-01-01 00:00:00'"]);
    assert_eq!(
        read_as_written_by("2.4.8", timestamps(vec![0, -719_164 * 86_400_000_000])).unwrap()[1],
        "TIMESTAMP '0001-01-01 00:00:00'"
    );
}

#[test]
fn sparks_own_schema_comes_first() {
    let folder = tempdir().unwrap();
    let json =
        r#"{"type":"struct","fields":[{"name":"x","type":"interval year to month","nullable":false,"metadata":{}}]}"#;
    write_with(
        &folder.path().join("f"),
        vec![("x", ints(&[14]))],
        with_metadata(&[("org.apache.spark.sql.parquet.row.metadata", json)]),
    );
    let table = open(folder.path()).unwrap();
    assert!(table.fields[0].nullable);
    assert_eq!(read(&table).unwrap(), ["INTERVAL '1-2' YEAR TO MONTH"]);
}

#[test]
fn columns_match_by_name_and_widen() {
    let folder = tempdir().unwrap();
    let pair = |name: &str| -> ArrayRef { Arc::new(StructArray::try_from(vec![(name, ints(&[5]))]).unwrap()) };
    let money = Arc::new(Decimal128Array::from(vec![125]).with_precision_and_scale(5, 2).unwrap());
    write(&folder.path().join("1"), vec![("a", ints(&[1])), ("s", pair("p"))]);
    write(&folder.path().join("2"), vec![("m", money), ("s", pair("q")), ("A", ints(&[2]))]);
    assert_eq!(schema(&open(folder.path()).unwrap()), "struct<a:int,s:struct<p:int>>");
    let merged = open_with(folder.path(), &[("mergeSchema", "true")], None).unwrap();
    assert_eq!(schema(&merged), "struct<a:int,s:struct<p:int,q:int>,m:decimal(5,2)>");
    assert_eq!(read(&merged).unwrap(), ["2 {null, 5} 1.25", "1 {5, null} NULL"]);

    let read_as =
        |name: &str, data_type| read(&open_with(folder.path(), &[], Some(vec![Field::new(name, data_type, true)]))?);
    assert_eq!(read_as("a", DataType::Double).unwrap(), ["2.0", "1.0"]);
    assert_eq!(read_as("m", DataType::Decimal(7, 3)).unwrap(), ["1.250", "NULL"]);
    for (name, data_type) in [("m", DataType::Decimal(5, 3)), ("a", DataType::String), ("s", DataType::Int)] {
        assert_eq!(condition(read_as(name, data_type)), "FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH");
    }
    write(&folder.path().join("3"), vec![("a", Arc::new(StringArray::from(vec!["x"])))]);
    assert_eq!(condition(open_with(folder.path(), &[("mergeSchema", "true")], None)), "CANNOT_MERGE_SCHEMAS");
}

#[test]
fn a_changed_truncated_or_missing_file_is_named() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("data.parquet");
    write(&path, vec![("a", ints(&[1]))]);
    let table = open(&path).unwrap();
    write(&path, vec![("a", ints(&[2, 3, 4]))]);
    assert!(read(&table).unwrap_err().message().contains("data.parquet: it has changed"));
    assert_eq!(read(&open(&path).unwrap()).unwrap(), ["2", "3", "4"]);
    for length in [100, 3, 0] {
        fs::File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
        assert!(open(&path).unwrap_err().message().contains("data.parquet"));
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(condition(read(&table)), "FAILED_READ_FILE.FILE_NOT_EXIST");
}

#[test]
fn many_footers_come_back_in_order() {
    let folder = tempdir().unwrap();
    (0..50).for_each(|index| write(&folder.path().join(format!("{index:02}")), vec![("a", ints(&[index]))]));
    assert_eq!(
        read(&open(folder.path()).unwrap()).unwrap(),
        (0..50).map(|index| index.to_string()).collect::<Vec<_>>()
    );
}
