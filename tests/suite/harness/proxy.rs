//! Stands between tallyd and Redis, to lose a reply, to repeat a request or to lead to another server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    target: AtomicU16,
    replies_to_lose: AtomicU32,
    /// The reply that is waited for, and what happens in its place.
    chosen: Mutex<Option<(&'static str, Action)>>,
    closed: AtomicBool,
}

#[derive(Clone, Copy)]
enum Action {
    Pass,
    Cut,
    Repeat,
    Swallow,
}

impl State {
    fn action_on(&self, reply: &[u8]) -> Action {
        let is = |text: &str| {
            let line = format!("\n{text}\r");
            reply[..reply.len().min(256)].windows(line.len()).any(|window| window == line.as_bytes())
        };
        if is("done") && self.replies_to_lose.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Action::Cut;
        }
        self.chosen.lock().unwrap().take_if(|(text, _)| is(text)).map_or(Action::Pass, |(_, action)| action)
    }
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
                join(client, server, state.clone());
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

    /// Cuts the connection in place of the next reply that is this bulk string.
    pub fn lose_reply(&self, reply: &'static str) {
        *self.state.chosen.lock().unwrap() = Some((reply, Action::Cut));
    }

    /// Sends the next request that gets this reply a second time, and passes on only the second reply, as a
    /// cluster's client does when it retries. The connection must have no other request in flight.
    pub fn repeat_request_with_reply(&self, reply: &'static str) {
        *self.state.chosen.lock().unwrap() = Some((reply, Action::Repeat));
    }

    /// Leaves the client waiting for the next reply that is this bulk string.
    pub fn swallow_reply(&self, reply: &'static str) {
        *self.state.chosen.lock().unwrap() = Some((reply, Action::Swallow));
    }

    /// Whether the reply chosen by any of the three has yet to come.
    pub fn is_waiting(&self) -> bool {
        self.state.chosen.lock().unwrap().is_some()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}

fn join(client: TcpStream, server: TcpStream, state: Arc<State>) {
    let (to_client, from_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    // What the client has sent since the last reply.
    let request: Arc<Mutex<Vec<u8>>> = Arc::default();
    let unanswered = request.clone();
    std::thread::spawn(move || {
        relay(&client, &server, |bytes| {
            request.lock().unwrap().extend_from_slice(bytes);
            forward(&server, bytes)
        })
    });
    std::thread::spawn(move || {
        relay(&from_server, &to_client, |reply| {
            let request = std::mem::take(&mut *unanswered.lock().unwrap());
            match state.action_on(reply) {
                Action::Pass => forward(&to_client, reply),
                Action::Cut => false,
                Action::Swallow => true,
                Action::Repeat => forward(&from_server, &request),
            }
        })
    });
}

fn forward(mut to: &TcpStream, bytes: &[u8]) -> bool {
    to.write_all(bytes).is_ok()
}

/// Closes both once `from` ends or `handle` returns false.
fn relay(mut from: &TcpStream, to: &TcpStream, handle: impl Fn(&[u8]) -> bool) {
    to.set_nodelay(true).ok();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !handle(&buffer[..count]) {
            break;
        }
    }
    from.shutdown(Shutdown::Both).ok();
    to.shutdown(Shutdown::Both).ok();
}
