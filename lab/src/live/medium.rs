//! Reading an ISO as a BMC does: a HEAD, and then ranges (dell/iDRAC-Redfish-Scripting).

use crate::{bmc::Profile, server::Server};
use anyhow::{Context, Result, ensure};
use reqwest::{Client, StatusCode, Url, redirect::Policy};
use std::{net::IpAddr, time::Duration};

const SECTOR: u64 = 2048;
const CHUNK: u64 = 256 << 10;

pub struct Medium {
    client: Client,
    url: Url,
    length: u64,
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Medium {
    pub async fn through_bmc(server: &Server, url: &str) -> Result<Self> {
        let cut_off = server.state().bmc.has(Profile::MediaUnreachable);
        ensure!(!cut_off, "the BMC has no route to it");
        Self::open(url).await
    }

    /// It follows no redirect, and checks no certificate.
    pub async fn open(url: &str) -> Result<Self> {
        let url = Url::parse(url)?;
        ensure!(is_loopback(&url), "the lab dials only loopback");
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .tls_danger_accept_invalid_certs(true)
            .timeout(Duration::from_secs(10))
            .build()?;
        let head = client.head(url.clone()).send().await?;
        ensure!(head.status() == StatusCode::OK, "HEAD: {}", head.status());
        let length = head.headers().get("content-length");
        let length = length.context("HEAD gave no length")?.to_str()?.parse()?;
        ensure!(length > 0, "it is empty");
        let medium = Self {
            client,
            url,
            length,
        };
        medium.range(0, SECTOR).await?;
        Ok(medium)
    }

    async fn range(&self, start: u64, most: u64) -> Result<Vec<u8>> {
        let end = self.length.min(start + most);
        let request = self.client.get(self.url.clone());
        let range = format!("bytes={start}-{}", end - 1);
        let response = request.header("range", range).send().await?;
        let status = response.status();
        ensure!(status == StatusCode::PARTIAL_CONTENT, "a range: {status}");
        let bytes = response.bytes().await?;
        ensure!(
            bytes.len() as u64 == end - start,
            "a range has a wrong length"
        );
        Ok(bytes.into())
    }

    pub async fn read(&self) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while (all.len() as u64) < self.length {
            all.extend(self.range(all.len() as u64, CHUNK).await?);
        }
        Ok(all)
    }
}
