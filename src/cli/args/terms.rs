//! The flags that a run stores beside its plan: why it is made, until when, and where its backup goes.

use clap::Args;
use jiff::civil::{DateTime, Time as Clock};
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::adapter::backup::{Place, Recipients};
use crate::model::{Terms, Time};
use crate::service::Failure;

const LONGEST_NOTE: usize = 1000;

/// clap does not parse these, because its error would repeat a key that was given by mistake.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Backups")]
pub struct BackupPlaceArgs {
    /// Save backups under s3://BUCKET/FOLDER, or in this folder. The AWS_ variables give the login
    #[arg(long, value_name = "URL")]
    backup_to: Option<String>,
    /// Encrypt backups to this public age key (age1...); may be repeated
    #[arg(long, value_name = "KEY")]
    encrypt_to: Vec<String>,
}

impl BackupPlaceArgs {
    pub fn terms(&self) -> Result<Terms, Failure> {
        let bad = |flag| move |why| Failure::bad_input(format!("{flag}: {why}"));
        Recipients::parse(&self.encrypt_to).map_err(bad("--encrypt-to"))?;
        let place = self
            .backup_to
            .as_deref()
            .map(Place::parse)
            .transpose()
            .map_err(bad("--backup-to"))?;
        Ok(Terms {
            backup_to: place.map(|place| place.absolute().to_string()),
            encrypt_to: self
                .encrypt_to
                .iter()
                .map(|key| key.trim().into())
                .collect(),
            ..Terms::default()
        })
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The change")]
pub struct TermsArgs {
    /// Why you do this; it goes into the record
    #[arg(long, value_name = "TEXT", value_parser = note)]
    reason: Option<String>,
    /// The change ticket; it goes into the record
    #[arg(long, value_name = "ID", value_parser = note)]
    ticket: Option<String>,
    /// Begin no further node after this time, such as 05:00 or 2027-03-01T05:00Z
    #[arg(long, value_name = "TIME", value_parser = |text: &str| end_of_window(text, &Zoned::now()))]
    stop_starting_at: Option<Time>,
    #[command(flatten)]
    backups: BackupPlaceArgs,
}

impl TermsArgs {
    pub fn terms(&self) -> Result<Terms, Failure> {
        Ok(Terms {
            reason: self.reason.clone(),
            ticket: self.ticket.clone(),
            stop_starting_at: self.stop_starting_at,
            ..self.backups.terms()?
        })
    }
}

/// The flags that give `terms` again, in any folder and on any day.
pub fn flags_of(terms: &Terms) -> Vec<String> {
    let single = [
        ("reason", terms.reason.clone()),
        ("ticket", terms.ticket.clone()),
        (
            "stop-starting-at",
            terms.stop_starting_at.map(|end| end.to_string()),
        ),
        ("backup-to", terms.backup_to.clone()),
    ];
    let keys = terms
        .encrypt_to
        .iter()
        .map(|key| ("encrypt-to", Some(key.clone())));
    single
        .into_iter()
        .chain(keys)
        .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)))
        .collect()
}

fn note(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=LONGEST_NOTE => Ok(text.trim().into()),
        _ => Err(format!("write 1 to {LONGEST_NOTE} characters")),
    }
}

/// A time of day is the nearest one: at 05:30, `05:00` has passed, and does not mean tomorrow.
fn end_of_window(text: &str, now: &Zoned) -> Result<Time, String> {
    // jiff wants two digits for the hour.
    let text = &if text.find(':') == Some(1) {
        format!("0{text}")
    } else {
        text.into()
    };
    let local = |time: DateTime| Some(time.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let nearest = |clock: Clock| {
        let days = [
            now.date().yesterday().ok()?,
            now.date(),
            now.date().tomorrow().ok()?,
        ];
        let all = days
            .into_iter()
            .filter_map(|day| local(day.to_datetime(clock)));
        all.min_by_key(|time| SignedDuration::abs(time.duration_since(now.timestamp())))
    };
    let is_clock = text.chars().all(|c| c.is_ascii_digit() || c == ':');
    let time = match text.parse::<Timestamp>() {
        Ok(time) => Some(time),
        Err(_) if !text.contains(':') => None,
        Err(_) if is_clock => text.parse().ok().and_then(nearest),
        Err(_) => text.parse().ok().and_then(local),
    };
    time.map(|time| Time(time.as_second())).ok_or("write a local time such as 05:00 or 2027-03-01T05:00, or add a zone as in 2027-03-01T05:00Z".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_nearest_one_in_the_local_zone() {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(2));
        let at = |now: &str, text| {
            let now = now
                .parse::<DateTime>()
                .unwrap()
                .to_zoned(zone.clone())
                .unwrap();
            end_of_window(text, &now).map(|end| end.to_string())
        };
        let end = Ok("2027-03-02T03:00:00Z".into());
        for now in ["2027-03-01T22:00", "2027-03-02T04:59", "2027-03-02T05:30"] {
            for text in [
                "05:00",
                "5:00",
                "2027-03-02 05:00",
                "2027-03-02T03:00Z",
                "2027-03-02T04:00+01:00",
            ] {
                assert_eq!(at(now, text), end, "{text} at {now}");
            }
        }
        for bad in ["5", "0500", "25:00", "5pm", "05:00Z", "2027-03-02", ""] {
            assert!(at("2027-03-01T22:00", bad).is_err(), "{bad}");
        }
    }
}
