//! The names of collations, and what they stand for.

use std::fmt;

use crate::{Condition, DataType, ErrorKind, Result};

const INVALID_NAME: Condition = Condition::new("COLLATION_INVALID_NAME", "42704", ErrorKind::Execution);

/// The name of the collation that strings of two different implicit collations combine into. It compares nothing.
pub const INDETERMINATE: &str = "null";

/// The locales that have a collation. The first of each language is followed by that language's name.
const LOCALES: &str = "af Afrikaans, am Amharic, ar Arabic, ar_SAU, as Assamese, az Azerbaijani, be Belarusian, bg Bulgarian, blo Anii, \
    bn Bangla, bo Tibetan, br Breton, bs Bosnian, bs_Cyrl, ca Catalan, ceb Cebuano, chr Cherokee, cs Czech, \
    cy Welsh, da Danish, de German, de_AUT, dsb Lower Sorbian, dz Dzongkha, ee Ewe, el Greek, en English, en_USA, \
    eo Esperanto, es Spanish, et Estonian, fa Persian, fa_AFG, ff Fula, ff_Adlm, fi Finnish, fil Filipino, \
    fo Faroese, fr French, fr_CAN, fy Western Frisian, ga Irish, gl Galician, gu Gujarati, ha Hausa, haw Hawaiian, \
    he Hebrew, he_ISR, hi Hindi, hr Croatian, hsb Upper Sorbian, hu Hungarian, hy Armenian, id Indonesian, id_IDN, \
    ig Igbo, is Icelandic, it Italian, ja Japanese, ka Georgian, kk Kazakh, kk_Arab, kl Kalaallisut, km Khmer, \
    kn Kannada, ko Korean, kok Konkani, ku Kurdish, ky Kyrgyz, lb Luxembourgish, lij Ligurian, lkt Lakota, \
    ln Lingala, lo Lao, lt Lithuanian, lv Latvian, mk Macedonian, ml Malayalam, mn Mongolian, mr Marathi, ms Malay, \
    mt Maltese, my Burmese, nb Norwegian Bokmål, nb_NOR, ne Nepali, nl Dutch, nn Norwegian Nynorsk, no Norwegian, \
    nso Northern Sotho, om Oromo, or Odia, pa Punjabi, pa_Guru, pa_Guru_IND, pl Polish, ps Pashto, pt Portuguese, \
    ro Romanian, ru Russian, sa Sanskrit, se Northern Sami, si Sinhala, sk Slovak, sl Slovenian, smn Inari Sami, \
    sq Albanian, sr Serbian, sr_Cyrl, sr_Cyrl_BIH, sr_Cyrl_MNE, sr_Cyrl_SRB, sr_Latn, sr_Latn_BIH, sr_Latn_SRB, \
    st Southern Sotho, sv Swedish, sw Swahili, ta Tamil, te Telugu, th Thai, tk Turkmen, tn Tswana, to Tongan, \
    tr Turkish, ug Uyghur, uk Ukrainian, ur Urdu, uz Uzbek, vi Vietnamese, wae Walser, wo Wolof, xh Xhosa, \
    yi Yiddish, yo Yoruba, zh Chinese, zh_Hans, zh_Hans_CHN, zh_Hans_SGP, zh_Hant, zh_Hant_HKG, zh_Hant_MAC, \
    zh_Hant_TWN, zu Zulu";

