use rand::prelude::*;

use super::*;

fn pattern(random: &mut StdRng, depth: usize) -> String {
    const ATOMS: [&str; 14] =
        ["a", "b", "ab", "é", " ", ".", "[ab]", "[^a]", "[^ b]", "[b-é]", "[^é]", "(?s:.)", "^", "$"];
    const COUNTS: [&str; 14] = ["", "", "", "", "", "?", "*", "+", "??", "*?", "+?", "{2}", "{1,3}", "{2,}"];
    let part = |random: &mut StdRng| {
        let atom = match random.random_range(0..if depth < 3 { 9 } else { 6 }) {
            6 => format!("({})", pattern(random, depth + 1)),
            7 => format!("({}|{})", pattern(random, depth + 1), pattern(random, depth + 1)),
            8 => format!("(?:{}|{}|)", pattern(random, depth + 1), pattern(random, depth + 1)),
            _ => format!("(?:{})", ATOMS.choose(random).unwrap()),
        };
        atom + COUNTS.choose(random).unwrap()
    };
    (0..random.random_range(1..4)).map(|_| part(random)).collect()
}

#[test]
fn matches_and_groups_are_those_of_the_automaton() {
    let (mut random, mut compared) = (StdRng::seed_from_u64(2), 0);
    for _ in 0..6000 {
        let pattern = pattern(&mut random, 0);
        let Some(steps) = Steps::new(&pattern).filter(|steps| steps.marks == 0) else { continue };
        let automaton = meta::Regex::new(&pattern).unwrap();
        for _ in 0..40 {
            let letters = ['a', 'a', 'b', 'b', ' ', 'é', '\n', '😀'];
            let text: String = (0..random.random_range(0..12)).map(|_| letters.choose(&mut random).unwrap()).collect();
            let from = text.floor_char_boundary(random.random_range(0..3));
            let mut wanted = vec![None; 2 * random.random_range(1..=automaton.captures_len())];
            let mut slots = wanted.clone();
            let is_found = automaton.search_slots(&Input::new(&text).range(from..), &mut wanted).is_some();
            let found = steps.search(&automaton, &text, from, &mut slots, &mut Memory::default()).unwrap();
            assert_eq!(found.then_some(slots), is_found.then_some(wanted), "{pattern} in {text:?} from {from}");
            compared += 1;
        }
    }
    assert!(compared > 100_000, "{compared}");
}

#[test]
fn a_dear_attempt_is_left_to_the_automaton() {
    let text = "a".repeat(10_000) + "c";
    for pattern in ["(a+)+b|a+(c)", "(a|aa)*b|a+(c)", "(a)a*?b|a+(c)", "(a{5000})a+(c)"] {
        let (steps, mut slots) = (Steps::new(pattern).unwrap(), [None; 6]);
        assert_eq!(steps.attempt(&text, 0, FUEL, &mut slots, &mut Memory::default()), None);
        assert!(
            steps.search(&meta::Regex::new(pattern).unwrap(), &text, 0, &mut slots, &mut Memory::default()).unwrap()
        );
        assert_eq!(slots[4..], [10_000, 10_001].map(NonMaxUsize::new));
    }
}
