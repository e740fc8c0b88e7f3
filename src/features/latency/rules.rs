//! Which requests are measured, and under which name.

use std::borrow::Cow;

use super::event::{NO_PATH, Timing};
use super::settings::LatencySettings;
use super::templates::fits;

const MAX_NAME_BYTES: usize = 2200;
/// While `exclude_substrings` is unset. They match whole segments, and never the query.
const USUALLY_EXCLUDED: [&str; 5] =
    ["data-collection-performance", "/api/v1/admin/latency", "/actuator", "/healthz", "/readyz"];

pub fn is_measured(timing: &Timing<'_>, settings: &LatencySettings) -> bool {
    let target = timing.path.or(timing.route).unwrap_or_default();
    let starts = |prefix: &String| target.starts_with(prefix) || without_origin(target).starts_with(prefix);
    let has = |part: &str| part.len() <= target.len() && target.contains(part);
    let is_excluded = match &settings.exclude_substrings {
        Some(parts) => parts.iter().any(|part| has(part)),
        None => USUALLY_EXCLUDED.iter().any(|part| has(part) && has_segments(&bare_path(target), part)),
    };
    (settings.include_prefixes.is_empty() || settings.include_prefixes.iter().any(starts)) && !is_excluded
}

fn has_segments(path: &str, segments: &str) -> bool {
    format!("/{path}/").contains(&format!("/{}/", segments.trim_start_matches('/')))
}

/// Appends to `name`, so that a known route costs no allocation.
pub fn write_route(timing: &Timing<'_>, templates: &[String], name: &mut String) {
    let path = if timing.route.is_some() { "".into() } else { bare_path(timing.path.unwrap_or_default()) };
    let path = path.trim_end_matches('/');
    let route = timing.route.or_else(|| templates.iter().map(String::as_str).find(|template| fits(template, path)));
    if route.is_none() && (timing.status == Some(404) || path == NO_PATH) {
        return name.push_str("(unmatched)");
    }
    if let Some(method) = &timing.method {
        name.push_str(method);
        name.make_ascii_uppercase();
        name.push(' ');
    }
    if let Some(route) = route {
        return name.push_str(route);
    }
    for (at, segment) in path.split('/').enumerate() {
        if at > 0 || path.is_empty() {
            name.push('/');
        }
        name.push_str(if is_id(segment.as_bytes()) || is_address(segment) { "{id}" } else { segment });
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
}

/// Without origin, query, fragment, and parameters such as `;jsessionid=…`.
fn bare_path(url: &str) -> Cow<'_, str> {
    let path = without_origin(url);
    match memchr::memchr3(b'?', b'#', b';', path.as_bytes()) {
        None => path.into(),
        Some(at) if path.as_bytes()[at] != b';' => path[..at].into(),
        Some(_) => {
            let segments = path.split(['?', '#']).next().unwrap_or_default().split('/');
            Vec::from_iter(segments.filter_map(|segment| segment.split(';').next())).join("/").into()
        }
    }
}

fn without_origin(url: &str) -> &str {
    if url.starts_with('/') {
        return url;
    }
    match url.split_once("://") {
        Some((scheme, rest)) if scheme.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-.".contains(&b)) => {
            &rest[rest.find(['/', '?', '#']).unwrap_or(rest.len())..]
        }
        _ => url,
    }
}

fn is_id(segment: &[u8]) -> bool {
    let in_uuid =
        |(at, b): (usize, &u8)| if matches!(at, 8 | 13 | 18 | 23) { *b == b'-' } else { b.is_ascii_hexdigit() };
    let in_ulid = |b: &u8| b.is_ascii_alphanumeric() && !b"ILOU".contains(&b.to_ascii_uppercase());
    (!segment.is_empty() && segment.iter().all(u8::is_ascii_digit))
        || (segment.len() >= 16 && segment.iter().all(u8::is_ascii_hexdigit))
        || (segment.len() == 36 && segment.iter().enumerate().all(in_uuid))
        || (segment.len() == 26 && (b'0'..=b'7').contains(&segment[0]) && segment.iter().all(in_ulid))
}

