// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent's HTTP endpoint: `/readyz` and `/metrics`. No request changes anything.

use crate::command;
use rs_peermem_host::Diagnostic;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 8192;
/// For a whole request, and again for its answer.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// So that slow clients and a slow scrape leave one for the kubelet's probe.
const WORKERS: usize = 4;
/// However often they are asked for, the metrics are read no more often than this.
const METRICS_LIFE: Duration = Duration::from_secs(10);

/// What the agent is doing. An error means that the module is not loaded.
#[derive(Clone)]
pub struct Readiness(Arc<Mutex<Result<String, String>>>);

impl Readiness {
    fn starting() -> Self {
        Self(Arc::new(Mutex::new(Err("starting".into()))))
    }

    /// Logs each change.
    pub fn set(&self, new: Result<String, String>) {
        let mut state = self.0.lock().expect("no holder panics");
        if *state != new {
            let (Ok(text) | Err(text)) = &new;
            eprintln!("rs_peermem: {text}");
            *state = new;
        }
    }
}

struct Server {
    listener: TcpListener,
    readiness: Readiness,
    metrics: Mutex<Option<(Instant, Result<String, String>)>>,
}

pub fn serve(port: u16) -> Result<Readiness, Diagnostic> {
    let addresses: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ];
    let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
        Diagnostic::new(
            format!("cannot listen on port {port}"),
            [error.to_string()],
            "choose another with --port",
        )
    })?;
    let readiness = Readiness::starting();
    start(listener, &readiness);
    Ok(readiness)
}

fn start(listener: TcpListener, readiness: &Readiness) {
    let server = Arc::new(Server {
        listener,
        readiness: readiness.clone(),
        metrics: Mutex::new(None),
    });
    for server in vec![server; WORKERS] {
        // A client that fails concerns nobody else.
        thread::spawn(move || {
            server
                .listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(server.answer(stream)))
        });
    }
}

impl Server {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let request = read_request(&mut stream)?;
        let result = match request
            .as_ref()
            .map(|(method, path)| (&**method, path.split('?').next()))
        {
            Some(("GET", Some("/readyz"))) => {
                Ok(self.readiness.0.lock().expect("no holder panics").clone())
            }
            Some(("GET", Some("/metrics"))) => Ok(self.metrics()),
            Some(("GET", _)) => Err("404 Not Found"),
            Some(_) => Err("405 Method Not Allowed"),
            None => Err("400 Bad Request"),
        };
        let (status, body) = match result {
            Ok(Ok(body)) => ("200 OK", body),
            Ok(Err(body)) => ("503 Service Unavailable", body),
            Err(status) => (status, "GET /readyz or /metrics".into()),
        };
        let body = body.trim_end().to_owned() + "\n";
        stream.set_write_timeout(Some(TIME_LIMIT))?;
        let headers = format!(
            "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: \
             {}\r\nConnection: close",
            body.len()
        );
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())
    }

    fn metrics(&self) -> Result<String, String> {
        // If a read hangs, the scrapes that wait for it must leave the probe a worker.
        let deadline = Instant::now() + TIME_LIMIT;
        let mut cached = loop {
            match self.metrics.try_lock() {
                Ok(cached) => break cached,
                Err(_) if Instant::now() < deadline => thread::sleep(TIME_LIMIT / 100),
                Err(_) => return Err("an earlier scrape is still reading the metrics".into()),
            }
        };
        cached.take_if(|(read_at, _)| read_at.elapsed() > METRICS_LIFE);
        let read = || {
            let commands = [
                &["status", "--prometheus"][..],
                &["doctor", "--prometheus", "--for-node"],
            ];
            let texts = commands
                .iter()
                .map(|arguments| command::run(&command::rs_peermem(), arguments));
            (
                Instant::now(),
                texts
                    .collect::<Result<_, _>>()
                    .map_err(|lines| lines.join("\n")),
            )
        };
        cached.get_or_insert_with(read).1.clone()
    }
}

/// The method and the path. `None` if the request is malformed or too long.
fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut bytes, mut len, deadline) = ([0; MAX_REQUEST_BYTES], 0, Instant::now() + TIME_LIMIT);
    loop {
        // This fails once no time is left.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let count = stream.read(&mut bytes[len..])?;
        len += count;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request
                    .method
                    .map(Into::into)
                    .zip(request.path.map(Into::into)))
            }
            Ok(httparse::Status::Partial) if count > 0 && len < bytes.len() => {}
            _ => return Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_is_read_only_and_bounded() {
        let readiness = Readiness::starting();
        // Each request is in its socket before the endpoint starts, and so cannot be late.
        let ask = |request: &str| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            start(listener, &readiness);
            io::read_to_string(stream).unwrap()
        };
        let endless = format!("GET /{}", "x".repeat(MAX_REQUEST_BYTES - 5));
        for (request, status) in [
            ("GET /readyz HTTP/1.1\r\n\r\n", "503"),
            ("GET /etc/passwd HTTP/1.1\r\n\r\n", "404"),
            ("POST /readyz HTTP/1.1\r\n\r\n", "405"),
            (&endless, "400"),
        ] {
            assert!(
                ask(request).starts_with(&format!("HTTP/1.1 {status}")),
                "{request}"
            );
        }
        assert_eq!(ask("GET /rea"), "");
        readiness.set(Ok("loaded".into()));
        let answer = ask("GET /readyz?verbose HTTP/1.0\r\n\r\n");
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\nloaded\n"));
    }
}
