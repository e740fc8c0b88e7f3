//! Popular accommodations: a preset of the ranking engine counts the reservations, and a layer over its reads
//! adds what SQL knows of each accommodation.

mod answer;
mod directory;
mod listed;
mod reader;
mod reservations;
mod routes;
mod settings;
mod table;

use std::sync::Arc;

use self::reader::Reader;
use self::settings::RankingSettings;
use super::{Context, Feature};
use crate::boards::{self, Engine, Explainer, FORMAT, retention_for};
use crate::calendar::{Period, Unit};
use crate::config::{Settings, UsageError};
use crate::pipeline::periods::{PeriodStore, Retention};
use crate::pipeline::{Evictor, Pipeline, Store};
use crate::stores::redis::Keyspace;
use crate::stores::sql::Source;

/// Names this feature's section in the settings, its projection of reservations, and the hash tag of its keys.
const NAME: &str = "ranking";

/// The daily and weekly boards are published under these names.
fn board_name(period: Period) -> String {
    match period.unit {
        Unit::Day => format!("daily:{}", period.first_day),
        Unit::Week => format!("weekly:{}", period.first_day),
        _ => period.to_string(),
    }
}

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let settings = RankingSettings::take(settings)?;
    let spans = settings.spans()?;
    let config = &context.config;
    let calendar = &context.calendar;
    let writing = Keyspace::for_writing(config, NAME, FORMAT)?;
    let reading = Keyspace::for_reading(config, NAME, FORMAT)?;

    let mut engine = Engine::new(Arc::new(reservations::Reservations), "reservations");
    engine.board_name = board_name;
    let retention = Retention { days_expire_with_their_week: true, ..retention_for(&spans, settings.retention_days) };

    let store = PeriodStore::new(NAME, writing.clone(), calendar, retention.clone(), Arc::new(engine.clone()));
    let explainer = Arc::new(Explainer {
        name: "reservations".into(),
        keyspace: reading.clone(),
        calendar: calendar.clone(),
        topics: settings.topics.clone(),
        normalise: |id| id,
    });
    let reservation_pipeline =
        Pipeline::new(NAME, &settings.topics, reservations::schema(), &[NAME], &["topics"], Store::Periods(store));
    // A second lane fills one batch while Redis applies another.
    let reservation_pipeline = Pipeline { lanes: 2, explainer: Some(explainer.clone()), ..reservation_pipeline };

    let accommodation_pipeline = accommodation_pipeline(context, &settings, writing);

    let source = Source::new(config, &context.database, &table::SOURCE);
    let boards = boards::Reader::new(engine, reading, calendar.clone(), retention);
    let liveness = context.liveness(&reservation_pipeline);
    let reader = Reader::new(boards, liveness, source.clone(), spans, &settings);

    Ok(Feature {
        pipelines: vec![reservation_pipeline, accommodation_pipeline],
        routes: routes::routes(reader, explainer),
        sources: source.into_iter().collect(),
        ..Feature::default()
    })
}

/// The pipeline that follows the changes of the accommodations themselves.
fn accommodation_pipeline(context: &Context, settings: &RankingSettings, keyspace: Keyspace) -> Pipeline {
    let evictor = Evictor { keyspace, id_of: table::changed_id, keys: None, further_key: |_| None, theirs: None };
    let store = Store::in_database(&context.worker_database, &table::TABLES, evictor);
    let schema = table::schema(context.database.is_managed());
    let topics = &settings.accommodation_topics;
    Pipeline::new(table::TABLES.name, topics, schema, &[NAME], &["accommodation_topics"], store)
}
