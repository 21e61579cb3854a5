//! Functions on JSON, CSV and XML text, and on variants.

mod arguments;
mod formats;
mod json_paths;
pub mod naming;
mod variant;
mod xpath;

use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    [formats::register, json_paths::register, variant::register, xpath::register].iter().for_each(|it| it(registry));
}
