//! Whatever a file holds, a reader gives a trace that can be replayed or a refusal that can be
//! shown.

use cede_engine::Span;
use cede_sim::{Policy, Projects, Trace, TraceError};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::files::{HEADER, outcome, read, trace, with_file};

const PIECES: &[&str] = &[
    "",
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\n",
    "\r",
    " ",
    "-",
    ".",
    ":",
    "/",
    "=",
    "0",
    "9",
    "e",
    "é",
    "\u{feff}",
    "\u{1b}",
    "T",
    "1e400",
    "1e-400",
    "-0",
    "NaN",
    "inf",
    "99999999999999999999",
    "4294967295",
    "1,5",
    "1.000",
    "9999-12-31",
    "0000-01-01",
    "-009999-01-02T00:00:00Z",
    "31/12/9999",
    "24:00:00",
    "4294967295-00:00:00",
    "19998y",
    "1mo",
    "PT1H",
    "1h ago",
    "[",
    "{",
];

/// `text` with some stretches replaced.
fn damaged(text: impl Into<String>) -> impl Strategy<Value = String> {
    let text = text.into();
    prop::collection::vec((any::<Index>(), 0..6_usize, select(PIECES)), 1..4).prop_map(
        move |edits| {
            let mut text = Vec::from_iter(text.chars());
            for (at, length, piece) in edits {
                let at = at.index(text.len());
                text.splice(at..(at + length).min(text.len()), piece.chars());
            }
            String::from_iter(text)
        },
    )
}

fn assert_sound(result: Result<Trace, TraceError>) {
    match result {
        Ok(trace) => {
            assert!(trace.jobs.is_sorted_by_key(|job| job.submitted));
            assert!(
                trace
                    .jobs
                    .iter()
                    .all(|job| job.gpus > 0 && job.work() >= Span::ZERO)
            );
            assert!(
                trace
                    .outages
                    .iter()
                    .all(|outage| outage.until.is_none_or(|until| until > outage.from))
            );
            let all = outcome(&trace, 2, Policy::PartitionedFifo).summary.all;
            assert_eq!((all.jobs, all.wasted_gpu_hours), (trace.jobs.len(), 0.0));
        }
        Err(error) => assert_fit_to_show(&error),
    }
}

fn assert_fit_to_show(error: &TraceError) {
    let message = format!("{error} {}", error.fix);
    assert!(
        message.len() < 1000 && !message.contains(char::is_control),
        "{message:?}"
    );
}

fn extended(text: &str, read: impl FnOnce(&mut Trace, &std::path::Path) -> Result<(), TraceError>) {
    let mut trace = trace("a,8", "x,a,0,10h,1");
    assert_sound(with_file(text, |path| read(&mut trace, path)).map(|()| trace));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        assert_sound(read([format!("{HEADER}\n").as_bytes(), &bytes].concat()));
        assert_sound(read(bytes));
    }

    #[test]
    fn damaged_jobs(rows in damaged("x,a,2027-01-31 10:00,1h30m,8,low,1800,30,1:00:00\ny,b,13/02/2027,90.5,1,high,,,60\n")) {
        assert_sound(read(format!("{HEADER}\n{rows}")));
    }

    #[test]
    fn damaged_requests(rows in damaged("x,a,0,60,1,someone,\"H100,MI300X\",7\ny,b,5,60,2,,,\n")) {
        assert_sound(read(format!("name,project,submit_time,duration,gpus,user,gpu_models,card_parts\n{rows}")));
    }

    #[test]
    fn damaged_header(header in damaged(HEADER)) {
        assert_sound(read(format!("{header}\nx,a,0,60,1,low,,,\n")));
    }

    #[test]
    fn damaged_sacct(rows in damaged("7|a|2027-01-11T08:00:00|1-02:00:00|cpu=8,gres/gpu:t4=2|low|30:00\n")) {
        assert_sound(read(format!("JobID|Account|Submit|Elapsed|AllocTRES|QOS|Timelimit\n{rows}")));
    }

    #[test]
    fn damaged_projects(text in damaged("name,gpus\na,8\nb,1000\n")) {
        match with_file(text, Projects::read) {
            Ok(projects) => assert!(projects.is_sorted_by(|one, next| one.name < next.name)),
            Err(error) => assert_fit_to_show(&error),
        }
    }

    #[test]
    fn damaged_idle_periods(rows in damaged("x,1h,2h\nx,14400,3600\n")) {
        extended(&format!("job,after,duration\n{rows}"), Trace::read_idle_periods);
    }

    #[test]
    fn damaged_reservations(rows in damaged("r,a,8,100,200,4\n")) {
        extended(&format!("name,project,gpus,start,end,gpus_per_node\n{rows}"), Trace::read_reservations);
    }

    #[test]
    fn damaged_faults(text in damaged(
        r#"[{"node_id":"n","event_time":1.5,"event_type":"fault_start"},{"node_id":"n","event_time":2.5,"event_type":"fault_end"}]"#
    )) {
        extended(&text, |trace, path| trace.read_faults(path, None));
    }

    #[test]
    fn what_is_written_is_read_back(
        name in "[a-z][a-z0-9 ,;\"<é]{0,12}[a-z]",
        seconds in 0..300_000_000_i64,
        gpus in 1..1000_u32,
        separator in select(b",;\t".as_slice()),
        spelling in 0..3_usize,
    ) {
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        let duration = [seconds.to_string(), Span::secs(seconds).to_string(), format!("{hours}:{minutes:02}:{:02}", seconds % 60)];
        let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        table.write_record(["gpus", "name", "duration", "project", "submit_time"]).unwrap();
        table.write_record([&gpus.to_string(), &name, &duration[spelling], "a", "5"]).unwrap();
        let job = read(table.into_inner().unwrap()).unwrap().jobs.remove(0);
        prop_assert_eq!((job.name, job.duration, job.gpus), (name, Span::secs(seconds), gpus));
    }
}
