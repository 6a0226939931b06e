//! The one parser of what a workload declares in its labels and annotations.

use std::fmt::Display;

use cede_engine::{Declarations, Labels, Span, Time};

use crate::{Duration, keys, nearest, parse_time, text};

/// How far ahead of cede's clock a node's may be before its checkpoints count as in the future.
const CLOCK_SKEW: Span = Span::secs(5);

/// The labels and annotations of one object in a workload's chain of owners.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layer<'a> {
    pub labels: Option<&'a Labels>,
    pub annotations: Option<&'a Labels>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadDeclaration {
    pub key: String,
    /// What is wrong, with an example of a good value.
    pub problem: String,
}

/// What could be read, and what could not. A key with a bad value counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declared {
    pub declarations: Declarations,
    pub faults: Vec<BadDeclaration>,
}

impl Declared {
    /// A time so late that no checkpoint is in the future. Pass it to check everything but that.
    pub const ANY_TIME: Time = Time(i64::MAX);

    /// Reads `layers`, top-most owner first. The first to hold a key decides it, and every value is
    /// checked.
    ///
    /// The class is only that of the label: the caller knows the pod's `priorityClassName`.
    pub fn read(layers: &[Layer<'_>], now: Time) -> Self {
        let mut reader = Reader {
            layers,
            faults: layers.iter().flat_map(misplaced_keys).collect(),
        };
        let class = layers.iter().find_map(|layer| {
            layer
                .labels?
                .get(keys::PRIORITY_CLASS)
                .filter(|c| !c.is_empty())
        });
        let declarations = Declarations {
            owner: reader.first(&[keys::OWNER], owner).unwrap_or_default(),
            pod_class: None,
            class: class.cloned(),
            preemptible: reader.first(&[keys::PREEMPTIBLE], boolean),
            min_members: reader.first(&[keys::MIN_MEMBERS, keys::KUEUE_MIN_PARALLELISM], count),
            gpu_models: reader
                .first(&[keys::GPU_MODELS], models)
                .unwrap_or_default(),
            topology: reader.first(&[keys::TOPOLOGY, keys::KUEUE_TOPOLOGY], label_key),
            last_checkpoint: reader.first(&[keys::LAST_CHECKPOINT], |text| past_time(text, now)),
            checkpoint_interval: reader.first(&[keys::CHECKPOINT_INTERVAL], positive_span),
            checkpoint_time: reader.first(&[keys::CHECKPOINT_TIME], span),
            restore_time: reader.first(&[keys::RESTORE_TIME], span),
            expected_runtime: reader.first(&[keys::EXPECTED_RUNTIME], positive_span),
        };
        reader.first(&[keys::SAVES_ON_SIGTERM], span);
        Self {
            declarations,
            faults: reader.faults,
        }
    }

    /// How long a save on SIGTERM takes, if `layers` declare one. [`Self::read`] finds a bad value,
    /// which counts as absent here.
    pub fn saves_on_sigterm(layers: &[Layer<'_>]) -> Option<Span> {
        let faults = Vec::new();
        Reader { layers, faults }.first(&[keys::SAVES_ON_SIGTERM], span)
    }

    /// Adds the faults that only a new workload is refused for: a name that is too long, or has a
    /// [hidden character](text). A workload that was accepted with one goes on as it is.
    #[must_use]
    pub fn when_new(mut self) -> Self {
        let declared = &self.declarations;
        let class = declared.class.iter().map(|one| (keys::PRIORITY_CLASS, one));
        let models = declared
            .gpu_models
            .iter()
            .map(|one| (keys::GPU_MODELS, one));
        for (key, name) in class.chain([(keys::OWNER, &declared.owner)]).chain(models) {
            if let Err(problem) = text::check_name(name) {
                let key = key.into();
                self.faults.push(BadDeclaration { key, problem });
            }
        }
        self
    }

    /// The declarations of a [new](Self::when_new) workload, unless any is bad.
    pub fn checked(self) -> Result<Declarations, BadDeclaration> {
        self.when_new().without_faults()
    }

    pub(crate) fn without_faults(self) -> Result<Declarations, BadDeclaration> {
        self.faults
            .into_iter()
            .next()
            .map_or(Ok(self.declarations), Err)
    }
}

struct Reader<'a> {
    layers: &'a [Layer<'a>],
    faults: Vec<BadDeclaration>,
}

