//! Checks that the topics exist, and that they keep their records for long enough.

use std::collections::BTreeMap;

use anyhow::Result;

use super::report::Report;
use crate::app::App;
use crate::calendar::Unit;
use crate::pipeline::DeclaredKind;
use crate::stores::kafka::Kafka;

const DAY_MILLIS: i64 = 86_400_000;

/// A retention without an end, in days or in milliseconds.
const FOR_EVER: i64 = i64::MAX;

/// One topic's settings, by name.
type TopicSettings = BTreeMap<String, String>;

/// Why a topic may not hold all the records that the figures need.
struct RetentionRisk {
    message: String,
    fix: String,
}

pub async fn check(report: &mut Report, app: &App, kafka: &Kafka) -> Result<()> {
    let input_topics = app.input_topics();
    let dead_letter_topic = kafka.dead_letter_topic();
    let mut all_names = input_topics.clone();
    all_names.push(dead_letter_topic.into());

    let asked_names = all_names.clone();
    let topics = match kafka.ask(move |kafka| kafka.topics(&asked_names)).await {
        Ok(topics) => topics,
        Err(error) => {
            report.add_store_error("Kafka", &error, "start it, or mend kafka.brokers and kafka.properties");
            return Ok(());
        }
    };
    report.add_ok("Kafka", "it answers");

    if !topics.contains_key(dead_letter_topic) {
        let subject = format!("topic {dead_letter_topic}");
        report.add_warning(&subject, "it is missing", "create it, unless workers may create topics");
    }
    let settings_by_topic = kafka.topic_settings(&all_names).await?;
    check_dead_letter_retention(report, app, dead_letter_topic, &settings_by_topic);

    if app.pipelines.iter().any(|pipeline| pipeline.erasures().is_some()) {
        check_erasure_topic(report, app, kafka).await?;
    }

    let no_settings = TopicSettings::new();
    for name in &input_topics {
        let subject = format!("topic {name}");
        let Some(topic) = topics.get(name) else {
            report.add_error(&subject, "it is missing", "create it, or take it out of the settings' topics");
            continue;
        };

        let settings = settings_by_topic.get(name).unwrap_or(&no_settings);
        let risk = days_needed(app, name).and_then(|days| retention_risk(settings, days));
        match risk.or_else(|| catalog_risk(app, name, settings)) {
            Some(risk) => report.add_warning(&subject, risk.message, &risk.fix),
            None => report.add_ok(&subject, format!("partitions: {}", topic.partitions)),
        }
    }
    Ok(())
}

/// `tallyd erase --item` creates the topic, so a missing topic is no fault.
async fn check_erasure_topic(report: &mut Report, app: &App, kafka: &Kafka) -> Result<()> {
    let names = vec![kafka.erasure_topic().to_owned()];
    let subject = format!("topic {}", names[0]);
    let asked_names = names.clone();
    let erasures = app.erasures.clone();
    let describe_and_read = move |kafka: &Kafka| {
        let topics = kafka.topics(&asked_names)?;
        erasures.read_on(kafka).map(|()| topics)
    };
    match kafka.ask(describe_and_read).await {
        Err(error) => {
            let message = format!("it cannot be read, so a refilled store would have erased items again: {error}");
            report.add_warning(&subject, message, "grant Read and Describe on it");
        }
        Ok(topics) if topics.is_empty() => {}
        Ok(_) => {
            if kafka.topic_settings(&names).await?.values().any(forgets_records) {
                let message = "it forgets erasures, so a refilled store would have erased items again";
                report.add_error(&subject, message, "set cleanup.policy=compact on it");
            }
        }
    }
    Ok(())
}

fn forgets_records(settings: &TopicSettings) -> bool {
    let deletes = settings.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
    deletes && (limit(settings, "retention.ms").is_some() || limit(settings, "retention.bytes").is_some())
}

