//! Seeded properties of the string functions: round trips, and formats and patterns that must never panic.

use fulmen_common::{DataType as T, Result, Settings};
use fulmen_plan::{Expr, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::call::string;
use crate::{Typer, fold};

fn call(name: &str, args: &[Expr]) -> Result<Expr> {
    let call = Typer::new(&Settings::default()).call(name, args.to_vec())?;
    Ok(Expr::literal(fold(&call)?.unwrap(), call.data_type))
}

fn random_text(random: &mut StdRng, alphabet: &str, longest: usize) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    (0..random.random_range(0..=longest)).map(|_| *alphabet.choose(random).unwrap()).collect()
}

#[test]
fn encodings_round_trip() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let text = string(&random_text(&mut random, "aZ09 +%=\0\u{7f}é中😀", 80));
        let pairs =
            [("hex", "unhex"), ("base64", "unbase64"), ("to_base32", "from_base32"), ("url_encode", "url_decode")];
        for (encode, decode) in pairs {
            let decoded = call(decode, &[call(encode, std::slice::from_ref(&text)).unwrap()]).unwrap();
            assert_eq!(call("string", &[decoded]).unwrap(), text, "{encode}");
        }
        for charset in ["utf-8", "utf-16", "utf-16le", "utf-32"].map(string) {
            let encoded = call("encode", &[text.clone(), charset.clone()]).unwrap();
            assert_eq!(call("decode", &[encoded, charset]).unwrap(), text);
        }
    }
}

#[test]
fn numbers_round_trip_through_text() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..2000 {
        let scaled = random.random::<f64>() * 10_f64.powi(random.random_range(-9..22));
        for double in [f64::from_bits(random.random()), scaled].into_iter().filter(|double| !double.is_nan()) {
            let double = Expr::literal(Value::float(double), T::Double);
            assert_eq!(call("double", &[call("string", std::slice::from_ref(&double)).unwrap()]).unwrap(), double);
        }
        let decimal = Expr::literal(Value::Decimal(random.random_range(-99_999_999..=99_999_999)), T::Decimal(8, 2));
        let format = string("000,000.00MI");
        let text = call("to_char", &[decimal.clone(), format.clone()]).unwrap();
        assert_eq!(call("to_number", &[text, format]).unwrap(), decimal);
    }
}

#[test]
fn both_ways_to_find_an_edit_distance_agree() {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..500 {
        let texts = [(); 2].map(|()| random_text(&mut random, "abc", 70));
        let accented = texts.each_ref().map(|text| string(&text.replace('a', "á")));
        let expected = strsim::levenshtein(&texts[0], &texts[1]) as i64;
        for args in [texts.each_ref().map(|text| string(text)), accented] {
            assert_eq!(call("levenshtein", &args).unwrap().as_literal(), Some(&Value::Integer(expected)));
        }
    }
}

#[test]
fn any_format_or_pattern_gives_a_result_or_a_proper_error() {
    let mut random = StdRng::seed_from_u64(4);
    let (text, double) = (string("a1é\n😀,b"), Expr::literal(Value::float(-1234.5), T::Double));
    let check = |name: &str, args: &[Expr]| {
        let condition = call(name, args).err().map(|error| error.condition().name.to_string());
        assert_ne!(condition.as_deref(), Some("INTERNAL_ERROR"), "{name} {args:?}");
    };
    for _ in 0..1500 {
        let mut draw = |alphabet, longest| string(&random_text(&mut random, alphabet, longest));
        check("regexp_replace", &[text.clone(), draw(r"a1é()[]{}\\^$|?*+.-&,<=!:ixQEpu", 7), draw(r"$1{}\é", 3)]);
        check("format_string", &[draw("%%%-0,#+.1$<sdfegxé", 7), double.clone(), text.clone()]);
        check("format_number", &[double.clone(), draw("##00,.E;%'é", 7)]);
        check("to_char", &[double.clone(), draw("0999,.S$MIPRé", 7)]);
        check("try_to_number", &[draw("019, .-$<>é", 7), draw("0999,.S$", 6)]);
        check("try_parse_url", &[draw("h1://@[].%?#é", 12), string("HOST")]);
        check("try_url_decode", &[draw("%c3+é", 6)]);
    }
}