impl Reader<'_> {
    fn first<T>(&mut self, names: &[&str], parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let annotations = self.layers.iter().filter_map(|layer| layer.annotations);
        let mut first = None;
        for (key, text) in
            annotations.flat_map(|all| names.iter().filter_map(|name| all.get_key_value(*name)))
        {
            match parse(text.trim()) {
                Ok(value) => first = first.or(Some(value)),
                Err(problem) => self.faults.push(BadDeclaration {
                    key: key.clone(),
                    problem,
                }),
            }
        }
        first
    }
}

/// Keys that would otherwise be ignored in silence: misspelt ones, and labels and annotations mixed
/// up.
fn misplaced_keys<'a>(layer: &Layer<'a>) -> impl Iterator<Item = BadDeclaration> + use<'a> {
    let names = |map: Option<&'a Labels>| map.into_iter().flat_map(Labels::keys);
    let labels = names(layer.labels)
        .filter(|key| keys::is_declaration(key))
        .map(|key| {
            (
                key,
                "this is an annotation; move it from metadata.labels to metadata.annotations"
                    .into(),
            )
        });
    let annotations =
        names(layer.annotations).filter_map(|key| Some((key, stray_annotation(key)?)));
    labels
        .chain(annotations)
        .map(|(key, problem)| BadDeclaration {
            key: key.clone(),
            problem,
        })
}

fn stray_annotation(key: &str) -> Option<String> {
    if key == keys::PRIORITY_CLASS {
        return Some(
            "this is a label; move it from metadata.annotations to metadata.labels".into(),
        );
    }
    let name = key.strip_prefix(keys::PREFIX)?;
    if keys::is_declaration(key) || keys::WRITTEN_BY_CEDE.contains(&key) {
        return None;
    }
    let known = keys::declarations().map(|key| key.trim_start_matches(keys::PREFIX));
    Some(match nearest(name, known.clone().chain(["priority"])) {
        Some("priority") => format!(
            "there is no such annotation; priority is the label {}",
            keys::PRIORITY_CLASS
        ),
        Some(name) => format!(
            "there is no such annotation; did you mean {}{name}?",
            keys::PREFIX
        ),
        None => format!(
            "there is no such annotation; those under {} are {}",
            keys::PREFIX,
            Vec::from_iter(known).join(", ")
        ),
    })
}

fn not(text: &str, wanted: impl Display) -> String {
    format!(
        "{:?} is not {wanted}",
        text.chars().take(40).collect::<String>()
    )
}

fn owner(text: &str) -> Result<String, String> {
    let valid = (1..=253).contains(&text.len()) && !text.contains(char::is_control);
    if !valid {
        return Err(not(text, "a name of one line; write it like alice"));
    }
    Ok(text.into())
}

fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| not(text, r#"true or false; write "true" or "false""#))
}

fn count(text: &str) -> Result<u32, String> {
    text.parse()
        .map_err(|_| not(text, r#"a number of pods; write it like "4""#))
}

fn models(text: &str) -> Result<Vec<String>, String> {
    let models: Vec<String> = text
        .split(',')
        .map(str::trim)
        .filter(|one| !one.is_empty())
        .map(Into::into)
        .collect();
    let valid =
        |model: &String| model.contains(char::is_alphanumeric) && !model.contains([';', '\n', '|']);
    if (1..=64).contains(&models.len()) && models.iter().all(valid) {
        Ok(models)
    } else {
        Err(not(
            text,
            "a list of GPU models; write it with commas, best first, like MI300X,MI250",
        ))
    }
}

fn label_key(text: &str) -> Result<String, String> {
    let part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.ends_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let valid = text.len() <= 317 && text.splitn(2, '/').all(part);
    if !valid {
        return Err(not(
            text,
            "a node label's key; write it like topology.kubernetes.io/zone",
        ));
    }
    Ok(text.into())
}

fn past_time(text: &str, now: Time) -> Result<Time, String> {
    match parse_time(text).map_err(|error| error.to_string())? {
        time if time > now + CLOCK_SKEW => Err(format!(
            "{time} is in the future; write when it last saved, no later than {now}"
        )),
        time => Ok(time),
    }
}

fn span(text: &str) -> Result<Span, String> {
    text.parse::<Duration>()
        .map(|duration| duration.0)
        .map_err(|error| error.to_string())
}

fn positive_span(text: &str) -> Result<Span, String> {
    match span(text)? {
        Span::ZERO => Err(not(text, "above 0; write it like 30m, or leave it out")),
        span => Ok(span),
    }
}
