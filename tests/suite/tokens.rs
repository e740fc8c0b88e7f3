//! Rotation, secrets from files, and scoped tokens.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::harness::events::*;
use crate::harness::*;

const SECRET: &str = "a-secret-of-thirty-two-bytes-0123";

fn stack() -> Stack {
    let ours = json!({ "item": "/sku", "id": "/id", "segments": { "seller": "/seller", "shop": "/shop" } });
    let rankings = json!({ "our": { "item": "/sku" }, "ours": ours, "ours2": { "item": "/sku" } });
    Stack::offline(json!({ "http": { "jwt_secret": SECRET, "ingest_token": "ingest-token" }, "rankings": rankings }))
}

fn status(stack: &Stack, method: &str, path: &str, token: &str) -> u16 {
    let headers = [("Authorization", &*format!("Bearer {token}")), ("Content-Type", "application/json")];
    stack.api.request(method, path, &headers, if method == "GET" { "" } else { "[]" }).unwrap().status
}

#[test]
fn every_guarded_route_opens_to_its_own_scopes_and_no_other() {
    let stack = stack();
    let _api = stack.start("serve");
    let scopes = [
        "rankings",
        "rankings:ours",
        "rankings:our",
        "rankings:ours/seller:1",
        "rankings:reservations",
        "latency",
        "forms",
        "forms:7",
        "forms:70",
        "status",
        "ingest",
    ];
    let issued = |scope: &str| {
        (scope.to_owned(), stack.cli(&format!("token --scope {scope} --expires 1h")).exits(0).out.trim().to_owned())
    };
    let fixed = [("admin", TOKEN), ("ingest", "ingest-token")].map(|(scope, token)| (scope.into(), token.into()));
    let (tokens, mut guarded) = ([&scopes.map(issued)[..], &fixed].concat(), 0);
    // The document is made from the router's own list.
    for (path, item) in stack.api.get("/openapi.json")["paths"].as_object().unwrap() {
        let opened_by: &[&str] = match path.trim_start_matches("/api/v1/").split('/').collect::<Vec<_>>()[..] {
            ["accommodations", ..] | ["rankings"] | ["forms", "{formId}", "statistics"] => continue,
            ["events"] | ["", "v1", "traces"] => &["ingest"],
            ["rankings", "{name}", ..] | ["admin", "rankings", "{name}", ..] => &["admin", "rankings", "rankings:ours"],
            ["admin", "rankings", "reservations", ..] => &["admin", "rankings", "rankings:reservations"],
            ["admin", "latency", ..] => &["admin", "latency"],
            ["admin", "forms"] => &["admin", "forms"],
            ["admin", "forms", "{formId}", "statistics"] => &["admin", "forms", "forms:7"],
            ["admin", "status" | "dead-letters"] => &["admin", "status"],
            _ => panic!("say which scopes open {path}"),
        };
        let method = if item.get("post").is_some() { "POST" } else { "GET" };
        let path = path.replace("{name}", "ours").replace("{formId}", "7").replace("{id}", "1").replace("{item}", "1");
        assert_eq!(status(&stack, method, &path, "wrong"), 401, "{path}");
        for (scope, token) in &tokens {
            let status = status(&stack, method, &path, token);
            assert_eq!(
                (status == 403, status == 401),
                (!opened_by.contains(&scope.as_str()), false),
                "{scope} at {path}"
            );
        }
        guarded += 1;
    }
    assert!(guarded >= 18, "{guarded}");
    let listed =
        stack.api.request("GET", "/api/v1/rankings", &[("Authorization", &format!("Bearer {}", tokens[1].1))], "");
    assert_eq!(each(&listed.unwrap().json()["rankings"], "name"), json!(["ours"]));
    let spaced = issued("forms:a%20b").1;
    assert_eq!(
        ["a%20b", "a", "a%20b%2Fc"].map(|id| status(
            &stack,
            "GET",
            &format!("/api/v1/admin/forms/{id}/statistics"),
            &spaced
        )),
        [404, 403, 403]
    );
}