/// An e-mail address, but not `logo@2x.png` or `react@18.2.0`.
fn is_address(segment: &str) -> bool {
    let parts = memchr::memchr2(b'@', b'%', segment.as_bytes())
        .and_then(|_| segment.rsplit_once('@').or_else(|| segment.rsplit_once("%40")));
    parts.and_then(|(user, domain)| Some((user, domain.rsplit_once('.')?))).is_some_and(|(user, (host, ending))| {
        let is_scale = host.strip_suffix('x').is_some_and(|scale| scale.parse::<f32>().is_ok());
        !user.is_empty() && !is_scale && ending.len() > 1 && ending.bytes().all(|b| b.is_ascii_alphabetic())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::features::latency::templates::is_template;

    fn timing<'a>(method: Option<&'a str>, route: Option<&'a str>, path: Option<&'a str>, status: u16) -> Timing<'a> {
        Timing { method, route, path, status: Some(status), ..Timing::default() }
    }

    #[test]
    fn routes_are_named_without_their_ids() {
        for (method, route, path, status, expected) in [
            (Some("get"), Some("/rooms/:id"), Some("/rooms/7"), 404, "GET /rooms/:id"),
            (None, None, Some("https://a.example:8443/rooms/7/?next=http://b/1"), 200, "/rooms/{id}"),
            (Some("GET"), None, Some("https://a.example"), 200, "GET /"),
            (None, None, Some("/"), 200, "/"),
            (None, None, Some("/a/123E4567-e89b-12d3-a456-426614174000/b#c"), 200, "/a/{id}/b"),
            (None, None, Some("/a/0123456789abcdef/0123456789abcde/v2"), 200, "/a/{id}/0123456789abcde/v2"),
            (Some("GET"), None, Some("/wp-admin"), 404, "(unmatched)"),
            (Some("GET"), None, Some("-"), 400, "(unmatched)"),
            (None, None, Some("/cart;jsessionid=9F.n1/items;v=2/;x?a=b;c/d"), 200, "/cart/items"),
            (
                None,
                None,
                Some("/o/01ARZ3NDEKTSV4RRFFQ69G5FAV/abcdefghjkmnpqrstvwxyzabcd"),
                200,
                "/o/{id}/abcdefghjkmnpqrstvwxyzabcd",
            ),
            (
                None,
                None,
                Some("/u/kim@163.com/a%40b.example/@kim.lee/a@2x.png/b@1.2.0"),
                200,
                "/u/{id}/{id}/@kim.lee/a@2x.png/b@1.2.0",
            ),
        ] {
            let mut name = String::new();
            write_route(&timing(method, route, path, status), &[], &mut name);
            assert_eq!(name, expected);
        }
    }

    #[test]
    fn the_most_specific_template_names_a_path() {
        let settings = "latency.routes = ['/blog/{*rest}', '/blog/{slug}', '/blog/new', '/{lang}/about/']";
        let templates = LatencySettings::take(&mut Settings::parse(settings, []).unwrap()).unwrap().routes;
        for (path, status, expected) in [
            ("/blog/new/?a", 200, "/blog/new"),
            ("/blog/gone", 404, "/blog/{slug}"),
            ("/blog/2026/08", 200, "/blog/{*rest}"),
            ("/blog/", 200, "/blog"),
            ("/ko/about", 200, "/{lang}/about/"),
            ("/ko/about/7", 200, "/ko/about/{id}"),
        ] {
            let mut name = String::new();
            write_route(&timing(None, None, Some(path), status), &templates, &mut name);
            assert_eq!(name, expected);
        }
        for wrong in ["blog", "/{*rest}/a", "/a{b}", "/{}", "/{a", "/a?b"] {
            assert!(!is_template(wrong), "{wrong}");
        }
    }

    #[test]
    fn only_a_filter_that_is_set_matches_anywhere() {
        let set = LatencySettings { exclude_substrings: Some(vec!["/healthz".into()]), ..Default::default() };
        for (path, by_default, when_set) in [
            ("/login?next=/healthz", true, false),
            ("/healthz-report", true, false),
            ("https://a.example/app/healthz;v=1?a", false, false),
            ("/actuator/health", false, true),
        ] {
            let measured =
                [&Default::default(), &set].map(|rules| is_measured(&timing(None, None, Some(path), 200), rules));
            assert_eq!(measured, [by_default, when_set], "{path}");
        }
    }

    #[test]
    fn filters_look_at_the_path_before_the_route() {
        let settings = LatencySettings { include_prefixes: vec!["/api".into()], ..Default::default() };
        let measured = |route, path| is_measured(&timing(None, route, path, 200), &settings);
        assert!(measured(Some("rooms"), Some("/api/rooms")));
        assert!(measured(None, Some("https://a.example/api/rooms")));
        assert!(!measured(Some("/api/rooms"), Some("/rooms")));
        assert!(!measured(Some("/api/v1/admin/latency/routes"), None));
    }
}
