//! HTTP/1.1 on one keep-alive connection, with no allocation per request. A general-purpose client
//! would use more CPU than the server under test.

use std::{
    fmt::Display,
    io::{self, Write},
    net::SocketAddr,
};

use httparse::{EMPTY_HEADER, Header, Status, parse_chunk_size};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const MAX_HEADERS: usize = 16;

/// Buffer for the next request. Call exactly one method on it, once.
#[derive(Default)]
pub struct Request(Vec<u8>);

impl Request {
    pub fn get(&mut self, path: impl Display) {
        self.write(format_args!("GET {path} HTTP/1.1\r\nhost: lab\r\n\r\n"));
    }

    /// Writes a request with a bearer token, and a JSON body unless `body` is empty.
    pub fn send(&mut self, method: &str, path: impl Display, token: &str, body: &str) {
        self.write(format_args!(
            "{method} {path} HTTP/1.1\r\nhost: lab\r\nauthorization: Bearer {token}\r\n"
        ));
        if !body.is_empty() {
            let length = body.len();
            self.write(format_args!(
                "content-type: application/json\r\ncontent-length: {length}\r\n"
            ));
        }
        self.write(format_args!("\r\n{body}"));
    }

    fn write(&mut self, text: std::fmt::Arguments<'_>) {
        // Writing to a Vec cannot fail.
        self.0.write_fmt(text).ok();
    }
}

/// A complete response.
pub struct Response<'a> {
    pub status: u16,
    pub body: &'a [u8],
    headers: &'a [Header<'a>],
}

impl Response<'_> {
    /// The value of header `name`, or an empty slice if it is absent.
    pub fn header(&self, name: &str) -> &[u8] {
        let found = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map_or(b"", |header| header.value)
    }

    pub fn body_contains(&self, text: &str) -> bool {
        str::from_utf8(self.body).is_ok_and(|body| body.contains(text))
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    request: Request,
    received: Vec<u8>,
    decoded_body: Vec<u8>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let received = Vec::with_capacity(4096);
        Ok(Self { stream, request: Request::default(), received, decoded_body: Vec::new() })
    }

    /// Sends one request. Returns the result of `validate_response`, and whether the server keeps
    /// the connection alive.
    pub async fn send_request(
        &mut self,
        build_request: impl FnOnce(&mut Request),
        validate_response: impl FnOnce(&Response<'_>) -> bool,
    ) -> io::Result<(bool, bool)> {
        self.request.0.clear();
        self.received.clear();
        build_request(&mut self.request);
        self.stream.write_all(&self.request.0).await?;
        loop {
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut headers = [EMPTY_HEADER; MAX_HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            let Status::Complete(header_length) =
                parsed.parse(&self.received).map_err(io::Error::other)?
            else {
                continue;
            };
            let status = parsed.code.unwrap_or_default();
            let mut response =
                Response { status, body: &self.received[header_length..], headers: parsed.headers };
            let length = str::from_utf8(response.header("content-length")).unwrap_or_default();
            match length.parse::<usize>() {
                Ok(length) if response.body.len() < length => continue,
                Err(_) if response.header("transfer-encoding") == b"chunked" => {
                    if decode_chunked(response.body, &mut self.decoded_body).is_none() {
                        continue;
                    }
                    response.body = &self.decoded_body;
                }
                _ => {}
            }
            return Ok((validate_response(&response), response.header("connection") != b"close"));
        }
    }
}

/// Decodes a chunked body into `body`. Returns `None` until the last chunk has arrived.
fn decode_chunked(mut chunks: &[u8], body: &mut Vec<u8>) -> Option<()> {
    body.clear();
    loop {
        let Status::Complete((start, size)) = parse_chunk_size(chunks).ok()? else {
            return None;
        };
        let end = start + size as usize;
        body.extend_from_slice(chunks.get(start..end)?);
        chunks = chunks.get(end + b"\r\n".len()..)?;
        if size == 0 {
            return Some(());
        }
    }
}
