//! Plain HTTP/1.1 by hand, so that a test decides what is sent and when.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::server::Server;

pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn open(server: &Server) -> Self {
        Self(BufReader::new(
            TcpStream::connect(("127.0.0.1", server.port)).unwrap(),
        ))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn announce(&mut self, route: &str, length: usize) -> &mut Self {
        self.send(format!(
            "POST {route} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n"
        ))
    }

    pub fn post(&mut self, route: &str, body: &str) -> String {
        self.announce(route, body.len()).send(body).receive()
    }

    /// One message, head and body. Empty if the other side has closed.
    pub fn receive(&mut self) -> String {
        let mut message = String::new();
        while self.0.read_line(&mut message).unwrap_or(0) > 2 {}
        let length = message
            .to_lowercase()
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body).unwrap();
        message + &body.into_iter().map(char::from).collect::<String>()
    }
}
