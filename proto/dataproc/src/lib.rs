//! The Dataproc messages that the control plane serves, and the records that it stores.

#![allow(clippy::enum_variant_names, clippy::large_enum_variant, reason = "the messages are Google's")]

pub use fulmen::{files, nodes, records};
pub use google::cloud::dataproc::v1;
pub use google::{longrunning, rpc};

/// An encoded `FileDescriptorSet` of every message here.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

// Generated code refers to other packages by their relative paths.
mod google {
    pub mod cloud {
        pub mod dataproc {
            pub mod v1 {
                tonic::include_proto!("google.cloud.dataproc.v1");
            }
        }
    }

    pub mod longrunning {
        tonic::include_proto!("google.longrunning");
    }

    pub mod rpc {
        tonic::include_proto!("google.rpc");
    }
}

mod fulmen {
    pub mod files {
        tonic::include_proto!("fulmen.files");
    }

    pub mod nodes {
        tonic::include_proto!("fulmen.nodes");
    }

    pub mod records {
        tonic::include_proto!("fulmen.records");
    }
}
