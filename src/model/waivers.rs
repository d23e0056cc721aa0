//! The blockers that the operator has accepted, each by a flag of its own.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::finding::Finding;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "camelCase", default)]
#[command(about = None, long_about = None, next_help_heading = "Accepting a risk")]
pub struct Waivers {
    /// Accept the loss of the data that the plan lists, or only of these claims (NAMESPACE/NAME)
    #[arg(long, value_name = "CLAIM", num_args = 0.., require_equals = true, value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[serde(flatten, with = "stored")]
    pub accept_data_loss: Option<Vec<String>>,
    /// Power the server off even though its host has disablePowerOff
    #[arg(long)]
    pub allow_power_off: bool,
    /// Continue even though another remediator is working on the node
    #[arg(long)]
    pub ignore_remediation: bool,
    /// Continue even though Git manages an object that the run changes. Pause its sync first
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_gitops: bool,
    /// Continue even though DHCP or reverse DNS seems to give the server another name
    #[arg(long)]
    pub trust_name: bool,
    /// Continue even though the network settings are a guess, or seem incomplete or out of date
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trust_network: bool,
    /// Continue even though the root disk is not certain or is failing, or another disk had a system on it
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trust_root_device: bool,
    /// Continue even though the new server lacks something that the node seems to need
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trust_hardware: bool,
    /// Purge the Ceph OSDs whose disks do not come back, and let Rook make new ones
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebuild_storage: bool,
    /// Leave those OSDs, and Ceph degraded, until you run `replace-node rebuild-storage`
    #[arg(long, conflicts_with = "rebuild_storage")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_rebuild_storage: bool,
    /// End the replacement of one node once its OSDs are up, before Ceph has recovered
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_wait_storage: bool,
}

/// `acceptDataLoss` is true or false, and the names stand beside it.
mod stored {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Default, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Consent {
        accept_data_loss: bool,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        accepted_losses: Vec<String>,
    }

    pub fn serialize<S: Serializer>(names: &Option<Vec<String>>, to: S) -> Result<S::Ok, S::Error> {
        let consent = Consent {
            accept_data_loss: names.is_some(),
            accepted_losses: names.clone().unwrap_or_default(),
        };
        consent.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Vec<String>>, D::Error> {
        Consent::deserialize(from).map(|own| own.accept_data_loss.then_some(own.accepted_losses))
    }
}

impl Waivers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `--accept-data-loss` was given with no names, and is not yet limited to a list.
    pub fn accepts_any_loss(&self) -> bool {
        self.accept_data_loss.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn accepts_loss(&self, name: &str) -> bool {
        self.accepts_any_loss()
            || self
                .accept_data_loss
                .iter()
                .flatten()
                .any(|own| own == name)
    }

    /// Limits `--accept-data-loss` with no names to what the operator was shown in `findings`, and
    /// to what was accepted `earlier`.
    pub fn limit_losses<'a>(
        &mut self,
        earlier: &Self,
        findings: impl IntoIterator<Item = &'a Finding>,
    ) {
        if self.accepts_any_loss() && !earlier.accepts_any_loss() {
            let shown = findings
                .into_iter()
                .flat_map(|finding| finding.losses.clone());
            let names = shown
                .chain(earlier.accept_data_loss.clone().unwrap_or_default())
                .sorted()
                .dedup()
                .collect_vec();
            self.accept_data_loss = Some(names).filter(|names| !names.is_empty());
        }
    }

    pub fn absorb(&mut self, more: &Self) {
        match (&mut self.accept_data_loss, &more.accept_data_loss) {
            (_, None) => {}
            (Some(own), Some(_)) if own.is_empty() => {}
            (Some(own), Some(names)) if !names.is_empty() => {
                *own = own.iter().chain(names).cloned().sorted().dedup().collect()
            }
            (own, names) => own.clone_from(names),
        }
        self.allow_power_off |= more.allow_power_off;
        self.ignore_remediation |= more.ignore_remediation;
        self.ignore_gitops |= more.ignore_gitops;
        self.trust_name |= more.trust_name;
        self.trust_network |= more.trust_network;
        self.trust_root_device |= more.trust_root_device;
        self.trust_hardware |= more.trust_hardware;
        self.rebuild_storage |= more.rebuild_storage;
        self.no_rebuild_storage |= more.no_rebuild_storage;
        self.no_wait_storage |= more.no_wait_storage;
    }
}
