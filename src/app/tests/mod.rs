//! What shows only once the features are put together, and needs no server.

mod events;
mod formats;
mod inputs;
mod layers;
mod settings;

use super::*;

/// 2026-08-27T00:00:00Z
const NOW: Moment = Moment(1_787_788_800 * Moment::SECOND);

pub fn load(text: &str, environment: &[(&str, &str)]) -> Result<Arc<App>, String> {
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Settings::parse(text, environment).and_then(|settings| App::new(settings, Access::Use, || NOW)).map_err(|e| e.0)
}
