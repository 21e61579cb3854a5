//! Generates the gRPC code and the descriptors, with `protoc`.

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-changed=fulmen");
    println!("cargo:rerun-if-changed=google");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    let files = [
        "fulmen/files.proto",
        "fulmen/nodes.proto",
        "fulmen/records.proto",
        "google/operations.proto",
        "google/session_templates.proto",
    ];
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().type_name_domain(["."], "type.googleapis.com");
    tonic_prost_build::configure()
        .btree_map(".")
        .emit_rerun_if_changed(false)
        .file_descriptor_set_path(out.join("descriptors.bin"))
        .compile_with_config(config, &files, &["."])
}
