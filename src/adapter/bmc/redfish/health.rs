//! The parts that a BMC calls failed, and the newest critical entries of its logs.

use serde::Deserialize;
use serde_json::Value;

use super::walk::{MAX_PAGES, Walk, items, link, links, or_absent, patiently, text};
use crate::adapter::bmc::error::BmcError;
use crate::model::{Health, LogEntry, Time};

/// The logs of hardware events. Others record logins and settings.
const HARDWARE_LOGS: [&str; 7] = [
    "sel",
    "faultlist",
    "iml",
    "activelog",
    "platformlog",
    "log1",
    "eventlog",
];
const ENTRIES_SHOWN: usize = 3;
const MAX_PARTS: usize = 16;

/// A page is read into these, since thousands of whole entries would take too much memory.
#[derive(Deserialize)]
struct Page {
    #[serde(rename = "Members")]
    entries: Option<Vec<RawLogEntry>>,
    #[serde(rename = "Members@odata.count")]
    total: Option<usize>,
    #[serde(rename = "Members@odata.nextLink")]
    next: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct RawLogEntry {
    id: Option<String>,
    severity: Option<String>,
    created: Option<String>,
    message: Option<String>,
    oem: Option<Oem>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct Oem {
    hpe: Option<Hpe>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct Hpe {
    repaired: Option<bool>,
}

impl RawLogEntry {
    fn time(&self) -> Option<Time> {
        Time::parse(self.created.as_ref()?)
    }

    fn critical(&self) -> Option<LogEntry> {
        let repaired = self.oem.as_ref().and_then(|oem| oem.hpe.as_ref()?.repaired);
        let message = text(&self.message.clone().into())?;
        (self.severity.as_deref() == Some("Critical") && repaired != Some(true)).then(|| LogEntry {
            time: self.time(),
            message,
        })
    }
}

impl Page {
    fn entries(&self) -> &[RawLogEntry] {
        self.entries.as_deref().unwrap_or_default()
    }

    /// By ID where that is a number, since a BMC's clock may be reset.
    fn newest_first(&self) -> bool {
        let [first, .., last] = self.entries() else {
            return false;
        };
        let number = |entry: &RawLogEntry| entry.id.as_ref()?.parse::<u64>().ok();
        number(first)
            .zip(number(last))
            .map_or(first.time() > last.time(), |(first, last)| first > last)
    }
}

/// `Critical` or `Warning`, for a part that is there.
fn trouble(part: &Value) -> Option<&str> {
    let status = Some(&part["Status"]).filter(|status| status["State"] != "Absent")?;
    ["Critical", "Warning"]
        .into_iter()
        .find(|level| status["Health"] == *level || status["HealthRollup"] == *level)
}

fn failed<'a>(kind: &str, parts: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let describe = |part| {
        let level = trouble(part)?;
        let name = ["DeviceLocator", "Name", "FanName", "Id"]
            .into_iter()
            .find_map(|key| text(&part[key]));
        Some(format!(
            "{kind}{} is {level}",
            name.map(|name| format!(" {name}")).unwrap_or_default()
        ))
    };
    parts.into_iter().filter_map(describe).collect()
}

impl Walk<'_> {
    pub async fn health(&self, system: &Value) -> Result<Health, BmcError> {
        let mut parts = Vec::new();
        // A server has dozens of modules, so they are read only if one of them may have failed.
        let summary = &system["MemorySummary"];
        if trouble(summary).is_some() || (summary["Status"].is_null() && trouble(system).is_some())
        {
            parts = failed("memory module", &self.collection(&system["Memory"]).await?);
            if parts.is_empty() {
                parts = failed("memory", [summary]);
            }
        }
        for chassis in self.each(&links(&system["Links"]["Chassis"])).await? {
            parts.extend(failed(
                "power supply",
                &self.parts(&chassis, "Power", "PowerSupplies").await?,
            ));
            parts.extend(failed(
                "fan",
                &self.parts(&chassis, "Thermal", "Fans").await?,
            ));
        }
        parts.truncate(MAX_PARTS);
        let overall = trouble(system).or(system["Status"]["Health"]
            .as_str()
            .filter(|health| *health == "OK"));
        Ok(Health {
            overall: overall.map(String::from),
            failed_parts: parts,
            ..Health::default()
        })
    }

    /// The last critical entries of the system's and its BMC's hardware logs.
    pub async fn critical_log(&self, system: &Value) -> Result<Vec<LogEntry>, BmcError> {
        let mut log = self.logs(system).await?;
        for manager in self.each(&links(&system["Links"]["ManagedBy"])).await? {
            log.extend(self.logs(&manager).await?);
        }
        Ok(log)
    }

    /// Older firmware lists them inline under `group`, and newer firmware links to each.
    async fn parts(
        &self,
        chassis: &Value,
        group: &str,
        kind: &str,
    ) -> Result<Vec<Value>, BmcError> {
        let inline: Vec<_> = items(&self.follow(&chassis[group]).await?[kind])
            .cloned()
            .collect();
        if !inline.is_empty() {
            return Ok(inline);
        }
        self.collection(&self.follow(&chassis[format!("{group}Subsystem")]).await?[kind])
            .await
    }

    async fn logs(&self, owner: &Value) -> Result<Vec<LogEntry>, BmcError> {
        let mut found = Vec::new();
        for service in self.linked(&owner["LogServices"]).await? {
            let name = service
                .trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_lowercase();
            if HARDWARE_LOGS.contains(&name.as_str())
                && let Some(entries) = link(&or_absent(self.get(&service).await)?["Entries"])
            {
                found.extend(or_absent(self.newest_critical(entries).await)?);
            }
        }
        Ok(found)
    }

    async fn page(&self, path: &str) -> Result<Page, BmcError> {
        patiently(|| self.transport.fetch(path))
            .await?
            .body
            .typed(path)
    }

    /// From the newest page of a log, newest first.
    async fn newest_critical(&self, path: &str) -> Result<Vec<LogEntry>, BmcError> {
        let mut page = self.page(path).await?;
        if page.newest_first() {
            return Ok(page
                .entries()
                .iter()
                .filter_map(RawLogEntry::critical)
                .take(ENTRIES_SHOWN)
                .collect());
        }
        let skip = page.total.unwrap_or(0).saturating_sub(page.entries().len());
        if skip > 0
            && let Ok(last) = self.page(&format!("{path}?$skip={skip}")).await
            && !last.entries().is_empty()
            && last.entries() != page.entries()
        {
            page = last;
        }
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            let newer = page
                .entries()
                .iter()
                .rev()
                .filter_map(RawLogEntry::critical);
            found = newer.chain(found).take(ENTRIES_SHOWN).collect();
            match &page.next {
                Some(next) => page = self.page(next).await?,
                None => return Ok(found),
            }
        }
        Err(BmcError::Limit(format!("a log has over {MAX_PAGES} pages")))
    }
}
