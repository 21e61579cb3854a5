//! Exists so that Cargo resolves the build dependencies too.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
}
