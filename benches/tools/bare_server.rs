//! The limit for a read API: axum with one route, no middleware and a constant body.

use anyhow::Result;
use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::serve::ListenerExt;
use clap::Args;
use tokio::net::{TcpListener, TcpStream};

#[derive(Args)]
pub struct Options {
    /// The length of the body in bytes
    #[arg(long)]
    size: usize,
}

/// Prints its address, then serves until it is killed.
pub fn run(options: &Options) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(serve(vec![b'0'; options.size].leak()))
}

async fn serve(body: &'static [u8]) -> Result<()> {
    let answer = move || async move { ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body) };
    let router: Router = Router::new().route("/", get(answer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream: &mut TcpStream| {
        let _ = stream.set_nodelay(true);
    });
    axum::serve(listener, router).await?;
    Ok(())
}
