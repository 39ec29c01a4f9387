//! Posting rows to a web server.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Uri};
use url::{Position, Url};

use super::batch::Rows;
use super::failure::{Failure, quoting};
use super::fields::message_id;
use super::setup::SinkSetup;
use crate::auth::HttpClient;
use crate::config::HttpFormat;
use crate::observe::clip;

pub(super) struct Http {
    client: HttpClient,
    uri: Uri,
    headers: HeaderMap,
    stream: String,
    pub format: HttpFormat,
}

impl Http {
    pub fn new(url: &Url, setup: &SinkSetup) -> Result<Self, Failure> {
        let (settings, mut headers) = (&setup.settings, setup.headers.clone());
        let format = settings.format.unwrap_or(HttpFormat::Json);
        let content_type = match format {
            HttpFormat::Json => "application/json",
            HttpFormat::Ndjson => "application/x-ndjson",
            HttpFormat::Influx => "text/plain; charset=utf-8",
        };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(concat!("darter/", env!("CARGO_PKG_VERSION"))));
        let uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]).parse();
        let uri = uri.map_err(|cause| Failure::Fault(format!("the URL is not valid: {cause}")))?;
        let server_name = setup.tls.as_ref().and_then(|(tls, _)| tls.server_name.clone());
        let client = HttpClient::with_tls(setup.tls_config(), server_name, settings.timeout);
        Ok(Self { client, uri, headers, stream: settings.stream.clone(), format })
    }

    pub async fn write(&self, rows: Rows<'_>) -> Result<(), Failure> {
        let mut request = self.request(rows.joined());
        if let ([only], HttpFormat::Json) = (rows.rows, self.format) {
            let key = message_id(&self.stream, only.offset, only.received).parse();
            request.headers_mut().insert("idempotency-key", key.expect("the name of a stream is plain ASCII"));
        }
        match self.send(request).await {
            // InfluxDB answers 400 to a bad URL too, and then says the same without any line.
            Err(Failure::Refused(cause)) if self.format == HttpFormat::Influx && rows.rows.len() == 1 => {
                let is_same = self.send(self.request(&[])).await.is_err_and(|other| other.to_string() == cause);
                Err(if is_same { Failure::Fault(cause) } else { Failure::Refused(cause) })
            }
            outcome => outcome,
        }
    }

    fn request(&self, body: &[u8]) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(Bytes::copy_from_slice(body)));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        request.headers_mut().clone_from(&self.headers);
        request
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(), Failure> {
        let response = self.client.exchange_in_part(request, MAX_ANSWER).await.map_err(Failure::outage)?;
        let answer = || {
            let words = Vec::from_iter(String::from_utf8_lossy(response.body()).split_whitespace()).join(" ");
            // Many servers repeat the path, which may be a secret.
            let secrets =
                [self.uri.path(), self.uri.query().unwrap_or_default()].into_iter().filter(|part| part.len() > 1);
            let words = secrets.fold(words, |words, secret| words.replace(secret, "…"));
            quoting(&format!("the server answered {}", response.status()), &clip(words))
        };
        match response.status().as_u16() {
            200..300 => Ok(()),
            300..400 => Err(Failure::Fault(format!(
                "the server answered {}, and a sink follows no redirect",
                response.status()
            ))),
            400 | 413 | 422 => Err(Failure::Refused(answer())),
            408 | 409 | 425 | 429 | 500.. => Err(Failure::Outage(answer(), retry_after(response.headers()))),
            _ => Err(Failure::Fault(answer())),
        }
    }
}

/// It is a number of seconds or a date (RFC 9110, section 10.2.3).
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(MAX_RETRY_AFTER))
}

/// The rest of a longer answer is not read.
const MAX_ANSWER: usize = 64 * 1024;
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
