//! The files of the TPC-H tables.

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow, SupplierArrow,
};

use super::{Batches, Part, files_for};

pub(super) fn parts(scale: f64) -> Vec<Part> {
    let mut parts = Vec::new();
    macro_rules! table {
        ($name:literal, $rows:expr, $arrow:ident, $generator:ident) => {
            let rows = $rows as u64;
            let files = files_for(rows);
            parts.extend((0..files).map(|number| Part {
                table: $name,
                number,
                estimated_rows: rows / files,
                generate: Box::new(move || -> Batches {
                    Box::new($arrow::new($generator::new(scale, number as i32 + 1, files as i32)))
                }),
            }));
        };
    }
    table!("customer", 150e3 * scale, CustomerArrow, CustomerGenerator);
    table!("lineitem", 6e6 * scale, LineItemArrow, LineItemGenerator);
    table!("nation", 25, NationArrow, NationGenerator);
    table!("orders", 1.5e6 * scale, OrderArrow, OrderGenerator);
    table!("part", 200e3 * scale, PartArrow, PartGenerator);
    table!("partsupp", 800e3 * scale, PartSuppArrow, PartSuppGenerator);
    table!("region", 5, RegionArrow, RegionGenerator);
    table!("supplier", 10e3 * scale, SupplierArrow, SupplierGenerator);
    parts
}
