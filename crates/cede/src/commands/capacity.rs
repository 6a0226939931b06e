//! `cede capacity`.

use std::collections::BTreeMap;

use cede_engine::{ExactFigures, FiguresV2, NodeViewV2};
use cede_web::wire::CapacityTotalsV2;
use miette::Result;
use serde_json::json;

use crate::client::{Client, with_query};
use crate::output::{Output, plain, table};

#[derive(clap::Args)]
pub struct Args {
    /// The shape that `deployable` counts for: this many GPUs on one node.
    #[arg(long, alias = "gpus-per-pod", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    gpus_per_node: u64,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, args: &Args) -> Result<()> {
    let query = json!({"gpus_per_pod": args.gpus_per_node});
    let totals: CapacityTotalsV2 = client.get(&with_query("/capacity", &query)).await?;
    let nodes: Vec<NodeViewV2> = client.all("/nodes", query, usize::MAX).await?;
    let mut all = json!(totals);
    all["nodes"] = json!(nodes);
    args.output.show(&all, |_| in_words(&totals, &nodes))
}

fn in_words(totals: &CapacityTotalsV2, nodes: &[NodeViewV2]) -> String {
    let models = named(&totals.by_model).chain([("all", totals.total.exact)]);
    let by_node = nodes.iter().map(|node| (&*node.rounded.name, node.exact));
    let mut text = section("MODEL", models) + &section("NODE", by_node);
    let mut accounts = "a project";
    if !totals.by_tenant.is_empty() {
        text += &section("TENANT", named(&totals.by_tenant));
        accounts = "a tenant or a project";
    }
    text += &section("PROJECT", named(&totals.by_project));
    text += &format!("For {accounts}, INSTALLED is its quota.\n");
    if nodes.iter().any(|node| !node.parts.is_empty()) {
        text += "A slice, a partition or a replica counts as its share of a card.\n";
    }
    for node in nodes.iter().map(|node| &node.rounded) {
        if let Some(why) = &node.set_aside {
            text += &format!("{} takes no new GPU work: {}.\n", node.name, plain(why));
        }
    }
    text
}

fn named(all: &BTreeMap<String, FiguresV2>) -> impl Iterator<Item = (&str, ExactFigures)> {
    all.iter().map(|(name, figures)| (&**name, figures.exact))
}

fn section<'a>(title: &str, rows: impl Iterator<Item = (&'a str, ExactFigures)>) -> String {
    let cells = |(name, figures): (&str, ExactFigures)| {
        let figures = [
            figures.installed,
            figures.healthy,
            figures.allocated,
            figures.reserved,
            figures.reserved_unused,
            figures.free,
            figures.deployable,
        ];
        std::iter::once(name.to_owned()).chain(figures.map(|figure| figure.to_string()))
    };
    let header = [
        title,
        "INSTALLED",
        "HEALTHY",
        "ALLOCATED",
        "RESERVED",
        "UNUSED",
        "FREE",
        "DEPLOYABLE",
    ];
    table(&header, rows.map(cells)) + "\n\n"
}
