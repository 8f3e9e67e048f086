//! Deciding which requests are served. The loopback address alone is no guard: any page in the user's
//! browser can send requests to it, and so can the machine's other users.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use constant_time_eq::constant_time_eq;

use crate::{Refusal, Shared};

const RESPONSE_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Refuses requests from other sites. The check of Host also defeats DNS rebinding.
pub(crate) async fn origin(request: Request, next: Next) -> Result<Response, Refusal> {
    let host =
        request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // The port is not checked, as through a tunnel it may be another.
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    let is_own =
        |origin: &HeaderValue| origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes());
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name)
        || !request.headers().get_all(header::ORIGIN).iter().all(is_own)
    {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "the Host or the Origin is not this server".into(),
        ));
    }
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .extend(RESPONSE_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}

/// Refuses a request that has the token neither in its header nor in its address.
pub(crate) async fn token(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let in_header = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let in_address = request.uri().query().and_then(|query| query.strip_prefix("token="));
    if !constant_time_eq(
        in_header.or(in_address).unwrap_or_default().as_bytes(),
        shared.token.as_bytes(),
    ) {
        let problem = "the token is missing or wrong; open the address that `dbo serve` printed";
        return Err(Refusal(StatusCode::UNAUTHORIZED, problem.into()));
    }
    Ok(next.run(request).await)
}
