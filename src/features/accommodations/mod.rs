//! Popular accommodations: a preset of a ranking, which counts the reservations, and of a catalog of accommodations.

mod answer;
mod listing;
mod presenter;
mod reservations;
mod routes;
mod settings;
mod table;

use std::sync::Arc;

use self::presenter::Accommodations;
use self::settings::RankingSettings;
use super::{Context, Feature};
use crate::boards::{self, Engine, Explainer, FORMAT, retention_for};
use crate::calendar::{Period, Unit};
use crate::config::{Settings, UsageError};
use crate::pipeline::periods::{PeriodStore, Retention, StoreErasures};
use crate::pipeline::{Evictor, Pipeline, Store, TableWriter};
use crate::reader::{Changes, Ranking};
use crate::stores::redis::Keyspace;
use crate::stores::sql::Source;
use crate::web::Opening;

/// Names this feature's section in the settings, its projection of reservations, and the hash tag of its keys.
const NAME: &str = "ranking";
/// The ranking's name where it stands among declared rankings: in `explain`, `erase` and the scopes of tokens.
const RANKING_NAME: &str = "reservations";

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

    let mut engine = Engine::new(Arc::new(reservations::Reservations), RANKING_NAME);
    engine.board_name = board_name;
    let retention = Retention { days_expire_with_their_week: true, ..retention_for(&spans, settings.retention_days) };

    let erasures = context.erasures.scope(vec![RANKING_NAME.into()]);
    let store = PeriodStore {
        erasures: Some(StoreErasures::new(erasures.clone(), &writing)),
        ..PeriodStore::new(NAME, writing.clone(), calendar, retention.clone(), Arc::new(engine.clone()))
    };
    let explainer = Arc::new(Explainer {
        name: RANKING_NAME.into(),
        keyspace: reading.clone(),
        calendar: calendar.clone(),
        topics: settings.topics.clone(),
        normalise: |id| id,
    });
    let reservation_pipeline =
        Pipeline::new(NAME, &settings.topics, reservations::schema(), &[NAME], &["topics"], Store::Periods(store));
    // A second lane fills one batch while Redis applies another.
    let reservation_pipeline = Pipeline { lanes: 2, explainer: Some(explainer.clone()), ..reservation_pipeline };

    let (accommodation_store, changes) = if context.database.is_managed() {
        let set = Arc::new(table::table_set(erasures));
        (
            Store::Tables(TableWriter::new(&context.worker_database, set.clone()), None),
            Changes::noted(&context.database, &set),
        )
    } else {
        let evictor =
            Evictor { keyspace: writing, id_of: table::changed_id, keys: None, further_key: |_| None, theirs: None };
        (Store::External(evictor), Changes::Evicted { keyspace: reading.clone(), max_age: settings.cache_ttl })
    };
    let accommodation_pipeline = Pipeline::new(
        table::PROJECTION,
        &settings.accommodation_topics,
        table::schema(context.database.is_managed()),
        &[NAME],
        &["accommodation_topics"],
        accommodation_store,
    );

    let source = Source::new(config, &context.database, &table::SOURCE);
    let catalog = Arc::new(listing::catalog(source.clone(), changes, &settings));
    let boards = boards::Reader::new(engine, reading, calendar.clone(), retention);
    let mut ranking = Ranking::new(boards, context.liveness(&reservation_pipeline), Some(catalog));
    ranking.numbers_rows = true;
    let accommodations = Accommodations { ranking, spans, settings, source: source.clone() };

    Ok(Feature {
        pipelines: vec![reservation_pipeline, accommodation_pipeline],
        routes: routes::routes(accommodations, explainer),
        openings: vec![Opening::Exactly("rankings".into()), Opening::Exactly(format!("rankings:{RANKING_NAME}"))],
        sources: source.into_iter().collect(),
        ..Feature::default()
    })
}
