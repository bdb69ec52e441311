use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use tickonce_testkit::{Proxy, wait_until};

struct Rig {
    upstream: TcpListener,
    proxy: Proxy,
}

impl Rig {
    fn new() -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(upstream.local_addr().unwrap().port());
        Self { upstream, proxy }
    }

    /// The client's and the server's end of a new connection.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(("127.0.0.1", self.proxy.port())).unwrap();
        (client, self.upstream.accept().unwrap().0)
    }
}

#[derive(Debug, PartialEq)]
enum Heard {
    Byte(u8),
    Closed,
}

fn listen(mut stream: &TcpStream) -> Option<Heard> {
    stream
        .set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    let mut byte = [0];
    match stream.read(&mut byte) {
        Ok(1) => Some(Heard::Byte(byte[0])),
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        _ => Some(Heard::Closed),
    }
}

fn hear(stream: &TcpStream) -> Heard {
    wait_until("a byte or the end of the stream", || listen(stream))
}

fn passes(mut from: &TcpStream, to: &TcpStream) -> bool {
    from.write_all(&[7]).unwrap();
    hear(to) == Heard::Byte(7)
}

#[test]
fn a_cut_closes_connections_and_refuses_new_ones_until_healed() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    assert!(passes(&client, &server) && passes(&server, &client));

    rig.proxy.cut();
    assert_eq!(
        (hear(&client), hear(&server)),
        (Heard::Closed, Heard::Closed)
    );
    let refused = TcpStream::connect(("127.0.0.1", rig.proxy.port())).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);

    rig.proxy.heal();
    let (client, server) = rig.connect();
    assert!(passes(&client, &server));
    drop(rig);
    assert_eq!(hear(&client), Heard::Closed);
}

#[test]
fn a_stall_holds_back_bytes_and_closes_until_healed() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect();
    rig.proxy.stall();
    let (late_client, late_server) = rig.connect();
    client.write_all(&[1]).unwrap();
    server.write_all(&[2]).unwrap();
    drop(late_client);
    assert_eq!(
        [&server, &client, &late_server].map(listen),
        [None, None, None]
    );

    rig.proxy.heal();
    assert_eq!(
        [&server, &client, &late_server].map(hear),
        [Heard::Byte(1), Heard::Byte(2), Heard::Closed]
    );
}

#[test]
fn dropped_replies_never_arrive_but_requests_do() {
    let rig = Rig::new();
    let (client, mut server) = rig.connect();
    let (idle_client, idle_server) = rig.connect();
    rig.proxy.drop_replies();
    assert!(passes(&client, &server));
    // More than the sockets can buffer, so the proxy has read some by the time this returns.
    server.write_all(&vec![2; 64 << 20]).unwrap();
    assert_eq!(listen(&client), None);

    rig.proxy.heal();
    assert_eq!(hear(&client), Heard::Closed);
    assert!(passes(&idle_server, &idle_client));
}

#[test]
fn stalled_requests_arrive_late_while_replies_pass() {
    let rig = Rig::new();
    let (mut client, server) = rig.connect();
    rig.proxy.stall_requests();
    assert!(passes(&server, &client));
    assert_eq!(rig.proxy.disturbed(), 0);
    client.write_all(&[1]).unwrap();
    tickonce_testkit::wait_until("the hold-up", || (rig.proxy.disturbed() == 1).then_some(()));
    assert_eq!(listen(&server), None);

    rig.proxy.heal();
    assert_eq!(hear(&server), Heard::Byte(1));
}
