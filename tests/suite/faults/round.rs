//! The servers and processes of a round, and the comparison of their answers with the models.

use std::sync::Mutex;

use fastrand::Rng;

use super::traffic::{Traffic, order_rankings};
use crate::harness::events::*;
use crate::harness::*;

const PROJECTIONS: [&str; 13] = [
    "accommodations",
    "applications",
    "latency",
    "ranking",
    "rankings.buyers",
    "rankings.carts",
    "rankings.cheapest",
    "rankings.distinct",
    "rankings.first-carts",
    "rankings.once",
    "rankings.plain",
    "rankings.rows",
    "rankings.versioned",
];

pub struct Round<'a> {
    pub stack: &'a Stack,
    pub kafka: &'a mut ApacheKafka,
    pub postgres: &'a mut Postgres,
    pub redis: RedisServer,
    pub proxy: Proxy,
    pub registry: Registry,
    pub workers: Vec<Process>,
    pub apis: [Api; 2],
    pub traffic: &'a Mutex<Traffic>,
    pub rng: Rng,
    pub patience: u64,
    pub has_lost_redis: bool,
    /// `false` for a binary that is broken on purpose, and has to fail on a figure.
    pub tests_completeness: bool,
    /// Each request's path and body.
    pub posts: Vec<(String, String)>,
}

impl Round<'_> {
    pub fn compare(&self, traffic: &Traffic) -> Check {
        pause(600);
        try_within(self.patience.max(30), || {
            let status = self.apis[0].try_get("admin/status")?;
            let logs = || self.workers.iter().map(Process::log).collect::<Vec<_>>().join("\n");
            let mut names: Vec<String> = serde_json::from_value(each(&status["projections"], "name")).unwrap();
            names.sort();
            same(names, PROJECTIONS)?;
            same(each(&status["projections"], "lag"), json!(PROJECTIONS.map(|_| 0)))
                .map_err(|_| format!("{status}\n{}", logs()))
        })?;
        let may_be_incomplete = self.has_lost_redis || !self.tests_completeness;
        let rankings = [
            RankingModel::of(&order_rankings(), &traffic.orders),
            RankingModel::of(&cart_rankings(&self.stack.topic("carts")), &traffic.carts),
            RankingModel::of_change_data(&row_rankings(&self.stack.topic("rows")), &traffic.rows),
        ]
        .map(|model| if may_be_incomplete { model.after_a_loss() } else { model });
        for api in self.apis {
            try_within(self.patience, || traffic.model.verify(api))?;
            let (latency, from) = (&traffic.model.latency, (*NOW - DAY - 1500) / 300 * 300);
            try_within(self.patience, || latency.verify_range(api, (from, from + DAY), "shop", "/r1", 300))?;
            try_within(self.patience, || latency.verify_objectives(api, may_be_incomplete))?;
            for model in &rankings {
                try_within(self.patience, || model.verify(api))?;
            }
        }
        Ok(())
    }

    /// A snapshot or a replica from before then is an emptied Redis, which is another fault.
    pub fn wait_for_stores_to_begin(&self) {
        let in_sql = ["accommodations", "applications"];
        for name in PROJECTIONS.iter().filter(|name| !in_sql.contains(name)) {
            let checkpoints = self.stack.key(&format!("{{{}}}:checkpoints", name.replace('.', ":")));
            within(120, || same(self.redis.get::<bool>(&["HEXISTS", &checkpoints, "began"]), true));
        }
    }
}
