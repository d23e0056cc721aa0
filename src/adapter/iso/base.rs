//! The ISO as Red Hat ships it: a file that the operator gives, or a download that is kept in a cache.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use reqwest::{Client, Url};

use crate::adapter::api_error::explain;
use crate::adapter::backup::{Checksum, Summed};
use crate::adapter::proxy::is_loopback;
use crate::domain::iso::parse;
use crate::model::{BaseIso, IsoPlace};

/// Three times the size of an RHCOS live ISO.
const MAX_BYTES: u64 = 4 << 30;
const SILENCE: Duration = Duration::from_secs(60);

/// Opens an ISO, and gives its architecture.
pub fn open(path: &Path) -> Result<(File, &'static str), String> {
    // A pipe would block here, and could not be read twice.
    let about = path.metadata().map_err(|error| error.to_string())?;
    if !about.is_file() || about.len() > MAX_BYTES {
        return Err("it is not a regular file of at most 4 GiB".into());
    }
    let file = File::open(path).map_err(|error| error.to_string())?;
    let sector = |number: u32| {
        let mut bytes = [0; 2048];
        file.read_exact_at(&mut bytes, u64::from(number) * 2048)
            .ok()
            .map(|()| bytes)
    };
    let architecture = parse::architecture(about.len(), sector)?;
    Ok((file, architecture))
}

/// Checks an ISO, and reads all of it for its checksum.
pub fn describe(path: &Path) -> Result<BaseIso, String> {
    let ((file, architecture), mut sum) = (open(path)?, Checksum::default());
    let mut reader = io::BufReader::with_capacity(1 << 20, Summed(file, &mut sum));
    io::copy(&mut reader, &mut io::sink()).map_err(|error| error.to_string())?;
    Ok(BaseIso {
        place: IsoPlace::File(path.into()),
        sha256: sum.finish().1,
        architecture: architecture.into(),
    })
}

async fn download(url: &str, sha256: &str, to: &mut File) -> Result<(), String> {
    let url = Url::parse(url).map_err(|error| error.to_string())?;
    let mut client = Client::builder()
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(SILENCE)
        .http1_only();
    if url.host_str().is_some_and(is_loopback) {
        client = client.no_proxy();
    }
    // Plain HTTP needs no CA bundle, which the machine may lack.
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    let failed = |error: reqwest::Error| explain(&error.without_url());
    let mut reply = async { client.build()?.get(url).send().await?.error_for_status() }
        .await
        .map_err(failed)?;
    let (mut sum, mut length) = (Checksum::default(), 0);
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        length += chunk.len() as u64;
        if length > MAX_BYTES {
            return Err("it is over the limit of 4 GiB".into());
        }
        sum.update(&chunk);
        to.write_all(&chunk).map_err(|error| error.to_string())?;
    }
    match sum.finish() {
        (_, own) if own == sha256 => Ok(()),
        (_, own) => Err(format!(
            "its SHA-256 is {own}, and the cluster expects {sha256}"
        )),
    }
}

/// The file that has `base`. A download goes to the cache, and only once its checksum is right.
pub async fn file_of(base: &BaseIso) -> Result<PathBuf, String> {
    let url = match &base.place {
        IsoPlace::File(path) => return Ok(path.clone()),
        IsoPlace::Url(url) => url,
    };
    let folders = etcetera::choose_base_strategy().map_err(|error| error.to_string())?;
    let folder = folders.cache_dir().join("replace-node/iso");
    let path = folder.join(format!("{}.iso", base.sha256));
    let cached = path.clone();
    let own = tokio::task::spawn_blocking(move || describe(&cached)).await;
    if own.is_ok_and(|own| own.is_ok_and(|own| own.sha256 == base.sha256)) {
        return Ok(path);
    }
    let unwritable = |error: io::Error| format!("{}: {error}", folder.display());
    std::fs::create_dir_all(&folder).map_err(unwritable)?;
    let mut partial = tempfile::NamedTempFile::new_in(&folder).map_err(unwritable)?;
    download(url, &base.sha256, partial.as_file_mut()).await?;
    partial
        .persist(&path)
        .map_err(|error| unwritable(error.error))?;
    Ok(path)
}
