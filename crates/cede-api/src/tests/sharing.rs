//! Tenants, and the terms of sharing in Projects and Settings.

use cede_engine::{Cost, Dimension, Fact, Gpus, Sharing, Span, Tenant, Time};
use serde_json::{Value, json};

use crate::{FieldError, ProjectSpecV2, SettingsSpecV2, TenantSpec, from_value};

fn sharing(spec: &Value) -> Result<Sharing, FieldError> {
    match from_value::<ProjectSpecV2>(spec, "spec")?.facts("a")?.pop() {
        Some(Fact::Sharing { terms, .. }) => Ok(terms),
        other => panic!("not the terms: {other:?}"),
    }
}

fn tenant(name: &str, spec: &Value) -> Result<Tenant, FieldError> {
    from_value::<TenantSpec>(spec, "spec")?.to_tenant(name, Time::default())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(read: Result<T, FieldError>, field: &str, words: &str) {
    let error = read.unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("{field}: ")) && error.contains(words),
        "{error}"
    );
}

#[test]
fn gpus_may_be_decimal_and_the_whole_number_beside_them_rounds_up() {
    for half in [json!(0.5), json!("0.5"), json!("500m")] {
        let spec = json!({"quota": {"gpus": half}, "weight": half});
        let terms = sharing(&spec).unwrap();
        assert_eq!(
            (terms.quota.gpus, terms.weight),
            (Some(Gpus::ONE.divided_by(2)), 500)
        );
        let project = from_value::<ProjectSpecV2>(&spec, "spec").unwrap();
        assert_eq!(project.to_project("a").unwrap().quota[&Dimension::Gpus], 1);
    }
    let seventh = sharing(&json!({"limit": {"gpus": 0.1428}})).unwrap();
    assert!(seventh.limit.gpus >= Some(Gpus::ONE.divided_by(7)));
}

#[test]
fn a_project_has_terms_by_model_and_by_user() {
    assert_eq!(sharing(&json!({})).unwrap(), Sharing::default());
    let terms = sharing(&json!({
        "quota": {"models": {"MI300X": 8, "1g.10gb": 0.25}},
        "limit": {"models": {"MI300X": 12}, "perUser": {"gpus": 1.5, "workloads": 10}},
        "takeTurns": true,
    }))
    .unwrap();
    assert_eq!(terms.quota.models["1g.10gb"], Gpus::thousandths(250));
    assert_eq!(terms.limit.models["MI300X"], Gpus::whole(12));
    assert_eq!(
        (
            terms.per_user.gpus,
            terms.per_user.workloads,
            terms.takes_turns
        ),
        (Some(Gpus::thousandths(1500)), Some(10), true)
    );
}

#[test]
fn bad_terms_are_refused_alike_in_projects_and_tenants() {
    let many = Value::from_iter((0..65).map(|number| (format!("m{number}"), 1)));
    let cases = [
        (json!({"weight": 0}), "spec.weight", "above 0"),
        (json!({"weight": 1e7}), "spec.weight", "at most 1000000"),
        (json!({"weight": -1}), "spec.weight", "negative"),
        (json!({"weight": "heavy"}), "spec.weight", "not a quantity"),
        (json!({"quota": {"gpus": [1]}}), "spec.quota.gpus", ""),
        (
            json!({"quota": {"gpus": 1e30}}),
            "spec.quota.gpus",
            "too large",
        ),
        (
            json!({"quota": {"models": {"MI250": true}}}),
            "spec.quota.models.MI250",
            "not a quantity",
        ),
        (
            json!({"quota": {"models": {" ": 1}}}),
            "spec.quota.models",
            "names no model",
        ),
        (
            json!({"quota": {"models": {"mi250": 1, "MI250": 2}}}),
            "spec.quota.models",
            "the same model",
        ),
        (
            json!({"limit": {"models": many}}),
            "spec.limit.models",
            "at most 64",
        ),
        (
            json!({"limit": {"perUser": {"workloads": 1.5}}}),
            "spec.limit.perUser.workloads",
            "whole",
        ),
        (
            json!({"quota": {"gpus": 0.5}, "limit": {"gpus": 0.25}}),
            "spec.limit.gpus",
            "below the quota of 0.5",
        ),
        (
            json!({"quota": {"models": {"A": 2, "B": 2}}, "limit": {"gpus": 3}}),
            "spec.limit.gpus",
            "quota of 4",
        ),
        (
            json!({"quota": {"models": {"MI250": 2}}, "limit": {"models": {"mi250": 1}}}),
            "spec.limit.models.mi250",
            "below the quota",
        ),
    ];
    for (spec, field, words) in cases {
        assert_refused(sharing(&spec), field, words);
        assert_refused(tenant("t", &spec), field, words);
    }
}

#[test]
fn a_tenant_has_links_and_a_budget_and_its_names_are_checked() {
    let spec = json!({
        "parent": "company", "projects": ["vision"], "viewers": [{"group": "leads"}],
        "limit": {"monthlyGpuHours": 2}, "onBudgetSpent": "Suspend",
    });
    let read = tenant("research", &spec).unwrap();
    assert_eq!(
        (read.parent.as_deref(), &*read.projects[0]),
        (Some("company"), "vision")
    );
    assert_eq!(
        (read.monthly_budget, read.suspend_when_spent),
        (Some(Cost(7_200_000)), true)
    );
    assert_refused(tenant("R&D", &json!({})), "metadata.name", "lower-case");
    for (spec, field) in [
        (json!({"parent": ""}), "spec.parent"),
        (json!({"projects": ["a", "Vision"]}), "spec.projects[1]"),
        (
            json!({"viewers": [{"user": "u", "group": "g"}]}),
            "spec.viewers[0]",
        ),
    ] {
        assert_refused(tenant("t", &spec), field, "");
    }
}

#[test]
fn fair_share_is_off_until_it_is_enabled() {
    let settings = |fair_share: Value| {
        let spec = from_value::<SettingsSpecV2>(&json!({"fairShare": fair_share}), "spec")?;
        spec.to_settings().map(|_| spec.facts())
    };
    for (written, half_life) in [
        (json!(null), None),
        (json!({"halfLife": "1h"}), None),
        (json!({"enabled": true}), Some(Span::hours(7 * 24))),
        (
            json!({"enabled": true, "halfLife": "1h"}),
            Some(Span::hours(1)),
        ),
    ] {
        assert!(
            settings(written)
                .unwrap()
                .contains(&Fact::FairShare(half_life))
        );
    }
    assert_refused(
        settings(json!({"halfLife": 0})),
        "spec.fairShare.halfLife",
        "",
    );
}
