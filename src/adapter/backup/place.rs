//! A folder on a disk, or a prefix in an S3 bucket. Calls that are not `async` block their thread.

use std::error::Error;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

use futures::StreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig, RetryError};

use crate::adapter::process;

#[derive(Clone)]
pub enum Place {
    Disk(PathBuf),
    Bucket(Bucket),
}

#[derive(Clone)]
pub struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    name: String,
    pub(super) prefix: Key,
}

/// Keeps only the code of an S3 error, since the rest of its reply may quote a session token.
pub(super) fn explained(error: &(dyn Error + 'static)) -> io::Error {
    let mut causes = Vec::from([error]);
    while let Some(cause) = causes.last().and_then(|last| inner_cause(*last)) {
        causes.push(cause);
    }
    let reply = causes
        .iter()
        .find_map(|cause| cause.downcast_ref::<RetryError>())
        .and_then(|reply| Some((reply.status()?, reply.body())));
    let Some((status, body)) = reply else {
        return io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default());
    };
    let code = body
        .and_then(|body| body.split_once("<Code>")?.1.split_once('<'))
        .map_or("", |(code, _)| code);
    let is_missing = status == http::StatusCode::NOT_FOUND && code != "NoSuchBucket";
    let kind = if is_missing {
        io::ErrorKind::NotFound
    } else {
        io::ErrorKind::Other
    };
    io::Error::new(
        kind,
        format!("the S3 server answered {} {code:.60}", status.as_u16()),
    )
}

fn inner_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

fn blocking<T>(call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(call))
        .map_err(|error| explained(&error))
}

impl Bucket {
    /// No error quotes `url`, into which someone may have written a key.
    fn open(url: &str) -> Result<Self, String> {
        let (name, prefix) = url.split_once('/').unwrap_or((url, ""));
        let prefix = Key::parse(prefix)
            .ok()
            .filter(|_| !url.contains('@') && crate::model::check_name(name).is_ok());
        let prefix = prefix.ok_or("write an S3 URL as s3://BUCKET/FOLDER, with no login in it")?;
        // With neither, the library would ask a cloud's metadata address.
        if ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
            .iter()
            .all(|name| env::var_os(name).is_none_or(|value| value.is_empty()))
        {
            return Err("S3 needs a login: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into());
        }
        if env::var_os("AWS_ACCESS_KEY_ID").is_none() && env::var_os("AWS_ROLE_ARN").is_none() {
            return Err("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN".into());
        }
        let client = |key| AmazonS3ConfigKey::Client(key);
        let builder = AmazonS3Builder::from_env();
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
            .iter()
            .find_map(|key| builder.get_config_value(key));
        if let Some(endpoint) = endpoint {
            let url = reqwest::Url::parse(&endpoint)
                .ok()
                .filter(|url| url.has_host() && url.username().is_empty());
            match url.as_ref().map(reqwest::Url::scheme) {
                Some("https") => {}
                Some("http") if env::var("AWS_ALLOW_HTTP").is_ok_and(|value| value == "true") => {}
                Some("http") => {
                    return Err(
                        "AWS_ENDPOINT_URL has no TLS. Use https://, or set AWS_ALLOW_HTTP=true"
                            .into(),
                    );
                }
                _ => {
                    return Err(
                        "write AWS_ENDPOINT_URL as https://HOST[:PORT], with no login in it".into(),
                    );
                }
            }
        }
        let store = builder
            .with_bucket_name(name)
            .with_config(client(ClientConfigKey::Timeout), "6h")
            .with_config(client(ClientConfigKey::ReadTimeout), "2m")
            .with_retry(RetryConfig {
                max_retries: 3,
                retry_timeout: Duration::from_secs(60),
                ..RetryConfig::default()
            })
            .build();
        let store = store
            .map_err(|error| format!("the AWS_ variables cannot be used: {}", explained(&error)))?;
        Ok(Self {
            store: Arc::new(store),
            name: name.into(),
            prefix,
        })
    }

    pub(super) fn key(&self, name: &str) -> Key {
        self.prefix.clone().join(name)
    }
}

/// Reads an object as its chunks arrive.
struct Download<F, B>(F, Cursor<B>);

impl<F: FnMut() -> io::Result<Option<B>>, B: AsRef<[u8]>> Read for Download<F, B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().as_ref().len() as u64 {
            let Some(chunk) = (self.0)()? else { break };
            self.1 = Cursor::new(chunk);
        }
        self.1.read(buffer)
    }
}

