//! The reference page, made from the command line's own help, the kinds' schemas and the API's
//! routes.

use serde_json::Value;

pub fn page(mut cli: clap::Command) -> String {
    let mut page = String::from(
        "# Reference\n\n`cede reference` prints this page, and a test keeps it fresh.\n\n## Commands\n",
    );
    cli = cli.term_width(116).max_term_width(116);
    cli.build();
    let is_shown = |command: &&clap::Command| command.get_name() != "help";
    let commands = cli.get_subcommands().filter(is_shown);
    for command in commands.flat_map(|one| {
        [one]
            .into_iter()
            .chain(one.get_subcommands().filter(is_shown))
    }) {
        let hidden = ["help", "data_dir"]
            .into_iter()
            .fold(command.clone(), |command, id| {
                command.mut_arg(id, |arg| arg.hide(true))
            });
        page += &format!(
            "\n### {}\n\n```text\n{}\n```\n",
            command.get_bin_name().unwrap_or_default(),
            hidden.term_width(116).render_help().to_string().trim_end()
        );
    }
    page += "\nEvery command takes `--data-dir DIR`, or `CEDE_DATA_DIR`.\n\n## Kinds\n\nAll are `cede.dev/v1alpha1`.\n";
    for definition in cede_kube::install::manifests()
        .iter()
        .filter(|manifest| manifest["kind"] == "CustomResourceDefinition")
    {
        let (kind, schema) = (
            text(&definition["spec"]["names"]["kind"]),
            &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
        );
        page += &format!(
            "\n### {kind}\n\n{}\n\n| field | meaning |\n| --- | --- |\n",
            text(&schema["description"])
        );
        rows("", schema, &mut page);
    }
    page += "\n## Routes\n\n`GET /api/v1/openapi.json` has their parameters and bodies.\n\n| route | does |\n| --- | --- |\n";
    for (path, methods) in cede_web::openapi()["paths"]
        .as_object()
        .into_iter()
        .flatten()
    {
        for (method, operation) in methods.as_object().into_iter().flatten() {
            page += &format!(
                "| `{} {path}` | {} |\n",
                method.to_uppercase(),
                text(&operation["summary"])
            );
        }
    }
    page
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ")
}

fn rows(path: &str, schema: &Value, page: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}{name}");
        if path.contains('.') && !text(&field["description"]).is_empty() {
            *page += &format!("| `{path}` | {} |\n", text(&field["description"]));
        }
        rows(&format!("{path}."), field, page);
        rows(&format!("{path}[]."), &field["items"], page);
    }
}
