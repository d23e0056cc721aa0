//! An HTTP and SOCKS5 proxy that leads to one loopback address, whatever it is asked for.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub struct Proxy {
    /// `127.0.0.1:PORT`.
    pub address: String,
    asked: Arc<Mutex<Vec<String>>>,
}

fn take(client: &mut TcpStream, count: impl Into<usize>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Answers the handshake, and gives what was asked.
fn greet(client: &mut TcpStream) -> io::Result<String> {
    let mut head = take(client, 2u8)?;
    if head[0] == 5 {
        take(client, head[1])?;
        client.write_all(&[5, 0])?;
        // Only a name is understood, which shows that the client has not resolved it.
        let [5, 1, 0, 3, length] = take(client, 5u8)?[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let name = take(client, length)?;
        take(client, 2u8)?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        return Ok(format!("SOCKS {}", String::from_utf8_lossy(&name)));
    }
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(take(client, 1u8)?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(String::from_utf8_lossy(&head).into())
}

/// Passes on what it reads, each piece `delay` after it came.
fn pump(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    let (queue, pieces) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let _ = queue.send((Instant::now() + delay, buffer[..count].to_vec()));
            }
        });
        for (due, piece) in pieces {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&piece);
        }
    });
    let _ = to.shutdown(Shutdown::Write);
}

impl Proxy {
    pub fn to(upstream: &str) -> Self {
        Self::with_round_trip(upstream, Duration::ZERO)
    }

    pub fn with_round_trip(upstream: &str, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            asked: Arc::default(),
        };
        let (asked, upstream) = (proxy.asked.clone(), upstream.to_string());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (asked, upstream) = (asked.clone(), upstream.clone());
                thread::spawn(move || -> io::Result<()> {
                    let request = greet(&mut client)?;
                    asked.lock().unwrap().push(request);
                    let server = TcpStream::connect(upstream)?;
                    thread::scope(|scope| {
                        scope.spawn(|| pump(&client, &server, round_trip / 2));
                        pump(&server, &client, round_trip / 2);
                    });
                    Ok(())
                });
            }
        });
        proxy
    }

    /// The handshakes since the last call.
    pub fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}