/// Spark's code, ICU's code and the name.
const COUNTRIES: [[&str; 3]; 17] = [
    ["AFG", "AF", "Afghanistan"],
    ["AUT", "AT", "Austria"],
    ["BIH", "BA", "Bosnia & Herzegovina"],
    ["CAN", "CA", "Canada"],
    ["CHN", "CN", "China"],
    ["HKG", "HK", "Hong Kong SAR China"],
    ["IDN", "ID", "Indonesia"],
    ["IND", "IN", "India"],
    ["ISR", "IL", "Israel"],
    ["MAC", "MO", "Macao SAR China"],
    ["MNE", "ME", "Montenegro"],
    ["NOR", "NO", "Norway"],
    ["SAU", "SA", "Saudi Arabia"],
    ["SGP", "SG", "Singapore"],
    ["SRB", "RS", "Serbia"],
    ["TWN", "TW", "Taiwan"],
    ["USA", "US", "United States"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// By bytes.
    Binary,
    /// By the bytes of the lower case.
    Lowercase,
    /// By the Unicode collation algorithm, for a locale or for `UNICODE`, the root.
    Icu(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collation {
    pub order: Order,
    pub ignores_case: bool,
    pub ignores_accents: bool,
    /// Whether spaces at the end are ignored.
    pub trims: bool,
}

/// Each locale, with the name of its language where it is listed.
fn locales() -> impl Iterator<Item = (&'static str, &'static str)> {
    LOCALES.split(", ").map(|entry| entry.split_once(' ').unwrap_or((entry, "")))
}

impl Collation {
    pub const BINARY: Self = Self::of_order(Order::Binary);

    const fn of_order(order: Order) -> Self {
        Self { order, ignores_case: matches!(order, Order::Lowercase), ignores_accents: false, trims: false }
    }

    /// Reads a name in any letter case, with or without `SYSTEM.BUILTIN.` before it.
    pub fn parse(name: &str) -> Result<Self> {
        let upper = name.to_ascii_uppercase();
        Self::from_upper_case(upper.strip_prefix("SYSTEM.BUILTIN.").unwrap_or(&upper)).ok_or_else(|| {
            INVALID_NAME.error(format!("`{name}` is not a collation. `SELECT * FROM collations()` lists them."))
        })
    }

    fn from_upper_case(name: &str) -> Option<Self> {
        let (mut rest, mut case, mut accents, mut trims) = (name, None, None, false);
        while let Some((start, modifier)) = rest.rsplit_once('_') {
            let (slot, ignores) = match modifier {
                "CI" | "CS" => (&mut case, modifier == "CI"),
                "AI" | "AS" => (&mut accents, modifier == "AI"),
                "RTRIM" => {
                    (rest, trims) = (start, true);
                    continue;
                }
                _ => break,
            };
            if slot.replace(ignores) == Some(!ignores) {
                return None;
            }
            rest = start;
        }
        let order = match (rest, case.or(accents)) {
            ("UTF8_BINARY", None) => Order::Binary,
            ("UTF8_LCASE", None) => Order::Lowercase,
            ("UNICODE", _) => Order::Icu("UNICODE"),
            _ => Order::Icu(locales().find(|(locale, _)| locale.eq_ignore_ascii_case(rest))?.0),
        };
        let ignores_case = case.unwrap_or(order == Order::Lowercase);
        Some(Self { order, ignores_case, ignores_accents: accents.unwrap_or(false), trims })
    }

    /// All collations, in the order in which Spark lists them.
    pub fn all() -> Vec<Self> {
        let plain = |trims| [Order::Binary, Order::Lowercase].map(|order| Self { trims, ..Self::of_order(order) });
        let variants = |locale| {
            let variant = |bits: u8| Self {
                order: Order::Icu(locale),
                ignores_case: bits & 4 != 0,
                ignores_accents: bits & 2 != 0,
                trims: bits & 1 != 0,
            };
            [0, 2, 3, 4, 6, 7, 5, 1].map(variant)
        };
        let icu = ["UNICODE"].into_iter().chain(locales().map(|(locale, _)| locale)).flat_map(variants);
        plain(false).into_iter().chain(plain(true)).chain(icu).collect()
    }

    /// The type of strings with this collation.
    pub fn data_type(self) -> DataType {
        if self == Self::BINARY { DataType::String } else { DataType::Collated(self.to_string().into()) }
    }

    fn locale(self) -> Option<&'static str> {
        if let Order::Icu(locale) = self.order { Some(locale).filter(|&locale| locale != "UNICODE") } else { None }
    }

    fn country_entry(self) -> Option<[&'static str; 3]> {
        COUNTRIES.into_iter().find(|[code, ..]| self.locale().is_some_and(|locale| locale.ends_with(code)))
    }

    pub fn language(self) -> Option<&'static str> {
        let code = self.locale()?.split('_').next()?;
        locales().find(|(locale, _)| *locale == code).map(|(_, language)| language)
    }

    pub fn country(self) -> Option<&'static str> {
        self.country_entry().map(|[.., name]| name)
    }

    /// The locale as a BCP 47 tag.
    pub fn language_tag(self) -> String {
        let tag = self.locale().unwrap_or("und").replace('_', "-");
        self.country_entry().map_or(tag.clone(), |[long, short, _]| tag.replace(long, short))
    }
}

/// The normal name.
impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = |applies: bool, text| if applies { text } else { "" };
        match self.order {
            Order::Binary => f.write_str("UTF8_BINARY")?,
            Order::Lowercase => f.write_str("UTF8_LCASE")?,
            Order::Icu(locale) => {
                write!(f, "{locale}{}{}", suffix(self.ignores_case, "_CI"), suffix(self.ignores_accents, "_AI"))?
            }
        }
        f.write_str(suffix(self.trims, "_RTRIM"))
    }
}

impl DataType {
    /// Whether it is, or holds, a string whose collation is not the default.
    pub fn has_collations(&self) -> bool {
        match self {
            Self::Collated(_) => true,
            Self::Array { element, .. } => element.has_collations(),
            Self::Map { key, value, .. } => key.has_collations() || value.has_collations(),
            Self::Struct(fields) => fields.iter().any(|field| field.data_type.has_collations()),
            _ => false,
        }
    }
}
