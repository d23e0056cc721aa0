//! What no two hosts may share.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;
use std::str::FromStr;

use super::report::Report;
use super::row::{Field, Row};
use crate::model::{HostName, Line, Mac};

fn line(row: &Row, field: Field) -> Line {
    row.cell(field).map_or(row.line, |cell| cell.line)
}

fn clash(first: &Row, second: &Row, field: Field, what: String, fix: &str, report: &mut Report) {
    let (own, other, there) = (
        second.title(),
        first.title(),
        report.mention(line(first, field)),
    );
    report.error(
        line(second, field),
        format!("{own} has {what}, as {other} does {there}; {fix}"),
    );
}

fn distinct<T: FromStr + Display + Hash + Eq>(
    rows: &[Row],
    field: Field,
    what: &str,
    report: &mut Report,
) {
    let mut seen: HashMap<T, &Row> = HashMap::new();
    for row in rows {
        let Some(value) = row.value::<T>(field) else {
            continue;
        };
        match seen.get(&value) {
            Some(first) => clash(
                first,
                row,
                field,
                format!("{what} {value}"),
                "correct or remove one",
                report,
            ),
            None => drop(seen.insert(value, row)),
        }
    }
}

pub fn check(rows: &[Row], report: &mut Report) {
    distinct::<HostName>(rows, Field::Name, "the name", report);
    distinct::<Mac>(rows, Field::BootMac, "MAC", report);
    distinct::<IpAddr>(rows, Field::Ip, "IP address", report);

    // `BmcAddress::same_system` by look-up: an address with no path clashes with any at its BMC.
    let (mut first_at, mut by_path) = (HashMap::new(), HashMap::new());
    for row in rows {
        let Some(address) = row.address() else {
            continue;
        };
        let (bmc, path) = (
            address.endpoint(),
            address.system_path().map(str::to_lowercase),
        );
        let earlier = match &path {
            None => first_at.get(&bmc),
            Some(_) => {
                (by_path.get(&(bmc.clone(), path.clone()))).or(by_path.get(&(bmc.clone(), None)))
            }
        };
        if let Some(first) = earlier.copied() {
            let fix = "correct one, or in an enclosure give each its system's path";
            clash(
                first,
                row,
                Field::Address,
                format!("the BMC {}", address.authority()),
                fix,
                report,
            );
        }
        first_at.entry(bmc.clone()).or_insert(row);
        by_path.entry((bmc, path)).or_insert(row);
    }
}
