//! The Redfish resources of a server, shaped after recorded iDRAC 9 and iLO 5 trees.

use super::{
    accounts, boot, dell, health, media,
    profile::Profile,
    state::{collection, link},
};
use crate::{
    disks,
    object::Object,
    options::Quirk,
    server::{Server, Vendor},
};
use serde_json::{Value, json};

pub fn reset_target(server: &Server) -> String {
    format!("{}/Actions/ComputerSystem.Reset", system_path(server))
}

pub fn resource(server: &Server, path: &str) -> Option<Value> {
    let (_, mut body) = resources(server).into_iter().find(|(at, _)| at == path)?;
    body["@odata.id"] = json!(path);
    body["Id"] = json!(path.rsplit('/').next());
    Some(body)
}

fn resources(server: &Server) -> Vec<(String, Value)> {
    let dell = server.vendor == Vendor::Dell;
    let pick = |for_dell, for_hpe| if dell { for_dell } else { for_hpe };
    let system = system_path(server);
    let manager = manager_path(server);
    let (interfaces, storage) = (
        format!("{system}/EthernetInterfaces"),
        format!("{system}/Storage"),
    );
    let mut in_bays = disks::drives(server);
    if server.state().bmc.has(Profile::SlowDrives) {
        in_bays.resize(84, in_bays[0].clone());
    }
    let controller = format!("{storage}/{}", pick("RAID.Integrated.1-1", "DE00A000"));
    let volumes = format!("{controller}/Volumes");
    let nics: Vec<_> = (1..=server.board().macs.len())
        .map(|n| {
            if dell {
                format!("{interfaces}/NIC.Integrated.1-{n}-1")
            } else {
                format!("{interfaces}/{n}")
            }
        })
        .collect();
    let drives: Vec<_> = (0..in_bays.len())
        .map(|bay| format!("{controller}/Drives/{}{bay}", pick("Disk.Bay.", "")))
        .collect();
    let healthy = json!({"State": "Enabled", "Health": "OK"});

    let root = json!({
        "@odata.type": "#ServiceRoot.v1_11_0.ServiceRoot", "Name": "Root Service",
        "RedfishVersion": "1.11.0", "Vendor": pick("Dell", server.vendor.manufacturer()),
        // Not the system's UUID.
        "UUID": format!("324f4f4c-c0b7-4480-3510-{}", server.board().macs[1].replace(':', "")),
        "AccountService": link(accounts::SERVICE), "Links": {"Sessions": link(accounts::SESSIONS)},
        "Systems": link("/redfish/v1/Systems"), "Managers": link("/redfish/v1/Managers"),
    });
    // Dell's service tag is the SKU; HPE's SKU is a model number.
    let (serial, sku) = if dell {
        (
            format!("CNIVC00{}", server.board().serial),
            server.board().serial.clone(),
        )
    } else {
        (server.board().serial.clone(), "P05172-B21".into())
    };
    let mut computer = json!({
        "@odata.type": "#ComputerSystem.v1_16_0.ComputerSystem", "Name": "System",
        "SystemType": "Physical", "Status": health::status(server, true),
        "Memory": link(&format!("{system}/Memory")), "MemorySummary": {"Status": health::status(server, true)}, "SerialNumber": serial, "SKU": sku,
        "Manufacturer": server.vendor.manufacturer(), "Model": server.vendor.model(),
        "UUID": if dell { server.board().uuid.clone() } else { server.board().uuid.to_uppercase() },
        "PowerState": format!("{:?}", server.state().power),
        "EthernetInterfaces": link(&interfaces), "Storage": link(&storage),
        "Links": {"ManagedBy": [link(manager)], "Chassis": [link(health::CHASSIS)]},
        "Actions": {"#ComputerSystem.Reset": {
            "target": reset_target(server),
            "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown", "ForceRestart", "PushPowerButton"],
        }},
    });
    let pending = boot::describe(server, &mut computer);
    if let Some(slots) = media::of_system(server) {
        computer["VirtualMedia"] = link(&slots);
    }
    if let Some(etag) = accounts::etag(&server.state().bmc) {
        computer["@odata.etag"] = json!(etag);
    }
    let (model, firmware) = match server.vendor {
        Vendor::Dell if server.state().bmc.has(Profile::OemBoot) => {
            ("15G Monolithic", "5.10.50.00")
        }
        Vendor::Dell => ("15G Monolithic", "6.10.30.00"),
        Vendor::Hpe => ("iLO 5", "iLO 5 v2.72"),
        Vendor::Supermicro => ("ASPEED", "11.01.01"),
        Vendor::Lenovo => ("Lenovo XClarity Controller", "TGBT42S 2.83 2023-07-05"),
    };
    let mut bmc = json!({
        "Name": "Manager", "ManagerType": "BMC", "Model": model,
        "FirmwareVersion": firmware, "VirtualMedia": link(&format!("{manager}/VirtualMedia")),
    });
    if server.vendor == Vendor::Hpe {
        let unlicensed = server.state().bmc.has(Profile::NoMediaLicence);
        bmc["Oem"]["Hpe"]["License"]["LicenseString"] = json!(if unlicensed {
            "iLO Standard"
        } else {
            "iLO Advanced"
        });
    }
    let oem = dell::describe(server, &mut bmc);
    // The link is in the R750's recording. The list has its members inline, by Dell's DellLicense schema.
    let licences = dell.then(|| {
        let path = format!("{manager}/Oem/Dell/DellLicenses");
        bmc["Links"]["Oem"]["Dell"]["DellLicenseCollection"] = link(&path);
        let tier = if server.state().bmc.has(Profile::NoMediaLicence) {
            "Express"
        } else {
            "Enterprise"
        };
        (
            path,
            json!({"Members": [{"LicenseDescription": [format!("iDRAC9 {tier} License")]}]}),
        )
    });
    let logs = format!("{}/LogServices", if dell { manager } else { system });
    (if dell { &mut bmc } else { &mut computer })["LogServices"] = link(&logs);
    let mut all = vec![
        ("/redfish".into(), json!({"v1": "/redfish/v1/"})),
        ("/redfish/v1".into(), root),
        ("/redfish/v1/Systems".into(), collection(&[system.into()])),
        ("/redfish/v1/Managers".into(), collection(&[manager.into()])),
        (system.into(), computer),
        (manager.into(), bmc),
        (interfaces, collection(&nics)),
        (storage, collection(std::slice::from_ref(&controller))),
        (
            controller,
            json!({"Name": "Storage Controller", "Drives": collection(&drives)["Members"], "Volumes": link(&volumes)}),
        ),
    ];
    all.extend(pending.into_iter().chain(oem).chain(licences));
    all.extend(media::resources(server));
    all.extend(accounts::resources(server));
    all.extend(health::resources(server, system, &logs));
    for (path, mac) in nics.into_iter().zip(&server.board().macs) {
        let mac = if dell {
            mac.to_uppercase()
        } else {
            mac.clone()
        };
        // Neither vendor shows which port is cabled.
        let nic = json!({"Name": "System Ethernet Interface", "MACAddress": mac, "PermanentMACAddress": mac, "LinkStatus": null, "Status": healthy});
        all.push((path, nic));
    }
    let identifiers = |disk: &Value| {
        let name = disk
            .text("wwnWithExtension")
            .trim_start_matches("0x")
            .to_uppercase();
        json!([{"DurableNameFormat": "NAA", "DurableName": name}])
    };
    let mut listed = Vec::new();
    if server.quirk == Quirk::Raid {
        let root = disks::root(server);
        // A volume has no serial number.
        let volume = json!({
            "Name": "Virtual Disk 0", "RAIDType": "RAID1", "Status": healthy,
            "CapacityBytes": root["sizeBytes"], "Identifiers": identifiers(root),
            "Links": {"Drives": collection(&drives[drives.len() - 2..])["Members"]},
        });
        listed.push(format!("{volumes}/1"));
        all.push((listed[0].clone(), volume));
    }
    all.push((volumes, collection(&listed)));
    for (bay, (path, disk)) in drives.into_iter().zip(&in_bays).enumerate() {
        let drive = json!({
            "Name": format!("Solid State Disk {bay}"), "MediaType": "SSD", "Protocol": "SATA",
            "Status": health::status(server, disk["serialNumber"] == disks::root(server)["serialNumber"]),
            "Manufacturer": disk["vendor"], "Model": disk["model"],
            "SerialNumber": disk["serialNumber"], "CapacityBytes": disk["sizeBytes"],
            "Identifiers": identifiers(disk),
        });
        all.push((path, drive));
    }
    all
}

pub fn system_path(server: &Server) -> &'static str {
    match server.vendor {
        Vendor::Dell => "/redfish/v1/Systems/System.Embedded.1",
        _ => "/redfish/v1/Systems/1",
    }
}

pub fn manager_path(server: &Server) -> &'static str {
    match server.vendor {
        Vendor::Dell => "/redfish/v1/Managers/iDRAC.Embedded.1",
        _ => "/redfish/v1/Managers/1",
    }
}
