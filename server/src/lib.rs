//! The web page and its HTTP API, which `docs/web.md` describes.
//!
//! A request passes `guard`, and `api` starts a `Script` for its SQL on a thread of its own. The script
//! posts lines to its `Job`, from which the response takes them. Dropping the response stops the job.
//! The last `Answer` is kept for paging and download, in memory or, if it is large, in a `Spool`.

mod answer;
mod api;
mod assets;
mod catalog;
mod guard;
mod job;
mod jobs;
mod script;
mod spool;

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
use self::spool::Disk;

/// The default for [`Server::with_disk_limit`].
pub const DEFAULT_DISK_BYTES: u64 = 16 << 30;
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub struct Server {
    listener: TcpListener,
    shared: Shared,
}

/// What all requests share.
struct Shared {
    database: Database,
    token: String,
    jobs: Jobs,
    disk: Arc<Disk>,
}

impl Server {
    /// Listens on the loopback address. Whoever has the token can do all that the `database` allows.
    pub fn bind(database: Database, port: u16) -> io::Result<Self> {
        let token = format!("{:032x}", rand::random::<u128>());
        let jobs = Jobs::new(database.resources());
        let disk = Arc::new(Disk::new(DEFAULT_DISK_BYTES));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, shared: Shared { database, token, jobs, disk } })
    }

    /// Limits the temporary files of all the large answers that are kept for paging and download.
    pub fn with_disk_limit(mut self, bytes: u64) -> Self {
        self.shared.disk = Arc::new(Disk::new(bytes));
        self
    }

    /// The address of the page, with the token.
    pub fn address(&self) -> io::Result<String> {
        Ok(format!("http://{}/?token={}", self.listener.local_addr()?, self.shared.token))
    }

    /// Serves requests, and returns only on a failure.
    pub fn run(self) -> io::Result<()> {
        let shared = Arc::new(self.shared);
        let routes = Router::new()
            .route("/api/catalog", get(catalog::get))
            .route("/api/query", post(api::start))
            .route("/api/query/{id}", get(api::status).delete(api::forget))
            .route("/api/query/{id}/stop", post(api::stop))
            .route("/api/query/{id}/rows", post(api::rows))
            .route("/api/query/{id}/csv", get(api::csv))
            .route_layer(middleware::from_fn_with_state(shared.clone(), guard::token))
            .fallback(assets::get)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::from_fn(guard::origin))
            .with_state(shared);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            // Turn off Nagle's algorithm, which would hold a small snapshot back until the next.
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

/// Runs `work` on another thread, so that the one thread which serves all connections goes on.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> dbo_engine::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    Ok(outcome.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??)
}
