// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent's HTTP endpoint: `/readyz` and `/metrics`. No request changes anything.

use super::metrics::Metrics;
use rs_peermem_host::Diagnostic;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 8192;
/// For a whole request, and again for its answer.
const TIME_LIMIT: Duration = Duration::from_secs(2);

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
    readiness: Readiness,
    metrics: Metrics,
}

pub fn serve(port: u16) -> Result<Readiness, Diagnostic> {
    let addresses = rs_peermem_server::any_address(port);
    let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
        Diagnostic::new(
            format!("cannot listen on port {port}"),
            [error.to_string()],
            "choose another with --port",
        )
    })?;
    let readiness = Readiness::starting();
    start(listener, &readiness, Metrics::of_this_node());
    Ok(readiness)
}

fn start(listener: TcpListener, readiness: &Readiness, metrics: Metrics) {
    let server = Server {
        readiness: readiness.clone(),
        metrics,
    };
    // A client that fails concerns nobody else.
    rs_peermem_server::serve(listener, move |stream| drop(server.answer(stream)));
}

impl Server {
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let request = read_request(stream)?;
        let result = match request
            .as_ref()
            .map(|(method, path)| (&**method, path.split('?').next()))
        {
            Some(("GET", Some("/readyz"))) => {
                Ok(self.readiness.0.lock().expect("no holder panics").clone())
            }
            Some(("GET", Some("/metrics"))) => Ok(self.metrics.get()),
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
}

/// The method and the path. `None` if the request is malformed or too long.
fn read_request(mut stream: &TcpStream) -> io::Result<Option<(String, String)>> {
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
            start(listener, &readiness, Metrics::of_this_node());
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

    #[test]
    fn the_probe_is_answered_while_scrapes_hang_and_clients_idle() {
        let (release, released) = std::sync::mpsc::channel::<()>();
        let released = Mutex::new(released);
        let hang = move || {
            released
                .lock()
                .unwrap()
                .recv()
                .map(|()| "up 1".into())
                .map_err(|error| error.to_string())
        };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let send = |request: &str| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            stream
        };
        let scrape = send("GET /metrics HTTP/1.1\r\n\r\n");
        let _others = ["", "GET /metrics HTTP/1.1\r\n\r\n"]
            .repeat(8)
            .into_iter()
            .map(send)
            .collect::<Vec<_>>();
        let probe = send("GET /readyz HTTP/1.1\r\n\r\n");
        start(
            listener,
            &Readiness::starting(),
            Metrics::new(hang, Duration::from_secs(3600)),
        );

        assert!(io::read_to_string(probe).unwrap().ends_with("starting\n"));
        release.send(()).unwrap();
        assert!(io::read_to_string(scrape).unwrap().ends_with("up 1\n"));
    }
}
