//! Who may call.

use fulmen_net::{Token, bearer};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use super::activity::Busy;

/// Runs before a request's body is read.
#[derive(Clone)]
pub struct Guard(pub Option<Token>);

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata().as_ref();
        // A page in the user's browser can speak HTTP/2 to a TLS port.
        if headers.contains_key("origin") {
            return Err(Status::permission_denied("Spark Connect does not serve web pages."));
        }
        match (&self.0, bearer(headers)) {
            (Some(_), None) => Err(Status::unauthenticated(
                "This server needs its token. Put it in the environment as SPARK_CONNECT_AUTHENTICATE_TOKEN.",
            )),
            (Some(token), Some(offered)) if !token.matches(offered) => {
                Err(Status::unauthenticated("The token is not this server's."))
            }
            _ => {
                drop(Busy::begin());
                Ok(request)
            }
        }
    }
}
