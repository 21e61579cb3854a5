//! The files of the TPC-DS tables.

use anyhow::Result;
use tpcdsgen::config::{SessionBuilder, Table};

use super::{Batches, Part, files_for};

pub(super) fn parts(scale: f64) -> Result<Vec<Part>> {
    let session = SessionBuilder::new().with_scale_factor(scale).build()?;
    let mut parts = Vec::new();
    macro_rules! table {
        ($table:ident, $arrow:ident) => {
            let source_rows = session.get_scaling().get_row_count(Table::$table);
            let rows = source_rows * rows_per_source_row(Table::$table);
            let files = files_for(rows);
            parts.extend((0..files).map(|number| {
                let (first, last) = (source_rows * number / files + 1, source_rows * (number + 1) / files);
                let session = session.clone();
                Part {
                    table: Table::$table.get_name(),
                    number,
                    estimated_rows: rows / files,
                    generate: Box::new(move || -> Batches {
                        Box::new(tpcdsgen_arrow::$arrow::new(session.clone()).with_source_row_range(first, last))
                    }),
                }
            }));
        };
    }
    table!(CallCenter, CallCenterArrow);
    table!(CatalogPage, CatalogPageArrow);
    table!(CatalogReturns, CatalogReturnsArrow);
    table!(CatalogSales, CatalogSalesArrow);
    table!(Customer, CustomerArrow);
    table!(CustomerAddress, CustomerAddressArrow);
    table!(CustomerDemographics, CustomerDemographicsArrow);
    table!(DateDim, DateDimArrow);
    table!(HouseholdDemographics, HouseholdDemographicsArrow);
    table!(IncomeBand, IncomeBandArrow);
    table!(Inventory, InventoryArrow);
    table!(Item, ItemArrow);
    table!(Promotion, PromotionArrow);
    table!(Reason, ReasonArrow);
    table!(ShipMode, ShipModeArrow);
    table!(Store, StoreArrow);
    table!(StoreReturns, StoreReturnsArrow);
    table!(StoreSales, StoreSalesArrow);
    table!(TimeDim, TimeDimArrow);
    table!(Warehouse, WarehouseArrow);
    table!(WebPage, WebPageArrow);
    table!(WebReturns, WebReturnsArrow);
    table!(WebSales, WebSalesArrow);
    table!(WebSite, WebSiteArrow);
    Ok(parts)
}

/// The generator counts sales by the order, and this is an order's mean number of items.
fn rows_per_source_row(table: Table) -> u64 {
    match table {
        Table::CatalogSales => 9,
        Table::StoreSales | Table::WebSales => 12,
        _ => 1,
    }
}
