//! One host may be described in several files: its BMC in one, and its network in another.

use std::collections::HashMap;

use super::hosts::fill_from;
use super::installers::fill_macs;
use super::report::Report;
use super::row::{Field, Row};
use super::tree::Node;
use crate::model::{HostName, Mac};

/// Joins the rows that have one name and are in different files.
pub fn by_name(mut all: Vec<Row>, report: &mut Report) -> Vec<Row> {
    all.sort_by_key(|row| row.line);
    let (mut rows, mut seen) = (Vec::<Row>::new(), HashMap::new());
    for row in all {
        let (name, file) = (row.value::<HostName>(Field::Name), row.line.file);
        let index = match name.as_ref().and_then(|name| seen.get(name)) {
            Some(&(index, last_file)) if last_file != file => {
                Row::absorb(&mut rows[index], row, report);
                index
            }
            _ => {
                rows.push(row);
                rows.len() - 1
            }
        };
        seen.extend(name.map(|name| (name, (index, file))));
    }
    rows
}

/// Gives each NMStateConfig to the host that boots from one of its MACs, or else has its name.
pub fn networks(rows: &mut [Row], configs: &[&Node], report: &mut Report) {
    let indexed = || rows.iter().enumerate();
    let by_mac: HashMap<Mac, _> = indexed()
        .filter_map(|(index, row)| Some((row.value(Field::BootMac)?, index)))
        .collect();
    let by_name: HashMap<String, _> = indexed()
        .filter_map(|(index, row)| Some((row.value(Field::Name)?, index)))
        .collect();
    for config in configs {
        let Some(spec) = config.get("spec").filter(|spec| {
            spec.expect_keys("spec", &["config", "interfaces"], report)
                && spec.get("config").is_some()
        }) else {
            report.error(
                config.line,
                "this NMStateConfig needs its settings under spec.config",
            );
            continue;
        };
        let interfaces = spec
            .get("interfaces")
            .and_then(Node::items)
            .unwrap_or_default();
        let mut macs = interfaces
            .iter()
            .filter_map(|interface| interface.text_at(&["macAddress"])?.parse::<Mac>().ok());
        let Some(&index) = macs
            .find_map(|mac| by_mac.get(&mac))
            .or_else(|| by_name.get(config.text_at(&["metadata", "name"])?))
        else {
            report.warn(
                config.line,
                "no host has the name or a MAC of this NMStateConfig, so it is not used",
            );
            continue;
        };
        let mut settings = Row::at(config.line);
        fill_from(
            &mut settings,
            spec,
            &[("config", Field::NetworkData)],
            report,
        );
        fill_macs(&mut settings, spec, report);
        if rows[index].cell(Field::BootMac).is_some() {
            settings.unset(Field::BootMac);
        }
        rows[index].absorb(settings, report);
    }
}
