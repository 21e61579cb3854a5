//! Seeded properties of the parsers and writers.

use std::io::Cursor as Bytes;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use fulmen_common::{DataType as T, Field};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::cursor::Cursor;
use fulmen_plan::kernels::variant::{Builder, Variant};
use rand::prelude::*;
use serde_json::{Value as Json, json};

use crate::{Charset, Chunks, LineEnd, Options, RowParser, csv, json, spark_json, xml};

const ROUNDS: usize = 1000;

fn text(random: &mut StdRng, pieces: &[&str], longest: usize) -> String {
    (0..random.random_range(0..=longest)).map(|_| *pieces.choose(random).unwrap()).collect()
}

fn options(pairs: &[(&str, &str)]) -> Options {
    pairs.iter().copied().collect()
}

fn document(random: &mut StdRng, depth: usize) -> Json {
    let string =
        |random: &mut StdRng| text(random, &["a", "b", "\"", "\\", "\n", "é", "😀", "\u{1}", "long enough"], 9);
    match random.random_range(0..if depth == 0 { 5 } else { 8 }) {
        0 => Json::Null,
        1 => json!(random.random::<bool>()),
        2 => json!(random.random::<i64>() >> random.random_range(0..64)),
        3 => json!(f64::from(random.random::<i16>()) + 0.25),
        4 => json!(string(random)),
        5 => (0..random.random_range(0..5)).map(|_| document(random, depth - 1)).collect(),
        _ => (0..random.random_range(0..5)).map(|_| (string(random), document(random, depth - 1))).collect(),
    }
}

fn damaged(random: &mut StdRng, text: &str, pieces: &[&str]) -> String {
    let start = text.floor_char_boundary(random.random_range(0..=text.len()));
    let end = text.floor_char_boundary(start + random.random_range(0..3));
    [&text[..start], pieces.choose(random).unwrap(), &text[end..]].concat()
}

fn nested_schema() -> T {
    let list = |element: T| T::Array { element: element.into(), contains_null: true };
    let pair = |a: T, b: T| T::Struct([Field::new("a", a, true), Field::new("b", b, true)].into());
    let map = T::Map { key: T::String.into(), value: list(T::Int).into(), value_contains_null: true };
    pair(list(pair(T::Decimal(5, 1), T::Variant)), pair(map, T::String))
}

#[test]
fn ranges_that_tile_a_file_give_each_line_once() {
    let mut random = StdRng::seed_from_u64(1);
    for round in 0..ROUNDS {
        let file = text(&mut random, &["a", "é", "\n", "\r\n", "\r", "<>", "<"], 30);
        let line_end = if round % 2 == 0 { LineEnd::Any } else { LineEnd::Exactly("<>".to_owned()) };
        let (step, mut lines) = (random.random_range(1..8), Vec::new());
        for start in (0..file.len()).step_by(step) {
            let source = Box::new(Bytes::new(file.as_bytes()[start..].to_vec()));
            let range = start as u64..file.len().min(start + step) as u64;
            let (mut chunks, mut part) = (Chunks::new(source, range, Charset::Utf8, &line_end), String::new());
            while !chunks.is_finished() {
                chunks.read(&mut part).unwrap();
            }
            lines.extend(line_end.split(&part).map(str::to_owned));
        }
        assert_eq!(lines, line_end.split(&file).collect::<Vec<_>>(), "{file:?} by {step}");
    }
}

#[test]
fn csv_reads_what_it_writes_wherever_the_chunks_end() {
    let mut random = StdRng::seed_from_u64(2);
    let fields = [Field::new("a", T::String, true), Field::new("b", T::String, true)];
    for round in 0..ROUNDS / 5 {
        let (sep, quote, escape) = [(",", "\"", "\\"), (",", "\"", "\""), ("<>", "þ", "\\")][round % 3];
        let spaces = [("ignoreLeadingWhiteSpace", "false"), ("ignoreTrailingWhiteSpace", "false"), ("nullValue", "-")];
        let options = options(&[&[("sep", sep), ("quote", quote), ("escape", escape)], &spaces[..]].concat());
        // As in Spark, the default for an empty string has double quotes whatever the option `quote` is.
        let empty = quote.repeat(2);
        let writing = options.iter().chain([("emptyValue", empty.as_str())]).collect();
        let pieces = ["a", ",", "\"", "\\", "\n", " ", "þ", "<>", "a field that is longer than a block of the scanner"];
        let mut column = || -> ArrayRef {
            let values = (0..20).map(|_| random.random_bool(0.9).then(|| text(&mut random, &pieces, 5)));
            Arc::new(values.collect::<StringViewArray>())
        };
        let (columns, writer, mut file) = ([column(), column()], csv::Writer::new(&writing).unwrap(), String::new());
        let cursors = columns.each_ref().map(|column| Cursor::new(column, &T::String).unwrap());
        for row in 0..20 {
            writer.write(&mut file, &cursors, row).unwrap();
            file.push('\n');
        }

        let mut parser = csv::Parser::new(&fields, &[0, 1], csv::Layout::MultiLine, false, &options).unwrap();
        let cut = *file.match_indices('\n').map(|(at, _)| at + 1).collect::<Vec<_>>().choose(&mut random).unwrap();
        let (first, used) = parser.parse(&file[..cut], false, 15).unwrap();
        let (second, _) = parser.parse(&file[used..], true, 20).unwrap();
        for (index, column) in columns.iter().enumerate() {
            let read = arrow::compute::concat(&[&first.columns[index], &second.columns[index]]).unwrap();
            assert_eq!(&read, column, "{file:?}");
        }
    }
}

