//! Speaks HTTP/1.1 on one connection of the mock server.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    thread,
};

use super::message::{Chunk, Ending, Request, Response};

/// Answers requests until the client closes the connection or a response's `Ending` does.
pub(super) fn serve(mut stream: &TcpStream, respond: impl Fn(&Request) -> Response) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(request) = read_request(&mut reader) {
        let response = respond(&request);
        if response.ending == Ending::NoAnswer {
            break;
        }
        write_head(stream, &response)?;
        if request.method == "HEAD" {
            continue;
        }
        for chunk in &response.chunks {
            write_chunk(stream, chunk)?;
        }
        if response.ending == Ending::CutOff {
            break;
        }
        stream.write_all(b"0\r\n\r\n")?;
        if let Ending::CloseAfter(delay) = response.ending {
            thread::sleep(delay);
            break;
        }
    }
    Ok(())
}

/// Reads the next request, or returns `None` if the connection ends first.
fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<Request> {
    let mut head_lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request_line = head_lines.next()?;
    let mut words = request_line.split(' ');
    let method = words.next()?.to_owned();
    let path = words.next()?.to_owned();

    let mut headers = HashMap::new();
    for line in head_lines {
        if let Some((name, value)) = line.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
    }

    let body_length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let mut body = vec![0; body_length];
    reader.read_exact(&mut body).ok()?;
    Some(Request { method, path, headers, body: String::from_utf8(body).unwrap() })
}

fn write_head(mut stream: &TcpStream, response: &Response) -> io::Result<()> {
    let headers: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("HTTP/1.1 {} X\r\n{headers}transfer-encoding: chunked\r\n\r\n", response.status);
    stream.write_all(head.as_bytes())
}

fn write_chunk(mut stream: &TcpStream, chunk: &Chunk) -> io::Result<()> {
    thread::sleep(chunk.delay);
    // In chunked encoding, an empty chunk would end the body.
    if chunk.bytes.is_empty() {
        return Ok(());
    }
    let size_line = format!("{:x}\r\n", chunk.bytes.len());
    stream.write_all(&[size_line.as_bytes(), &chunk.bytes, b"\r\n"].concat())
}
