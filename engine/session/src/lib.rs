//! Session state and commands.
