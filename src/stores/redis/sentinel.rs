//! Asks Redis Sentinel which server is the primary.

use futures_util::future::select_ok;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult, TlsMode};

use crate::config::{RedisSettings, UsageError};

pub struct Sentinels {
    addresses: Vec<ConnectionInfo>,
    master_name: String,
    /// How to connect to the primary: everything in `redis.url` except the address.
    primary: SentinelNodeConnectionInfo,
}

impl Sentinels {
    pub fn new(settings: &RedisSettings, client: &Client) -> Result<Self, UsageError> {
        let wrong = |cause: &str| UsageError::in_settings(format_args!("redis.{cause}"));
        let master_name = settings.master_name.clone().ok_or_else(|| wrong("master_name: is needed with sentinels"))?;

        let info = client.get_connection_info();
        let has_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        let mut primary =
            SentinelNodeConnectionInfo::default().set_redis_connection_info(info.redis_settings().clone());
        if has_tls {
            primary = primary.set_tls_mode(TlsMode::Secure);
        }

        let mut addresses = Vec::new();
        for text in &settings.sentinels {
            let Some(address) = parse_address(text, has_tls) else {
                return Err(wrong("sentinels: each must be HOST:PORT or redis[s]://[USER:PASSWORD@]HOST:PORT"));
            };
            addresses.push(address);
        }
        Ok(Self { addresses, master_name, primary })
    }

    /// Asks all sentinels at once, since waiting for a sentinel that hangs would use up a reader's time. Each answer is
    /// checked with the server that it names.
    pub async fn primary(&self) -> RedisResult<Client> {
        let ask = |address: &ConnectionInfo| {
            let sentinel = Sentinel::build(vec![address.clone()]);
            Box::pin(async { sentinel?.async_master_for(&self.master_name, Some(&self.primary)).await })
        };
        let (client, _) = select_ok(self.addresses.iter().map(ask)).await?;
        Ok(client)
    }
}

/// A bare `HOST:PORT` uses TLS if the primary does.
fn parse_address(text: &str, primary_has_tls: bool) -> Option<ConnectionInfo> {
    if !text.contains("://") {
        let scheme = if primary_has_tls { "rediss" } else { "redis" };
        return format!("{scheme}://{text}").into_connection_info().ok();
    }
    // A URL's fragment could switch off the check of certificates.
    if text.contains('#') {
        return None;
    }
    text.into_connection_info().ok()
}
