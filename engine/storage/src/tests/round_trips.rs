use std::io::Read;

use arrow::array::{BooleanArray, Int16Array, Int64Array, StringViewArray};
use arrow::compute::concat_batches;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::tempdir;

use super::*;
use crate::format::{Compression, Options, implementation, named};
use crate::store::Store;

/// Runs, progressions and noise of every width, with nulls.
fn longs(random: &mut StdRng, rows: usize) -> Vec<Option<i64>> {
    let mut values = Vec::new();
    while values.len() < rows {
        let (shift, kind, step) = (random.random_range(0..64), random.random_range(0..5), random.random_range(-3..3));
        let mut value = random.random::<i64>() >> shift;
        for _ in 0..random.random_range(1..700) {
            value = if kind < 2 { value.wrapping_add(step) } else { random.random::<i64>() >> shift };
            values.push(Some(value).filter(|_| kind < 4 || random.random()));
        }
    }
    values.truncate(rows);
    values
}

fn write_file(format: &str, path: &Path, batch: &RecordBatch, fields: &[Field]) {
    let options = Options::new(&[("compression".into(), "none".into())].into(), &Settings::default());
    let (store, writer) =
        (Store::new(&options), implementation(named(format).unwrap()).unwrap().writer(fields, &options));
    let output = store.create(path.display().to_string(), path.parent().unwrap().to_str().unwrap()).unwrap();
    let mut file = writer.unwrap().create(output, 2).unwrap();
    let half = batch.num_rows() / 2;
    file.write(batch.slice(0, half)).unwrap();
    file.flush().unwrap();
    file.write(batch.slice(half, batch.num_rows() - half)).unwrap();
    store.publish(&[&file.finish().unwrap().finish().unwrap()]).unwrap();
}

#[test]
fn columnar_files_give_back_random_values() {
    let (folder, mut random) = (tempdir().unwrap(), StdRng::seed_from_u64(1));
    let types = [DataType::Long, DataType::Int, DataType::Short, DataType::Boolean, DataType::String];
    let fields: Vec<_> =
        types.into_iter().map(|data_type| Field::new(data_type.to_string(), data_type, true)).collect();
    for (round, format) in ["orc", "parquet"].repeat(12).into_iter().enumerate() {
        let values = longs(&mut random, 2 + round * round * 40);
        let each = || values.iter().copied();
        let columns: [ArrayRef; 5] = [
            Arc::new(Int64Array::from_iter(each())),
            Arc::new(Int32Array::from_iter(each().map(|value| Some(value? as i32)))),
            Arc::new(Int16Array::from_iter(each().map(|value| Some(value? as i16)))),
            Arc::new(BooleanArray::from_iter(each().map(|value| Some(value? > 0)))),
            Arc::new(StringViewArray::from_iter(each().map(|value| Some((value? >> (round * 2 + 16)).to_string())))),
        ];
        let batch = RecordBatch::try_from_iter(fields.iter().map(|field| &*field.name).zip(columns)).unwrap();
        let path = folder.path().join(round.to_string());
        write_file(format, &path, &batch, &fields);
        let source =
            TableSource { format: format.into(), paths: vec![path.display().to_string()], ..TableSource::default() };
        let table = open_table(&source, &Settings::default(), &NoFunctions).unwrap();
        let files = FileScan::new(&scan(&table), &Settings::default(), &NoFunctions).unwrap();
        let batches: Vec<_> =
            (0..files.pieces().len()).flat_map(|piece| files.read(piece).unwrap()).map(Result::unwrap).collect();
        assert_eq!(
            concat_batches(batches[0].schema_ref(), &batches).unwrap().columns(),
            batch.columns(),
            "{format} {round}"
        );
    }
}

#[test]
fn compressed_streams_can_be_laid_end_to_end() {
    let mut random = StdRng::seed_from_u64(2);
    let parts = [300_000, 0, 5].map(|length| (0..length).map(|_| random.random_range(b'a'..b'e')).collect::<Vec<_>>());
    for name in ["bzip2", "deflate", "gzip", "lz4", "snappy", "zstd"] {
        let codec = Compression::named(name).unwrap();
        let stored: Vec<_> = parts.iter().flat_map(|part| codec.compress(part.clone()).unwrap()).collect();
        let decompress = |stored: &[u8]| {
            let (mut stream, mut plain) = (codec.decompress(std::io::Cursor::new(stored.to_vec()))?, Vec::new());
            stream.read_to_end(&mut plain).map(|_| plain)
        };
        assert!(decompress(&stored).unwrap() == parts.concat(), "{name}");
        assert!(decompress(&stored[..1000]).is_err(), "{name}");
    }
}
