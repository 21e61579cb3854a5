//! Fulmen's wire messages.
