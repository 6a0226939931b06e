//! The history of a server that is killed at the worst moments.

use std::collections::BTreeSet;

use serde_json::json;

use super::Lab;
use crate::harness::{elements, text, wait_until_eq};

const ROUNDS: usize = 80;

#[test]
fn a_server_killed_as_each_preemptor_starts_loses_no_record() {
    let mut lab = Lab::start(1);
    for round in 0..ROUNDS {
        // A victim that has been stopped is protected for a while, so each round has its own.
        let script = format!("mkdir ran-{round} || exit 0; echo up; exec sleep 1000");
        lab.submit(
            &format!("default/victim-{round}"),
            "--priority low",
            &script,
        );
        lab.log(&format!("victim-{round}"), 1);
        // The preemptor's first act is to kill the server, so the submission may get no answer.
        let script = format!("kill -KILL {}", lab.daemon.pid());
        lab.with_script(
            &format!("submit --name urgent-{round} --priority high"),
            &script,
        );
        crate::harness::wait_until("the server is killed", || lab.daemon.exit_status());
        lab.restart();
        assert_eq!(lab.exit_code(&format!("victim-{round}")), 0);
    }
    wait_until_eq(
        "the records' outcomes",
        vec![json!("PreemptorRunning"); ROUNDS],
        || {
            let records = lab.words("preemptions --limit 1000 -o json").json();
            Vec::from_iter(
                elements(&records)
                    .iter()
                    .map(|record| record["outcome"].clone()),
            )
        },
    );
    let history = lab.words("history -o json").json();
    let ended = BTreeSet::from_iter(
        elements(&history)
            .iter()
            .map(|job| text(&job["name"]).to_owned()),
    );
    assert_eq!(
        ended,
        BTreeSet::from_iter((0..ROUNDS).flat_map(|round| {
            ["urgent", "victim"].map(|name| format!("default/job/{name}-{round}"))
        }))
    );
}
