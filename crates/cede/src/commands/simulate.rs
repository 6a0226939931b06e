//! `cede simulate`: replays a trace under several policies and compares them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, thread};

use cede_api::manifest::{self, Document};
use cede_api::{GROUP, ProjectSpecV2, ReservationSpec, SettingsSpecV2, TenantSpec, memory};
use cede_engine::{Fact, Reservation, Settings, Tenant, Time};
use cede_sim::{
    MAX_GPUS_PER_NODE, MAX_NODES, ModelNodes, Options, OutcomeV2, PolicyV2, Pool, Projects,
    ReplayError, Trace, TraceError,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Report, Result, WrapErr, ensure, miette};

use crate::memory_guard::guarded;
use crate::output::{self, Format};

/// What a replay sets aside as it begins, in steps that are too large for [`guarded`] to see coming.
const NODE_BYTES: usize = 4096;
const JOB_BYTES: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The jobs: a table, the output of `sacct --parsable2`, or that of `cede history -o csv`.
    #[arg(long, value_name = "CSV")]
    jobs: PathBuf,
    /// A table of projects and their quotas of GPUs.
    #[arg(long, value_name = "CSV", required_unless_present = "file")]
    projects: Option<PathBuf>,
    /// Settings, Tenants, Projects and Reservations to try, as YAML or JSON. A Project replaces the
    /// table's.
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// How many nodes the pool has.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_NODES)))]
    nodes: u32,
    /// How many GPUs each of them has.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=i64::from(MAX_GPUS_PER_NODE)))]
    gpus_per_node: u32,
    /// The GPU models of the first nodes, like MI300X=4,MI250=8. H100=2/7 is two nodes whose cards
    /// are each in seven parts.
    #[arg(long, value_name = "MODEL=NODES", value_delimiter = ',')]
    models: Vec<ModelNodes>,
    /// Shrink the quotas in proportion, so that they fit the pool.
    #[arg(long)]
    scale_quotas: bool,
    /// The policies to compare [default: all].
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = policy_parser())]
    policy: Vec<PolicyV2>,
    /// A table of reservations.
    #[arg(long, value_name = "CSV")]
    reservations: Option<PathBuf>,
    /// A table of the periods in which jobs leave their GPUs idle.
    #[arg(long, value_name = "CSV")]
    idle: Option<PathBuf>,
    /// A record of when servers failed and came back.
    #[arg(long, value_name = "JSON")]
    faults: Option<PathBuf>,
    /// How many servers that record covers, if some never failed.
    #[arg(long, value_name = "N", requires = "faults")]
    fault_servers: Option<u32>,
    /// Test every plan with the independent checker, and fail at the first that breaks a rule.
    #[arg(long)]
    check: bool,
    /// Also write a self-contained report with charts.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Tables for people, or JSON for scripts.
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

