//! Form fields. A field's name is its path in the JSON that the script sends, and in the API's
//! errors.

use maud::{Markup, html};
use serde_json::Value;

use crate::clusters::Cluster;

/// How the script turns what is typed into JSON.
#[derive(Clone, Copy)]
pub enum Typed {
    Text,
    /// A number if it is one, so that the API names anything else as wrong.
    Number,
    Minutes,
    /// Separated by commas.
    List,
    /// In UTC.
    Time,
    /// An amount of memory, which needs a unit.
    Bytes,
}

/// Draws fields with the values that they have in an object.
pub struct Fields<'a>(pub &'a Value);

impl Fields<'_> {
    pub fn value(&self, path: &str) -> &Value {
        path.split('.').fold(self.0, |value, key| &value[key])
    }

    pub fn input(&self, path: &str, label: &str, typed: Typed, hint: &str) -> Markup {
        let (name, value) = match typed {
            Typed::Text => ("text", plain(self.value(path))),
            Typed::Number => ("number", plain(self.value(path))),
            Typed::Bytes => ("bytes", plain(self.value(path))),
            Typed::List => ("list", plain(self.value(path))),
            Typed::Time => ("time", String::new()),
            Typed::Minutes => {
                let span = serde_json::from_value::<cede_api::Duration>(self.value(path).clone());
                (
                    "minutes",
                    span.map(|span| (span.0.0 as f64 / 60_000.0).to_string())
                        .unwrap_or_default(),
                )
            }
        };
        let kind = if name == "time" {
            "datetime-local"
        } else {
            "text"
        };
        field(
            label,
            hint,
            html! { input name=(path) type=(kind) value=(value) data-as=(name) autocomplete="off"; },
        )
    }

    /// `options` are values with their labels. The first is the default. A value that is none of
    /// them is shown as it is.
    pub fn select(&self, path: &str, label: &str, options: &[(&str, &str)], hint: &str) -> Markup {
        let first = options.first().map(|(value, _)| *value);
        let chosen = self.value(path).as_str().or(first).unwrap_or_default();
        let is_chosen = |value: &str| value.eq_ignore_ascii_case(chosen);
        field(
            label,
            hint,
            html! { select name=(path) {
                @for (value, label) in options { option value=(value) selected[is_chosen(value)] { (label) } }
                @if !options.iter().any(|(value, _)| is_chosen(value)) { option value=(chosen) selected { (chosen) } }
            } },
        )
    }

    pub fn switch(&self, path: &str, label: &str) -> Markup {
        self.switch_with_hint(path, label, "")
    }

    pub fn switch_with_hint(&self, path: &str, label: &str, hint: &str) -> Markup {
        switch(path, label, self.value(path) == true, hint)
    }

    /// A switch that is on where the object leaves it out.
    pub fn switch_on_by_default(&self, path: &str, label: &str, hint: &str) -> Markup {
        switch(path, label, self.value(path) != false, hint)
    }

    /// Amounts by name, one to a line.
    pub fn amounts(&self, path: &str, label: &str, hint: &str) -> Markup {
        let amounts = self.value(path).as_object().into_iter().flatten();
        let lines = amounts.map(|(name, amount)| format!("{name}: {}", plain(amount)));
        field(label, hint, lines_of(path, "amounts", 3, lines))
    }

    /// Users and groups, one to a line.
    pub fn members(&self, path: &str, label: &str) -> Markup {
        let line = |member: &Value| match member["group"].as_str() {
            Some(group) => format!("group {group}"),
            None => match plain(&member["user"]) {
                // The first word of such a name could be taken for its kind.
                name if name.contains(' ') => format!("user {name}"),
                name => name,
            },
        };
        let lines = self.value(path).as_array().into_iter().flatten().map(line);
        let hint = "One to a line: a user's name, or the word group and a group's name.";
        field(label, hint, lines_of(path, "members", 8, lines))
    }
}

/// `reader` names the script's function that turns the lines into JSON.
fn lines_of(path: &str, reader: &str, rows: u8, lines: impl Iterator<Item = String>) -> Markup {
    html! { textarea name=(path) data-as=(reader) rows=(rows) { (Vec::from_iter(lines).join("\n")) } }
}

fn switch(path: &str, label: &str, is_on: bool, hint: &str) -> Markup {
    html! { div.field {
        label.switch { input name=(path) type="checkbox" checked[is_on]; (label) }
        @if !hint.is_empty() { small { (hint) } }
    } }
}

/// The version of the object that a form shows. With it, the script joins the user's edits with what
/// someone else has stored since.
pub fn drawn_from(version: Option<&str>) -> Markup {
    html! { input type="hidden" name="metadata.resourceVersion" value=[version]; }
}

pub fn field(label: &str, hint: &str, control: Markup) -> Markup {
    html! { div.field { label { span { (label) } (control) } @if !hint.is_empty() { small { (hint) } } } }
}

/// Fields that make one setting. With an edit of any, what their selects and switches show is stored.
pub fn together(fields: Markup) -> Markup {
    html! { div data-together { (fields) } }
}

/// The field that gets a refusal in which the API names none.
pub fn blamed(field: Markup) -> Markup {
    html! { div data-blamed { (field) } }
}

/// A field whose new names must be in the list at `route`. In that and in the complaint `unknown`,
/// `{name}` stands for the name.
pub fn among(cluster: &Cluster, route: &str, unknown: &str, field: Markup) -> Markup {
    html! { div data-among=(cluster.route(route)) data-unknown=(unknown) { (field) } }
}

/// A switch inside [`among`] that turns its check off.
pub fn waiver(label: &str) -> Markup {
    html! { div.field { label.switch { input type="checkbox" data-waives; (label) } } }
}

/// Leaves a form for the page at `link`, and changes nothing.
pub fn cancel(link: &str) -> Markup {
    html! { a.button href=(link) data-discards { "Cancel" } }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        other => other.to_string(),
    }
}

/// A form that calls the API and then goes to `next`, in which `{name}` stands for the object's
/// name. The browser may not fill it in again after Back, since old values would pass for edits.
pub fn form(cluster: &Cluster, method: &str, route: &str, next: &str, body: Markup) -> Markup {
    let next = Some(next).filter(|next| !next.is_empty());
    html! { form data-api={(method) " " (cluster.route(route))} data-next=[next.map(|next| cluster.link(next))] autocomplete="off" novalidate { (body) } }
}

/// One button that calls the API, after asking `question` unless that is empty.
pub fn action(
    cluster: &Cluster,
    method: &str,
    route: &str,
    next: &str,
    label: &str,
    question: &str,
) -> Markup {
    form(
        cluster,
        method,
        route,
        next,
        html! { button data-ask=[Some(question).filter(|question| !question.is_empty())] { (label) } },
    )
}

/// A form that reloads the page with its fields as the query.
pub fn filters(fields: Markup) -> Markup {
    html! { form.filters method="get" { (fields) button { "Filter" } } }
}

/// `names` as options, after one for no choice.
pub fn any_of<'a>(names: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    [("", "Any")]
        .into_iter()
        .chain(names.iter().map(|name| (*name, *name)))
        .collect()
}
