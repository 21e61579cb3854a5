//! The fulmen command and the server binaries.
