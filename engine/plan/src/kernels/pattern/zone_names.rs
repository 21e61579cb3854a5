//! The identifiers and the English names of zones.

use std::cmp::Reverse;
use std::sync::LazyLock;

use chrono_tz::{TZ_VARIANTS, Tz};
use fulmen_common::{Error, Result};
use itertools::Itertools;

use super::compile::OffsetStyle;
use super::format::push_offset;
use super::parse::{read_offset, strip_word};
use crate::kernels::Zone;
use crate::kernels::zone_rules::Rules;

/// A region's short and then its full names, each as standard, daylight-saving and generic. One that has never saved
/// daylight has no names for that.
type Names = [[&'static str; 3]; 2];

/// Each line has the six names, and then the regions that share them.
static NAMES: LazyLock<Vec<Option<Names>>> = LazyLock::new(|| {
    let mut all = vec![None; TZ_VARIANTS.len()];
    for [a, b, c, d, e, f, regions] in table::<7>(include_str!("zone_names.txt")) {
        for region in regions.split(' ').filter_map(|region| region.parse::<Tz>().ok()) {
            all[region as usize] = Some([[a, b, c], [d, e, f]]);
        }
    }
    all
});

/// Many regions share a name, and Java's two parsers each take it for one of them: `IST` is UTC to the one and
/// Israel to the other.
struct Meaning {
    name: &'static str,
    region: Tz,
    legacy_region: Option<Tz>,
}

/// By their first letter, the longest first.
static MEANINGS: LazyLock<[Vec<Meaning>; 26]> = LazyLock::new(|| {
    std::array::from_fn(|letter| {
        let lines = table::<3>(include_str!("zone_meanings.txt"));
        let lines = lines.filter(|[name, ..]| name.bytes().next() == Some(b'A' + letter as u8));
        let meanings = lines.filter_map(|[name, region, legacy]| {
            Some(Meaning { name, region: region.parse().ok()?, legacy_region: legacy.parse().ok() })
        });
        meanings.sorted_by_key(|meaning| Reverse(meaning.name.len())).collect()
    })
});

fn table<const N: usize>(text: &'static str) -> impl Iterator<Item = [&'static str; N]> {
    text.lines().filter_map(|line| line.split('|').collect_array())
}

const UNIVERSAL: [(&str, &str); 2] = [("UTC", "Coordinated Universal Time"), ("GMT", "Greenwich Mean Time")];

pub(super) fn push_id(out: &mut String, zone: Zone) {
    match zone {
        Zone::Region(rules) => out.push_str(rules.region.name()),
        Zone::Fixed(0, prefix) if !prefix.is_empty() => out.push_str(prefix),
        Zone::Fixed(offset, prefix) => {
            out.push_str(prefix);
            push_offset(out, offset, OffsetStyle::FULL);
        }
    }
}

pub(super) fn push_name(out: &mut String, zone: Zone, seconds: i64, full: bool, generic: bool) -> Result<()> {
    let name = match zone {
        Zone::Fixed(offset, prefix) => {
            let known = UNIVERSAL.iter().find(|(short, _)| offset == 0 && prefix.ends_with(short));
            known.map(|&(short, long)| if full { long } else { short })
        }
        Zone::Region(rules) => {
            let names = NAMES[rules.region as usize];
            let names =
                names.ok_or_else(|| Error::unsupported(format_args!("the name of the zone {}", rules.region)))?;
            let [standard, daylight, general] = names[usize::from(full)];
            let saves_daylight = || !daylight.is_empty() && rules.daylight_saving(seconds) != 0;
            Some(if generic {
                general
            } else if saves_daylight() {
                daylight
            } else {
                standard
            })
        }
    };
    match name {
        Some(name) => out.push_str(name),
        None => push_id(out, zone),
    }
    Ok(())
}

/// The names at the start of the text, the longest first, each with the rest.
fn meanings(text: &[u8]) -> impl Iterator<Item = (&'static Meaning, &[u8])> {
    let letter = text.first().map(|first| first.to_ascii_uppercase().wrapping_sub(b'A'));
    let candidates = letter.and_then(|letter| MEANINGS.get(usize::from(letter))).into_iter().flatten();
    candidates.filter_map(move |meaning| Some((meaning, strip_word(text, meaning.name)?)))
}

/// To the legacy parser, a name such as `PDT` stands for one offset all year.
#[derive(Clone, Copy)]
pub(super) struct Season {
    rules: &'static Rules,
    saves_daylight: bool,
}

impl Season {
    /// The names of the session's own zone come first.
    pub(super) fn read(text: &[u8], session: Zone) -> Option<(Self, &[u8])> {
        let own = || {
            let Zone::Region(rules) = session else { return None };
            let [[short, short_daylight, _], [full, full_daylight, _]] = NAMES[rules.region as usize]?;
            let mut names = [full, short, full_daylight, short_daylight].into_iter().filter(|name| !name.is_empty());
            names.find_map(|name| Some((rules.region, name, strip_word(text, name)?)))
        };
        let other = || meanings(text).find_map(|(meaning, rest)| Some((meaning.legacy_region?, meaning.name, rest)));
        let (region, name, rest) = own().or_else(other)?;
        let saves_daylight = NAMES[region as usize].iter().flatten().any(|names| names[1] == name);
        Some((Self { rules: Rules::of(region), saves_daylight }, rest))
    }

    pub(super) fn zone_at(self, seconds: i64) -> Zone {
        let standard = self.rules.offset_at(seconds) - self.rules.daylight_saving(seconds);
        Zone::offset(standard + if self.saves_daylight { self.rules.present_saving() } else { 0 })
    }
}

/// An offset or an identifier; or, if `full_names` says which kind, a name.
pub(super) fn read_zone(text: &[u8], full_names: Option<bool>) -> Option<(Zone, &[u8])> {
    let prefixed = ["UTC", "GMT", "UT"].iter().find_map(|prefix| strip_word(text, prefix));
    if let Some(rest) = prefixed.or(text.first().is_some_and(|first| b"+-".contains(first)).then_some(text)) {
        let offset = read_offset(rest, OffsetStyle::of(5, "")).or(prefixed.map(|rest| (0, rest)));
        return offset.map(|(offset, rest)| (Zone::offset(offset), rest));
    }
    let word = &text[..text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte)).count()];
    let named = full_names.and_then(|full| meanings(text).find(|(meaning, _)| meaning.name.contains(' ') == full));
    let named = named.map(|(meaning, rest)| (Zone::region(meaning.region), rest));
    // Java lacks a few of the database's oldest identifiers, such as `EST`.
    let is_known = |region: &Tz| region.name().contains('/') || NAMES[*region as usize].is_some();
    let exact =
        || Some((Zone::region(std::str::from_utf8(word).ok()?.parse().ok().filter(is_known)?), &text[word.len()..]));
    let longest = || {
        let regions = TZ_VARIANTS
            .into_iter()
            .filter(is_known)
            .filter_map(|region| Some((region, strip_word(text, region.name())?)));
        regions.min_by_key(|(_, rest)| rest.len()).map(|(region, rest)| (Zone::region(region), rest))
    };
    let zulu = || strip_word(text, "Z").map(|rest| (Zone::UTC, rest));
    let known = named.into_iter().chain(exact()).min_by_key(|(_, rest)| rest.len());
    known.or_else(|| zulu().filter(|_| word.len() == 1)).or_else(longest).or_else(zulu)
}
