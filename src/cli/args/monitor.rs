//! The flags with which a monitoring system calls `status` and `check`.

use clap::Args;

use crate::model::{Code, nearest};
use crate::service::{Level, Problems};

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MonitorArgs {
    /// Fail if a problem has this level: unhealthy (someone has to act now), or warning (any problem)
    #[arg(long, value_enum, value_name = "LEVEL", hide_possible_values = true)]
    pub fail_on: Option<Level>,
    /// Do not count problems with this code, for the exit status or in metrics; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = known_code)]
    pub ignore: Vec<Code>,
}

impl MonitorArgs {
    pub fn counted(&self, problems: Problems) -> Problems {
        problems.without(&self.ignore)
    }
}

pub fn known_code(text: &str) -> Result<Code, String> {
    let text = text.trim().trim_matches(['[', ']']).to_lowercase();
    text.parse().map_err(|_| {
        let near = nearest(&text, Code::ALL.iter().map(|code| code.as_str()));
        format!(
            "no finding has that code; the nearest are {}",
            near.join(", ")
        )
    })
}
