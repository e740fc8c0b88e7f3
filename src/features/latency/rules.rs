//! Which requests are measured, and under which name.

use super::event::Timing;
use super::settings::LatencySettings;

const MAX_NAME_BYTES: usize = 2200;

pub fn is_measured(timing: &Timing<'_>, settings: &LatencySettings) -> bool {
    let target = timing.path.or(timing.route).unwrap_or_default();
    let starts = |prefix: &String| target.starts_with(prefix) || without_origin(target).starts_with(prefix);
    (settings.include_prefixes.is_empty() || settings.include_prefixes.iter().any(starts))
        && !settings.exclude_substrings.iter().any(|part| part.len() <= target.len() && target.contains(part))
}

/// Appends to `name`, so that a known route costs no allocation.
pub fn write_route(timing: &Timing<'_>, name: &mut String) {
    if timing.route.is_none() && timing.status == Some(404) {
        return name.push_str("(unmatched)");
    }
    if let Some(method) = &timing.method {
        name.push_str(method);
        name.make_ascii_uppercase();
        name.push(' ');
    }
    if let Some(route) = &timing.route {
        return name.push_str(route);
    }
    let path = without_origin(timing.path.unwrap_or_default());
    let path = path[..path.bytes().position(|b| b == b'?' || b == b'#').unwrap_or(path.len())].trim_end_matches('/');
    for (at, segment) in path.split('/').enumerate() {
        if at > 0 || path.is_empty() {
            name.push('/');
        }
        name.push_str(if is_id(segment.as_bytes()) { "{id}" } else { segment });
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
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
    (!segment.is_empty() && segment.iter().all(u8::is_ascii_digit))
        || (segment.len() >= 16 && segment.iter().all(u8::is_ascii_hexdigit))
        || (segment.len() == 36 && segment.iter().enumerate().all(in_uuid))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Moment;

    fn timing<'a>(method: Option<&'a str>, route: Option<&'a str>, path: Option<&'a str>, status: u16) -> Timing<'a> {
        Timing { method, route, path, status: Some(status), micros: 1, occurred_at: Moment(0) }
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
        ] {
            let mut name = String::new();
            write_route(&timing(method, route, path, status), &mut name);
            assert_eq!(name, expected);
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
