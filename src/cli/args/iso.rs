//! The flags for an installation from an ISO.

use std::path::PathBuf;

use clap::Args;
use reqwest::Url;

use crate::model::{IsoRequest, IsoSource, ServeAddress, Serving, WebFolder};
use crate::service::Failure;

/// BMCs take at most 255 characters, and the file's name needs some.
const MAX_URL: usize = 200;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Installing from an ISO")]
pub struct IsoArgs {
    /// Install from this RHCOS live ISO, with no Metal3. `auto` downloads the cluster's own
    #[arg(long, value_name = "FILE|auto")]
    iso: Option<PathBuf>,
    /// The address of this machine that the BMC and the server reach [default: the one that faces the BMC, port 6190]
    #[arg(long, value_name = "IP[:PORT]")]
    serve: Option<ServeAddress>,
    /// Write the ISO to this folder of your own web server, instead of serving it
    #[arg(long, value_name = "DIR", requires = "iso_url")]
    iso_dir: Option<PathBuf>,
    /// The URL at which that web server offers the folder
    #[arg(long, value_name = "URL", requires = "iso_dir")]
    iso_url: Option<String>,
}

impl IsoArgs {
    /// For a run that may have its ISO already.
    pub fn changes(&self) -> Result<IsoRequest, Failure> {
        // A resume may be given in another folder.
        let absolute = |path: &PathBuf| {
            path.canonicalize()
                .map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))
        };
        let source = match &self.iso {
            Some(word) if word.as_os_str() == "auto" => Some(IsoSource::Auto),
            path => path
                .as_ref()
                .map(absolute)
                .transpose()?
                .map(IsoSource::File),
        };
        let is_plain = |url: &Url| {
            let has_extras = !url.username().is_empty()
                || url.password().is_some()
                || url.query().is_some()
                || url.fragment().is_some();
            ["http", "https"].contains(&url.scheme())
                && !has_extras
                && url.as_str().len() <= MAX_URL
        };
        let web = self.iso_dir.as_ref().zip(self.iso_url.as_ref()).map(|(folder, url)| {
            let url = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
                Failure::bad_input(format!("--iso-url is an http:// or https:// URL of at most {MAX_URL} characters, with no login and no query"))
            })?;
            Ok::<_, Failure>(WebFolder { folder: absolute(folder)?, url: url.into() })
        });
        Ok(IsoRequest {
            source,
            serving: Serving {
                address: self.serve,
                web: web.transpose()?,
            },
        })
    }

    /// For a new run.
    pub fn request(&self) -> Result<IsoRequest, Failure> {
        match self.changes()? {
            request if request.source.is_none() && request != IsoRequest::default() => Err(
                Failure::bad_input("--serve, --iso-dir and --iso-url go with --iso")
                    .hint("add --iso auto or --iso FILE"),
            ),
            request => Ok(request),
        }
    }
}
