//! GPU-hours and their cost.

use axum::Json;
use cede_api::{Quantity, SettingsSpecV2, from_value};
use cede_engine::AccountKind;
use cede_history::{Grouping, HoursQuestion, HoursReport, Prices};
use cede_runtime::KindV2;

use crate::calendar::Calendar;
use crate::caller::Reader;
use crate::input::Params;
use crate::openapi::Csv;
use crate::problem::Problem;
use crate::sight::Sight;
use crate::wire::HoursQuery;

fn grouping(name: Option<&str>) -> Result<Grouping, Problem> {
    let name = name.unwrap_or(Grouping::default().name());
    let mut all = Grouping::ALL.iter().copied();
    all.find(|by| by.name().eq_ignore_ascii_case(name))
        .ok_or_else(|| {
            Problem::malformed(format!(
                "by: cannot group by {name:?}; write tenant, project, user or model"
            ))
        })
}

/// A quantity's own arithmetic rounds up to thousandths, and a price may be finer.
fn number(price: &Quantity) -> f64 {
    let with_suffix = |_| {
        price
            .millis()
            .map_or(price.units() as f64, |millis| millis as f64 / 1000.0)
    };
    price.to_string().parse().unwrap_or_else(with_suffix)
}

/// Those of the Settings in force, which of several are the first by name.
async fn prices(reader: &Reader) -> Result<Prices, Problem> {
    let all = reader.app.store.list(KindV2::Settings).await?;
    let Some(settings) = all
        .into_iter()
        .min_by(|one, other| one.name.cmp(&other.name))
    else {
        return Ok(Prices::default());
    };
    // Only the prices are read, so that a fault elsewhere in the Settings withholds no report.
    let only_prices = serde_json::json!({"prices": settings.spec["prices"]});
    let spec: SettingsSpecV2 = from_value(&only_prices, "spec")?;
    let prices = spec.prices.into_iter().flatten();
    Ok(prices
        .map(|(model, price)| (model, number(&price)))
        .collect())
}

/// A member sees only their projects, whatever the grouping.
pub async fn report(
    reader: Reader,
    Params(query): Params<HoursQuery>,
) -> Result<Json<HoursReport>, Problem> {
    let runtime = &reader.app.runtime;
    let calendar = runtime.read(|engine, now| Calendar {
        settings: engine.settings().clone(),
        now,
    });
    let (since, until) = calendar.await?.period(&query)?;
    let mut question = HoursQuestion::new(since, until, grouping(query.by.as_deref())?);
    // A run whose end is still in the backlog would be counted as going on. A busy database gets
    // a second chance.
    if !runtime.flush_history().await && !runtime.flush_history().await {
        return Err(Problem::unavailable(
            "the history is behind the scheduler, so its sums would be wrong; try again once its database has caught up",
        ));
    }
    let scope = reader.history_scope(query.project.as_deref()).await?;
    (question.tenant, question.prices) = (query.tenant, prices(&reader).await?);
    let report = runtime.history().hours(&question, &scope).await?;
    if report.rows.is_empty() {
        // A mistyped name must not pass for a bill of nothing.
        must_exist(&reader, AccountKind::Tenant, question.tenant).await?;
        must_exist(&reader, AccountKind::Project, query.project).await?;
    }
    Ok(Json(report))
}

async fn must_exist(
    reader: &Reader,
    kind: AccountKind,
    name: Option<String>,
) -> Result<(), Problem> {
    let Some(name) = name else { return Ok(()) };
    let accounts = reader
        .app
        .runtime
        .read(move |engine, now| engine.accounts(kind, now));
    // A tenant that the reader may not see is refused like one that does not exist.
    let is_seen = kind != AccountKind::Tenant || Sight::of(reader).await?.sees(&name);
    if is_seen && accounts.await?.iter().any(|account| account.name == name) {
        return Ok(());
    }
    let kind = kind.name();
    Err(Problem::not_found(format!(
        "there is no {kind} named {name}, and none of that name held a GPU in this period; check the name"
    )))
}

pub async fn export(reader: Reader, query: Params<HoursQuery>) -> Result<Csv, Problem> {
    let Json(report) = report(reader, query).await?;
    Ok(Csv(crate::hours::csv(&report)))
}
