//! The form fields that projects and tenants have in common.

use maud::{Markup, html};

use super::forms::{Fields, Typed};

pub fn quota_and_limits(fields: &Fields) -> Markup {
    let pair = |key: &str, label: &str, hint: &str| {
        html! { div.pair {
            (fields.input(&format!("spec.quota.{key}"), &format!("{label} quota"), Typed::Number, hint))
            (fields.input(&format!("spec.limit.{key}"), &format!("{label} limit"), Typed::Number, ""))
        } }
    };
    let when_spent = [
        ("BlockNew", "Start nothing new"),
        ("Suspend", "Also stop running work"),
    ];
    html! {
        (pair("gpus", "GPU", "Such as 8 or 0.5. If blank, the sum of the models."))
        div.pair {
            (fields.amounts("spec.quota.models", "Quota by model", "One to a line, such as MI300X: 8. Other models are then only borrowed."))
            (fields.amounts("spec.limit.models", "Limit by model", "Work that takes any model then goes to another."))
        }
        (pair("gpuMemory", "GPU memory", "Such as 1536Gi"))
        (pair("cpu", "CPU", "Cores, such as 64"))
        (pair("memory", "Memory", "Such as 512Gi"))
        div.pair {
            (fields.input("spec.limit.monthlyGpuHours", "GPU-hours a month", Typed::Number, ""))
            (fields.select("spec.onBudgetSpent", "When they are spent", &when_spent, ""))
        }
        (fields.input("spec.limit.workloads", "Most workloads at once", Typed::Number, ""))
    }
}

pub fn sharing(fields: &Fields) -> Markup {
    html! {
        (fields.input("spec.weight", "Weight", Typed::Number, "Its share of the spare GPUs beside its siblings, while fair share is on. By default, 1."))
        div.pair {
            (fields.input("spec.limit.perUser.gpus", "Most GPUs for each user", Typed::Number, "Such as 8 or 0.5"))
            (fields.input("spec.limit.perUser.workloads", "Most workloads for each user", Typed::Number, ""))
        }
    }
}
