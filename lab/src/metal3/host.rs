//! A host's way from registration to provisioned
//! (baremetal-operator, `host_state_machine.go` and `baremetalhost_controller.go`).

use super::{DETACHED, FINALIZER, annotations, credentials, deletion, ironic, reboot};
use crate::{
    api::{self, Api},
    capi, delay, hub,
    object::{Object, now, owner_reference, set_listed, unset},
    pki, power,
    server::{Os, Power, Server},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// One pass over a host: the object as read, and the status to write.
pub struct Pass {
    pub lab: Lab,
    /// The API server that has the host.
    pub api: &'static Api,
    pub host: Arc<Value>,
    pub status: Value,
}

pub async fn reconcile(lab: Lab, host: Arc<Value>) -> Result<()> {
    run(lab, lab.metal3(), host).await
}

pub async fn reconcile_on_hub(lab: Lab, host: Arc<Value>) -> Result<()> {
    run(lab, &lab.hub, host).await
}

async fn run(lab: Lab, api: &'static Api, host: Arc<Value>) -> Result<()> {
    if host.annotation("baremetalhost.metal3.io/paused").is_some() {
        return Ok(());
    }
    if annotations::consume(api, &host).await? {
        return Ok(());
    }
    if !host.deleting()
        && !host
            .items("metadata.finalizers")
            .contains(&json!(FINALIZER))
    {
        let change = |new: &mut Value| {
            set_listed(&mut new["metadata"], "finalizers", json!(FINALIZER), true)
        };
        return api.edit(api::HOST, &host, change).await.map(drop);
    }
    let mut pass = Pass {
        lab,
        api,
        status: host["status"].clone(),
        host,
    };
    if pass.status.is_null() {
        pass.status = ironic::blank_status();
    }
    if pass.host.deleting() {
        deletion::step(&mut pass).await?;
    } else {
        pass.step().await?;
    }
    if pass.status != pass.host["status"] {
        pass.status["lastUpdated"] = json!(now());
        api.set_status(api::HOST, &pass.host, pass.status).await?;
    }
    Ok(())
}

const POWER_ERROR: &str = "power management error";
const INSPECT: &str = "inspect.metal3.io";

fn asks_for_inspection(host: &Value) -> bool {
    host.annotation(INSPECT)
        .is_some_and(|value| value != "disabled")
}

impl Pass {
    pub fn state(&self) -> &str {
        self.status.text("provisioning.state")
    }

    pub fn enter(&mut self, state: &str) {
        self.status["provisioning"]["state"] = json!(state);
        self.clear_error();
    }

    fn clear_error(&mut self) {
        self.status["operationalStatus"] = json!("OK");
        self.status["errorMessage"] = json!("");
        self.status["errorCount"] = json!(0);
        unset(&mut self.status, "errorType");
    }

    /// What a retry depends on: a change to any of it ends the back-off.
    fn inputs(&self) -> String {
        let secret = self.api.store.get(
            api::SECRET,
            self.host.namespace(),
            self.host.text("spec.bmc.credentialsName"),
        );
        format!(
            "{} {}",
            self.host.number("metadata.generation"),
            secret.unwrap_or_default().text("metadata.resourceVersion")
        )
    }

    pub fn back_off(&self, seconds: u64) {
        let entry = (self.inputs(), Instant::now() + Duration::from_secs(seconds));
        self.lab
            .memory()
            .host_backoff
            .insert(self.host.uid().into(), entry);
    }

    pub fn backing_off(&self) -> bool {
        let entry = self.lab.memory().host_backoff.get(self.host.uid()).cloned();
        entry.is_some_and(|(inputs, until)| Instant::now() < until && inputs == self.inputs())
    }

    pub fn fail(&mut self, kind: &str, message: &str) {
        self.status["operationalStatus"] = json!("error");
        self.status["errorType"] = json!(kind);
        self.status["errorMessage"] = json!(message);
        self.status["errorCount"] = json!(self.status.number("errorCount") + 1);
        self.back_off(10);
    }

    /// Spends the time that a state takes, and says whether the host is still as it was read.
    async fn spend(&self, what: &str, milliseconds: u64) -> bool {
        delay::play(self.lab, what, self.host.name(), milliseconds).await;
        self.is_unchanged()
    }

    fn is_unchanged(&self) -> bool {
        let current = self
            .api
            .store
            .get(api::HOST, self.host.namespace(), self.host.name());
        current.is_some_and(|current| current["metadata"] == self.host["metadata"])
    }

    fn is_on_hub(&self) -> bool {
        !std::ptr::eq(self.api, self.lab.metal3())
    }

    fn wants_image(&self) -> bool {
        self.host.has("spec.customDeploy") || !self.host.text("spec.image.url").is_empty()
    }

    pub fn cleans(&self) -> bool {
        self.host.text("spec.automatedCleaningMode") != "disabled"
    }

    /// Only a host in a stable state detaches; an unmanaged one never does.
    pub fn can_detach(&self) -> bool {
        matches!(self.state(), "provisioned" | "externally provisioned")
            || (self.state() == "available" && self.lab.since(11))
    }

    async fn step(&mut self) -> Result<()> {
        let host = self.host.clone();
        if matches!(self.state(), "" | "unmanaged") {
            if host.text("spec.bmc.address").is_empty()
                && host.text("spec.bmc.credentialsName").is_empty()
            {
                self.enter("unmanaged");
                self.status["operationalStatus"] = json!("discovered");
            } else {
                // `OK` comes before the BMC has answered (observed on baremetal-operator).
                self.enter("registering");
            }
            return Ok(());
        }
        // The Secret is read before the annotation is.
        let login = host.text("spec.bmc.credentialsName");
        if self
            .api
            .store
            .get(api::SECRET, host.namespace(), login)
            .is_none()
        {
            if !self.backing_off() {
                self.register().await?;
            }
            return Ok(());
        }
        let detached = self.status["operationalStatus"] == "detached";
        if host.annotation(DETACHED).is_some() && self.can_detach() {
            if !detached && self.spend("detaching", 300).await {
                self.clear_error();
                self.status["operationalStatus"] = json!("detached");
            }
            return Ok(());
        }
        if detached {
            self.clear_error();
        }
        if self.backing_off() {
            return Ok(());
        }
        match self.register().await? {
            Some(server) => self.manage(server).await,
            None => Ok(()),
        }
    }

    /// Returns the server once the host's present credentials are known to work.
    async fn register(&mut self) -> Result<Option<&'static Server>> {
        let (lab, host) = (self.lab, self.host.clone());
        let name = host.text("spec.bmc.credentialsName");
        let secret = match credentials::acquire(lab, self.api, &host, name, true).await? {
            Ok(secret) => secret,
            Err(why) => {
                self.fail(
                    "registration error",
                    &format!("BMC CredentialsName secret doesn't exist {why}"),
                );
                return Ok(None);
            }
        };
        let login = ironic::login_record(&secret);
        if self.status["goodCredentials"] == login && self.state() != "registering" {
            // A BMC that dies later goes unnoticed (observed on baremetal-operator).
            let server = ironic::connect(lab, &host, &secret);
            if let Err(why) = &server {
                match self.state() {
                    "inspecting" => self.fail("inspection error", why),
                    "provisioning" | "deprovisioning" => self.fail("provisioning error", why),
                    _ if reboot::request(&host).is_some() && self.status.flag("poweredOn") => {
                        self.fail(POWER_ERROR, why)
                    }
                    _ => {}
                }
            }
            return Ok(server.ok());
        }
        if self.status["triedCredentials"] != login {
            self.status["triedCredentials"] = login;
            self.clear_error();
            return Ok(None);
        }
        if !self.spend("registering", 600).await {
            return Ok(None);
        }
        match ironic::connect(lab, &host, &secret)
            .and_then(|server| self.unique_mac().map(|()| server))
        {
            Err(why) => self.fail("registration error", &why),
            Ok(server) => {
                self.status["goodCredentials"] = login;
                self.status["poweredOn"] = json!(server.state().power == Power::On);
                self.clear_error();
                if self.state() == "registering" {
                    self.status["provisioning"]["ID"] = json!(pki::uuid());
                    self.status["provisioning"]["bootMode"] =
                        json!(host.at("spec.bootMode").as_str().unwrap_or("UEFI"));
                    self.enter(if host.flag("spec.externallyProvisioned") {
                        "externally provisioned"
                    } else {
                        "inspecting"
                    });
                }
            }
        }
        Ok(None)
    }

    /// The webhook admits a duplicate MAC, but Ironic does not (observed on baremetal-operator).
    fn unique_mac(&self) -> Result<(), String> {
        let mac = self.host.text("spec.bootMACAddress");
        let clashes = |other: &Arc<Value>| {
            other.text("spec.bootMACAddress").eq_ignore_ascii_case(mac)
                && other.uid() != self.host.uid()
                && !other.text("status.provisioning.ID").is_empty()
                && other.text("status.operationalStatus") != "detached"
        };
        match self.api.store.all(api::HOST).into_iter().find(clashes) {
            Some(other) if !mac.is_empty() => Err(format!(
                "MAC address {mac} conflicts with existing node {}~{}",
                other.namespace(),
                other.name()
            )),
            _ => Ok(()),
        }
    }

    async fn manage(&mut self, server: &'static Server) -> Result<()> {
        let (lab, host) = (self.lab, self.host.clone());
        let external = host.flag("spec.externallyProvisioned");
        server.state().default_name = host.name().into();
        match self.state() {
            "inspecting" => self.inspect(server).await?,
            "preparing" => {
                if self.spend("preparing", 400).await {
                    if self.cleans() {
                        power::clean(lab, server)?;
                    }
                    self.status["provisioning"]["rootDeviceHints"] = ironic::hints(&host);
                    self.enter("available");
                }
            }
            "available" if asks_for_inspection(&host) => self.enter("inspecting"),
            "available" if external => self.enter("externally provisioned"),
            "available" if self.wants_image() && host.flag("spec.online") => {
                self.enter("provisioning")
            }
            "provisioning" | "provisioned" if !self.wants_image() => self.enter("deprovisioning"),
            "provisioning" if self.is_on_hub() => hub::discovery::provision(self, server).await?,
            "provisioning" => self.provision(server).await?,
            "deprovisioning" => {
                if self.spend("deprovisioning", 600).await {
                    self.deprovision(server)?;
                    self.clear_reboots().await?;
                    self.enter("available");
                }
            }
            "externally provisioned" if !external => self.enter(if lab.since(11) {
                "provisioned"
            } else {
                "preparing"
            }),
            _ => self.keep_power(server).await?,
        }
        Ok(())
    }

    async fn clear_reboots(&mut self) -> Result<()> {
        let change = |new: &mut Value| reboot::clear(self.lab, new);
        self.host = Arc::new(self.api.edit(api::HOST, &self.host, change).await?);
        Ok(())
    }

    /// `manageHostPower`: an attached host's power is put back to `spec.online`, whoever changed
    /// it, unless a reboot annotation holds it off.
    async fn keep_power(&mut self, server: &'static Server) -> Result<()> {
        let (lab, host) = (self.lab, self.host.clone());
        if self.status["errorType"] == POWER_ERROR {
            self.clear_error();
        }
        let is_on = || server.state().power == Power::On;
        let is_known = self.status.flag("poweredOn") == is_on();
        if is_known && !is_on() && host.annotation(reboot::ONCE).is_some() {
            let change = |new: &mut Value| unset(&mut new["metadata"]["annotations"], reboot::ONCE);
            self.host = Arc::new(self.api.edit(api::HOST, &host, change).await?);
            return Ok(());
        }
        let hard = reboot::request(&host);
        let online = host.flag("spec.online") && hard.is_none();
        // A system that is down ignores a soft request, which has to time out first.
        let ignored = hard == Some(false) && server.state().os != Os::Running;
        let time = if ignored { 3000 } else { 1000 };
        if is_on() != online && is_known && self.spend("power", time).await {
            if hard.is_some() {
                const CAUSE: &str = "Metal3, for a reboot annotation";
                capi::harm::judge_power_off(lab, server, CAUSE);
                power::off(lab, server, CAUSE);
            } else if !online {
                power::off(lab, server, "Metal3, as its host is not online");
            } else if self.state() == "available" {
                // Nothing is deployed as far as Ironic knows, so it stays in the ramdisk.
                server.state().power = Power::On;
            } else {
                power::on(lab, server);
            }
        }
        self.status["poweredOn"] = json!(is_on());
        Ok(())
    }

    async fn inspect(&mut self, server: &'static Server) -> Result<()> {
        let (lab, host) = (self.lab, self.host.clone());
        if annotations::skips_inspection(&host) {
            self.enter("preparing");
            return Ok(());
        }
        if self.is_on_hub() && !asks_for_inspection(&host) {
            hub::discovery::inspect(self, server).await;
            return Ok(());
        }
        let network = host.text("spec.preprovisioningNetworkDataName");
        if !network.is_empty()
            && credentials::acquire(lab, self.api, &host, network, false)
                .await?
                .is_err()
        {
            // The ramdisk image cannot be built, and the host waits with no error.
            return Ok(());
        }
        // The annotation is removed once the inspection has begun.
        if asks_for_inspection(&host) {
            server.state().ramdisk = None;
            let change = |new: &mut Value| unset(&mut new["metadata"]["annotations"], INSPECT);
            return self.api.edit(api::HOST, &host, change).await.map(drop);
        }
        let uplink = ironic::ramdisk(lab, &host, server, ("inspecting", 1000)).await;
        if !self.is_unchanged() {
            return Ok(());
        }
        let Some(uplink) = uplink else {
            self.fail(
                "inspection error",
                "timeout reached while inspecting the node",
            );
            return Ok(());
        };
        let hardware = ironic::hardware(lab, server, &uplink, false);
        if lab.since(12) {
            let body = json!({"metadata": {"ownerReferences": [owner_reference(&host)]}, "spec": {"hardware": hardware}});
            lab.metal3()
                .apply(
                    api::HARDWARE_DATA,
                    &api::HARDWARE_DATA.object(host.namespace(), host.name(), body),
                )
                .await?;
        }
        self.status["hardware"] = hardware;
        self.status["operationHistory"]["inspect"]["end"] = json!(now());
        self.status["poweredOn"] = json!(true);
        self.enter("preparing");
        Ok(())
    }

    async fn provision(&mut self, server: &'static Server) -> Result<()> {
        self.clear_reboots().await?;
        let (lab, host) = (self.lab, self.host.clone());
        // The disk is written once, even if recording that has to be tried again.
        if server.state().deployed_for.as_deref() != Some(host.uid()) {
            if ironic::ramdisk(lab, &host, server, ("ramdisk-boot", 300))
                .await
                .is_none()
            {
                self.fail(
                    "provisioning error",
                    "Image provisioning failed: timeout reached while waiting for callback",
                );
                return Ok(());
            }
            if !self.spend("provisioning", 1000).await {
                return Ok(());
            }
            if !lab.is_openshift() && server.state().power != Power::On {
                server.state().ramdisk = None;
                self.fail(
                    "provisioning error",
                    "Image provisioning failed: the agent stopped answering",
                );
                return Ok(());
            }
            if let Err(why) = ironic::deploy(lab, &host, server) {
                self.fail("provisioning error", &why);
                return Ok(());
            }
        }
        self.record_deployment();
        Ok(())
    }

    pub fn record_deployment(&mut self) {
        let host = self.host.clone();
        self.status["provisioning"]["rootDeviceHints"] = ironic::hints(&host);
        if host.has("spec.customDeploy") {
            self.status["provisioning"]["customDeploy"] = host.at("spec.customDeploy").clone();
        }
        if host.has("spec.image") {
            self.status["provisioning"]["image"] = host.at("spec.image").clone();
        }
        self.status["poweredOn"] = json!(true);
        self.enter("provisioned");
    }

    pub fn deprovision(&mut self, server: &Server) -> Result<()> {
        if self.cleans() {
            power::clean(self.lab, server)?;
        }
        power::off(self.lab, server, "Metal3, for deprovisioning");
        server.state().deployed_for = None;
        self.status["poweredOn"] = json!(false);
        self.status["provisioning"]["image"] = json!({"url": ""});
        unset(&mut self.status["provisioning"], "customDeploy");
        Ok(())
    }
}
