use arrow::array::{
    BinaryViewArray, Decimal128Array, Float64Array, Int8Array, Int32Array, Int64Array, ListArray, NullArray,
    StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;

use super::*;
use crate::hash::hash_long;

fn encoded(batch: &RecordBatch, compress: bool) -> Vec<u8> {
    let mut block = Vec::new();
    encode(batch, compress, &mut block).unwrap();
    block
}

/// Values of up to `bits` bits, a tenth of them null if that is odd.
fn sample(rows: usize, bits: u32) -> RecordBatch {
    let word = |row: usize, seed| i128::from(hash_long(row as i64, seed));
    let number = |row| (word(row, 1) << 96 ^ word(row, 2) << 64 ^ word(row, 3) << 32 ^ word(row, 4)) >> (127 - bits);
    let numbers = || (0..rows).map(|row| (bits.is_multiple_of(2) || row % 10 > 0).then(|| number(row)));
    let text = |number: i128| {
        ["", "é", "a text that is too long to be inline "][bits as usize % 3].to_owned() + &number.to_string()
    };
    let texts: ArrayRef = Arc::new(numbers().map(|number| number.map(text)).collect::<StringViewArray>());
    let element = Arc::new(Field::new("element", DataType::Utf8View, true));
    let columns: [ArrayRef; 10] = [
        Arc::new(numbers().map(|number| Some(number? > 0)).collect::<BooleanArray>()),
        Arc::new(numbers().map(|number| Some(number? as i8)).collect::<Int8Array>()),
        Arc::new(numbers().map(|number| Some(number? as i32)).collect::<Int32Array>()),
        Arc::new(numbers().map(|number| Some(number? as i64)).collect::<Int64Array>()),
        Arc::new(numbers().map(|number| Some(f64::from_bits(number? as u64))).collect::<Float64Array>()),
        Arc::new(numbers().collect::<Decimal128Array>()),
        Arc::new(numbers().map(|number| Some(number?.to_le_bytes())).collect::<BinaryViewArray>()),
        Arc::new(ListArray::new(element, OffsetBuffer::from_lengths(vec![1; rows]), texts.clone(), None)),
        Arc::new(NullArray::new(rows)),
        texts,
    ];
    RecordBatch::try_from_iter(columns.map(|column| ("column", column))).unwrap()
}

#[test]
fn any_slice_of_any_width_comes_back() {
    for bits in 0..128 {
        let whole = sample(700, bits);
        for batch in [whole.slice(0, 0), whole.slice(3, 1), whole.slice(13, 650), whole] {
            let block = encoded(&batch, bits % 4 < 2);
            assert!(is_intact(&block));
            assert_eq!(decode(&block, batch.schema_ref()).unwrap(), batch, "{bits}");
        }
    }
}

#[test]
fn narrow_numbers_and_repeated_text_take_little_room() {
    let batch = sample(4096, 6);
    let bytes = |column, compress| encoded(&batch.project(&[column]).unwrap(), compress).len();
    assert!(bytes(3, false) < 4200 && bytes(5, false) < 4200 && bytes(9, false) < 4800);
    let long = sample(4096, 20).project(&[9]).unwrap();
    assert!(encoded(&long, true).len() * 3 < encoded(&long, false).len());
}

#[test]
fn damage_fails_the_checksum_and_a_short_block_is_an_error() {
    let batch = sample(20, 41);
    let block = encoded(&batch, true);
    for place in 0..block.len() {
        let mut damaged = block.clone();
        damaged[place] ^= 0x10;
        assert!(!is_intact(&damaged));
        assert!(place + 4 >= block.len() || decode(&block[..place], batch.schema_ref()).is_err());
    }
}

#[test]
fn long_strings_of_one_dictionary_are_stored_once_however_they_were_joined() {
    let entries = sample(600, 20).column(9).clone();
    let codes = |part: i64| (0..1000).map(move |row| hash_long(row, part as i32).rem_euclid(600));
    let parts = (0..6).map(|part| arrow::compute::take(&entries, &Int32Array::from_iter_values(codes(part)), None));
    let parts: Vec<_> = parts.map(Result::unwrap).collect();
    let joined = arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();
    let batch = RecordBatch::try_from_iter([("column", joined)]).unwrap();
    let block = encoded(&batch, false);
    assert!(block.len() < 600 * 50 + 6000 * 2);
    assert_eq!(decode(&block, batch.schema_ref()).unwrap(), batch);
}
