//! Watches the runs' records, whoever writes them, and keeps the little that metrics need.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Event, watcher};

use super::controller::{api, watch_failed, watching};
use super::metrics::{ConfigMapSummary, Record};
use super::replica::Agent;
use crate::domain::objects::Raw;
use crate::journal::taken_out::{self, TAKEN_OUT};
use crate::journal::{KEY, LAST_BACKUP, RECORD, format};
use crate::model::{Kind, Time};

fn record(object: &DynamicObject) -> Option<(String, ConfigMapSummary)> {
    let entry = match object.labels().get(RECORD)?.as_str() {
        TAKEN_OUT => {
            let out = taken_out::read(&serde_json::to_value(object).ok()?);
            ConfigMapSummary::TakenOut {
                role: out.role(),
                node: out.name,
                since: out.since,
            }
        }
        LAST_BACKUP => ConfigMapSummary::Backup(Time::parse(object.data.text("/data/taken"))?),
        _ => ConfigMapSummary::Run(run(object)?),
    };
    Some((object.name_any(), entry))
}

fn run(object: &DynamicObject) -> Option<Record> {
    let journal = format::read(object.data.at("/data")[KEY].as_str()?).ok()?;
    let steps = journal
        .spans()
        .map(|(step, began, ended)| (step, ended.since(began).as_secs()))
        .collect();
    let step_started = journal.step_resumed();
    Some(Record {
        node: journal.plan.subject().into(),
        step: journal.step(),
        job: journal.plan.job(),
        run: journal.plan.run,
        state: journal.state,
        filed: object
            .labels()
            .get(RECORD)
            .is_some_and(|kind| kind == "audit"),
        step_started,
        steps,
        holds: journal.holds,
        backup: journal.backup.map(|backup| backup.taken),
    })
}

impl Agent {
    pub(super) async fn keep_ledger(&self, home: &str) {
        let (api, _) = api(self.cluster(), Kind::ConfigMap, home);
        let selector = format!("{RECORD} in (journal,audit,{TAKEN_OUT},{LAST_BACKUP})");
        let config = watching().labels(&selector).page_size(10);
        let mut events = pin!(watcher(api, config).default_backoff());
        let mut listing = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Err(error) => watch_failed(&error),
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => listing.extend(record(&object)),
                Ok(change) => {
                    self.metrics.update(|m| match (change, &mut m.records) {
                        (Event::Apply(object), Some(all)) => all.extend(record(&object)),
                        (Event::Delete(object), Some(all)) => drop(all.remove(&object.name_any())),
                        (_, all) => *all = Some(std::mem::take(&mut listing)),
                    });
                    self.wake.send_replace(());
                }
            }
        }
    }
}
