//! Finds out whether this machine can make and serve the ISO that a request names.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::adapter::iso::image::{self, Contents};
use crate::adapter::iso::{base, serve};
use crate::adapter::{Cluster, process};
use crate::domain::iso::checks::IsoSurvey;
use crate::domain::iso::parse;
use crate::domain::objects::MACHINE_CONFIG_NAMESPACE;
use crate::model::{BaseIso, BmcAddress, Code, Finding, IsoRequest, IsoSource, Kind, Unknown};

pub async fn installer() -> Result<(), Finding> {
    let version = spawn_blocking(image::version)
        .await
        .map_err(std::io::Error::from)
        .flatten();
    version.map(drop).map_err(|error| {
        Finding::blocker(
            Code::InstallerMissing,
            format!("The ISO is made with coreos-installer, which cannot be started: {error}."),
            "Put it on the PATH, as with `dnf install coreos-installer`, or from the OpenShift client downloads.",
        )
    })
}

fn unfit(what: impl std::fmt::Display, why: String, next: &str) -> Finding {
    Finding::blocker(
        Code::IsoUnfit,
        format!("{what} cannot be used: {why}."),
        next,
    )
}

/// Has coreos-installer say whether it can put a network and an installer's settings into the ISO.
async fn customisable(base: BaseIso, next: &str) -> Result<BaseIso, Finding> {
    let path = base::file_of(&base)
        .await
        .map_err(|why| unfit(&base.place, why, next))?;
    let contents = Contents {
        device: "/dev/null".into(),
        ignition: json!({"ignition": {"version": "3.2.0"}}).to_string(),
        nmstate: Some("interfaces: [{name: eth0, type: ethernet}]".into()),
        scripts: [String::new(), String::new()],
    };
    let tried =
        spawn_blocking(move || base::open(&path).and_then(|_| image::try_out(&path, &contents)))
            .await;
    tried
        .map_err(|error| error.to_string())
        .flatten()
        .map_err(|why| unfit(&base.place, why, next))?;
    Ok(base)
}

async fn base_of(
    cluster: &Cluster,
    source: &IsoSource,
    architecture: &str,
) -> Result<Option<BaseIso>, Finding> {
    const OWN_COPY: &str =
        "Get the RHCOS live ISO of this release in another way, and give it with --iso FILE.";
    const LIVE_ISO: &str = "Give the RHCOS live ISO of the cluster's release, or --iso auto.";
    installer().await?;
    let (base, next) = match source.clone() {
        IsoSource::Any => return Ok(None),
        IsoSource::File(path) => {
            let name = path.display().to_string();
            let described = spawn_blocking(move || base::describe(&path)).await;
            (
                described
                    .map_err(|error| error.to_string())
                    .flatten()
                    .map_err(|why| unfit(name, why, LIVE_ISO))?,
                LIVE_ISO,
            )
        }
        IsoSource::Auto => {
            let listed = cluster
                .get(
                    Kind::ConfigMap,
                    MACHINE_CONFIG_NAMESPACE,
                    parse::BOOT_IMAGES,
                )
                .await;
            let listed = listed
                .map_err(|error| Unknown(error.to_string()))?
                .unwrap_or_default();
            let none = || {
                unfit(
                    "--iso auto",
                    format!(
                        "ConfigMap {} names no live ISO for {architecture}",
                        parse::BOOT_IMAGES
                    ),
                    OWN_COPY,
                )
            };
            (
                parse::boot_image(&listed, architecture).ok_or_else(none)?,
                OWN_COPY,
            )
        }
    };
    customisable(base, next).await.map(Some)
}

/// An ISO is fetched and read once for each architecture, however many nodes are planned.
#[derive(Default)]
pub struct IsoSurveys(Mutex<BTreeMap<String, Result<Option<BaseIso>, Finding>>>);

impl IsoSurveys {
    /// What is wrong with the request, as far as that shows with no API server.
    pub async fn offline(cluster: &Cluster, request: &IsoRequest) -> Vec<Finding> {
        let source = request.source.clone().map(|own| {
            if own == IsoSource::Auto {
                IsoSource::Any
            } else {
                own
            }
        });
        Self::default()
            .of(
                cluster,
                &IsoRequest {
                    source,
                    ..request.clone()
                },
                "",
                None,
            )
            .await
            .findings
    }

    /// `bmc` is the server's, if this process is about to serve the ISO to it.
    pub async fn of(
        &self,
        cluster: &Cluster,
        request: &IsoRequest,
        architecture: &str,
        bmc: Option<&BmcAddress>,
    ) -> IsoSurvey {
        let Some(source) = &request.source else {
            return IsoSurvey::default();
        };
        let mut known = self.0.lock().await;
        let base = match known.get(architecture) {
            Some(base) => base.clone(),
            None => base_of(cluster, source, architecture).await,
        };
        known.insert(architecture.into(), base.clone());
        let mut findings = Vec::from_iter(base.clone().err());
        let not_served = |why, next| {
            Finding::blocker(
                Code::IsoNotServed,
                format!("The ISO cannot be served: {why}."),
                next,
            )
        };
        if let Some(bmc) = bmc
            && let Err(why) = serve::listen(request.serving.address, None, bmc).await
        {
            findings.push(not_served(
                why,
                "Give --serve an address of this machine that the BMC and the server can reach.",
            ));
        }
        if let Some(web) = &request.serving.web
            && let Err(error) = tempfile::tempfile_in(&web.folder)
        {
            findings.push(not_served(
                format!(
                    "{} cannot be written to: {}",
                    web.folder.display(),
                    error.kind()
                ),
                "Correct --iso-dir.",
            ));
        }
        IsoSurvey {
            base: base.ok().flatten(),
            findings,
            token: process::secret_token(),
        }
    }
}
