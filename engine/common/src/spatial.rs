//! The types `GEOMETRY` and `GEOGRAPHY`.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Condition, DataType, Error, ErrorKind, Field, Result};

const INVALID_SRID: Condition = Condition::new("ST_INVALID_SRID_VALUE", "22023", ErrorKind::IllegalArgument);

/// The reference systems in common use, by their EPSG codes: those of longitudes and latitudes, and the others.
const GEOGRAPHIC: [i32; 12] = [4167, 4230, 4258, 4267, 4269, 4277, 4283, 4326, 4490, 4612, 4674, 7844];
const PLANAR: [RangeInclusive<i32>; 11] = [
    0..=0,
    2154..=2154,
    3035..=3035,
    3395..=3395,
    3857..=3857,
    5070..=5070,
    25828..=25837,
    26901..=26923,
    27700..=27700,
    32601..=32660,
    32701..=32760,
];

/// The systems that files do not name by their EPSG codes.
const OTHER_NAMES: [(Option<i32>, &str); 5] = [
    (None, "SRID:ANY"),
    (Some(0), "SRID:0"),
    (Some(4267), "OGC:CRS27"),
    (Some(4269), "OGC:CRS83"),
    (Some(4326), Spatial::DEFAULT_CRS),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spatial {
    pub is_geography: bool,
    /// The reference system of all values; `None` if each has its own.
    pub srid: Option<i32>,
}

impl Spatial {
    pub const DEFAULT_CRS: &str = "OGC:CRS84";

    pub fn new(is_geography: bool, srid: Option<i32>) -> Result<Self> {
        let spatial = Self { is_geography, srid };
        let is_known =
            |srid| GEOGRAPHIC.contains(&srid) || (!is_geography && PLANAR.iter().any(|codes| codes.contains(&srid)));
        match srid {
            Some(srid) if !is_known(srid) => {
                Err(INVALID_SRID.error(format!("Fulmen knows no reference system {srid} for a {}.", spatial.name())))
            }
            _ => Ok(spatial),
        }
    }

    pub fn of_crs(is_geography: bool, crs: &str) -> Result<Self> {
        let named = OTHER_NAMES.iter().find(|(_, name)| *name == crs).map(|&(srid, _)| srid);
        let srid = named.or_else(|| crs.strip_prefix("EPSG:")?.parse().ok().map(Some));
        Self::new(is_geography, srid.ok_or_else(|| Error::unsupported(format_args!("the reference system {crs}")))?)
    }

    /// The name of the reference system in files.
    pub fn crs(self) -> String {
        match OTHER_NAMES.iter().find(|(srid, _)| *srid == self.srid) {
            Some(&(_, name)) => name.to_owned(),
            None => format!("EPSG:{}", self.srid.unwrap_or_default()),
        }
    }

    pub fn name(self) -> &'static str {
        if self.is_geography { "geography" } else { "geometry" }
    }

    /// The struct whose arrays and values also hold shapes. The WKB is little-endian.
    pub fn parts() -> DataType {
        DataType::Struct([Field::new("srid", DataType::Int, false), Field::new("wkb", DataType::Binary, false)].into())
    }
}

impl fmt::Display for Spatial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.srid {
            Some(srid) => write!(f, "{}({srid})", self.name()),
            None => write!(f, "{}(any)", self.name()),
        }
    }
}
