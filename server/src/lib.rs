//! The web page and its HTTP API, which `docs/web.md` describes.
//!
//! A request passes `guard`, and `api` starts a `Job` for its SQL. That runs on a thread of its own and
//! leaves lines in a mailbox, from which the response takes them. Dropping the response stops the job.

mod api;
mod assets;
mod catalog;
mod guard;
mod job;
mod jobs;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use dbo_engine::Database;
use serde_json::{Value, json};

use self::jobs::Jobs;

const MAX_REQUEST_BYTES: usize = 4 << 20;

pub struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    database: Database,
    token: String,
    jobs: Jobs,
}

impl Server {
    /// On the loopback address. Whoever has its token can do all that the `database` allows.
    pub fn bind(database: Database, port: u16) -> io::Result<Self> {
        let (token, jobs) =
            (format!("{:032x}", rand::random::<u128>()), Jobs::new(database.resources()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, shared: Arc::new(Shared { database, token, jobs }) })
    }

    /// That of the page, with the token.
    pub fn address(&self) -> io::Result<String> {
        Ok(format!("http://{}/?token={}", self.listener.local_addr()?, self.shared.token))
    }

    /// It returns only on a failure.
    pub fn run(self) -> io::Result<()> {
        let routes = Router::new()
            .route("/api/catalog", get(catalog::get))
            .route("/api/query", post(api::start))
            .route("/api/query/{id}", get(api::status).delete(api::forget))
            .route("/api/query/{id}/stop", post(api::stop))
            .route("/api/query/{id}/rows", post(api::rows))
            .route("/api/query/{id}/csv", get(api::csv))
            .route_layer(middleware::from_fn_with_state(self.shared.clone(), guard::token))
            .fallback(assets::get)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::from_fn(guard::origin))
            .with_state(self.shared);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            // A small snapshot must not wait for the next.
            let listener = tokio::net::TcpListener::from_std(self.listener)?
                .tap_io(|stream| drop(stream.set_nodelay(true)));
            axum::serve(listener, routes).await
        })
    }
}

/// A request that is not served, and why.
struct Refusal(StatusCode, String);

impl From<dbo_engine::Error> for Refusal {
    fn from(error: dbo_engine::Error) -> Self {
        let is_in_request = matches!(error, dbo_engine::Error::Setting(_));
        Self(
            if is_in_request { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR },
            error.to_string(),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, json_response(&json!({ "error": self.1 }))).into_response()
    }
}

fn json_response(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

/// Has a thread do `work`, so that the one which serves all connections goes on.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> dbo_engine::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    Ok(outcome.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??)
}