fn policy_parser() -> impl TypedValueParser<Value = PolicyV2> {
    PossibleValuesParser::new(PolicyV2::ALL.iter().map(|policy| policy.name()))
        .try_map(|name| name.parse::<PolicyV2>())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.html
        .as_deref()
        .map(|html| args.check_report_path(html))
        .transpose()?;
    let with_models: u64 = args.models.iter().map(|one| u64::from(one.nodes)).sum();
    ensure!(
        with_models <= args.nodes.into(),
        help = "raise --nodes, or name fewer",
        "--models names {with_models} nodes, and the pool has {}",
        args.nodes
    );
    let (trace, settings) = args.read()?;
    let pool = Pool::new(&trace, args.nodes, args.gpus_per_node).with_models(args.models.clone());
    let pool = if args.scale_quotas {
        pool.with_scaled_quotas()
    } else {
        pool
    };
    let options = Options {
        settings,
        check: args.check,
    };
    let (jobs, nodes, policies) = (trace.jobs.len(), args.nodes as usize, args.policies());
    let error = format!("there is no memory to replay {jobs} jobs on {nodes} nodes");
    let help = format!("name one --policy at a time, or {}", memory::FIX);
    let at_once = (jobs * JOB_BYTES + nodes * NODE_BYTES) * policies.len();
    ensure!(at_once < memory::available(), help = help, "{error}");
    let outcomes = guarded(&error, &help, || {
        replay_all(&trace, &pool, &policies, &options)
    })?;
    match args.output {
        Format::Table => print_tables(&outcomes)?,
        Format::Json => {
            output::print_json(&BTreeMap::from_iter(
                outcomes.iter().map(|one| (one.policy.name(), one)),
            ))?;
        }
    }
    for remark in cede_sim::caveats(&trace, &pool, &outcomes) {
        eprintln!("note: {}", output::plain(&remark));
    }
    if let Some(html) = &args.html {
        let written = fs::write(html, cede_sim::html_page(&trace, &pool, &outcomes));
        written
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot write {}", html.display()))?;
        eprintln!("wrote {}", html.display());
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn policies(&self) -> Vec<PolicyV2> {
        let asked = if self.policy.is_empty() {
            PolicyV2::ALL
        } else {
            &self.policy
        };
        let first_mentions = asked
            .iter()
            .enumerate()
            .filter(|(at, policy)| !asked[..*at].contains(policy));
        first_mentions.map(|(_, policy)| *policy).collect()
    }

    /// Before the replay, which may be long.
    fn check_report_path(&self, html: &Path) -> Result<()> {
        let folder = html
            .parent()
            .filter(|folder| *folder != Path::new(""))
            .unwrap_or(Path::new("."));
        let (shown, help) = (
            html.display(),
            "give --html the name of a new file in a folder that exists",
        );
        ensure!(
            folder.is_dir() && !html.is_dir(),
            help = help,
            "cannot write a report to {shown}"
        );
        let optional = [&self.projects, &self.reservations, &self.idle, &self.faults]
            .into_iter()
            .flatten();
        let mut inputs = optional
            .chain(&self.file)
            .chain([&self.jobs])
            .flat_map(|input| input.canonicalize());
        let overwrites = html
            .canonicalize()
            .is_ok_and(|html| inputs.any(|input| input == html));
        ensure!(
            !overwrites,
            help = help,
            "the report would overwrite {shown}, which is one of the inputs"
        );
        Ok(())
    }

    fn read(&self) -> Result<(Trace, Settings)> {
        let mut objects = Objects::default();
        if let Some(table) = &self.projects {
            objects.projects = Projects::read(table).map_err(with_fix)?;
        }
        for file in &self.file {
            for document in manifest::read_path(file).into_diagnostic()? {
                objects.add(&document).into_diagnostic()?;
            }
        }
        let help = "give a table with --projects, or Project objects with -f";
        ensure!(
            self.projects.is_some() || !objects.projects.is_empty(),
            help = help,
            "there are no projects"
        );
        let Objects {
            settings,
            projects,
            reservations,
            facts,
            tenants,
        } = objects;
        let mut trace = self.read_trace(projects, reservations).map_err(with_fix)?;
        trace.facts = facts;
        trace
            .facts
            .extend(tenants.into_iter().map(Box::new).map(Fact::Tenant));
        Ok((trace, settings))
    }

    fn read_trace(
        &self,
        projects: Projects,
        reservations: Vec<Reservation>,
    ) -> Result<Trace, TraceError> {
        let mut trace = Trace::read(&self.jobs, projects)?;
        trace.reservations = reservations;
        self.reservations
            .as_deref()
            .map(|path| trace.read_reservations(path))
            .transpose()?;
        self.idle
            .as_deref()
            .map(|path| trace.read_idle_periods(path))
            .transpose()?;
        self.faults
            .as_deref()
            .map(|path| trace.read_faults(path, self.fault_servers))
            .transpose()?;
        Ok(trace)
    }
}

/// As after `kubectl apply`: a later object replaces an earlier one of its kind and name.
#[derive(Default)]
struct Objects {
    settings: Settings,
    projects: Projects,
    reservations: Vec<Reservation>,
    facts: Vec<Fact>,
    tenants: Vec<Tenant>,
}

impl Objects {
    fn add(&mut self, document: &Document) -> Result<(), manifest::ManifestError> {
        let refused = |error| document.error(error);
        match (document.group(), document.kind()) {
            (GROUP, "Settings") => {
                let spec = document.field::<SettingsSpecV2>("spec")?;
                self.settings = spec.to_settings().map_err(refused)?;
                self.facts.extend(spec.facts());
            }
            (GROUP, "Project") => {
                let spec = document.field::<ProjectSpecV2>("spec")?;
                let project = spec.to_project(document.name()).map_err(refused)?;
                self.facts
                    .extend(spec.facts(document.name()).map_err(refused)?);
                self.projects.insert(project, &document.place.file);
            }
            (GROUP, "Tenant") => {
                let spec = document.field::<TenantSpec>("spec")?;
                let tenant = spec
                    .to_tenant(document.name(), Time::default())
                    .map_err(refused)?;
                (tenant.check_among(&self.tenants)).map_err(|fault| document.error(fault))?;
                self.tenants.retain(|earlier| earlier.name != tenant.name);
                self.tenants.push(tenant);
            }
            (GROUP, "Reservation") => {
                let spec = document.field::<ReservationSpec>("spec")?;
                self.reservations
                    .retain(|earlier| earlier.name != document.name());
                self.reservations.push(
                    spec.to_reservation(document.name(), Time::default())
                        .map_err(refused)?,
                );
            }
            // A job of another class than the built-in ones goes by its priority_value.
            (_, "PriorityClass") => {}
            _ => {
                return Err(document.error(
                    "a replay takes only Settings, Tenants, Projects and Reservations; remove it",
                ));
            }
        }
        Ok(())
    }
}

fn with_fix(error: TraceError) -> Report {
    miette!(
        help = output::plain(&error.fix),
        "{}",
        output::plain(&error.to_string())
    )
}

/// Each policy on a thread of its own.
fn replay_all(
    trace: &Trace,
    pool: &Pool,
    policies: &[PolicyV2],
    options: &Options,
) -> Result<Vec<OutcomeV2>> {
    let style = ProgressStyle::with_template("replaying {wide_bar} {percent}%, {eta} left")
        .into_diagnostic()?;
    let progress = ProgressBar::new((trace.jobs.len() * policies.len()) as u64).with_style(style);
    let replay = |policy: PolicyV2| policy.replay(trace, pool, options, &mut || progress.inc(1));
    let results = thread::scope(|scope| {
        let threads = Vec::from_iter(
            policies
                .iter()
                .map(|policy| scope.spawn(|| replay(*policy))),
        );
        Vec::from_iter(threads.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }))
    });
    progress.finish_and_clear();
    let explained = |(result, policy): (Result<OutcomeV2, ReplayError>, &PolicyV2)| {
        result.map_err(|error| match error {
            ReplayError::Reservation { .. } => miette!("{}", output::plain(&error.to_string())),
            ReplayError::Scheduler { .. } => miette!(
                help = "this is a fault in cede, not in your files; please report it with them",
                "under {policy}, {}",
                output::plain(&error.to_string())
            ),
        })
    };
    results.into_iter().zip(policies).map(explained).collect()
}

fn print_tables(outcomes: &[OutcomeV2]) -> Result<()> {
    let tables = cede_sim::grids(outcomes).into_iter().map(|grid| {
        let header = Vec::from_iter(grid.header.iter().map(String::as_str));
        output::table(&header, grid.rows)
    });
    output::print(&Vec::from_iter(tables).join("\n\n"))
}
