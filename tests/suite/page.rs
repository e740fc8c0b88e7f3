//! The page in headless Chromium, driven over WebDriver.

use std::process::Command;

use crate::harness::events::*;
use crate::harness::*;

const HOSTILE: &str = "<img src=x onerror=\"document.title='broken'\">";

struct Browser {
    driver: Api,
    session: String,
    _process: Process,
}

impl Browser {
    fn start(stack: &Stack) -> Self {
        let driver = Api(free_port());
        let process =
            Process::start(Command::new("chromedriver").arg(format!("--port={}", driver.0)), stack.dir.path());
        process.wait_for_port(driver.0);
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let arguments: Vec<&str> =
            flags.split(' ').chain((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox")).collect();
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" } } } });
        let reply = driver.request("POST", "/session", &[], &wanted.to_string()).unwrap();
        Self {
            driver,
            session: reply.json()["value"]["sessionId"].as_str().expect(&reply.text).into(),
            _process: process,
        }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let reply =
            self.driver.request("POST", &format!("/session/{}/{path}", self.session), &[], &body.to_string()).unwrap();
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.json()["value"].take()
    }

    #[track_caller]
    fn until(&self, expression: &str, expected: impl Into<Value>) {
        let (script, expected) =
            (format!("const $ = (s) => document.querySelector(s); return {expression}"), expected.into());
        eventually(|| same(&self.post("execute/sync", json!({ "script": script, "args": [] })), &expected));
    }

    #[track_caller]
    fn until_state(&self, id: &str, state: &str) {
        self.until(&format!("$('#{id}')?.dataset.state"), state);
    }

    /// Types into an element, then presses Enter.
    fn enter(&self, selector: &str, text: &str) {
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{element}/value"), json!({ "text": format!("{text}\u{e007}") }));
    }

    fn devtools(&self, command: &str, parameters: Value) {
        self.post("goog/cdp/execute", json!({ "cmd": command, "params": parameters }));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.request("DELETE", &format!("/session/{}", self.session), &[], "").ok();
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn the_page_shows_each_state_for_what_it_is_and_names_stay_text() {
    let mut stack = Stack::offline(json!({}));
    let _api = stack.start("serve");
    contains(stack.api.reply("/").unwrap().header("content-security-policy"), "default-src 'none'").unwrap();
    let (browser, url) = (Browser::start(&stack), format!("http://127.0.0.1:{}/", stack.api.0));
    browser.post("url", json!({ "url": url }));
    browser.until_state("ranking", "empty");
    browser.until_state("latency", "locked");
    browser.enter("#token", TOKEN);
    browser.until_state("latency", "empty");
    browser.until("/\\b0(\\.0+)? ms/.test($('#latency').innerText)", false);

    let now = chrono::Utc::now().timestamp();
    let place = with(accommodation(1, "ACTIVE"), json!({ "name": HOSTILE }));
    let events = [
        place,
        reservation(1, 1, now),
        timing(HOSTILE, 90.0, now),
        timing("/often", 1.0, now),
        timing("/often", 2.0, now),
    ];
    stack.replay(&[&events[..], &applicants("7", 2)].concat());
    browser.until("[$('#ranking li .name')?.textContent, $('#ranking li .score')?.textContent]", json!([HOSTILE, "1"]));
    browser.until("$('#routes tbody tr > *')?.textContent", HOSTILE);
    browser.until("[document.querySelectorAll('main img').length, !!$('#latency svg')]", json!([0, true]));
    browser.enter("#routes [data-sort=count]", "");
    browser.until("$('#routes tbody tr > *')?.textContent", "/often");
    browser.enter("#period-weekly", "");
    browser.until("$('#period-weekly').getAttribute('aria-pressed')", "true");
    browser.until_state("form-public", "masked");
    browser.until_state("form-exact", "ok");
    browser.until("$('#pipeline').innerText.includes('no worker is reading it')", true);
    assert_eq!(browser.post("se/log", json!({ "type": "browser" })), json!([]));

    browser.devtools(
        "Emulation.setDeviceMetricsOverride",
        json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true }),
    );
    browser.until("document.documentElement.scrollWidth", 360);
    for (scheme, is_light) in [("dark", false), ("light", true)] {
        browser.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        browser.until("getComputedStyle(document.body).color.match(/\\d+/)[0] < 128", is_light);
    }

    browser.enter("#forget", "");
    browser.until_state("pipeline", "locked");
    stack.redis.kill();
    browser.post("url", json!({ "url": "about:blank" }));
    browser.post("url", json!({ "url": format!("{url}#token={TOKEN}") }));
    browser.until_state("ranking", "fallback");
    browser.until_state("latency", "unavailable");
    browser.until("[location.hash, $('#ranking li .score').textContent]", json!(["", "—"]));
}
