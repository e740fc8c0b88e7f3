//! Stands between tallyd and Redis, to lose a reply or to lead to another server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering::SeqCst};

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    target: AtomicU16,
    replies_to_lose: AtomicU32,
    closed: AtomicBool,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        proxy.lead_to(target);
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", state.target.load(SeqCst))) else { continue };
                let (to_client, from_server, state) =
                    (client.try_clone().unwrap(), server.try_clone().unwrap(), state.clone());
                std::thread::spawn(move || relay(client, server, |_| false));
                let lose_one =
                    move || state.replies_to_lose.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                std::thread::spawn(move || {
                    relay(from_server, to_client, |reply| reply.windows(6).any(|w| w == b"\ndone\r") && lose_one())
                });
            }
        });
        proxy
    }

    /// For new connections; open ones stay where they are.
    pub fn lead_to(&self, target: u16) {
        self.state.target.store(target, SeqCst);
    }

    /// Cuts the connection in place of the replies to that many commits, which have run.
    pub fn lose_replies(&self, count: u32) {
        self.state.replies_to_lose.store(count, SeqCst);
    }

    pub fn replies_to_lose(&self) -> u32 {
        self.state.replies_to_lose.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, cut: impl Fn(&[u8]) -> bool) {
    to.set_nodelay(true).ok();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if cut(&buffer[..count.min(256)]) || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    from.shutdown(Shutdown::Both).ok();
    to.shutdown(Shutdown::Both).ok();
}
