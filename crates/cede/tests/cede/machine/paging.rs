//! The API's lists, a page at a time.

use serde_json::Value;

use super::Lab;
use crate::harness::{elements, http_client, text, wait_until};

#[test]
fn pages_of_the_queue_follow_each_other_and_leave_out_a_job_that_has_ended() {
    let lab = Lab::start(1);
    for name in ["runs", "d", "c", "b", "a"] {
        lab.submit_lasting(&format!("default/{name}"), "--gpus 1");
    }
    lab.await_running(&["default/runs"]);
    let token = lab.cede(&["token"]).success();
    let http = http_client(Vec::new()).build().unwrap();
    let page = |query: &str| {
        let url = format!("http://{}/api/v1/workloads?limit=2{query}", lab.listen);
        let response = http.get(url).bearer_auth(token.trim()).send().unwrap();
        let page: Value = response.error_for_status().unwrap().json().unwrap();
        let row = |row: &Value| format!("{} {}", text(&row["workload"]), row["place_in_line"]);
        let rows: Vec<_> = elements(&page["items"]).iter().map(row).collect();
        let next = page["next"].as_str().map(|next| format!("&after={next}"));
        (rows, next)
    };

    let (mut rows, mut next) = page("");
    assert_eq!(rows, ["default/job/d 1", "default/job/c 2"]);
    lab.cede(&["cancel", "default/a"]).success();
    wait_until("the job has left the queue", || lab.queue().len() == 4);
    rows.clear();
    while let Some(query) = next {
        let (more, after) = page(&query);
        rows.extend(more);
        next = after;
    }
    assert_eq!(rows, ["default/job/b 3", "default/job/runs null"]);
}
