//! The requests that start, stop and read queries.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use dbo_engine::Options;
use dbo_engine::export::PageRows;
use futures::channel::mpsc::{Sender, channel};
use futures::{SinkExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::job::Job;
use crate::script::Script;
use crate::{Refusal, Shared, json_response, run_blocking};

const MAX_PAGE_ROWS: usize = 10_000;

type Served = State<Arc<Shared>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    sql: String,
    /// Names and values, as SET takes them.
    #[serde(default)]
    options: BTreeMap<String, Value>,
    #[serde(default)]
    rows: PageRows,
    /// Whether to refuse a statement that writes, though the server would allow it.
    #[serde(default)]
    read_only: bool,
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal(StatusCode::BAD_REQUEST, format!("the request is malformed: {error}"))
    })
}

fn checked(rows: PageRows) -> Result<PageRows, Refusal> {
    let refusal = || {
        Refusal(
            StatusCode::BAD_REQUEST,
            format!("a page has a step from 1, and a limit of {MAX_PAGE_ROWS} rows"),
        )
    };
    Some(rows).filter(|rows| rows.limit <= MAX_PAGE_ROWS && rows.step > 0).ok_or_else(refusal)
}

/// The response's hold on its job. It is dropped when the client leaves, and then stops the job.
struct Reader(Arc<Job>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.stop();
        self.0.discard_lines();
    }
}

pub(crate) async fn start(State(shared): Served, body: Bytes) -> Result<Response, Refusal> {
    let request: Request = parse(&body)?;
    let mut options = Options::default();
    for (name, value) in &request.options {
        options.set(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
    }
    let rows = checked(request.rows)?;
    let (id, job) = shared.jobs.add()?;
    let lines = stream::unfold(Reader(job.clone()), async |reader| {
        Some((Ok::<_, Infallible>(reader.0.next_line().await?), reader))
    });
    tokio::task::spawn_blocking(move || {
        let script = Script { shared: &shared, job: &job, rows, is_read_only: request.read_only };
        script.run(&request.sql, options);
        job.end();
        shared.jobs.make_room(id);
    });
    let headers = [
        (header::CONTENT_TYPE, "application/x-ndjson".to_owned()),
        (HeaderName::from_static("dbo-query"), id.to_string()),
    ];
    Ok((headers, Body::from_stream(lines)).into_response())
}

pub(crate) async fn status(
    State(shared): Served,
    Path(id): Path<u64>,
) -> Result<Response, Refusal> {
    let job = shared.jobs.get(id)?;
    let state = job.state();
    Ok(json_response(
        &json!({ "running": !state.has_ended, "progress": state.handle.progress(), "note": state.handle.note() }),
    ))
}

pub(crate) async fn stop(
    State(shared): Served,
    Path(id): Path<u64>,
) -> Result<StatusCode, Refusal> {
    shared.jobs.get(id)?.stop();
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn forget(
    State(shared): Served,
    Path(id): Path<u64>,
) -> Result<StatusCode, Refusal> {
    let job = shared.jobs.get(id)?;
    job.stop();
    let answer = job.state().answer.take();
    // Closing a large file takes time.
    tokio::task::spawn_blocking(|| drop(answer));
    Ok(StatusCode::NO_CONTENT)
}

fn answer(shared: &Shared, id: u64) -> Result<Arc<Answer>, Refusal> {
    let answer = shared.jobs.get(id)?.state().answer.clone();
    answer.ok_or_else(|| Refusal(StatusCode::CONFLICT, "this query has no answer".into()))
}

pub(crate) async fn rows(
    State(shared): Served,
    Path(id): Path<u64>,
    body: Bytes,
) -> Result<Response, Refusal> {
    let answer = answer(&shared, id)?;
    let rows = checked(parse(&body)?)?;
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        run_blocking(move || answer.page(rows)).await?,
    )
        .into_response())
}

/// Hands what is written to a response, and waits while that is full.
struct Download(Sender<io::Result<Vec<u8>>>);

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        futures::executor::block_on(self.0.send(Ok(bytes.to_vec()))).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) async fn csv(State(shared): Served, Path(id): Path<u64>) -> Result<Response, Refusal> {
    let answer = answer(&shared, id)?;
    let (sender, chunks) = channel(1);
    tokio::task::spawn_blocking(move || {
        let mut download = Download(sender);
        if let Err(error) = answer.write_csv(&mut download) {
            // This breaks off the response, so that some rows cannot pass for all.
            let _ = futures::executor::block_on(download.0.send(Err(error)));
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"result.csv\""),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}
