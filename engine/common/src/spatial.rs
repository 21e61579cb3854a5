//! The types `GEOMETRY` and `GEOGRAPHY`.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Condition, DataType, ErrorKind, Field, Result};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spatial {
    pub is_geography: bool,
    /// The reference system of all values; `None` if each has its own.
    pub srid: Option<i32>,
}

impl Spatial {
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
