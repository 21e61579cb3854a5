//! Carries Fulmen's errors through Arrow and DataFusion without losing their condition.

use datafusion::error::DataFusionError;
use fulmen_common::conditions::OUT_OF_MEMORY;
use fulmen_common::{Error, Result};

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    if let Some(ours) = Error::find_in(&error) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(message) => OUT_OF_MEMORY.error(message),
        DataFusionError::NotImplemented(message) => Error::unsupported(format_args!("this plan: {message}")),
        _ => Error::internal(error),
    }
}

/// Converts an Arrow or DataFusion result.
pub trait OrFulmen<T> {
    fn or_fulmen(self) -> Result<T>;
}

impl<T, E: Into<DataFusionError>> OrFulmen<T> for Result<T, E> {
    fn or_fulmen(self) -> Result<T> {
        self.map_err(|error| from_datafusion(error.into()))
    }
}
