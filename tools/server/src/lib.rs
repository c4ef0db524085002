// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The accept loop of selftest and of the Kubernetes agent. Idle connections lock nobody out.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

/// A further connection closes the oldest, since a real client speaks at once.
const MAX_CONNECTIONS: usize = 128;
/// After `accept` has failed, as it does while the process has no descriptor left.
const PAUSE: Duration = Duration::from_millis(50);

/// IPv6 and IPv4 together, or else IPv4 alone.
pub fn any_address(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ]
}

/// Runs `handle` for each connection in a thread of its own, until the process ends. A connection
/// may be shut down while `handle` runs, and not after that.
pub fn serve(listener: TcpListener, handle: impl Fn(&TcpStream) + Send + Sync + 'static) {
    let handle = Arc::new(handle);
    let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
    thread::spawn(move || loop {
        let Ok((stream, _)) = listener.accept() else {
            thread::sleep(PAUSE);
            continue;
        };
        open.retain(|stream| stream.strong_count() > 0);
        if open.len() == MAX_CONNECTIONS {
            if let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade()) {
                let _ = oldest.shutdown(Shutdown::Both);
            }
        }
        let (stream, handle) = (Arc::new(stream), handle.clone());
        open.push_back(Arc::downgrade(&stream));
        // If no thread can be made, the connection is closed.
        let _ = thread::Builder::new().spawn(move || handle(&stream));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{self, Read, Write};

    #[test]
    fn a_client_is_served_behind_any_number_of_idle_ones_which_are_then_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve(listener, |mut stream| {
            let _ = stream
                .read_exact(&mut [0])
                .and_then(|()| stream.write_all(b"served"));
        });
        let connect = || TcpStream::connect(address).unwrap();
        let idle: Vec<_> = (0..MAX_CONNECTIONS).map(|_| connect()).collect();
        let mut client = connect();
        client.write_all(b"?").unwrap();
        assert_eq!(io::read_to_string(client).unwrap(), "served");
        assert_eq!(io::read_to_string(&idle[0]).unwrap(), "");
    }
}