#[test]
fn variants_keep_documents_and_refuse_what_is_not_json() {
    let (mut random, mut builder) = (StdRng::seed_from_u64(3), Builder::default());
    for _ in 0..ROUNDS {
        let expected = document(&mut random, 3);
        builder.clear();
        json::to_variant(&expected.to_string(), &mut builder, false).unwrap();
        let text = builder.finish().unwrap().to_json(Zone::UTC).unwrap();
        assert_eq!(serde_json::from_str::<Json>(&text).unwrap(), expected);

        let text = damaged(&mut random, &json!([expected]).to_string(), &["", "{", "]", ",", ":", "\"", "0", "."]);
        let is_json = matches!(serde_json::Deserializer::from_str(&text).into_iter::<Json>().next(), Some(Ok(_)));
        builder.clear();
        // The two parsers differ on what may follow a value that is not within brackets.
        if text.starts_with('[') {
            assert_eq!(json::to_variant(&text, &mut builder, true).is_ok(), is_json, "{text}");
        }
    }
}

#[test]
fn corrupt_variants_are_errors() {
    let (mut random, mut builder, mut errors) = (StdRng::seed_from_u64(4), Builder::default(), 0);
    for _ in 0..ROUNDS {
        builder.clear();
        json::to_variant(&document(&mut random, 3).to_string(), &mut builder, false).unwrap();
        let variant = builder.finish().unwrap();
        let mut parts = [variant.value.to_vec(), variant.metadata.to_vec()];
        *parts.choose_mut(&mut random).unwrap().choose_mut(&mut random).unwrap() = random.random();
        if let Err(error) = (Variant { value: &parts[0], metadata: &parts[1] }).to_json(Zone::UTC) {
            assert!(error.condition().name.ends_with("_VARIANT"), "{error}");
            errors += 1;
        }
    }
    assert!(errors > ROUNDS / 10);
}

#[test]
fn any_text_gives_one_valid_row() {
    let (mut random, options) = (StdRng::seed_from_u64(5), Options::default());
    let flat = [T::Date, T::Decimal(5, 1), T::Variant].map(|data_type| Field::new("a", data_type, true));
    let cases: [(Box<dyn RowParser>, _, &[&str]); 3] = [
        (
            Box::new(json::Parser::of_type(&nested_schema(), &options).unwrap()),
            r#" {"a":[{"a":1.5,"b":{"x":[1]}},null],"b":{"a":{"k":[1,2]},"b":"\u00e9é"},"a":[{"a":2}]}"#,
            &["x", "{", "}", "[", "]", ",", "\"", "\\", "é", "null", "1e999999999999"],
        ),
        (
            Box::new(xml::Parser::of_type(&nested_schema(), &options).unwrap()),
            "<r x='1'><a><a>1.5</a><b>&amp;</b></a><a/><b><a><k>1</k></a><b><![CDATA[é]]></b></b><!-- c --></r>",
            &["", "<", ">", "/", "&", "<a>", "</a>", "<b>1</b>", "é", "'"],
        ),
        (
            Box::new(csv::Parser::new(&flat, &[0, 1, 2], csv::Layout::Single, false, &options).unwrap()),
            r#"2020-01-02,"1,234.5","é\"x""#,
            &["", ",", "\"", "\\", " ", "é", "9999999999999999999999999999999999999999", "e-9"],
        ),
    ];
    for (mut parser, record, pieces) in cases {
        for _ in 0..ROUNDS {
            let once = damaged(&mut random, record, pieces);
            assert_eq!(parser.push(&damaged(&mut random, &once, pieces)).unwrap(), 1);
        }
        for column in parser.finish().unwrap().columns {
            assert_eq!(column.len(), ROUNDS);
            column.to_data().validate_full().unwrap();
        }
    }
}

#[test]
fn deep_nesting_is_malformed() {
    let options = options(&[("mode", "FAILFAST")]);
    let error = json::Parser::of_type(&T::Variant, &options).unwrap().push(&"[".repeat(100_000)).unwrap_err();
    assert!(error.message().contains("nests over 1000 deep"), "{error}");
    let error = xml::Parser::of_type(&T::Variant, &options).unwrap().push(&"<a>".repeat(100_000)).unwrap_err();
    assert!(error.message().contains("nested over 1,000 deep"), "{error}");
    assert!(xml::XPath::parse(&"(".repeat(100_000)).is_err());
}

#[test]
fn types_survive_their_json_form() {
    let names = T::Array { element: T::Collated("UTF8_LCASE".into()).into(), contains_null: false };
    let fields =
        [Field::new("a.b", names, false), Field::new("n", nested_schema(), true), Field::new("c", T::Char(2), true)];
    let data_type = T::Struct(fields.into());
    let text = spark_json::type_json(&data_type);
    assert!(text.contains(r#""metadata":{"__COLLATIONS":{"a.b.element":"spark.UTF8_LCASE"}}"#), "{text}");
    assert_eq!(spark_json::parse_type(&text).unwrap(), data_type);
}
