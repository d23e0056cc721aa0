//! `dismiss`: takes work off the list that `status` shows.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::cli::args::ClusterArgs;
use crate::cli::render::ui::{Ui, wrap};
use crate::model::{FollowUpKind, NodeName};
use crate::service::{Exit, Options, Outcome};

#[derive(Args)]
pub struct DismissArgs {
    /// The node that `status` lists the work under
    node: NodeName,
    /// The kinds of work that are done, or not needed [default: all]
    #[arg(value_name = "KIND", value_parser = kind())]
    kinds: Vec<FollowUpKind>,
}

fn kind() -> impl TypedValueParser<Value = FollowUpKind> {
    let names = PossibleValuesParser::new(FollowUpKind::ALL.iter().map(|kind| kind.as_str()));
    names.try_map(|name| {
        FollowUpKind::ALL
            .iter()
            .copied()
            .find(|kind| kind.as_str() == name)
            .ok_or("unknown kind")
    })
}

pub async fn run(args: DismissArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let service = cluster.service(Options::default(), ui).await?;
    let all = service.dismiss(&args.node, &args.kinds).await?;
    ui.result(&json!({"outcome": Exit::Done, "dismissed": all}), || {
        all.iter()
            .map(|item| wrap("Dismissed: ", &item.text))
            .collect()
    });
    Ok(Exit::Done)
}
