//! `GET /api/v1/admin/latency/metrics`

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

use super::chunk::SLOT;
use super::histogram::Histogram;
use super::objectives::attainments;
use super::reader::Reader;
use super::selection::{Selection, mark_before};
use super::totals::{Grouping, Totals};
use crate::calendar::Moment;
use crate::web::{Answer, Code, Problem};

/// The busiest are given.
const MAX_ROUTES: usize = 5000;

#[derive(Default)]
struct Gauges(BTreeMap<String, GaugeVec>);

impl Gauges {
    fn set(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: Option<f64>) -> prometheus::Result<()> {
        let ((names, values), Some(value)): ((Vec<&str>, Vec<&str>), _) = (labels.iter().copied().unzip(), value)
        else {
            return Ok(());
        };
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), GaugeVec::new(Opts::new(format!("tallyd_{name}"), help), &names)?);
        }
        self.0[name].get_metric_with_label_values(&values).map(|gauge| gauge.set(value))
    }

    fn set_figures(&mut self, of: &str, labels: &[(&str, &str)], histogram: &Histogram) -> prometheus::Result<()> {
        const HELP: &str = "Of the last whole five minutes";
        let average = histogram.sum as f64 / histogram.count as f64 / 1e6;
        for (name, value) in
            [("requests", histogram.count as f64), ("errors", histogram.errors as f64), ("average_seconds", average)]
        {
            self.set(&format!("{of}_{name}"), HELP, labels, Some(value))?;
        }
        for (quantile, percent) in [("0.5", 50), ("0.9", 90), ("0.95", 95), ("0.99", 99)] {
            let seconds = histogram.percentile(percent).map(|micros| micros as f64 / 1e6);
            self.set(&format!("{of}_duration_seconds"), HELP, &[labels, &[("quantile", quantile)]].concat(), seconds)?;
        }
        Ok(())
    }

    fn render(self) -> prometheus::Result<String> {
        let registry = Registry::new();
        self.0.into_values().try_for_each(|gauge| registry.register(Box::new(gauge)))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

/// The objectives, and each service's and route's last whole five minutes, as Prometheus gauges
#[utoipa::path(get, path = "/api/v1/admin/latency/metrics", tag = "latency",
    responses((status = 200, description = "Prometheus's text format", body = String, content_type = "text/plain")))]
pub async fn latency_metrics(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<impl IntoResponse, Problem> {
    Ok(([(CONTENT_TYPE, crate::metrics::TEXT_FORMAT)], reader.answer(uri, gauges).await?))
}

fn unless_gone(totals: Result<Totals, Problem>) -> Result<Option<Totals>, Problem> {
    totals.map(Some).or_else(|problem| if problem.code == Code::OutOfRetention { Ok(None) } else { Err(problem) })
}

async fn gauges(reader: Arc<Reader>, _: Uri) -> Result<Answer, Problem> {
    let to = mark_before(reader.calendar.now());
    let last = |route: bool| {
        reader.totals(Selection::between(Moment(to.0 - SLOT), to), Grouping { service: true, route, step: None })
    };
    // With a retention of 0 days, the five minutes before midnight are gone by then.
    let services = unless_gone(last(false).await)?;
    let routes = unless_gone(last(true).await)?;
    let objectives = reader.unless_down(attainments(&reader).await)?;
    // Prometheus takes a gauge that is missing for one that has no value, and a failed scrape for what it is.
    let objectives = objectives.filter(|_| services.iter().chain(&routes).all(|totals| totals.is_available));
    let objectives = objectives.ok_or_else(|| Code::Unavailable.because("Redis is unavailable"))?;
    let render = || {
        let mut gauges = Gauges::default();
        for one in &objectives {
            let labels = [("objective", one.name)];
            let (total, good) = one.counts();
            for (name, help, value) in [
                ("requests", "In the objective's window", Some(total as f64)),
                ("good_requests", "In the objective's window", Some(good as f64)),
                ("target", "The share of requests that should be good", Some(one.objective.target)),
                ("complete", "1 if the counts cover the whole window", Some(one.is_complete.into())),
                ("ratio", "The share of requests that are good", one.ratio()),
                ("budget_left", "The share of the bad requests allowed that is left", one.budget_left()),
            ] {
                gauges.set(&format!("objective_{name}"), help, &labels, value)?;
            }
            for (window, minutes) in [("5m", 5), ("30m", 30), ("1h", 60), ("6h", 360)] {
                let help = "The share of bad requests, over that allowed";
                gauges.set("objective_burn_rate", help, &[labels[0], ("window", window)], one.burn_rate(minutes))?;
            }
        }
        for row in services.iter().flat_map(|totals| totals.rows()) {
            gauges.set_figures("service", &[("service", row.service)], row.histogram)?;
        }
        let mut rows = Vec::from_iter(routes.iter().flat_map(|totals| totals.rows()));
        rows.sort_by_key(|row| std::cmp::Reverse(row.histogram.count));
        for row in rows.iter().take(MAX_ROUTES) {
            gauges.set_figures("route", &[("service", row.service), ("route", row.route)], row.histogram)?;
        }
        let left_out = rows.len().saturating_sub(MAX_ROUTES) as f64;
        gauges.set("routes_left_out", "Routes past the busiest 5,000", &[], Some(left_out))?;
        gauges.render()
    };
    render().map(Answer::text).map_err(|error| Code::Unavailable.because(error.to_string()))
}
