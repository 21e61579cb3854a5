//! The identifiers and the English names of zones.

use chrono_tz::{TZ_VARIANTS, Tz};
use fulmen_common::{Error, Result};

use super::compile::OffsetStyle;
use super::format::push_offset;
use super::parse::{read_offset, strip_word};
use crate::kernels::Zone;

/// The regions that share the current rules and abbreviations of `region` also share its names.
struct Names {
    region: Tz,
    /// Standard, daylight-saving and generic.
    short: [&'static str; 3],
    full: [&'static str; 3],
}

macro_rules! names {
    ($($region:ident $standard:literal $daylight:literal $generic:literal $place:literal $season:literal;)*) => {
        &[$(Names {
            region: Tz::$region,
            short: [$standard, $daylight, $generic],
            full: [concat!($place, " Standard Time"), concat!($place, " ", $season, " Time"), concat!($place, " Time")],
        },)*
        Names {
            region: Tz::Pacific__Bougainville,
            short: ["BST", "BST", "BT"],
            full: ["Bougainville Standard Time", "Bougainville Daylight Time", "Bougainville Time"],
        },
        Names {
            region: Tz::Europe__London,
            short: ["GMT", "BST", "BT"],
            full: ["Greenwich Mean Time", "British Summer Time", "British Time"],
        }]
    };
}

/// Text with a name that several regions share stands for the first of them.
const NAMES: &[Names] = names! {
    America__Los_Angeles "PST" "PDT" "PT" "Pacific" "Daylight";
    America__Denver "MST" "MDT" "MT" "Mountain" "Daylight";
    America__Phoenix "MST" "MDT" "MT" "Mountain" "Daylight";
    America__Chicago "CST" "CDT" "CT" "Central" "Daylight";
    America__Mexico_City "CST" "CDT" "CT" "Central" "Daylight";
    America__New_York "EST" "EDT" "ET" "Eastern" "Daylight";
    America__Panama "EST" "EDT" "ET" "Eastern" "Daylight";
    America__Halifax "AST" "ADT" "AT" "Atlantic" "Daylight";
    America__Juneau "AKST" "AKDT" "AKT" "Alaska" "Daylight";
    America__St_Johns "NST" "NDT" "NT" "Newfoundland" "Daylight";
    America__Sao_Paulo "BRT" "BRST" "BRT" "Brasilia" "Summer";
    Pacific__Honolulu "HST" "HDT" "HST" "Hawaii-Aleutian" "Daylight";
    Europe__Paris "CET" "CEST" "CET" "Central European" "Summer";
    Europe__Bucharest "EET" "EEST" "EET" "Eastern European" "Summer";
    Atlantic__Canary "WET" "WEST" "WET" "Western European" "Summer";
    Europe__Moscow "MSK" "MSD" "MT" "Moscow" "Summer";
    Asia__Kolkata "IST" "IDT" "IT" "India" "Daylight";
    Asia__Shanghai "CST" "CDT" "CT" "China" "Daylight";
    Asia__Hong_Kong "HKT" "HKST" "HKT" "Hong Kong" "Summer";
    Asia__Singapore "SGT" "SGST" "SGT" "Singapore" "Summer";
    Asia__Dubai "GST" "GDT" "GT" "Gulf" "Daylight";
    Asia__Tokyo "JST" "JDT" "JT" "Japan" "Daylight";
    Asia__Seoul "KST" "KDT" "KT" "Korean" "Daylight";
    Africa__Johannesburg "SAST" "SAST" "SAT" "South Africa" "Summer";
    Australia__Sydney "AEST" "AEDT" "AET" "Australian Eastern" "Daylight";
    Australia__Brisbane "AEST" "AEDT" "AET" "Australian Eastern" "Daylight";
    Australia__Adelaide "ACST" "ACDT" "ACT" "Australian Central" "Daylight";
    Australia__Perth "AWST" "AWDT" "AWT" "Australian Western" "Daylight";
    Pacific__Auckland "NZST" "NZDT" "NZT" "New Zealand" "Daylight";
};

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
            let names = rules.namesake(NAMES.iter().map(|names| names.region)).map(|index| &NAMES[index]);
            let names =
                names.ok_or_else(|| Error::unsupported(format_args!("the name of the zone {}", rules.region)))?;
            let form = if generic { 2 } else { usize::from(rules.saves_daylight(seconds)) };
            Some(if full { names.full[form] } else { names.short[form] })
        }
    };
    match name {
        Some(name) => out.push_str(name),
        None => push_id(out, zone),
    }
    Ok(())
}

/// The zone with the longest name at the start of the text, whether that is its daylight-saving name, and the rest.
pub(super) fn read_name(text: &[u8], full: bool) -> Option<(Zone, bool, &[u8])> {
    if let Some(rest) = UNIVERSAL.iter().find_map(|&(short, long)| strip_word(text, if full { long } else { short })) {
        return Some((Zone::UTC, false, rest));
    }
    let matches = NAMES.iter().flat_map(|names| {
        let forms = if full { names.full } else { names.short };
        let forms = forms.into_iter().enumerate();
        forms.filter_map(|(form, name)| Some((names.region, form == 1, strip_word(text, name)?)))
    });
    matches.min_by_key(|(.., rest)| rest.len()).map(|(region, daylight, rest)| (Zone::region(region), daylight, rest))
}

/// An offset or an identifier; or, if `full_names` says which kind, a name.
pub(super) fn read_zone(text: &[u8], full_names: Option<bool>) -> Option<(Zone, &[u8])> {
    let prefixed = ["UTC", "GMT", "UT"].iter().find_map(|prefix| strip_word(text, prefix));
    if let Some(rest) = prefixed.or(text.first().is_some_and(|first| b"+-".contains(first)).then_some(text)) {
        let offset = read_offset(rest, OffsetStyle::of(5, "")).or(prefixed.map(|rest| (0, rest)));
        return offset.map(|(offset, rest)| (Zone::offset(offset), rest));
    }
    let word = &text[..text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte)).count()];
    let is_id = word.contains(&b'/');
    let named =
        full_names.filter(|_| !is_id).and_then(|full| read_name(text, full)).map(|(zone, _, rest)| (zone, rest));
    let exact = || Some((Zone::region(std::str::from_utf8(word).ok()?.parse().ok()?), &text[word.len()..]));
    let longest = || {
        let regions = TZ_VARIANTS.iter().filter_map(|region| Some((*region, strip_word(text, region.name())?)));
        regions.min_by_key(|(_, rest)| rest.len()).map(|(region, rest)| (Zone::region(region), rest))
    };
    let zulu = || strip_word(text, "Z").map(|rest| (Zone::UTC, rest));
    named.or_else(|| zulu().filter(|_| word.len() == 1)).or_else(exact).or_else(longest).or_else(zulu)
}
