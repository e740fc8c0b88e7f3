//! sqlx trusts only the first certificate of a file, and hosted databases hand out bundles of many. So one
//! handshake of our own finds the certificate that the server's chain ends in, and sqlx is given that.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use openssl::ssl::{HandshakeError, SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

use super::Dialect;
use crate::util::lock;

const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Authorities {
    file: Option<PathBuf>,
    /// In PEM; kept until TLS fails.
    found: Mutex<Option<Vec<u8>>>,
}

impl Authorities {
    pub fn of(url: &str, dialect: Dialect) -> Self {
        let mut parameters = form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
        let named =
            parameters.find(|(name, _)| matches!(&**name, "sslrootcert" | "ssl-root-cert" | "ssl-ca" | "sslca"));
        let usual = std::env::var_os("PGSSLROOTCERT").filter(|_| dialect == Dialect::Postgres);
        Self { file: named.map(|(_, path)| path.into_owned().into()).or(usual).map(Into::into), ..Self::default() }
    }

    /// `None` if sqlx may as well go by the file. If something is wrong with it or the server, sqlx will say so.
    pub async fn for_server(&self, host: &str, port: u16, dialect: Dialect) -> Option<Vec<u8>> {
        let (file, host) = (self.file.clone()?, host.trim_matches(['[', ']']).to_owned());
        if let Some(found) = lock(&self.found).clone() {
            return Some(found);
        }
        let found = tokio::task::spawn_blocking(move || find(&std::fs::read(file).ok()?, &host, port, dialect))
            .await
            .ok()??;
        Some(lock(&self.found).insert(found).clone())
    }

    /// Not after any other error: MySQL blocks a host that drops too many handshakes.
    pub fn forget_after(&self, error: &sqlx::Error) {
        lock(&self.found).take_if(|_| matches!(error, sqlx::Error::Tls(_)));
    }
}

fn find(bundle: &[u8], host: &str, port: u16, dialect: Dialect) -> Option<Vec<u8>> {
    let all = X509::stack_from_pem(bundle).ok().filter(|all| all.len() > 1)?;
    let (mut store, mut connector) = (X509StoreBuilder::new().ok()?, SslConnector::builder(SslMethod::tls()).ok()?);
    all.iter().try_for_each(|certificate| store.add_cert(certificate.clone())).ok()?;
    connector.set_cert_store(store.build());
    let handshake =
        connector.build().configure().ok()?.verify_hostname(false).connect(host, ask_for_tls(host, port, dialect)?);
    let ssl = match &handshake {
        Ok(stream) => stream.ssl(),
        // A server that wants a client's certificate has shown its own by then.
        Err(HandshakeError::Failure(stream)) => stream.ssl(),
        Err(_) => return None,
    };
    let root = ssl.verified_chain()?.iter().next_back()?;
    all.iter().find(|certificate| *certificate == root)?.to_pem().ok()
}

fn ask_for_tls(host: &str, port: u16, dialect: Dialect) -> Option<TcpStream> {
    let mut stream =
        (host, port).to_socket_addrs().ok()?.find_map(|to| TcpStream::connect_timeout(&to, TIMEOUT).ok())?;
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    if dialect == Dialect::Postgres {
        // An SSLRequest, and the server's yes or no.
        stream.write_all(&[0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f]).and_then(|()| stream.read_exact(&mut [0])).ok()?;
    } else {
        // The server's greeting; then an SSLRequest of 32 bytes, with the capabilities of protocol 4.1 and TLS.
        let mut header = [0; 4];
        stream.read_exact(&mut header).ok()?;
        stream.read_exact(&mut vec![0; u16::from_le_bytes([header[0], header[1]]).into()]).ok()?;
        stream.write_all(&[&[32, 0, 0, 1, 0, 0x8a, 0, 0, 0, 0, 0, 1, 45][..], &[0; 23]].concat()).ok()?;
    }
    Some(stream)
}
