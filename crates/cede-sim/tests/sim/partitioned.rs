use cede_sim::{Class, Policy, Pool};

use crate::files::{outcome, trace};

/// The wait of the one `high` job.
fn wait_of_marked(quotas: &str, rows: &str) -> f64 {
    let summary = outcome(&trace(quotas, rows), 10, Policy::PartitionedFifo).summary;
    summary.by_priority[&Class::High].mean_wait_seconds.unwrap()
}

#[test]
fn a_job_that_does_not_fit_blocks_those_behind_it() {
    assert_eq!(
        wait_of_marked("a,8", "x,a,0,100,4\ny,a,1,50,8\nz,a,2,10,1,high"),
        148.0
    );
}

#[test]
fn projects_never_borrow() {
    assert_eq!(
        wait_of_marked("a,8\nb,64", "x,a,0,100,8\ny,a,0,10,1,high\nz,b,0,10,1"),
        100.0
    );
}

#[test]
fn a_small_job_takes_the_tightest_node() {
    assert_eq!(
        wait_of_marked(
            "a,16",
            "w,a,0,10,8\nx,a,0,100,6\ny,a,20,100,2\nz,a,30,10,8,high"
        ),
        0.0
    );
}

#[test]
fn a_gang_needs_whole_nodes_and_room_for_its_remainder() {
    assert_eq!(wait_of_marked("a,16", "x,a,0,100,4\ny,a,0,10,12,high"), 0.0);
    assert_eq!(
        wait_of_marked("a,16", "w,a,0,100,5\nx,a,0,200,4\ny,a,0,10,9,high"),
        100.0
    );
}

#[test]
fn a_job_above_its_quota_is_reported_and_blocks_nobody() {
    let summary = outcome(
        &trace("a,8", "big,a,0,10,9\nsmall,a,1,10,1"),
        2,
        Policy::PartitionedFifo,
    )
    .summary;
    assert_eq!(
        (summary.all.finished, summary.unfinished),
        (1, vec!["big".to_owned()])
    );
}

#[test]
fn quotas_shrink_in_proportion_and_never_grow() {
    let trace = trace("a,30\nb,10", "x,a,0,1,1");
    assert_eq!(
        Pool::new(&trace, 2, 7).with_scaled_quotas().quotas(),
        [10, 3]
    );
    assert_eq!(
        Pool::new(&trace, 100, 8).with_scaled_quotas().quotas(),
        [30, 10]
    );
}
