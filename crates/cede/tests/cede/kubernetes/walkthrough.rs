//! Runs the commands of docs/walkthrough.md. One that is followed by output is repeated until it
//! prints that.

use std::env;
use std::path::Path;

use super::World;
use crate::harness::{run, wait_until};
use crate::repository;

#[test]
fn the_walkthrough_does_what_it_says() {
    let world = World::new(&[4], &[]);
    let page = std::fs::read_to_string(repository().join("docs/walkthrough.md")).unwrap();
    let blocks: Vec<_> = page
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap())
        .collect();
    let binaries = Path::new(env!("CARGO_BIN_EXE_cede")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
    let shell = |script| {
        run(
            world
                .admin()
                .command("sh")
                .args(["-ec", script])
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
                if expected.lines().all(|line| output.stdout.contains(line)) {
                    Ok(())
                } else {
                    Err(output.stdout + &output.stderr)
                }
            }),
            _ => drop(shell(script).success()),
        }
        if script.contains("get namespace") {
            world.await_gating("lab");
        }
    }
}
