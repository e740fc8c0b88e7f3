use std::time::Duration;

use super::{TOKEN, Value, same};

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// An HTTP server on loopback.
#[derive(Clone, Copy)]
pub struct Api(pub u16);

impl Api {
    pub fn request(
        self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Result<Reply, String> {
        let body = body.as_ref();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.0));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response =
            if body.is_empty() { agent.run(request.body(()).unwrap()) } else { agent.run(request.body(body).unwrap()) };
        let (parts, mut body) = response.map_err(|error| format!("{path}: {error}"))?.into_parts();
        let bytes = body.read_to_vec().map_err(|error| error.to_string())?;
        Ok(Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            text: String::from_utf8_lossy(&bytes).into(),
            bytes,
        })
    }

    /// With the admin token. A path that does not start with `/` lies under `/api/v1/`.
    pub fn reply(self, path: &str) -> Result<Reply, String> {
        let path = if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") };
        self.request("GET", &path, &[("Authorization", &format!("Bearer {TOKEN}"))], "")
    }

    pub fn try_get(self, path: &str) -> Result<Value, String> {
        let reply = self.reply(path)?;
        same(reply.status, 200).map_err(|_| format!("{path}: {} {}", reply.status, reply.text))?;
        Ok(reply.json())
    }

    #[track_caller]
    pub fn get(self, path: &str) -> Value {
        self.try_get(path).unwrap()
    }

    /// Waits until the part of an answer at a JSON pointer is `expected`, and returns the answer.
    #[track_caller]
    pub fn until(self, path: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        super::eventually(|| {
            let answer = self.try_get(path)?;
            same(answer.pointer(pointer), Some(&expected))
                .map_err(|error| format!("{path} {pointer}: {error}"))
                .map(|()| answer.clone())
        })
    }

    /// The sum of the series whose lines hold all of `parts`.
    pub fn metric(self, parts: &[&str]) -> f64 {
        let text = self.reply("/metrics").unwrap().text;
        let lines: Vec<&str> = text
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)))
            .collect();
        assert!(!lines.is_empty(), "no metric with {parts:?}");
        lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
