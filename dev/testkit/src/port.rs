//! A free loopback port that stays free.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

/// On Linux the port is held by a socket that is bound but does not listen.
/// The kernel then hands the port to nobody else and refuses connections to
/// it, yet a server that sets `SO_REUSEADDR`, as they all do, can listen there.
/// So nothing can take it before a server starts, or while one is stopped.
/// Other systems do not allow that, and there the port is only found free.
pub struct Port {
    /// Its number.
    pub number: u16,
    #[cfg(target_os = "linux")]
    _held: std::os::fd::OwnedFd,
}

impl Port {
    /// Any that is free.
    pub fn reserve() -> Self {
        Self::bind().expect("cannot reserve a loopback port")
    }

    #[cfg(target_os = "linux")]
    fn bind() -> io::Result<Self> {
        use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

        let socket = net::socket_with(
            AddressFamily::INET,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        net::sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &loopback(0))?;
        let number = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        Ok(Self {
            number,
            _held: socket,
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn bind() -> io::Result<Self> {
        let number = std::net::TcpListener::bind(loopback(0))?
            .local_addr()?
            .port();
        Ok(Self { number })
    }
}

/// The hosts part of a URL.
pub(crate) fn hosts(ports: impl IntoIterator<Item = u16>) -> String {
    let hosts: Vec<_> = ports
        .into_iter()
        .map(|port| loopback(port).to_string())
        .collect();
    hosts.join(",")
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
