use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Pattern, Policy};
use crate::kernels::Zone;

#[test]
fn what_a_pattern_formats_it_parses() {
    let mut random = StdRng::seed_from_u64(1);
    let zone = Zone::named("America/Sao_Paulo").unwrap();
    for text in ["yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX", "G y DDD hh a m s SSSSSS OOOO", "d MMMM y[ k:mm:ss].SSSSSS xxxxx"]
    {
        let writer = Pattern::for_formatting(text, Policy::Corrected).unwrap();
        let reader = Pattern::for_parsing(text, Policy::Corrected).unwrap();
        for _ in 0..2000 {
            let (micros, mut out) = (random.random::<i64>() >> random.random_range(1..14), String::new());
            writer.format_timestamp(&mut out, micros, zone).unwrap();
            assert_eq!(reader.parse_timestamp(&out, Zone::UTC).unwrap(), Some(micros), "{text}: {out}");
        }
    }
}

#[test]
fn any_pattern_and_text_give_a_value_or_an_error() {
    let mut random = StdRng::seed_from_u64(2);
    let mut text = |pieces: &str| -> String {
        let pieces: Vec<_> = pieces.split('|').collect();
        (0..random.random_range(0..7)).map(|_| *pieces.choose(&mut random).unwrap()).collect()
    };
    for _ in 0..20_000 {
        let pattern = text("y|yy|M|MMM|d|D|H|h|a|m|s|S|SSS|X|Z|z|VV|O|G|g|w|Y|E|[|]|'|-| |é");
        let input = text("1|12|2020|2147483647|99999999999999999999|-|+|:| |Jan|PM|GMT|PST|Z|é");
        for policy in [Policy::Corrected, Policy::Legacy] {
            let Ok(pattern) = Pattern::for_parsing(&pattern, policy) else { continue };
            for pattern in [pattern.clone(), pattern.for_records()] {
                if let Some(micros) = pattern.parse_timestamp(&input, Zone::UTC).unwrap() {
                    pattern.format_timestamp(&mut String::new(), micros, Zone::UTC).unwrap();
                }
            }
        }
    }
}
