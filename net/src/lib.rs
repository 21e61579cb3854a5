//! How Fulmen's processes listen, connect and know each other.
//!
//! Clients prove themselves with a [`Token`] and may check a [`ServerTls`] certificate. The processes of one cluster
//! are [`Peers`], which check each other's certificates. [`Certificates`] makes the files for all of these.

mod browser;
mod certificates;
mod listener;
mod peers;
mod tls;
mod token;

use std::path::Path;

use fulmen_common::ErrorKind::{Execution, IllegalArgument};
use fulmen_common::{Condition, Result};

pub use browser::{check_browser, is_loopback_host};
pub use certificates::{Certificates, files, write_secret};
pub use listener::{Connection, Listener, require_loopback};
pub use peers::{MAX_MESSAGE_BYTES, Peers};
pub use tls::{ServerTls, client_endpoint};
pub use token::{Bearer, Token, bearer};

pub const INVALID_ADDRESS: Condition = Condition::new("INVALID_CLUSTER_ADDRESS", "42616", IllegalArgument);
const INVALID_CREDENTIALS: Condition = Condition::new("INVALID_CREDENTIALS", "28000", IllegalArgument);
const CANNOT_LISTEN: Condition = Condition::new("CANNOT_LISTEN", "58000", Execution);

/// What the libraries say of a peer that has died, and of one that is silent.
const PLAINER_WORDS: [(&str, &str); 2] = [
    ("peer closed connection without sending TLS close_notify", "the connection was closed"),
    ("connection error sent by user: not a result of an error", "it did not answer a ping in time"),
];

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let text =
        root.downcast_ref::<tonic::Status>().map_or_else(|| root.to_string(), |status| status.message().to_owned());
    PLAINER_WORDS.iter().find(|(start, _)| text.starts_with(start)).map_or(text, |(_, plain)| (*plain).to_owned())
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .map_err(|error| INVALID_CREDENTIALS.error(format!("Cannot read {}: {error}.", path.display())))
}