impl Place {
    /// Dials nothing.
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            None => Ok(Self::Disk(text.into())),
            Some(("s3", url)) => Bucket::open(url).map(Self::Bucket),
            Some(_) => Err("name a folder, or a URL that starts with s3://".into()),
        }
    }

    /// The same place from any working folder.
    pub fn absolute(self) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(std::path::absolute(&path).unwrap_or(path)),
            bucket => bucket,
        }
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(path.join(name)),
            Self::Bucket(own) => Self::Bucket(Bucket {
                prefix: own.key(name),
                ..own.clone()
            }),
        }
    }

    /// The names of its files and folders, sorted, each with its size.
    pub fn entries(&self) -> io::Result<Vec<(String, u64)>> {
        let mut all: Vec<_> = match self {
            Self::Disk(path) => fs::read_dir(path)?
                .map(|entry| {
                    entry.map(|own| {
                        (
                            own.file_name().to_string_lossy().into(),
                            own.metadata().map_or(0, |meta| meta.len()),
                        )
                    })
                })
                .collect::<io::Result<_>>()?,
            Self::Bucket(own) => {
                let listed = blocking(own.store.list_with_delimiter(Some(&own.prefix)))?;
                let files = listed
                    .objects
                    .into_iter()
                    .map(|object| (object.location, object.size));
                let all = files.chain(listed.common_prefixes.into_iter().map(|folder| (folder, 0)));
                all.filter(|(key, _)| *key != own.prefix)
                    .filter_map(|(key, size)| Some((key.filename()?.into(), size)))
                    .collect()
            }
        };
        all.sort();
        Ok(all)
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.entries()?.into_iter().map(|(name, _)| name).collect())
    }

    pub fn open(&self, name: &str) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Disk(path) => Box::new(fs::File::open(path.join(name))?),
            Self::Bucket(own) => {
                let mut chunks = blocking(own.store.get(&own.key(name)))?.into_stream();
                Box::new(Download(
                    move || blocking(async { chunks.next().await.transpose() }),
                    Cursor::default(),
                ))
            }
        })
    }

    /// Deletes these files, in this order, and then the folder.
    pub fn remove(&self, names: &[String]) -> io::Result<()> {
        match self {
            Self::Disk(path) => names
                .iter()
                .try_for_each(|name| fs::remove_file(path.join(name)))
                .and_then(|()| fs::remove_dir(path)),
            Self::Bucket(own) => names
                .iter()
                .try_for_each(|name| blocking(own.store.delete(&own.key(name)))),
        }
    }

    /// Whether a backup could be made under it. Nothing is left behind.
    pub fn check_writable(&self) -> Result<(), String> {
        let probe = format!(".replace-node-{}", process::token());
        match self.clone().absolute() {
            Self::Disk(path) => {
                let existing = path
                    .ancestors()
                    .find(|path| path.symlink_metadata().is_ok())
                    .unwrap_or(&path);
                let made = fs::create_dir(existing.join(&probe))
                    .and_then(|()| fs::remove_dir(existing.join(&probe)));
                made.map_err(|error| format!("cannot write in {}: {error}", existing.display()))
            }
            // An upload that is never completed makes no object, and needs no right to delete one.
            Self::Bucket(own) => blocking(async {
                let _ = own
                    .store
                    .put_multipart(&own.key(&probe))
                    .await?
                    .abort()
                    .await;
                Ok(())
            })
            .map_err(|error| format!("cannot write in {self}: {error}")),
        }
    }
}

impl From<&Path> for Place {
    fn from(path: &Path) -> Self {
        Self::Disk(path.into())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::Bucket(own) => write!(f, "s3://{}/{}", own.name, own.prefix),
        }
    }
}
