//! Builds and starts the referee, a server in C that records the true timings of every request.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use serde::Deserialize;

use crate::common::{BenchResult, run_command};

/// The referee and the client each have a core to themselves.
const REFEREE_CORE: &str = "0";
const CLIENT_CORE: &str = "1";
const STARTUP_TIME: Duration = Duration::from_millis(300);

/// The referee's program, with a certificate for loopback.
pub struct RefereeFiles {
    program: PathBuf,
    /// The server's certificate and its key.
    identity: PathBuf,
    /// The certificate alone, for a client to trust.
    certificate: PathBuf,
}

impl RefereeFiles {
    pub fn build(folder: &Path) -> BenchResult<Self> {
        let files = Self {
            program: folder.join("referee"),
            identity: folder.join("identity.pem"),
            certificate: folder.join("certificate.pem"),
        };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/load/referee/main.c");
        run_command(Command::new("cc").args(["-O2", source, "-lssl", "-lcrypto", "-o"]).arg(&files.program))?;

        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        fs::write(&files.identity, identity.cert.pem() + &identity.signing_key.serialize_pem())?;
        fs::write(&files.certificate, identity.cert.pem())?;
        Ok(files)
    }
}

fn pinned_command(core: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
}

/// Returns an address on loopback that nothing listens on.
pub fn free_address() -> BenchResult<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// When the referee sends the tokens of a reply.
pub struct TokenSchedule {
    pub first_token_ms: u32,
    pub gap_ms: u32,
}

/// What the referee recorded for one request. It sends the fields as an array, in this order.
#[derive(Deserialize)]
pub struct TrueTiming {
    pub arrival_ms: f64,
    pub ttft_ms: f64,
    pub latency_ms: f64,
    pub tokens: f64,
}

#[derive(Clone, Copy)]
pub enum Transport {
    Plain,
    Tls,
}

/// A running referee, which is killed when this is dropped.
pub struct Referee {
    child: Child,
    address: SocketAddr,
    tls_address: SocketAddr,
    certificate: PathBuf,
}

impl Referee {
    pub fn start(files: &RefereeFiles, schedule: TokenSchedule) -> BenchResult<Self> {
        let address = free_address()?;
        let tls_address = free_address()?;
        let numbers = [address.port().into(), schedule.first_token_ms, schedule.gap_ms, tls_address.port().into()];
        let mut command = pinned_command(REFEREE_CORE, &files.program);
        let child = command.args(numbers.map(|number| number.to_string())).arg(&files.identity).spawn()?;
        std::thread::sleep(STARTUP_TIME);
        Ok(Self { child, address, tls_address, certificate: files.certificate.clone() })
    }

    pub fn url(&self, transport: Transport) -> String {
        match transport {
            Transport::Plain => format!("http://{}", self.address),
            Transport::Tls => format!("https://{}", self.tls_address),
        }
    }

    /// Returns a command that runs a client on its own core, and trusts the referee's certificate.
    pub fn client_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = pinned_command(CLIENT_CORE, program);
        command.env("SSL_CERT_FILE", &self.certificate);
        command
    }

    /// Returns the timings of the requests that finished since the last call.
    pub fn take_timings(&self) -> BenchResult<Vec<TrueTiming>> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.write_all(b"GET /truth HTTP/1.1\r\n\r\n")?;

        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).ok_or("no length")?.parse()?;
        Ok(serde_json::from_reader(reader.take(length))?)
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
