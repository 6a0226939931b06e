use cede_engine::{Span, Time};
use cede_sim::{Class, IdlePeriod, Job, Outage, Projects, Trace, TraceError};

use crate::files::{projects, read, trace, with_file};

const PLAIN: &str = "name,project,submit_time,duration,gpus,priority\nrun-9,a,0,5400,8,low\nrun-10,b,86400,1500,2,high\n";

/// What a replay depends on.
fn essence(trace: &Trace) -> Vec<Job> {
    let from_start = |job: &Job| Job {
        line: 0,
        submitted: Time((job.submitted - trace.start()).0),
        ..job.clone()
    };
    trace.jobs.iter().map(from_start).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, TraceError>,
    line: Option<u64>,
    cause: &str,
) {
    let error = result.unwrap_err();
    assert!(
        error.line == line && error.cause.contains(cause) && !error.fix.is_empty(),
        "{error:?}"
    );
}

#[test]
fn the_plain_form_is_read() {
    let job = read(PLAIN).unwrap().jobs.remove(1);
    let (name, submitted, duration) = ("run-10".into(), Time::from_secs(86_400), Span::secs(1500));
    assert_eq!(
        job,
        Job {
            name,
            project: 1,
            submitted,
            duration,
            gpus: 2,
            class: Class::High,
            line: 3,
            ..Job::default()
        }
    );
}

#[test]
fn other_ways_to_save_it_give_the_same_jobs() {
    let with_times = |first, second| {
        PLAIN
            .replace(",0,", &format!(",{first},"))
            .replace("86400", second)
    };
    let forms = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace(',', ";"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " , "),
        format!("Jobs of January,,,\n\n{}", PLAIN.replace('\n', "\n,,,,,\n\n")),
        "GPUs,Owner,Name,Priority,Duration (s),Submit Time,PROJECT\n2,x,run-10,HIGH,1500,86400,b\n8,y,run-9,Low,5400,0,a".into(),
        PLAIN.replace("5400", "1h30m").replace("1500", "0:25:00"),
        PLAIN.replace("5400", "\"5,400\"").replace(",8,", ",8.0,"),
        with_times("2027-01-31", "2027-02-01"),
        with_times("2027-01-31T09:00:00+01:00", "2027-02-01 08:00:00 UTC"),
        with_times("31/01/2027 14:00", "01/02/2027 14:00"),
        with_times("1/31/2027 2:00 PM", "2/1/2027 2:00 PM"),
        with_times("31-Jan-2027 14:00", "1 February 2027 14:00"),
        with_times("\"January 31, 2027, 2:00 PM\"", "Feb 1 2027 2:00 PM"),
        with_times("31 Jan 2027 2:00\u{202f}PM UTC", "2027-02-01T15:00:00+01:00"),
    ];
    let expected = essence(&read(PLAIN).unwrap());
    for form in forms {
        assert_eq!(
            read(&form).as_ref().map(essence),
            Ok(expected.clone()),
            "{form}"
        );
    }
    let utf16: Vec<u8> = format!("\u{feff}{PLAIN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(essence(&read(utf16).unwrap()), expected);
}

