//! Tasks for working on cede: `cargo xtask test`, `lint`, `bench` and the others of [`USAGE`].

mod api;
mod cache;
mod crds;
mod debian;
mod dist;
mod files;
mod layers;
mod node_image;
mod programs;
mod python;
mod toolchain;
mod training;
mod upgrade;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::programs::SearchPath;
use crate::toolchain::Toolchain;

const USAGE: &str = "\
usage: cargo xtask test [ARGS...]   run the tests; ARGS, such as a name filter, go to the test binaries
       cargo xtask nodes [NAME]     run the long tests on real kubelets and cgroups, or those with NAME in their names
       cargo xtask training [NAME]  preempt real PyTorch, Lightning and Hugging Face jobs, or run the tests named NAME
       cargo xtask upgrade          upgrade a server of the last release, built from git, while its jobs run
       cargo xtask dist [--binary FILE]
                                    build a release in target/dist, of a new binary or of that one
       cargo xtask dist --test      install that release in a virtual cluster, and take a job through a preemption
       cargo xtask lint             check formatting, lints, types, the engine's layers and the released items
       cargo xtask layers           check that each module of the engine uses only those before it
       cargo xtask api              check that the libraries keep the last release's public items
       cargo xtask api --record DIR list those items anew, from the release that is checked out in DIR
       cargo xtask crds --data DIR...
                                    test operators' kinds against their makers' schemas, DIR/crds/*.yaml[.gz]
       cargo xtask bench [NAME] [--data DIR] [-- ARGS...]
                                    run every benchmark, or one; those that need data look for it under DIR";

/// Tells a benchmark where its data is. To add a benchmark, add a `[[bench]]` target to any crate.
const BENCH_DATA: &str = "CEDE_BENCH_DATA";

/// Each test thread may hold a control plane of its own.
const MOST_TEST_THREADS: usize = 4;

const NO_NODE_IMAGE: &str = "cannot build the virtual machine for a real kubelet";

fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    match dispatch(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[OsString]) -> Result<()> {
    if env::var_os(api::AS_RUSTDOC).is_some() {
        return api::rustdoc(args);
    }
    let started_in = env::current_dir().context("cannot tell the current directory")?;
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .context("cannot enter the workspace")?;
    match args {
        [task, rest @ ..] if task == "test" => {
            test(rest.strip_prefix(&["--".into()]).unwrap_or(rest))
        }
        [task] if task == "nodes" => nodes(None),
        [task, name] if task == "nodes" => nodes(Some(name)),
        [task] if task == "training" => training::test(None),
        [task, name] if task == "training" => training::test(Some(name)),
        [task] if task == "upgrade" => upgrade::test(),
        [task] if task == "dist" => dist::build(None),
        [task, flag, binary] if task == "dist" && flag == "--binary" => {
            dist::build(Some(started_in.join(binary)))
        }
        [task, flag] if task == "dist" && flag == "--test" => dist::test(),
        [task] if task == "lint" => lint(),
        [task] if task == "layers" => layers::check(),
        [task] if task == "api" => api::check(),
        [task, flag, checkout] if task == "api" && flag == "--record" => {
            api::record(&started_in.join(checkout))
        }
        [task, rest @ ..] if task == "bench" => bench(rest, &started_in),
        [task, rest @ ..] if task == "crds" => crds::test(rest, &started_in),
        [flag] if flag == "--help" || flag == "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("expected one of these tasks\n{USAGE}"),
    }
}

fn test(args: &[OsString]) -> Result<()> {
    let path = SearchPath::with(programs::FOR_TESTS)?;
    programs::provide_from_apt(&path)?;
    let mut command = cargo();
    match node_image::provide(&node_image::NODE, &path) {
        Ok(image) => _ = command.env(node_image::VARIABLE, image),
        Err(error) => {
            eprintln!(
                "warning: {NO_NODE_IMAGE}: {error:#}\nIts test will fail; `--skip real_` leaves it out."
            )
        }
    }
    command
        .env("PATH", path.joined()?)
        .env(programs::NODE_MODULES, programs::provide_from_npm(&path)?)
        .args(["test", "--workspace", "--locked", "--no-fail-fast", "--"])
        .args(args);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        command.env(
            "RUST_TEST_THREADS",
            cores.min(MOST_TEST_THREADS).to_string(),
        );
    }
    let rust = run(&mut command);
    // A filter is meant for the Rust tests.
    let python = if args.is_empty() {
        python::test()
    } else {
        Ok(())
    };
    rust.and(python)
}

/// The long runs are the ignored tests of the modules `real_*`. Each keeps two cores busy, so they
/// take turns.
fn nodes(name: Option<&OsString>) -> Result<()> {
    let path = SearchPath::with(programs::FOR_TESTS)?;
    let image = node_image::provide(&node_image::NODE, &path).context(NO_NODE_IMAGE)?;
    run(end_to_end_tests(&path)?
        .env(node_image::VARIABLE, image)
        .arg("--ignored")
        .arg(name.map_or("real_".into(), OsString::clone)))
}

/// Runs the binary's tests one at a time. Further arguments go to the test binary.
fn end_to_end_tests(path: &SearchPath) -> Result<Command> {
    let mut command = cargo();
    command
        .env("PATH", path.joined()?)
        .args(["test", "--workspace", "--locked", "--test", "cede"])
        .args(["--", "--test-threads=1"]);
    Ok(command)
}

fn lint() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args([
        "clippy",
        "--workspace",
        "--all-targets",
        "--locked",
        "--",
        "-D",
        "warnings",
    ]))?;
    layers::check()?;
    api::check()?;
    python::lint()
}

fn bench(args: &[OsString], started_in: &Path) -> Result<()> {
    // So it measures what is released, and shares that build.
    let mut command = if toolchain::IS_FOR_THIS_MACHINE {
        Toolchain::provide()?.cargo()?
    } else {
        cargo()
    };
    let mut name = None;
    let mut args = args.iter();
    while let Some(arg) = args.next().filter(|arg| *arg != "--") {
        if arg == "--data" {
            let data = started_in.join(args.next().context("--data needs a directory")?);
            ensure!(
                data.is_dir(),
                "--data {} is not a directory",
                data.display()
            );
            command.env(BENCH_DATA, data);
        } else if arg.to_string_lossy().starts_with('-') || name.replace(arg).is_some() {
            bail!(
                "{} is not expected here; a benchmark's own arguments go after `--`\n{USAGE}",
                arg.display()
            );
        }
    }
    // The benchmarks of the binary start a control plane.
    let is_of_binary = |name| {
        let target = Path::new("crates/cede/benches").join(name);
        target.is_dir() || target.with_extension("rs").is_file()
    };
    if name.is_none_or(is_of_binary) {
        command.env("PATH", SearchPath::with(programs::FOR_TESTS)?.joined()?);
    }
    // The whole workspace would turn on features of dependencies that the release lacks.
    let packages = if name.is_some_and(is_of_binary) {
        "--package=cede"
    } else {
        "--workspace"
    };
    command
        .args(["bench", packages, "--locked", "--bench"])
        .arg(name.map_or("*".into(), OsString::clone));
    run(command.arg("--").args(args))
}

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. Build scripts that watch them would rerun, and their
    // dependents rebuild, each time one switches between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a `cargo build` of one binary. Cargo says where that is, because its configuration can move
/// the target directory.
fn executable_of(build: &mut Command) -> Result<PathBuf> {
    output(build.arg("--message-format=json-render-diagnostics"))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}

fn run(command: &mut Command) -> Result<()> {
    let shown = shown(command);
    eprintln!("$ {shown}");
    let status = command
        .status()
        .with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(status.success(), "`{shown}` ended with {status}");
    Ok(())
}

/// What a command prints, which must succeed.
fn output(command: &mut Command) -> Result<String> {
    let shown = shown(command);
    let ended = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(
        ended.status.success(),
        "`{shown}` ended with {}",
        ended.status
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

fn shown(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ")
}
