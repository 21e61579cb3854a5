//! Generates the gRPC code, with `protoc`.

fn main() -> std::io::Result<()> {
    tonic_prost_build::compile_protos("fulmen/cluster.proto")
}
