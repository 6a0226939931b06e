use cede_engine::Vendor;
use proptest::prelude::*;

use super::amd;
use crate::{Card, Fault, read_scrape};

fn only(text: &str) -> Card {
    let mut cards = read_scrape(text);
    assert_eq!(cards.len(), 1, "{cards:?}");
    cards.remove(0)
}

fn activities(text: &str) -> Vec<(String, Option<u8>)> {
    read_scrape(text)
        .iter()
        .map(|card| (card.id.to_string(), card.believed_activity()))
        .collect()
}

fn pods(labels: &str) -> Vec<String> {
    let card = only(&format!(r#"DCGM_FI_DEV_GPU_UTIL{{gpu="0",{labels}}} 0"#));
    card.pods
        .iter()
        .map(|pod| format!("{}/{}", pod.namespace, pod.name))
        .collect()
}

#[test]
fn an_amd_card_is_read_with_or_without_the_prefix() {
    for prefix in ["", "amd_"] {
        let values = [
            ("gfx_activity", 35.0),
            ("package_power", 410.0),
            ("used_vram", 2.0),
            ("total_vram", 196_608.0),
        ];
        let card = only(
            &values
                .map(|(name, value)| amd(&format!("{prefix}gpu_{name}"), 3, value))
                .concat(),
        );
        assert_eq!(
            (card.id.vendor, card.id.index, card.host.as_deref()),
            (Vendor::Amd, 3, Some("n1"))
        );
        assert_eq!(
            (card.believed_activity(), card.watts),
            (Some(35), Some(410.0))
        );
        assert_eq!(
            (card.memory_used, card.memory_total),
            (Some(2 << 20), Some(192 << 30))
        );
    }
}

#[test]
fn an_nvidia_card_is_read_past_titles_comments_and_repeats() {
    let card = only(
        r#"A title
        # TYPE DCGM_FI_DEV_GPU_UTIL gauge
        DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-1",modelName="Tesla T4",Hostname="h"} 3
        DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-1",modelName="Tesla T4",Hostname="h"} 0
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="1",Hostname="h"} 0.29
        DCGM_FI_DEV_FB_USED{gpu="1",Hostname="h"} 24
        DCGM_FI_DEV_FB_FREE{gpu="1",Hostname="h"} 1000
        DCGM_FI_DEV_GPU_TEMP{gpu="1",Hostname="h"}"#,
    );
    assert_eq!(
        (card.believed_activity(), card.memory_total, card.celsius),
        (Some(29), Some(1 << 30), None)
    );
    assert_eq!(
        (card.serial.as_deref(), card.model.as_deref()),
        (Some("GPU-1"), Some("Tesla T4"))
    );
}

#[test]
fn a_slice_is_read_from_its_own_engine_and_shares_the_faults_of_its_card() {
    let text = r#"
        DCGM_FI_DEV_GPU_UTIL{gpu="0",GPU_I_ID="7"} 0
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="7"} 0.95
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="8"} 0
        DCGM_FI_DEV_GPU_UTIL{gpu="0",GPU_I_ID="9"} 0
        DCGM_FI_DEV_POWER_USAGE{gpu="0"} 390
        DCGM_FI_DEV_XID_ERRORS{gpu="0"} 79"#;
    assert_eq!(
        activities(text),
        [
            ("0/7".into(), Some(95)),
            ("0/8".into(), Some(0)),
            ("0/9".into(), None)
        ]
    );
    assert!(
        read_scrape(text)
            .iter()
            .all(|slice| slice.fault == Some(Fault::failed("fatal XID 79")))
    );
}

