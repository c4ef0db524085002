// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The TCP connection over which two selftests agree on each step. A message is a line of JSON.

use anyhow::{bail, ensure, Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

pub const DEFAULT_PORT: u16 = 18520;
/// How long after a socket's deadline its error is awaited, before the test counts as stuck.
pub const GRACE: Duration = Duration::from_secs(1);
const TOKEN_VARIABLE: &str = "RS_PEERMEM_TOKEN";
const MAX_GREETING_BYTES: u64 = 4096;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// For a TCP connection to be made, and for each side's greeting.
const GREETING_LIMIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The first message from the side that connects. Every version must keep the first two fields.
#[derive(Deserialize, Serialize)]
struct Greeting {
    #[serde(rename = "rs-peermem-selftest")]
    version: String,
    #[serde(default)]
    token: String,
    #[serde(default)]
    purpose: serde_json::Value,
}

/// A socket on which no call outlasts the deadline, however slowly the peer sends.
struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.checked_duration_since(Instant::now());
        let left = left.filter(|left| !left.is_zero());
        left.map(Some).ok_or(ErrorKind::TimedOut.into())
    }
}

impl Read for Timed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        self.stream.read(bytes).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

pub struct Channel(BufReader<Timed>);

impl Channel {
    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let deadline = Instant::now() + GREETING_LIMIT;
        Ok(Self(BufReader::new(Timed { stream, deadline })))
    }

    /// Tries again until `deadline` while nothing answers, since the listener may start later.
    pub fn connect(
        addresses: &[SocketAddr],
        token: &str,
        purpose: impl Serialize,
        deadline: Instant,
    ) -> Result<Self> {
        let greeting = Greeting {
            version: env!("CARGO_PKG_VERSION").into(),
            token: token.into(),
            purpose: serde_json::to_value(purpose)?,
        };
        let mut addresses = addresses.iter().cycle();
        loop {
            let address = addresses.next().context("the peer has no address")?;
            let left = deadline.saturating_duration_since(Instant::now());
            let stream =
                TcpStream::connect_timeout(address, left.clamp(RETRY_PAUSE, GREETING_LIMIT));
            match stream {
                Ok(stream) => {
                    return Self::greet(stream, &greeting, deadline)
                        .with_context(|| format!("cannot test with {address}"))
                }
                Err(error) if left < 2 * RETRY_PAUSE => {
                    bail!("cannot connect to {address}: {error}")
                }
                Err(_) => thread::sleep(RETRY_PAUSE),
            }
        }
    }

    fn greet(stream: TcpStream, greeting: &Greeting, deadline: Instant) -> Result<Self> {
        let mut channel = Self::new(stream)?;
        channel.set_deadline(deadline.min(Instant::now() + GREETING_LIMIT));
        channel.send(greeting)?;
        let answer: Result<(), String> = channel
            .receive_at_most(MAX_GREETING_BYTES)
            .context("it does not answer as rs-peermem selftest does")?;
        answer
            .or_else(|reason| bail!("it refused: {reason}"))
            .map(|()| channel)
    }

    /// Answers a greeting, and returns its purpose. A caller that is admitted takes one of
    /// `places`. `None` for one that is silent or has gone, as a peer is whose time ran out.
    fn admit<Purpose: DeserializeOwned>(
        &mut self,
        token: &str,
        places: &AtomicUsize,
    ) -> Result<Option<Purpose>> {
        if !matches!(self.0.fill_buf(), Ok([_, ..])) {
            return Ok(None);
        }
        let greeting = self.receive_at_most::<Greeting>(MAX_GREETING_BYTES);
        let purpose = greeting
            .context("the caller is not rs-peermem selftest")
            .and_then(|greeting| {
                let (own, theirs) = (env!("CARGO_PKG_VERSION"), &greeting.version);
                ensure!(
                    own == theirs,
                    "the listener is version {own}, and the caller version {theirs}"
                );
                ensure!(
                    greeting.token == token,
                    "the caller has another {TOKEN_VARIABLE}, or is of another job"
                );
                let purpose = serde_json::from_value(greeting.purpose)
                    .context("the caller runs another kind of selftest")?;
                let place = places.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
                place
                    .ok()
                    .map(|_| purpose)
                    .context("the listener already has a peer")
            });
        let answer = purpose.as_ref().map(drop).map_err(ToString::to_string);
        let sent = self.send(&answer);
        purpose.map(|purpose| sent.ok().and(Some(purpose)))
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.0.get_mut().deadline = deadline;
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let (timed, line) = (self.0.get_mut(), serde_json::to_string(message)? + "\n");
        let sent = timed.time_left().and_then(|left| {
            timed.stream.set_write_timeout(left)?;
            timed.stream.write_all(line.as_bytes())
        });
        sent.context("cannot send to the peer")
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive_at_most(MAX_MESSAGE_BYTES)
    }

    fn receive_at_most<T: DeserializeOwned>(&mut self, limit: u64) -> Result<T> {
        let mut line = Vec::new();
        let read = (&mut self.0).take(limit).read_until(b'\n', &mut line);
        let len = read.context("the peer does not answer")?;
        ensure!(
            len as u64 != limit,
            "the peer's message is longer than {limit} bytes"
        );
        ensure!(line.ends_with(b"\n"), "the peer has closed the connection");
        serde_json::from_slice(&line).context("the peer's message is damaged")
    }
}