#[test]
fn names_outside_ascii_read_the_same_from_a_spreadsheet() {
    for name in ["café", "Müller-größe", "niño", "résumé – 2"] {
        let text = PLAIN.replace("run-9", name);
        let (western, ..) = encoding_rs::WINDOWS_1252.encode(&text);
        for bytes in [text.as_bytes(), &western] {
            assert_eq!(read(bytes).unwrap().jobs[0].name, name);
        }
    }
    let unmarked = Vec::from_iter(PLAIN.encode_utf16().flat_map(u16::to_le_bytes));
    assert_refused(read(unmarked), None, "without a byte-order mark");
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line() {
    let cases = [
        (
            PLAIN.replace("priority", "priorty"),
            1,
            "looks like priority",
        ),
        (PLAIN.replace(",gpus,", ",cards,"), 1, "no gpus column"),
        (PLAIN.replace("priority", "GPUs"), 1, "two gpus columns"),
        (PLAIN.replace(",b,", ",bb,"), 3, "project \"bb\" is not in"),
        (
            PLAIN
                .replace(",0,", ",46398.25,")
                .replace("86400", "46399.5"),
            2,
            "count of days",
        ),
        (PLAIN.replace("1500", "-5"), 3, "negative"),
        (
            PLAIN.replace("1500", "1:30"),
            3,
            "could be hours and minutes",
        ),
        (PLAIN.replace("1500", "1e300"), 3, "more than 3650 days"),
        (PLAIN.replace(",2,", ",0.5,"), 3, "not a whole number"),
        (PLAIN.replace("high", "urgent"), 3, "not a class"),
        (PLAIN.replace("high", "high,surplus"), 3, "has 7 cells"),
        (PLAIN.replace("run-9", "\"run-9"), 2, "never closed"),
        (
            PLAIN.replace(',', ";").replace("1500", "1.500"),
            3,
            "a decimal or a number of thousands",
        ),
        (
            PLAIN
                .replace(",0,", ",01/02/2027,")
                .replace("86400", "02/02/2027"),
            2,
            "day or the month first",
        ),
        (
            PLAIN
                .replace(",0,", ",31-Jan-27,")
                .replace("86400", "1-Feb-27"),
            2,
            "no year of four digits",
        ),
        (PLAIN.replace(",0,", ",yesterday,"), 2, "is not a time"),
        (
            PLAIN.replace("86400", "2027-01-01"),
            3,
            "on line 2 it is a number of seconds",
        ),
        (
            format!("{PLAIN}\nrun-9,a,0,1,1,low"),
            5,
            "already on line 2",
        ),
    ];
    for (text, line, cause) in cases {
        assert_refused(read(text), Some(line), cause);
    }
    assert_refused(read(""), None, "empty");
    assert_refused(read(b"PK\x03\x04\0\0"), None, "not text");
    assert_refused(
        with_file("name,gpus\na,1\na,2", Projects::read),
        Some(3),
        "already on line 2",
    );
}

#[test]
fn a_row_of_totals_is_not_a_project() {
    for (row, count) in [
        ("Total,24", 2),
        ("Grand Total:,20", 2),
        ("total,24", 2),
        ("total,4", 3),
        ("c,24", 3),
        (",24", 2),
        ("SUM,", 2),
        ("Subtotal,24\nc,4\nSubtotal,4\nTotal,28", 3),
    ] {
        assert_eq!(projects(&format!("a,16\nb,8\n{row}")).len(), count, "{row}");
    }
}

/// The names of a trace's projects and of its jobs, and its notes on totals.
fn with_totals(quotas: &str, rows: &str) -> (String, String, Vec<String>) {
    let mut trace = trace(quotas, rows);
    trace.notes.retain(|note| note.contains("a row of totals"));
    let projects = Vec::from_iter(trace.projects.iter().map(|one| one.name.as_str()));
    let jobs = Vec::from_iter(trace.jobs.iter().map(|one| one.name.as_str()));
    (projects.join(" "), jobs.join(" "), trace.notes)
}

#[test]
fn a_row_of_totals_is_named_in_a_note() {
    for (row, projects, note) in [
        ("Total,24", "a b", "line 4 is left out"),
        (",24", "a b", "line 4 is left out"),
        ("Gesamt,24", "Gesamt a b", r#"project "Gesamt" has no jobs"#),
        ("total,20", "a b total", r#"project "total" has no jobs"#),
    ] {
        let read = with_totals(&format!("a,16\nb,8\n{row}"), "x,a,0,60,1");
        assert!(
            read.0 == projects && read.2.len() == 1 && read.2[0].contains(note),
            "{read:?}"
        );
    }
    for row in [
        "Total,,,60,1",
        "Grand total:,-,0,60,1",
        ",Sum,,60,1",
        ",,,60,1",
    ] {
        let read = with_totals("a,8", &format!("x,a,2027-01-31 14:30,60,1\n{row}"));
        assert!(
            read.1 == "x" && read.2.len() == 1 && read.2[0].contains("line 3"),
            "{read:?}"
        );
    }
    assert_refused(
        with_file("name,gpus\na,8\n,3", Projects::read),
        Some(3),
        "name is empty",
    );
}

#[test]
fn a_project_or_a_job_may_be_called_total() {
    for name in ["total", "Total", "sum"] {
        let trace = trace(
            &format!("z,8\n{name},8"),
            &format!("x,z,0,60,1\n{name},{name},1,60,1"),
        );
        let projects = trace
            .jobs
            .iter()
            .map(|job| &trace.projects[job.project].name);
        assert_eq!(Vec::from_iter(projects), ["z", name]);
        assert_eq!(trace.notes, [""; 0]);
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let refusal = with_file("", |path| {
        std::fs::File::create(path)
            .unwrap()
            .set_len(1 << 30)
            .unwrap();
        Projects::read(path)
    });
    assert_refused(refusal, None, "larger than 256 MiB");
}

#[test]
fn history_may_repeat_a_name_and_have_classes_of_its_own() {
    let jobs = read(
        "name,project,submit_time,duration,gpus,priority,priority_value,preemptible\n\
         a/job/x,a,2027-01-01T00:00:00Z,60,1,serving,500,false\n\
         a/job/x,a,2027-01-02T00:00:00Z,60,1,nightly,-1,true\n\
         a/job/y,a,2027-01-03T00:00:00Z,60,1,team,99,\n",
    );
    let read = Vec::from_iter(
        jobs.unwrap()
            .jobs
            .iter()
            .map(|job| (job.class, job.preemptible)),
    );
    assert_eq!(
        read,
        [
            (Class::High, Some(false)),
            (Class::Low, Some(true)),
            (Class::Medium, None)
        ]
    );
}

#[test]
fn the_default_project_is_there_only_for_jobs_that_name_it() {
    let has_default = |text: &str| {
        read(text)
            .unwrap()
            .projects
            .iter()
            .any(|project| project.name == "default")
    };
    assert!(has_default(&PLAIN.replace(",b,", ",default,")) && !has_default(PLAIN));
}

#[test]
fn sacct_gives_its_gpu_jobs_without_their_steps() {
    let trace = read(
        "JobID|JobName|Account|Submit|Elapsed|AllocTRES|QOS|Timelimit|State\n\
         7|\"odd|a|2027-01-11T08:00:00|1-02:00:00|cpu=8,gres/gpu:a100=16,gres/gpu=16|low|2-00:00:00|COMPLETED\n\
         7.batch|batch|a|2027-01-11T08:00:03|1-02:00:00|cpu=8,gres/gpu=8|||COMPLETED\n\
         8_1|x|b|2027-01-11T09:00:00|05:30|gres/gpu:a100=1,gres/gpu:t4=2,gres/gpumem=4G|normal|UNLIMITED|RUNNING\n\
         9|x|b|2027-01-11T09:10:00|00:12:00|cpu=4|normal|01:00:00|COMPLETED\n\
         10|x|b|2027-01-11T09:30:00|00:00:00||normal|04:00:00|CANCELLED by 4\n",
    )
    .unwrap();
    let jobs = trace.jobs.iter().map(|job| {
        (
            job.name.as_str(),
            job.gpus,
            job.duration,
            job.class,
            job.expected_runtime,
        )
    });
    assert_eq!(
        Vec::from_iter(jobs),
        [
            ("7", 16, Span::hours(26), Class::Low, Some(Span::hours(48))),
            ("8_1", 3, Span::secs(330), Class::Medium, None)
        ]
    );
    assert!(
        trace
            .notes
            .iter()
            .any(|note| note.ends_with("never started or had no GPUs: 2")),
        "{:?}",
        trace.notes
    );
}

fn extended(
    text: &str,
    read: fn(&mut Trace, &std::path::Path) -> Result<(), TraceError>,
) -> Result<Trace, TraceError> {
    let mut trace = trace("a,8", "x,a,100,10h,1");
    with_file(text, |path| read(&mut trace, path)).map(|()| trace)
}

#[test]
fn idle_periods_are_placed_in_a_jobs_work() {
    let idle = |rows: &str| {
        extended(
            &format!("job,after,duration\n{rows}"),
            Trace::read_idle_periods,
        )
    };
    let period = |after, length| IdlePeriod {
        after_work: Span::hours(after),
        length: Span::hours(length),
    };
    assert_eq!(
        idle("x,7h,3h\nx,1h,2h").unwrap().jobs[0].idle,
        [period(1, 2), period(5, 3)]
    );
    assert_refused(idle("x,1h,2h\nx,2h,1h"), Some(3), "overlaps");
    assert_refused(idle("x,9h,2h"), Some(2), "ends after job");
    assert_refused(idle("y,1h,1h"), Some(2), "is not in");
}

#[test]
fn reservations_keep_the_jobs_clock() {
    let reserve = |rows: &str| {
        extended(
            &format!("name,project,gpus,start,end\n{rows}"),
            Trace::read_reservations,
        )
    };
    let windows = reserve("r,a,4,200,300\ns,a,4,400,")
        .unwrap()
        .reservations
        .into_iter()
        .map(|r| (r.start.0, r.end));
    assert_eq!(
        Vec::from_iter(windows),
        [(200_000, Some(Time(300_000))), (400_000, None)]
    );
    assert_refused(reserve("r,a,4,200,200"), Some(2), "end is not after start");
    assert_refused(reserve("r,a,4,1,2\nr,a,4,3,4"), Some(3), "two reservations");
    assert_refused(
        reserve("r,a,4,2027-01-01,"),
        None,
        "submit_time is a number of seconds",
    );
}

#[test]
fn faults_that_overlap_are_one_outage() {
    let faults = |events: &[(&str, f64, &str)]| {
        let event = |(id, day, kind): &(&str, f64, &str)| {
            format!(
                r#"{{"node_id": "{id}", "event_time": {day}, "event_type": "fault_{kind}", "fault_type": {{}}}}"#
            )
        };
        let text = format!(
            "[\n{}]",
            Vec::from_iter(events.iter().map(event)).join(",\n")
        );
        extended(&text, |trace, path| trace.read_faults(path, Some(10))).map(|trace| trace.outages)
    };
    let day = |days: i64| Time::from_secs(100 + days * 86_400);
    assert_eq!(
        faults(&[
            ("q", 1.0, "start"),
            ("q", 2.0, "start"),
            ("q", 3.0, "end"),
            ("q", 4.0, "end"),
            ("p", 5.0, "start")
        ]),
        Ok(vec![
            Outage {
                server: 5,
                from: day(1),
                until: Some(day(4))
            },
            Outage {
                server: 0,
                from: day(5),
                until: None
            }
        ])
    );
    assert_refused(faults(&[("q", 1.0, "end")]), None, "has not started");
    assert_refused(
        faults(&[("q", 1.0, "start"), ("q", 2.0, "over")]),
        Some(3),
        "unknown variant `fault_over`",
    );
}
