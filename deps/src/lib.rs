//! Pins the features of every outside crate, so that building one member with this one reuses the workspace's build.
