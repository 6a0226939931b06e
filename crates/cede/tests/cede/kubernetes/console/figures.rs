//! The card map, the chart of activity and the page of a preemption, on the busy cluster.

use serde_json::{Value, json};

use super::busy::Busy;
use crate::assert_has;
use crate::harness::{Browser, elements, text, wait_until, wait_until_eq};
use crate::kubernetes::World;

/// As a member, who sees most holders only as another project's.
pub fn the_card_map_agrees_with_the_capacity(browser: &Browser, world: &World) {
    browser.open(&world.server.url("/nodes"));
    let marks = "[...document.querySelectorAll('[data-node]')].map((node) =>
        [...node.querySelectorAll('.card')].map((card) => `${card.dataset.use}:${card.querySelector('b').textContent}`).join(' '))";
    let expected = [
        "reserved:R reserved:R reserved:R reserved:R",
        "other:# other:# free: free:",
        "other:# other:# other:# other:#",
        "other:# free: held:1 unhealthy:!",
    ];
    wait_until_eq("the cards", json!(expected), || browser.evaluate(marks));
    let capacity = world.json(&["capacity"]);
    for (node, cards) in elements(&capacity["nodes"]).iter().zip(expected) {
        let count = |name: &str| cards.matches(name).count();
        let drawn = [
            count("held") + count("other"),
            count("reserved"),
            count("free"),
            4 - count("!"),
        ];
        let figures = ["allocated", "reserved_unused", "free", "healthy"].map(|name| &node[name]);
        assert_eq!(json!(drawn), json!(figures), "{node}");
    }
}

pub fn a_gap_in_the_samples_is_a_gap_in_the_chart(browser: &Browser, busy: &Busy) {
    let world = &busy.world;
    let chart = || -> Value {
        let url = world.server.url("/api/v1/workloads/c/job/busy/activity");
        let request = world.server.http.get(url).bearer_auth(world.admin().token);
        request.send().unwrap().json().unwrap()
    };
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    wait_until("there are some samples", || {
        elements(&chart()["samples"]).len() >= 4
    });
    busy.exporter.say(String::new());
    wait_until("there has been none for a while", || {
        let chart = chart();
        let last = time(&elements(&chart["samples"]).last().unwrap()["at"]);
        time(&chart["as_of"]).duration_since(last).as_secs() >= 4
    });
    busy.exporter.say(busy.readings.clone());
    browser.open(&world.server.url("/workloads/c/job/busy"));
    browser.await_text("Where the line is broken, there were no readings.");
    let lines = browser.evaluate("document.querySelectorAll('.trace').length");
    assert!(lines.as_u64() >= Some(2), "{lines}");
}

/// Opens the one record that has this workload as its victim.
fn open_record(browser: &Browser, world: &World, victim: &str) -> Value {
    let mut record = world.json(&["preemptions", "--workload", victim]);
    let path = format!("/preemptions/{}", text(&record[0]["id"]));
    browser.open(&world.server.url(&path));
    record[0].take()
}

pub fn a_stop_by_a_rule_speaks_of_no_preemptor(browser: &Browser, world: &World) {
    for (victim, title, grounds) in [
        (
            "c/job/idle",
            "Stop for idle GPUs",
            "for the whole idle timer",
        ),
        (
            "a/job/guest",
            "Stop for another project's reservation",
            "when the window opens",
        ),
    ] {
        open_record(browser, world, victim);
        let page = browser.evaluate("document.querySelector('main').innerText");
        assert_has(text(&page), title);
        assert_has(text(&page), grounds);
        for of_a_preemptor in [
            "Waited before",
            "Makes room for",
            "Alternatives",
            "/project/",
        ] {
            assert!(!text(&page).contains(of_a_preemptor), "{page}");
        }
    }
}

pub fn an_assumed_restore_is_kept_apart_from_what_was_measured(browser: &Browser, world: &World) {
    world.set(json!({"stopMargin": "1h", "restoreTime": "5m"}));
    world.finish_job("zebra/zebra-owner");
    // Its project's quota is taken, so it borrows the node again.
    world.await_phase("a/job/borrower", "Running");
    let record = wait_until("its resumption is on the record", || {
        let record = open_record(browser, world, "a/job/borrower");
        (!record["victims"][0]["resumed"].is_null()).then_some(record)
    });
    let [measured, assumed] = ["measured_gpu_seconds", "assumed_gpu_seconds"]
        .map(|part| record["losses"][0][part].as_u64().unwrap());
    assert_eq!(
        (assumed, json!(measured + assumed)),
        (4 * 300, record["lost_gpu_seconds"].clone())
    );
    let tiles = "Object.fromEntries([...document.querySelectorAll('.tile')].map((tile) => [tile.children[0].innerText, tile.children[1].innerText]))";
    let shown = |seconds| cede_engine::Cost::from_gpu_seconds(seconds).to_string();
    wait_until_eq(
        "the tiles",
        json!([shown(measured), shown(assumed)]),
        || {
            let tiles = browser.evaluate(tiles);
            json!([tiles["Measured loss"], tiles["Assumed restore"]])
        },
    );
}
