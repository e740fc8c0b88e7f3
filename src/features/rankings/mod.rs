//! Rankings that users declare, as `[rankings.NAME]`.

mod answer;
mod conditions;
mod fields;
mod keyed;
mod line;
mod reader;
mod routes;
mod rules;
mod settings;

use std::sync::Arc;

use self::reader::{Declared, Reader};
use self::rules::DeclaredRules;
use self::settings::Declaration;
use super::{Context, Feature};
use crate::boards::{self, Engine, Explainer, FORMAT, Rules, retention_for};
use crate::config::{Settings, UsageError};
use crate::decode::without_zero_fraction;
use crate::pipeline::periods::{CatalogEntry, PeriodStore};
use crate::pipeline::{Pipeline, Store};
use crate::stores::redis::Keyspace;

/// Of its settings. It starts the name of each ranking's projection, group and hash tag.
const NAME: &str = "rankings";

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let mut pipelines = Vec::new();
    let mut rankings = Vec::new();
    let declarations = Vec::from_iter(settings.take_named::<Declaration>(NAME)?);
    for (name, declaration) in &declarations {
        let rankings_of_topics = declarations.iter().filter(|(_, other)| other.topics == declaration.topics).count();
        let (pipeline, ranking) = declare(name, declaration, rankings_of_topics, context)?;
        pipelines.push(pipeline);
        rankings.push(ranking);
    }
    Ok(Feature {
        pipelines,
        routes: routes::routes(Reader::new(rankings, context.tokens.clone())),
        ..Feature::default()
    })
}

fn declare(
    name: &str,
    declaration: &Declaration,
    rankings_of_topics: usize,
    context: &Context,
) -> Result<(Pipeline, Declared), UsageError> {
    let config = &context.config;
    let calendar = &context.calendar;
    let full_name = format!("{NAME}.{name}");
    let tag = format!("{NAME}:{name}");
    let spans = declaration.check(name, context.enabled.iter().any(|feature| feature == "ranking"), config)?;
    let (rules, mut schema) = DeclaredRules::compile(declaration);
    schema.structure.unfit_for_change_data = declaration.unfit_for_change_data(name, &spans);
    let has_ids = declaration.id.is_some();
    let retention = retention_for(&spans, declaration.retention_days);
    let mut engine = Engine::new(rules as Arc<dyn Rules>, &full_name);
    engine.rankings_of_topics = rankings_of_topics as u32;
    engine.max_segments = declaration.max_segments;

    let keyspace = Keyspace::for_writing(config, &tag, FORMAT)?;
    let reading = Keyspace::for_reading(config, &tag, FORMAT)?;
    let definition = declaration.definition(config);
    let store = PeriodStore {
        definition: Some(definition.clone()),
        is_public: declaration.public,
        catalog: Some(CatalogEntry { catalog: context.catalog.clone(), tag }),
        ..PeriodStore::new(&full_name, keyspace, calendar, retention.clone(), Arc::new(engine.clone()))
    };
    let explainer = has_ids.then(|| {
        Arc::new(Explainer {
            name: name.into(),
            keyspace: reading.clone(),
            calendar: calendar.clone(),
            topics: declaration.topics.clone(),
            normalise: |id| without_zero_fraction(id).unwrap_or(id),
        })
    });
    let shared_settings = (&[NAME, name][..], &Declaration::FOR_WRITERS[..]);
    let mut pipeline = Pipeline::new(&full_name, &declaration.topics, schema, shared_settings, Store::Periods(store));
    pipeline.declared_name = Some(name.into());
    pipeline.topics.sort();
    pipeline.group = format!("{NAME}.{}", pipeline.topics.join("+"));
    pipeline.lanes = 2;
    pipeline.ids = explainer.clone().map(|explainer| explainer as _);

    let boards = boards::Reader::new(engine, reading, calendar.clone(), retention);
    let liveness = context.liveness(&pipeline);
    let declaration = declaration.clone();
    Ok((pipeline, Declared { name: name.into(), spans, declaration, definition, boards, liveness, explainer }))
}
