//! Generates the gRPC code, with `protoc`.

fn main() -> std::io::Result<()> {
    tonic_prost_build::configure().compile_protos(&["fulmen/cluster.proto", "fulmen/status.proto"], &["fulmen"])
}
