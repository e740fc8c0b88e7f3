//! Asks Redis Sentinel which server is the primary.

use futures_util::future::select_ok;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult, TlsMode};

use crate::config::{RedisSettings, UsageError};

pub struct Sentinels {
    addresses: Vec<ConnectionInfo>,
    master_name: String,
    /// What `redis.url` says, but for the address.
    primary: SentinelNodeConnectionInfo,
}

impl Sentinels {
    pub fn new(settings: &RedisSettings, client: &Client) -> Result<Self, UsageError> {
        let wrong = |cause: &str| UsageError::in_settings(format_args!("redis.{cause}"));
        let master_name = settings.master_name.clone().ok_or_else(|| wrong("master_name: is needed with sentinels"))?;
        let info = client.get_connection_info();
        let mut primary = SentinelNodeConnectionInfo::default();
        primary = primary.set_redis_connection_info(info.redis_settings().clone());
        let has_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        if has_tls {
            primary = primary.set_tls_mode(TlsMode::Secure);
        }
        let address = |text: &String| match text.contains("://") {
            true => text.as_str().into_connection_info().ok().filter(|_| !text.contains('#')),
            false => format!("redis{}://{text}", if has_tls { "s" } else { "" }).into_connection_info().ok(),
        };
        let addresses: Option<Vec<_>> = settings.sentinels.iter().map(address).collect();
        let addresses = addresses
            .ok_or_else(|| wrong("sentinels: each must be HOST:PORT or redis[s]://[USER:PASSWORD@]HOST:PORT"))?;
        Ok(Self { addresses, master_name, primary })
    }

    /// All are asked at once, since waiting for one that hangs would use up a reader's time. Each answer is checked
    /// with the server that it names.
    pub async fn primary(&self) -> RedisResult<Client> {
        let ask = |address: &ConnectionInfo| {
            let sentinel = Sentinel::build(vec![address.clone()]);
            Box::pin(async { sentinel?.async_master_for(&self.master_name, Some(&self.primary)).await })
        };
        select_ok(self.addresses.iter().map(ask)).await.map(|(client, _)| client)
    }
}
