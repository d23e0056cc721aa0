//! SeaweedFS as a real S3 server, with one bucket called `backups`.

use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use reqwest::Method;
use tempfile::TempDir;

use super::eventually;
use super::peers::peer;

const KEY: &str = "lab-secret-s3";
/// Keeps the ports of two servers apart, if one process starts both.
static STARTED: AtomicU16 = AtomicU16::new(0);

pub struct S3 {
    child: Child,
    url: String,
    filer: u16,
    _folder: TempDir,
}

/// The status and the body, or `None` while the server is starting.
fn request(method: Method, port: u16, path: &str) -> Option<(u16, Vec<u8>)> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(30))
        .build()
        .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let reply = client
            .request(method, format!("http://127.0.0.1:{port}{path}"))
            .send()
            .await
            .ok()?;
        Some((reply.status().as_u16(), reply.bytes().await.ok()?.into()))
    })
}

impl S3 {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Below the range that the kernel gives to clients, so that none takes one before the server does.
        let first =
            20_000 + (std::process::id() % 600) as u16 * 20 + STARTED.fetch_add(10, Relaxed);
        let mut free = (first..).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        let ports: [u16; 8] = std::array::from_fn(|_| free.next().unwrap());
        let mut weed = peer("weed");
        weed.args([
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.raftHashicorp",
        ]);
        weed.args([
            "-s3.port.iceberg=0",
            "-volume.max=0",
            "-master.volumeSizeLimitMB=64",
            "-dir=.",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]);
        for (part, pair) in ["master", "volume", "filer", "s3"]
            .iter()
            .zip(ports.chunks(2))
        {
            weed.args([
                format!("-{part}.port={}", pair[0]),
                format!("-{part}.port.grpc={}", pair[1]),
            ]);
        }
        weed.current_dir(&folder).envs([
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", KEY),
        ]);
        let child = weed
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self {
            child,
            url: format!("http://127.0.0.1:{}", ports[6]),
            filer: ports[4],
            _folder: folder,
        };
        eventually("the S3 server", || {
            request(Method::GET, ports[6], "/status")
        });
        eventually("the bucket", || {
            request(Method::POST, server.filer, "/buckets/backups/")
                .filter(|(status, _)| [201, 409].contains(status))
        });
        server
    }

    pub fn variables(&self) -> [(&str, &str); 4] {
        [
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", KEY),
        ]
    }

    /// An object's content, read past the S3 API.
    pub fn content(&self, url: &str) -> Vec<u8> {
        let (status, body) =
            request(Method::GET, self.filer, &url.replace("s3://", "/buckets/")).unwrap();
        assert_eq!(status, 200, "{url}");
        body
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
