//! Runs the commands of the manual's walk-throughs. One that is followed by output is repeated until
//! it prints that.

use std::env;
use std::path::Path;

use super::World;
use crate::harness::{Node, run, text, wait_until};
use crate::repository;

#[test]
fn the_walkthrough_does_what_it_says() {
    follow(&World::new(&[4], &[]), "docs/walkthrough.md");
}

#[test]
fn two_departments_share_two_models_as_the_manual_says() {
    let world = World::new(&[], &[]);
    for model in ["MI300X", "MI250"] {
        let node = Node::new(&model.to_lowercase()).gpus(8);
        let product = format!("AMD_Instinct_{model}_OAM");
        world.add_node(node.label("amd.com/gpu.product-name", &product));
    }
    follow(&world, "docs/sharing.md");
}

/// The widths of kubectl's columns depend on rows that a page may leave out.
fn with_single_spaces(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn follow(world: &World, page: &str) {
    let page = std::fs::read_to_string(repository().join(page)).unwrap();
    let blocks: Vec<_> = page
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap())
        .collect();
    let binaries = Path::new(env!("CARGO_BIN_EXE_cede")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
    // Each block runs in a shell of its own, where a reader pastes them all into one.
    let functions: String = blocks
        .iter()
        .map(|(_, script)| *script)
        .filter(|script| script.starts_with("submit() {"))
        .collect();
    let shell = |script: &str| {
        let script = format!("{functions}{script}");
        run(
            world
                .admin()
                .command("sh")
                .args(["-ec", script.as_str()])
                .env("PATH", &path)
                .current_dir(repository()),
            "",
        )
    };
    assert!(blocks.len() > 10);
    for (index, (_, script)) in blocks
        .iter()
        .enumerate()
        .filter(|(_, (language, _))| *language == "sh")
    {
        match blocks.get(index + 1) {
            Some(("text", expected)) => wait_until(&format!("{script} prints {expected}"), || {
                let output = shell(script);
                let printed = with_single_spaces(&output.stdout);
                if expected
                    .lines()
                    .all(|line| printed.contains(&with_single_spaces(line)))
                {
                    Ok(())
                } else {
                    Err(output.stdout + &output.stderr)
                }
            }),
            _ => drop(shell(script).success()),
        }
        if script.contains("get namespace") {
            for project in world.list("projects", "") {
                world.await_gating(text(&project["metadata"]["name"]));
            }
        }
    }
}