/// What a caller must present: the user's own word, or else `default`.
pub fn token(default: String) -> String {
    env::var(TOKEN_VARIABLE).unwrap_or(default)
}

/// Admits up to `limit` callers, and gives each to `serve` in a thread of its own. A stranger is
/// refused, and not counted.
pub fn listen<Purpose: DeserializeOwned>(
    addresses: &[SocketAddr],
    token: String,
    limit: usize,
    progress: fn(&str),
    serve: impl Fn(Purpose, Channel) + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener =
        TcpListener::bind(addresses).with_context(|| format!("cannot listen on {addresses:?}"))?;
    let (address, places) = (listener.local_addr()?, AtomicUsize::new(limit));
    let admit = move |stream: &TcpStream| {
        let mut channel = Channel::new(stream.try_clone()?)?;
        anyhow::Ok((channel.admit(&token, &places)?, channel))
    };
    rs_peermem_server::serve(listener, move |stream| {
        match (stream.peer_addr(), admit(stream)) {
            (_, Ok((Some(purpose), channel))) => serve(purpose, channel),
            (Ok(peer), Err(error)) => progress(&format!("Refused {peer}: {error}")),
            (_, Ok((None, _))) | (Err(_), Err(_)) => {}
        }
    });
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn later() -> Instant {
        Instant::now() + Duration::from_secs(60)
    }

    #[test]
    fn a_caller_that_gives_up_before_its_greeting_is_not_called_a_stranger() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let admit = |said: &[u8]| {
            let mut caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            caller.write_all(said).unwrap();
            drop(caller);
            let mut channel = Channel::new(listener.accept().unwrap().0).unwrap();
            channel.admit::<u8>("word", &AtomicUsize::new(1))
        };
        assert_eq!(admit(b"").unwrap(), None);
        assert!(admit(b"?").is_err());
    }

    #[test]
    fn a_listener_refuses_strangers_with_the_reason_and_then_serves_one_peer() {
        let (admitted, callers) = std::sync::mpsc::channel();
        let serve = move |purpose: u8, channel| admitted.send((purpose, channel)).unwrap();
        let address = listen(
            &["127.0.0.1:0".parse().unwrap()],
            "word".into(),
            1,
            |_| (),
            serve,
        )
        .unwrap();
        let _idle = [(); 8].map(|()| TcpStream::connect(address).unwrap());
        let other_version = r#"{"rs-peermem-selftest": "9.9.9", "more": 1}"#.to_owned() + "\n";
        for (greeting, reason) in [
            ("GET / HTTP/1.0\n".into(), "is not rs-peermem selftest"),
            (
                "x".repeat(MAX_GREETING_BYTES as usize),
                "is not rs-peermem selftest",
            ),
            (other_version, "the caller version 9.9.9"),
        ] {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(greeting.as_bytes()).unwrap();
            assert!(
                io::read_to_string(stream).unwrap().contains(reason),
                "{reason}"
            );
        }
        let refusal = Channel::connect(&[address], "guess", 1, later())
            .err()
            .unwrap();
        assert!(format!("{refusal:#}").contains(TOKEN_VARIABLE));

        let mut caller = Channel::connect(&[address], "word", 2, later()).unwrap();
        let (purpose, mut listener) = callers.recv().unwrap();
        assert_eq!(purpose, 2);
        let refusal = Channel::connect(&[address], "word", 3, later())
            .err()
            .unwrap();
        assert!(format!("{refusal:#}").contains("already has a peer"));

        listener.set_deadline(Instant::now() + Duration::from_millis(10));
        assert!(format!("{:#}", listener.receive::<u8>().unwrap_err()).contains("timed out"));
        listener.set_deadline(later());
        caller.set_deadline(later());
        thread::spawn(move || caller.send(&"x".repeat(2 << 20)));
        assert!(listener
            .receive::<String>()
            .unwrap_err()
            .to_string()
            .contains("longer than"));
    }
}