#[test]
fn an_amd_partition_is_as_busy_as_its_busiest_engine_and_not_as_its_card() {
    let line = |metric: &str, partition: u32, more: &str, value: u32| {
        let labels = format!(
            r#"gpu_id="0",gpu_compute_partition_type="cpx",gpu_partition_id="{partition}""#
        );
        format!("gpu_gfx_{metric}{{{labels}{more}}} {value}\n")
    };
    let text = [
        line("activity", 0, "", 4),
        line("activity", 1, "", 0),
        line("busy_instantaneous", 1, r#",xcc_index="0""#, 0),
        line("busy_instantaneous", 1, r#",xcc_index="1""#, 80),
        line("activity", 2, "", 0),
        line("busy_instantaneous", 3, r#",xcc_index="0""#, 0),
        line("busy_instantaneous", 3, r#",xcc_index="1""#, 65535),
    ];
    let expected = [("0", None), ("0/1", Some(80)), ("0/2", None), ("0/3", None)];
    assert_eq!(
        activities(&text.concat()),
        expected.map(|(id, percent)| (id.to_owned(), percent))
    );
}

#[test]
fn no_activity_at_a_working_power_draw_is_unknown() {
    let believed = |model: &str, percent: u32, watts: u32, more: &str| {
        let labels = format!(r#"{{gpu="0",modelName="{model}"}}"#);
        only(&format!("DCGM_FI_DEV_GPU_UTIL{labels} {percent}\nDCGM_FI_DEV_POWER_USAGE{labels} {watts}\n{more}"))
            .believed_activity()
    };
    assert_eq!(believed("Tesla T4", 0, 30, ""), Some(0));
    assert_eq!(believed("Tesla T4", 0, 66, ""), None);
    assert_eq!(believed("NVIDIA H100 80GB HBM3", 0, 120, ""), Some(0));
    assert_eq!(believed("NVIDIA H100 80GB HBM3", 2, 650, ""), None);
    assert_eq!(believed("NVIDIA H100 80GB HBM3", 90, 650, ""), Some(90));
    assert_eq!(
        believed(
            "NVIDIA H100 80GB HBM3",
            0,
            240,
            r#"DCGM_FI_DEV_POWER_MGMT_LIMIT{gpu="0"} 250"#
        ),
        None
    );
    assert_eq!(believed("a new model", 0, 180, ""), Some(0));
    assert_eq!(believed("a new model", 0, 700, ""), None);
}

#[test]
fn numbers_that_stand_for_no_value_are_neither_readings_nor_faults() {
    for blank in [
        f64::NAN,
        f64::INFINITY,
        -1.0,
        2_147_483_632.0,
        9.223_372_036_854_776e18,
    ] {
        let metrics = [
            "gpu_gfx_activity",
            "gpu_health",
            "gpu_junction_temperature",
            "gpu_ecc_uncorrect_total",
        ];
        let card = only(&metrics.map(|metric| amd(metric, 0, blank)).concat());
        assert_eq!(
            (card.activity, card.celsius, card.fault),
            (None, None, None),
            "{blank}"
        );
    }
}

#[test]
fn each_sign_of_ill_health_has_its_gravity() {
    let (healthy, degraded, failed) = (None, Some(false), Some(true));
    let mut cases = vec![
        ("gpu_health", 1, healthy),
        ("gpu_health", 0, failed),
        ("gpu_ecc_uncorrect_total", 0, healthy),
        ("gpu_ecc_uncorrect_total", 2, degraded),
        ("gpu_junction_temperature", 92, healthy),
        ("gpu_junction_temperature", 104, degraded),
        ("DCGM_FI_DEV_GPU_TEMP", 92, degraded),
        ("DCGM_EXP_GPU_HEALTH_STATUS", 0, healthy),
        ("DCGM_EXP_GPU_HEALTH_STATUS", 10, degraded),
        ("DCGM_EXP_GPU_HEALTH_STATUS", 20, failed),
        ("DCGM_FI_DEV_ROW_REMAP_FAILURE", 1, failed),
        ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", 1, degraded),
    ];
    let xids = [
        (
            healthy,
            &[0, 8, 13, 31, 32, 43, 45, 63, 68, 92, 94, 121, 137, 163][..],
        ),
        (
            failed,
            &[
                46, 48, 62, 64, 74, 79, 95, 109, 119, 120, 140, 143, 151, 171,
            ],
        ),
        // The last two are unused and unknown.
        (degraded, &[54, 145, 154, 167, 61, 500]),
    ];
    for (gravity, codes) in xids {
        cases.extend(
            codes
                .iter()
                .map(|code| ("DCGM_FI_DEV_XID_ERRORS", *code, gravity)),
        );
    }
    for (metric, value, expected) in cases {
        let card = only(&format!(r#"{metric}{{gpu="0",gpu_id="0"}} {value}"#));
        assert_eq!(
            card.fault.map(|fault| fault.failed),
            expected,
            "{metric} {value}"
        );
    }
}

#[test]
fn an_uncorrectable_error_that_was_contained_is_no_fault_of_the_card() {
    let fault = |xid: u32| {
        only(&format!("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{{gpu=\"0\"}} 1\nDCGM_FI_DEV_XID_ERRORS{{gpu=\"0\"}} {xid}")).fault
    };
    assert_eq!(fault(94), None);
    assert_eq!(fault(95), Some(Fault::failed("fatal XID 95")));
    assert_eq!(
        fault(45),
        Some(Fault::degraded("uncorrectable ECC errors: 1"))
    );
}

#[test]
fn an_amd_card_goes_by_its_series_and_is_held_to_that_models_power() {
    let at_350_watts = |series: &str| {
        let labels = r#"gpu_id="0",card_model="102-G30211-0C""#;
        let card = only(&format!(
            "gpu_gfx_activity{{{labels}}} 0\ngpu_power_usage{{{labels},card_series=\"{series}\"}} 350"
        ));
        (card.believed_activity(), card.model.unwrap())
    };
    assert_eq!(
        at_350_watts("AMD Instinct MI300X OAM"),
        (Some(0), "AMD Instinct MI300X OAM".into())
    );
    assert_eq!(
        at_350_watts("AMD Instinct MI210"),
        (None, "AMD Instinct MI210".into())
    );
    for nameless in ["", "N/A", "0x74a1"] {
        assert_eq!(at_350_watts(nameless), (None, "102-G30211-0C".into()));
    }
}

#[test]
fn the_holder_is_never_the_exporter() {
    assert_eq!(pods(r#"namespace="lab",pod="train""#), ["lab/train"]);
    assert_eq!(
        pods(r#"pod_namespace="lab",pod_name="train",namespace="ops",pod="dcgm""#),
        ["lab/train"]
    );
    assert_eq!(
        pods(r#"exported_namespace="lab",exported_pod="train",namespace="ops",pod="dcgm""#),
        ["lab/train"]
    );
    assert_eq!(
        pods(r#"exported_pod="train",namespace="lab",pod="dcgm""#),
        ["lab/train"]
    );
    assert_eq!(
        pods(r#"Hostname="dcgm",namespace="ops",pod="dcgm""#),
        [""; 0]
    );
    assert_eq!(pods(r#"namespace="",pod="""#), [""; 0]);
}

proptest! {
    #[test]
    fn damage_to_a_reply_gives_no_impossible_reading(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..12),
        length in any::<prop::sample::Index>(),
    ) {
        let metrics = ["gpu_gfx_activity", "gpu_power_usage", "gpu_used_vram", "gpu_health"];
        let mut reply = metrics.map(|metric| amd(metric, 0, 1.0) + &amd(metric, 1, 100.0)).concat().into_bytes();
        for (place, byte) in edits {
            *place.get_mut(&mut reply) = byte;
        }
        reply.truncate(length.index(reply.len()));
        let cards = read_scrape(&String::from_utf8_lossy(&reply));
        prop_assert!(cards.len() <= 8);
        prop_assert!(cards.iter().all(|card| card.activity.is_none_or(|percent| (0.0..=100.0).contains(&percent))));
    }

    #[test]
    fn any_number_is_believed_only_as_a_percentage(value in any::<f64>()) {
        let believed = only(&amd("gpu_gfx_activity", 0, value)).believed_activity();
        prop_assert_eq!(believed.is_some(), (0.0..=100.0).contains(&value));
    }
}
