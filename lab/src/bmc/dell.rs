//! iDRAC's own way to boot from the virtual CD: a job that imports two attributes (sushy,
//! `oem/dell/resources/manager/manager.py`).

use super::{
    boot::{self, Override},
    state::error,
};
use crate::{
    delay,
    object::Object,
    server::{Server, Vendor},
    world::Lab,
};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

pub const IMPORT: &str =
    "/redfish/v1/Managers/iDRAC.Embedded.1/Actions/Oem/EID_674_Manager.ImportSystemConfiguration";
const ATTRIBUTES: &str = "/redfish/v1/Managers/iDRAC.Embedded.1/Attributes";

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Running,
    Completed,
    Failed,
}

fn task_path(index: usize) -> String {
    format!("/redfish/v1/TaskService/Tasks/JID_{:012}", index + 1)
}

/// Adds the action to the Manager, and gives the attributes and the tasks.
pub fn describe(server: &Server, manager: &mut Value) -> Vec<(String, Value)> {
    if server.vendor != Vendor::Dell {
        return Vec::new();
    }
    manager["Actions"]["Oem"]["#OemManager.v1_4_0.OemManager#OemManager.ImportSystemConfiguration"] =
        json!({"target": IMPORT});
    let bmc = &server.state().bmc;
    let attributes = json!({"Attributes": {
        "ServerBoot.1.BootOnce": if bmc.boot.oem == Some(Override::Continuous) { "Disabled" } else { "Enabled" },
        "ServerBoot.1.FirstBootDevice": if bmc.boot.oem.is_some() { "VCD-DVD" } else { "Normal" },
    }});
    let task = |(index, job): (usize, &Job)| {
        let (state, status, message) = match job {
            Job::Running => ("Running", "OK", "Importing Server Configuration Profile."),
            Job::Completed => (
                "Completed",
                "OK",
                "Successfully imported and applied Server Configuration Profile.",
            ),
            Job::Failed => (
                "Completed",
                "Critical",
                "Unable to apply the Server Configuration Profile.",
            ),
        };
        let body = json!({"Name": "Import Configuration", "TaskState": state, "TaskStatus": status, "Messages": [{"Message": message}]});
        (task_path(index), body)
    };
    let tasks = bmc.jobs.iter().enumerate().map(task);
    tasks.chain([(ATTRIBUTES.into(), attributes)]).collect()
}

/// A value with white space around it is not understood.
fn attribute<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<Attribute Name=\"ServerBoot.1#{name}\">"))?;
    Some(rest.split_once("</Attribute>")?.0)
}

pub fn import(lab: Lab, server: &'static Server, body: &Value) -> Response {
    let xml = body.text("ImportBuffer");
    if xml.is_empty() || !body.has("ShareParameters.Target") {
        return error(
            400,
            "Base.1.12.ActionParameterMissing",
            "ImportBuffer and ShareParameters are needed.",
        );
    }
    let index = {
        let jobs = &mut server.state().bmc.jobs;
        if jobs.contains(&Job::Running) {
            return error(
                400,
                "IDRAC.2.8.RAC0679",
                "A job operation is already running.",
            );
        }
        jobs.push(Job::Running);
        jobs.len() - 1
    };
    let wanted = match (
        attribute(xml, "FirstBootDevice"),
        attribute(xml, "BootOnce"),
    ) {
        _ if !xml.contains("<Component FQDD=\"iDRAC.Embedded.1\">") => None,
        (Some("VCD-DVD"), Some("Enabled") | None) => Some(Some(Override::Once)),
        (Some("VCD-DVD"), Some("Disabled")) => Some(Some(Override::Continuous)),
        (Some("Normal" | "HDD"), _) => Some(None),
        _ => None,
    };
    tokio::spawn(async move {
        delay::play(lab, "idrac-job", &server.name, 300).await;
        if let Some(wanted) = wanted {
            boot::set_oem(server, wanted);
        }
        server.state().bmc.jobs[index] = wanted.map_or(Job::Failed, |_| Job::Completed);
    });
    (StatusCode::ACCEPTED, [("location", task_path(index))]).into_response()
}
