//! Rankings that users declare, as `[rankings.NAME]`, and their catalogs.

mod answer;
mod calendar;
mod catalogs;
mod conditions;
mod definition;
mod fields;
mod keyed;
mod line;
mod parameters;
mod presenter;
mod routes;
mod rules;
mod scoring;
mod settings;
mod value_tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::catalogs::Catalogs;
use self::presenter::Declared;
use self::rules::DeclaredRules;
use self::settings::Declaration;
use super::{Context, Feature};
use crate::boards::{self, Engine, Explainer, FORMAT, Rules, retention_for};
use crate::calendar::Calendar;
use crate::config::{Settings, UsageError};
use crate::decode::without_zero_fraction;
use crate::pipeline::periods::{DeclaredKeyspace, PeriodStore, StoreErasures};
use crate::pipeline::{self, DeclaredKind, Pipeline, Store};
use crate::reader::{Catalog, Ranking};
use crate::stores::redis::Keyspace;
use crate::web::Opening;

/// The name of this feature's settings. It also starts the names of each ranking's projection, group and hash tag.
const NAME: &str = "rankings";

/// What a declaration becomes: the pipeline that writes the ranking, and the ranking as the routes read it.
struct Built {
    pipeline: Pipeline,
    ranking: Declared,
}

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let declarations = settings.take_named::<Declaration>(NAME)?;
    let mut catalogs = Catalogs::take(settings, &declarations, context)?;

    let mut pipelines = Vec::new();
    let mut openings = Vec::new();
    let mut rankings = Vec::new();
    for (name, declaration) in &declarations {
        let topics = BTreeSet::from_iter(&declaration.topics);
        let rankings_of_topics =
            declarations.values().filter(|other| BTreeSet::from_iter(&other.topics) == topics).count();
        let catalog = catalogs.of_ranking(name, declaration)?;
        let Built { pipeline, ranking } = build(name, declaration, catalog, rankings_of_topics, context)?;
        openings.extend(openings_of(name, declaration));
        pipelines.push(pipeline);
        rankings.push(ranking);
    }

    pipelines.append(&mut catalogs.pipelines);
    let routes = routes::routes(rankings, &context.tokens);
    Ok(Feature { pipelines, routes, openings, sources: catalogs.sources, ..Feature::default() })
}

fn openings_of(name: &str, declaration: &Declaration) -> Vec<Opening> {
    let mut openings = vec![Opening::Exactly(NAME.into()), Opening::Exactly(format!("{NAME}:{name}"))];
    for field in declaration.segments.keys() {
        openings.push(Opening::Prefixed { prefix: format!("{NAME}:{name}/{field}:"), placeholder: "VALUE" });
    }
    openings
}

/// `rankings_of_topics` is the number of rankings that read the same topics, this ranking included.
fn build(
    name: &str,
    declaration: &Declaration,
    catalog: Option<Arc<Catalog>>,
    rankings_of_topics: usize,
    context: &Context,
) -> Result<Built, UsageError> {
    let config = &context.config;
    let full_name = format!("{NAME}.{name}");
    let tag = format!("{NAME}:{name}");

    let has_reservations = context.enabled.iter().any(|feature| feature == "ranking");
    let spans = declaration.check(name, has_reservations, config)?;
    declaration.check_scoring(name)?;
    let calendar = &declaration.calendar(name, &context.calendar)?;
    let retention = retention_for(&spans, declaration.retention_days);
    let definition = declaration.definition(&spans, config);

    let rules = Arc::new(DeclaredRules::new(declaration));
    let mut schema = rules.schema();
    schema.structure.unfit_for_change_data = declaration.unfit_for_change_data(name, &spans);

    let mut engine = Engine::new(rules as Arc<dyn Rules>, &full_name);
    engine.rankings_of_topics = rankings_of_topics as u32;
    engine.definition = Some(definition.clone());
    engine.max_segments = declaration.max_segments;

    let writing_keyspace = Keyspace::for_writing(config, &tag, FORMAT)?.in_zone(calendar.zone);
    let reading_keyspace = Keyspace::for_reading(config, &tag, FORMAT)?.in_zone(calendar.zone);
    let store = PeriodStore {
        definition: Some(definition.clone()),
        erasures: Some(StoreErasures::new(context.erasures.scope(vec![name.into()]), &writing_keyspace)),
        is_public: declaration.public,
        declared: Some(DeclaredKeyspace { list: context.declared_keyspaces.clone(), tag }),
        ..PeriodStore::new(&full_name, writing_keyspace, calendar, retention.clone(), Arc::new(engine.clone()))
    };
    let explainer = explainer_for(name, declaration, &reading_keyspace, calendar);

    let table = [NAME, name];
    let mut pipeline = Pipeline::new(
        &full_name,
        &declaration.topics,
        schema,
        &table,
        &Declaration::SHARED_SETTINGS,
        Store::Periods(store),
    );
    pipeline.declared = Some(pipeline::Declared { kind: DeclaredKind::Ranking, name: name.into() });
    // Rankings with the same topics share a consumer group, in whatever order they list the topics.
    pipeline.topics.sort();
    pipeline.group = format!("{NAME}.{}", pipeline.topics.join("+"));
    pipeline.lanes = 2;
    pipeline.explainer = explainer.clone().map(|explainer| explainer as _);

    let boards = boards::Reader::new(engine, reading_keyspace, calendar.clone(), retention);
    let mut ranking = Ranking::new(boards, context.liveness(&pipeline), catalog);
    ranking.definition = Some(definition);
    let ranking = Declared { name: name.into(), spans, declaration: declaration.clone(), ranking, explainer };
    Ok(Built { pipeline, ranking })
}

/// `None` for a ranking without `id`.
fn explainer_for(
    name: &str,
    declaration: &Declaration,
    keyspace: &Keyspace,
    calendar: &Calendar,
) -> Option<Arc<Explainer>> {
    declaration.id.is_some().then(|| {
        Arc::new(Explainer {
            name: name.into(),
            keyspace: keyspace.clone(),
            calendar: calendar.clone(),
            topics: declaration.topics.clone(),
            normalise: |id| without_zero_fraction(id).unwrap_or(id),
        })
    })
}
