//! The templates in `latency.routes`, such as `/orders/{id}`.

const MAX_TEMPLATE_BYTES: usize = 2048;

/// The kinds of a template's segments, from the most specific to the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SegmentKind {
    Literal,
    /// `{name}` matches one segment.
    Parameter,
    /// `{*name}` matches the rest of the path.
    CatchAll,
}

impl SegmentKind {
    fn of(segment: &str) -> Self {
        if segment.starts_with("{*") {
            Self::CatchAll
        } else if segment.starts_with('{') {
            Self::Parameter
        } else {
            Self::Literal
        }
    }
}

/// As a sort key, this puts the most specific template first. The first template that fits a path wins.
pub fn segment_kinds(template: &str) -> Vec<SegmentKind> {
    template.split('/').map(SegmentKind::of).collect()
}

pub fn is_template(template: &str) -> bool {
    let mut kinds_before_last = segment_kinds(template);
    kinds_before_last.pop();

    template.starts_with('/')
        && template.len() <= MAX_TEMPLATE_BYTES
        && template.split('/').all(is_valid_segment)
        && !kinds_before_last.contains(&SegmentKind::CatchAll)
}

fn is_valid_segment(segment: &str) -> bool {
    let text = match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(name) if !name.is_empty() => name,
        _ => segment,
    };
    !text.contains(['{', '}', '?', '#', ';'])
}

pub fn fits(template: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for pattern in template.trim_end_matches('/').split('/') {
        let Some(segment) = segments.next() else { return false };
        match SegmentKind::of(pattern) {
            SegmentKind::CatchAll => return true,
            SegmentKind::Parameter if segment.is_empty() => return false,
            SegmentKind::Literal if segment != pattern => return false,
            SegmentKind::Parameter | SegmentKind::Literal => {}
        }
    }
    segments.next().is_none()
}
