//! Puts the features together from the settings. Nothing here connects until it is used.

use std::sync::Arc;
use std::time::Duration;

use crate::calendar::{Calendar, Window};
use crate::config::{Config, UsageError};
use crate::decode::{Decoder, Stream};
use crate::features::forms::tables::{APPLICATIONS, FORMS, Sources};
use crate::features::{accommodations as ranking, forms as statistics, latency};
use crate::pipeline::{
    Evictor, Invalidator, Periods, Projection, RedisStaging, SqlStaging, Staging, Tables, TopicEvictions,
};
use crate::stores::redis::{Redis, Space};
use crate::stores::sql::{Database, Source};
use crate::stores::{StoreError, StoreResult};

pub struct Spaces {
    pub ranking: Space,
    pub latency: Space,
    pub forms: Space,
    /// Where workers say how they are.
    pub status: Space,
}

impl Spaces {
    fn new(config: &Config, timeout: Duration) -> Result<Self, UsageError> {
        let space = |tag: &str| Space::new(config, tag, timeout);
        Ok(Self {
            ranking: space(ranking::TAG)?,
            latency: space(latency::TAG)?,
            forms: space(statistics::TAG)?.in_any_zone(),
            status: space("status")?.in_any_zone(),
        })
    }

    pub fn features(&self) -> [&Space; 3] {
        [&self.ranking, &self.latency, &self.forms]
    }
}

pub struct App {
    pub config: Config,
    pub calendar: Calendar,
    /// For answers. A flood of them must not keep a worker from its checkpoints, so it has its own.
    pub database: Database,
    pub worker_database: Database,
    pub readers: Spaces,
    pub writers: Spaces,
    their_redis: Redis,
    pub accommodations: Option<Source>,
    pub forms: Option<Sources>,
}

impl App {
    pub fn new(config: Config, calendar: Calendar) -> Result<Arc<Self>, UsageError> {
        let (database, queries) = (Database::new(&config)?, &config.database.queries);
        if database.is_managed()
            && [&queries.accommodations, &queries.forms, &queries.applications].iter().any(|q| q.is_some())
        {
            return Err(UsageError("database.queries: are only used with database.mode = \"external\"".into()));
        }
        if queries.forms.is_some() != queries.applications.is_some() {
            return Err(UsageError("database.queries: statistics need both forms and applications".into()));
        }
        let source = |spec, query: &Option<String>| Source::new(&config, &database, spec, query.as_deref());
        let forms = source(&FORMS, &queries.forms).zip(source(&APPLICATIONS, &queries.applications));
        let app = Self {
            accommodations: source(&ranking::accommodations::SOURCE, &queries.accommodations),
            forms: forms.map(|(forms, applications)| Sources { forms, applications }),
            readers: Spaces::new(&config, Duration::from_millis(500))?,
            writers: Spaces::new(&config, Duration::from_secs(3))?,
            their_redis: Space::new(&config, statistics::TAG, Duration::from_secs(1))?.redis,
            worker_database: Database::new(&config)?,
            database,
            calendar,
            config,
        };
        for name in app.config.mappings.keys() {
            app.decoder(name)?;
        }
        Ok(Arc::new(app))
    }

    /// With the mapping of that name, if there is one.
    pub fn decoder(&self, name: &str) -> Result<Decoder, UsageError> {
        Decoder::new(&self.config, self.config.mappings.get(name))
            .map_err(|cause| UsageError(format!("wrong settings: mappings.{name}: {cause}")))
    }

    /// The outer error is a query of the user's that will not do; the inner one a database that is down.
    pub async fn try_queries(&self) -> Result<StoreResult<()>, UsageError> {
        let of_forms = self.forms.iter().flat_map(|sources| [&sources.forms, &sources.applications]);
        let theirs: Vec<&Source> =
            self.accommodations.iter().chain(of_forms).filter(|_| !self.database.is_managed()).collect();
        for source in theirs {
            match source.try_out().await {
                Err(StoreError::Fatal(cause)) => return Err(UsageError(cause)),
                Err(error) => return Ok(Err(error)),
                Ok(()) => {}
            }
        }
        Ok(Ok(()))
    }

    fn ranking_writer(&self) -> ranking::Writer {
        ranking::Writer::new(self.writers.ranking.clone(), self.calendar.clone(), self.config.ranking.retention_days)
    }

    pub fn latency_writer(&self) -> latency::Writer {
        latency::Writer::new(self.writers.latency.clone(), self.calendar.clone(), &self.config.latency)
    }

    /// For accommodations or applications, as is the next.
    fn tables(&self, stream: Stream) -> Tables {
        let set = if stream == Stream::Accommodations {
            &ranking::accommodations::TABLES
        } else {
            &statistics::tables::TABLES
        };
        Tables::new(&self.worker_database, set)
    }

    fn evictor(&self, stream: Stream) -> Evictor {
        let their_redis = self.their_redis.clone();
        match stream {
            Stream::Accommodations => {
                Evictor { space: self.writers.ranking.clone(), keys: |_| Vec::new(), also: Vec::new(), their_redis }
            }
            _ => Evictor {
                space: self.writers.forms.clone(),
                keys: statistics::keys_of,
                also: self.config.statistics.also_evict.clone(),
                their_redis,
            },
        }
    }

    pub fn projection(&self, stream: Stream) -> Box<dyn Projection> {
        match stream {
            Stream::Ranking => Box::new(self.ranking_writer()),
            Stream::Latency => Box::new(self.latency_writer()),
            _ if self.database.is_managed() => Box::new(self.tables(stream)),
            _ => Box::new(TopicEvictions::new(self.evictor(stream))),
        }
    }

    /// There is one for each stream that fills tables.
    pub fn invalidator(&self, stream: Stream) -> Option<Invalidator> {
        (self.database.is_managed() && matches!(stream, Stream::Accommodations | Stream::Applications))
            .then(|| Invalidator { evictor: self.evictor(stream), database: self.worker_database.clone(), stream })
    }

    /// For timings also a second writer to the staging keys, which files go through.
    pub async fn staging(
        &self,
        stream: Stream,
        window: Window,
    ) -> StoreResult<(Box<dyn Staging>, Option<latency::Writer>)> {
        Ok(match stream {
            Stream::Ranking => (Box::new(RedisStaging::start(self.ranking_writer(), window).await?), None),
            Stream::Latency => {
                let staging = RedisStaging::start(self.latency_writer(), window).await?;
                let writer = staging.staged.on(staging.staged.space().clone());
                (Box::new(staging), Some(writer))
            }
            _ => (Box::new(SqlStaging::start(self.tables(stream), window, &self.calendar).await?), None),
        })
    }
}