/// A catalog needs the last entry of each item, however old that entry is.
fn catalog_risk(app: &App, topic: &str, settings: &TopicSettings) -> Option<RetentionRisk> {
    let has_catalog = app.readers_of(topic).iter().any(|reader| reader.name_as(DeclaredKind::Catalog).is_some());
    (has_catalog && forgets_records(settings)).then(|| RetentionRisk {
        message: "it forgets records, so a lost database or a rebuild would not get all entries back".into(),
        fix: "key its records by id, and set cleanup.policy=compact on it".into(),
    })
}

/// A dead letter has to outlast its record, in every topic whose records count again when they are repeated.
fn check_dead_letter_retention(
    report: &mut Report,
    app: &App,
    dead_letter_topic: &str,
    settings_by_topic: &BTreeMap<String, TopicSettings>,
) {
    let retention_millis = |topic: &str| -> Option<i64> {
        let millis = number(settings_by_topic.get(topic)?, "retention.ms")?;
        Some(if millis < 0 { FOR_EVER } else { millis })
    };
    let topics_without_ids =
        app.pipelines.iter().filter(|pipeline| pipeline.lacks_ids()).flat_map(|pipeline| &pipeline.topics);
    let Some(needed_millis) = topics_without_ids.filter_map(|topic| retention_millis(topic)).max() else { return };

    if retention_millis(dead_letter_topic).is_some_and(|millis| millis < needed_millis) {
        report.add_warning(
            &format!("topic {dead_letter_topic}"),
            "it forgets a letter while its record can still be read again, so that a record and its mend may both count",
            &format!("set retention.ms={} on it", if needed_millis == FOR_EVER { -1 } else { needed_millis }),
        );
    }
}

/// For how many days an event of the topic counts in some period. `None` if no reader has figures by period.
fn days_needed(app: &App, topic: &str) -> Option<i64> {
    let readers = app.pipelines.iter().filter(|pipeline| pipeline.reads(topic));
    let retentions = readers.filter_map(|pipeline| pipeline.periods()).flat_map(|store| &store.retention.days);
    retentions.map(|(unit, days)| days_counted(*unit, *days)).max()
}

/// An event counts until its period ends, and then for the period's retention.
fn days_counted(unit: Unit, retention_days: u32) -> i64 {
    let period_days: i64 = match unit {
        Unit::Hour | Unit::Day => 1,
        Unit::Week => 7,
        Unit::Month => 31,
        Unit::Year => 366,
        Unit::All => return FOR_EVER,
    };
    period_days + i64::from(retention_days)
}

/// `days` is for how long the topic has to keep a record.
fn retention_risk(settings: &TopicSettings, days: i64) -> Option<RetentionRisk> {
    let loss = "so a lost Redis or a rebuild would not get all figures back";

    let Some(policy) = settings.get("cleanup.policy") else {
        return Some(RetentionRisk {
            message: "its retention cannot be read".into(),
            fix: "grant DescribeConfigs, or check it yourself".into(),
        });
    };
    if policy.contains("compact") {
        return Some(RetentionRisk {
            message: format!("it is compacted, {loss}"),
            fix: "set cleanup.policy=delete on it".into(),
        });
    }

    if let Some(millis) = limit(settings, "retention.ms") {
        if days == FOR_EVER {
            return Some(RetentionRisk {
                message: format!("it forgets records, though figures of all time are kept, {loss}"),
                fix: "set retention.ms=-1 on it, or back Redis up".into(),
            });
        }
        let needed_millis = days.saturating_mul(DAY_MILLIS);
        if millis < needed_millis {
            return Some(RetentionRisk {
                message: format!("its retention is shorter than the {days} days for which figures are kept, {loss}"),
                fix: format!("set retention.ms={needed_millis} on it"),
            });
        }
    }

    if limit(settings, "retention.bytes").is_some() {
        return Some(RetentionRisk {
            message: format!("its retention is limited by size, {loss}"),
            fix: "set retention.bytes=-1 on it".into(),
        });
    }
    None
}

fn number(settings: &TopicSettings, name: &str) -> Option<i64> {
    settings.get(name)?.parse().ok()
}

/// `None` if the limit is not known, or is negative, which means no limit.
fn limit(settings: &TopicSettings, name: &str) -> Option<i64> {
    number(settings, name).filter(|limit| *limit >= 0)
}
