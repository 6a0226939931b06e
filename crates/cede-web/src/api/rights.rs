//! What the caller may do, so that a client offers only that.

use axum::Json;
use cede_runtime::{KindV2, Right, Verb};

use crate::caller::Reader;
use crate::input::Params;
use crate::problem::Problem;
use crate::wire::{Allowed, RightsQuery};

pub async fn check(
    reader: Reader,
    Params(query): Params<RightsQuery>,
) -> Result<Json<Allowed>, Problem> {
    let name = query.name.as_deref().unwrap_or_default();
    let allowed = match query.to.as_deref().unwrap_or_default() {
        RightsQuery::ADMINISTER => reader.may(&Right::Administer).await?,
        RightsQuery::SUSPEND => reader.may(&Right::Suspend(name.into())).await?,
        verb => {
            let verb = [Verb::Create, Verb::Update, Verb::Delete]
                .into_iter()
                .find(|one| one.name() == verb);
            let verb = verb.ok_or_else(|| {
                Problem::malformed("to: write administer, suspend, create, update or delete")
            })?;
            let kind = query.kind.as_deref().and_then(KindV2::named);
            let kind = kind.ok_or_else(|| {
                Problem::malformed("kind: write Project, Tenant, Reservation or Settings")
            })?;
            reader.may_change(verb, kind, name).await?
        }
    };
    Ok(Json(Allowed { allowed }))
}
