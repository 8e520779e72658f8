//! As much HTTP/1.1 as a scraper and a probe need: one request for each connection, and no bodies in requests.

use std::sync::Arc;

pub(super) const REQUEST_BYTES_MAX: usize = 8192;
const HEADERS_MAX: usize = 64;

const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) enum Resource {
    Metrics,
    Health,
    Readiness,
}

pub(super) struct Request {
    /// An error is the answer.
    pub(super) resource: Result<Resource, Response>,
    pub(super) wants_body: bool,
}

impl Request {
    /// `None` asks for more bytes.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        let resource = match request.parse(bytes) {
            Ok(httparse::Status::Complete(_)) => route(request.method?, request.path?),
            Ok(httparse::Status::Partial) if bytes.len() < REQUEST_BYTES_MAX => return None,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                Err(Response::plain("431 Request Header Fields Too Large", "the request is too large\n"))
            }
            Err(_) => Err(Response::plain("400 Bad Request", "this port speaks plain HTTP/1\n")),
        };
        Some(Self { resource, wants_body: request.method != Some("HEAD") })
    }
}

fn route(method: &str, target: &str) -> Result<Resource, Response> {
    if !matches!(method, "GET" | "HEAD") {
        return Err(Response::plain("405 Method Not Allowed", "use GET or HEAD\n"));
    }
    match target.split_once('?').map_or(target, |(path, _)| path) {
        "/metrics" => Ok(Resource::Metrics),
        "/healthz" => Ok(Resource::Health),
        "/readyz" => Ok(Resource::Readiness),
        _ => Err(Response::plain("404 Not Found", "pgshoal serves /metrics, /healthz and /readyz\n")),
    }
}

pub(super) struct Response {
    status: &'static str,
    content_type: &'static str,
    pub(super) body: Arc<str>,
}

impl Response {
    pub(super) fn metrics(body: Arc<str>) -> Self {
        Self { status: "200 OK", content_type: PROMETHEUS, body }
    }

    pub(super) fn healthy() -> Self {
        Self::plain("200 OK", "ok\n")
    }

    pub(super) fn unhealthy() -> Self {
        Self::plain("503 Service Unavailable", "a worker does not answer\n")
    }

    pub(super) fn shutting_down() -> Self {
        Self::plain("503 Service Unavailable", "shutting down\n")
    }

    fn plain(status: &'static str, body: &str) -> Self {
        Self { status, content_type: PLAIN, body: body.into() }
    }

    pub(super) fn head(&self) -> String {
        let Self { status, content_type, body } = self;
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n\r\n",
            body.len()
        )
    }
}
