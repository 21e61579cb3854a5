//! Builds `libmimalloc-sys`'s sources again with an option that it does not offer. The linker takes this copy, which
//! comes first.
//!
//! By default mimalloc gives each thread a page of 4 MB for each size from 84 to 512 KB, which is the size of most
//! columns. Many threads then keep five times the memory that they use. Without those pages, such blocks come from the
//! memory that all threads share.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    let include = var("DEP_MIMALLOC_INCLUDE_DIR")?;
    println!("cargo::rerun-if-changed=build.rs");
    cc::Build::new()
        .include(&include)
        .file(format!("{include}/../src/static.c"))
        .define("MI_ENABLE_LARGE_PAGES", "0")
        .define("MI_DEBUG", "0")
        .define("NDEBUG", None)
        .flag_if_supported("-ftls-model=initial-exec")
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .compile("mimalloc_without_large_pages");
    Ok(())
}
