//! The templates in `latency.routes`, such as `/orders/{id}`.

/// For each segment: 0 if it is literal, 1 for `{name}` and 2 for `{*name}`. The least template wins.
pub fn vagueness(template: &str) -> Vec<u8> {
    template.split('/').map(|part| u8::from(part.starts_with('{')) + u8::from(part.starts_with("{*"))).collect()
}

pub fn is_template(template: &str) -> bool {
    let is_segment = |part: &str| {
        let name = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(|name| !name.is_empty());
        !name.unwrap_or(part).contains(['{', '}', '?', '#', ';'])
    };
    let before_last = vagueness(template).into_iter().rev().skip(1);
    (template.starts_with('/') && template.len() <= 2048 && template.split('/').all(is_segment))
        && before_last.max() < Some(2)
}

pub fn fits(template: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in template.trim_end_matches('/').split('/') {
        match segments.next() {
            Some(_) if wanted.starts_with("{*") => return true,
            Some(segment) if segment == wanted || (wanted.starts_with('{') && !segment.is_empty()) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}
