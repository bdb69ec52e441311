//! A TCP proxy that fails on demand.

use std::{
    borrow::Cow,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Condvar, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use crate::port::{Port, loopback};

/// Passes connections on to a loopback port until told to fail. Each fault
/// replaces the one before. Dropping it closes every connection.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
    /// `None` while cut.
    acceptor: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    upstream: u16,
    /// Text in replies, and what it is replaced by.
    swaps: Vec<(String, String)>,
    /// Likewise in requests, which need not be text.
    rewrite: Option<(Vec<u8>, Vec<u8>)>,
    disturbed: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    mode: Mode,
    links: Vec<Weak<Link>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Open,
    Cut,
    Stall,
    StallRequests,
    DropReplies,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Request,
    Reply,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    lost_bytes: AtomicBool,
    forgotten: AtomicBool,
}

impl Proxy {
    /// Listens on a free loopback port, in front of `upstream_port`.
    pub fn start(upstream_port: u16) -> Self {
        Self::start_swapping(Port::reserve(), upstream_port, Vec::new())
    }

    /// Like [`Proxy::start`], but it writes `new` over `old`, which is as long, in short requests.
    pub fn start_rewriting(upstream_port: u16, old: &str, new: &str) -> Self {
        assert_eq!(old.len(), new.len());
        Self::new(
            Port::reserve(),
            upstream_port,
            Vec::new(),
            Some((old.into(), new.into())),
        )
    }

    /// For a server whose replies are short text that names other servers.
    pub(crate) fn start_swapping(
        port: Port,
        upstream_port: u16,
        swaps: Vec<(String, String)>,
    ) -> Self {
        Self::new(port, upstream_port, swaps, None)
    }

    fn new(
        port: Port,
        upstream_port: u16,
        swaps: Vec<(String, String)>,
        rewrite: Option<(Vec<u8>, Vec<u8>)>,
    ) -> Self {
        let state = Mutex::new(State {
            mode: Mode::Cut,
            links: Vec::new(),
        });
        let proxy = Self {
            port,
            shared: Arc::new(Shared {
                upstream: upstream_port,
                swaps,
                rewrite,
                disturbed: AtomicU64::new(0),
                state,
                changed: Condvar::new(),
            }),
            acceptor: Mutex::new(None),
        };
        proxy.heal();
        proxy
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Closes every connection and refuses new ones.
    pub fn cut(&self) {
        self.set(Mode::Cut);
    }

    /// Passes nothing either way and closes nothing, on old connections and
    /// new. What was sent meanwhile arrives after [`Proxy::heal`].
    pub fn stall(&self) {
        self.set(Mode::Stall);
    }

    /// Like [`Proxy::stall`], but replies still pass.
    pub fn stall_requests(&self) {
        self.set(Mode::StallRequests);
    }

    /// Passes requests on and throws replies away.
    pub fn drop_replies(&self) {
        self.set(Mode::DropReplies);
    }

    /// Passes nothing more on the connections that are open, not even their end,
    /// as a firewall does that has lost its table. New ones are not affected.
    pub fn forget(&self) {
        let state = self.shared.state.lock().unwrap();
        for link in state.links.iter().filter_map(Weak::upgrade) {
            link.forgotten.store(true, Relaxed);
        }
    }

    /// Ends the fault. A connection that lost a reply is closed, since TCP
    /// never delivers a stream with a hole in it.
    pub fn heal(&self) {
        self.set(Mode::Open);
    }

    /// How many connections it has cut, and pieces of data it has held back or
    /// thrown away. A fault that did not raise this has touched nobody.
    pub fn disturbed(&self) -> u64 {
        self.shared.disturbed.load(Relaxed)
    }

    fn set(&self, mode: Mode) {
        let mut acceptor = self.acceptor.lock().unwrap();
        let mut state = self.shared.state.lock().unwrap();
        state.mode = mode;
        for link in state.links.iter().filter_map(Weak::upgrade) {
            if mode == Mode::Cut || (mode == Mode::Open && link.lost_bytes.load(Relaxed)) {
                link.close();
                let cut = u64::from(mode == Mode::Cut);
                self.shared.disturbed.fetch_add(cut, Relaxed);
            }
        }
        drop(state);
        self.shared.changed.notify_all();

        if mode != Mode::Cut {
            acceptor.get_or_insert_with(|| {
                let listener =
                    TcpListener::bind(loopback(self.port())).expect("the proxy cannot listen");
                let shared = self.shared.clone();
                thread::spawn(move || shared.accept(&listener))
            });
        } else if let Some(thread) = acceptor.take() {
            // The thread looks at the mode only when a client arrives.
            let _ = TcpStream::connect(loopback(self.port()));
            thread.join().expect("the proxy's thread panicked");
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming() {
            // Held until the link is listed, so that a cut cannot miss it.
            let mut state = self.state.lock().unwrap();
            if state.mode == Mode::Cut {
                break;
            }
            let Ok(client) = client else { continue };
            let Ok(server) = TcpStream::connect(loopback(self.upstream)) else {
                continue;
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let link = Arc::new(Link {
                client,
                server,
                lost_bytes: AtomicBool::new(false),
                forgotten: AtomicBool::new(false),
            });
            state.links.retain(|link| link.strong_count() > 0);
            state.links.push(Arc::downgrade(&link));
            for direction in [Direction::Request, Direction::Reply] {
                let (shared, link) = (self.clone(), link.clone());
                thread::spawn(move || shared.pump(&link, direction));
            }
        }
        // Closing is not enough while another thread is between fork and exec, with a copy.
        let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
    }

    fn pump(&self, link: &Link, direction: Direction) {
        let (mut from, mut to) = match direction {
            Direction::Request => (&link.client, &link.server),
            Direction::Reply => (&link.server, &link.client),
        };
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = match from.read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                read => read.unwrap_or(0),
            };
            if link.forgotten.load(Relaxed) {
                match length {
                    0 => return,
                    _ => continue,
                }
            }
            let dropping =
                |state: &State| state.mode == Mode::DropReplies && direction == Direction::Reply;
            // The end of a stream is news too, and is held back like any other.
            let held = |state: &mut State| match state.mode {
                Mode::Stall => true,
                Mode::StallRequests => direction == Direction::Request,
                _ => length == 0 && dropping(state),
            };
            let mut state = self.state.lock().unwrap();
            if length > 0 && (held(&mut state) || dropping(&state)) {
                self.disturbed.fetch_add(1, Relaxed);
            }
            let state = self.changed.wait_while(state, held).unwrap();
            if dropping(&state) {
                link.lost_bytes.store(true, Relaxed);
                continue;
            }
            drop(state);
            if length == 0 {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
            if let (Direction::Request, Some((old, new))) = (direction, &self.rewrite)
                && let Some(at) = buffer[..length]
                    .windows(old.len())
                    .position(|part| part == old)
            {
                buffer[at..at + new.len()].copy_from_slice(new);
            }
            let mut bytes = Cow::from(&buffer[..length]);
            for (old, new) in self.swaps.iter().filter(|_| direction == Direction::Reply) {
                if let Some(text) = str::from_utf8(&bytes)
                    .ok()
                    .filter(|text| text.contains(old))
                {
                    bytes = Vec::from(text.replace(old, new)).into();
                }
            }
            if to.write_all(&bytes).is_err() {
                link.close();
                return;
            }
        }
    }
}

impl Link {
    fn close(&self) {
        let _ = (
            self.client.shutdown(Shutdown::Both),
            self.server.shutdown(Shutdown::Both),
        );
    }
}