#[test]
fn a_segment_s_token_opens_that_segment_and_nothing_else() {
    let stack = stack();
    let sold = |sku, seller: &str| sale(sku, json!({ "id": sku, "seller": seller, "shop": "a b" }));
    stack.replay_into("ours", &[sold("own", "a b"), sold("other", "a bc")]).exits(0);
    let _api = stack.start("serve");
    let token = stack.cli("token --scope rankings:ours/seller:a%20b --expires 1h").exits(0).out;
    let headers = [("Authorization", &*format!("Bearer {}", token.trim()))];
    let ask = |path: &str| stack.api.request("GET", &format!("/api/v1/{path}"), &headers, "").unwrap();

    for route in ["?limit=5", "?q=o", "?item=own&item=other", "/items/own?around=5", "/items/other/history?period=day"]
    {
        let own = ask(&format!("rankings/ours{route}&segment=seller:a%20b"));
        assert_eq!(own.status, 200, "{route}");
        assert!(!own.json()["items"].to_string().contains("other"), "{}", own.text);
        assert!(each(&own.json()["points"], "score").as_array().unwrap().iter().all(Value::is_null));

        let twice = "&segment=seller:a%20b&segment=seller:a%20bc";
        assert_eq!(ask(&format!("rankings/ours{route}{twice}")).status, 403, "{route}");
        for segment in ["", "&segment=", "&segment=seller:a%20bc", "&segment=seller:a", "&segment=shop:a%20b"] {
            assert_eq!(ask(&format!("rankings/ours{route}{segment}")).status, 403, "{route}{segment}");
        }
    }
    for path in ["rankings/ours/segments", "admin/rankings/ours/ids/own"] {
        assert_eq!([path, &format!("{path}?segment=seller:a%20b")].map(|path| ask(path).status == 200), [false; 2]);
    }
    assert_eq!(ask("rankings/ours2?segment=seller:a%20b").status, 403);
    assert_eq!(each(&ask("rankings").json()["rankings"], "segments"), json!([["seller"]]));
}

#[test]
fn a_scope_that_opens_nothing_is_refused() {
    let stack = stack();
    for scope in
        ["rankings:theirs", "rankings:ours/buyer:1", "rankings:ours/seller:", "rankings:ours/seller", "status:x"]
    {
        stack.cli(&format!("token --scope {scope} --expires 1h")).exits(2).says("rankings:ours/seller:VALUE");
    }
}

#[test]
fn a_jwt_needs_hs256_the_secret_and_an_expiry() {
    let mut stack = stack();
    let _api = stack.start("serve");
    let signed = |algorithm, claims: &Value, secret: &str| {
        jsonwebtoken::encode(&Header::new(algorithm), claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap())
            .unwrap()
    };
    let good = json!({ "scope": "forms:1 latency", "exp": *NOW + DAY });
    let unsigned =
        [r#"{"alg":"none"}"#, &good.to_string(), ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let changed = |claims: Value| signed(Algorithm::HS256, &with(good.clone(), claims), SECRET);
    for (token, expected) in [
        (changed(json!({})), 200),
        (unsigned, 401),
        (signed(Algorithm::HS512, &good, SECRET), 401),
        (signed(Algorithm::HS256, &good, &SECRET.to_uppercase()), 401),
        (signed(Algorithm::HS256, &json!({ "scope": "latency" }), SECRET), 401),
        (changed(json!({ "exp": "never" })), 401),
        (changed(json!({ "exp": *NOW - 2 })), 401),
        (changed(json!({ "nbf": *NOW + DAY })), 401),
        (changed(json!({ "aud": "another-service" })), 401),
        (changed(json!({ "scope": "latency:routes" })), 403),
        (changed(json!({ "scope": "" })), 403),
    ] {
        assert_eq!(status(&stack, "GET", "/api/v1/admin/latency/routes", &token), expected, "{token}");
    }
    stack.cli("token --scope form:7 --expires 1h").exits(2).says("forms:ID");
    stack.configure(json!({ "http": { "jwt_secret": "hunter2" } }));
    assert!(!stack.cli("serve").exits(2).says("at least 32 bytes").err.contains("hunter2"));
}

#[test]
fn sighup_rotates_tokens_from_a_file_and_a_bad_file_changes_nothing() {
    let mut stack = Stack::offline(json!({ "http": { "admin_token_file": "tokens" } }));
    stack.write("tokens", "\u{feff}old\r\n\r\nnew\r\n");
    stack.cli("check").exits(2).says("http.admin_token is set too");
    stack.settings["http"].as_object_mut().unwrap().remove("admin_token");
    stack.write("url", stack.redis.url() + "\n");
    stack.settings["redis"] = json!({ "url_file": "url" });
    stack.configure(json!({}));
    let mut api = stack.start("serve");
    let statuses = || ["old", "new", "newer"].map(|token| status(&stack, "GET", "/api/v1/admin/latency", token));
    assert_eq!(statuses(), [200, 200, 401]);
    for (text, logged) in [("#old\nnew\nnewer\n", "were read again"), ("", "tokens is empty")] {
        stack.write("tokens", text);
        api.signal(libc::SIGHUP);
        eventually(|| contains(&api.log(), logged));
        assert_eq!((statuses(), status(&stack, "GET", "/api/v1/admin/latency", "#old")), ([401, 200, 200], 401));
    }
    assert!(api.is_running());
}
