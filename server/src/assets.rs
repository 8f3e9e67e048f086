//! The files of the page, which are part of the binary.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use crate::Refusal;

macro_rules! files {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "api.js",
    "catalog.js",
    "charts.js",
    "convergence.js",
    "dom.js",
    "editor.js",
    "main.js",
    "plot.js",
    "results.js",
    "skyline.js",
    "table.js"
];

pub(crate) async fn get(address: Uri) -> Result<impl IntoResponse, Refusal> {
    let wanted = Some(address.path().trim_start_matches('/'))
        .filter(|name| !name.is_empty())
        .unwrap_or("index.html");
    let (name, text) = FILES
        .iter()
        .find(|(name, _)| *name == wanted)
        .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "there is no such page".into()))?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, media_type)], *text))
}
