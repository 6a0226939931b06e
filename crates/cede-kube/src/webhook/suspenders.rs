//! Who suspended a workload, which only cede may say.

use cede_api::keys;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Judge;
use super::gangs::marked_suspended;
use super::review::Request;
use super::submitters::any_differs;
use crate::json::{annotate, annotation};

pub(super) const KEYS: [&str; 2] = [keys::SUSPENDED_BY, keys::SUSPENDED_AT];

/// In CEL: an update would suspend or resume the object, or change who suspended it.
pub(super) fn is_edited() -> String {
    any_differs(KEYS.into_iter().chain([keys::OWNER_SUSPENDED]))
}

impl Judge {
    /// Names the user if the request suspends the object. Otherwise the object keeps the name that it
    /// had, whatever it says of that itself. `was_suspended` is for one that bore no mark of that.
    pub(super) fn name_suspender(
        &self,
        request: &Request,
        object: &mut Value,
        was_suspended: bool,
    ) {
        let old = &request.old_object;
        if !marked_suspended(object) || marked_suspended(old) || was_suspended {
            for key in KEYS {
                annotate(object, key, annotation(old, key).clone());
            }
            return;
        }
        // cede's API writes for a user whom it has authenticated, and has named them.
        if !self.is_own(request) {
            annotate(object, keys::SUSPENDED_BY, json!(request.user().name));
        }
        annotate(
            object,
            keys::SUSPENDED_AT,
            json!(format!("{:.3}", Timestamp::now())),
        );
    }

    pub(super) fn with_suspender(&self, request: &Request) -> Value {
        let mut object = request.object.clone();
        self.name_suspender(request, &mut object, false);
        object
    }
}
