use cede_sim::{Policy, Pool, html_report};

use crate::files::{outcome, trace};

#[test]
fn the_report_needs_nothing_else_and_keeps_names_as_text() {
    let trace = trace(
        "<script>x</script>,8",
        "one,<script>x</script>,0,3600,8\ntwo,<script>x</script>,0,3600,8",
    );
    let page = html_report(
        &trace,
        &Pool::new(&trace, 1, 8),
        &[outcome(&trace, 1, Policy::PartitionedFifo)],
    );
    assert!(
        page.contains("&lt;script&gt;x&lt;/script&gt;</th><td>30m00s</td>"),
        "{page}"
    );
    assert_eq!(page.matches("<polyline").count(), 3);
    for outside in ["<script", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(outside), "{outside}");
    }
}
