//! Loopback ports that stay ours, even while the server on them restarts.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

/// Below the range from which the kernel gives ports to outgoing connections and to listeners on
/// port 0.
const PORTS: Range<u32> = 15_000..32_000;

/// A free TCP port. Holding the UDP port of the same number keeps every other test process from
/// choosing it. Displays as `127.0.0.1:PORT`.
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id().wrapping_mul(101);
        let mut candidates =
            PORTS.map(|_| first.wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)));
        candidates
            .find_map(|n| Self::claim(PORTS.start + n % (PORTS.end - PORTS.start)))
            .expect("a free port")
    }

    fn claim(number: u32) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, u16::try_from(number).ok()?));
        let claim = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self {
            address,
            _claim: claim,
        })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}
