//! Flags' values, and what exporters send.

use std::fmt::Display;
use std::str::FromStr;

use cede_api::{Duration, parts};
use cede_engine::Gpus;
use cede_local::Array;
use cede_sim::ModelNodes;
use cede_telemetry::read_scrape;
use cede_web::{ClusterAddress, SecureUrl};

use super::{assert_fit_to_show, damage, fuzz};

const SCRAPES: [&str; 2] = [
    r#"DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",UUID="GPU-1",GPU_I_ID="7",GPU_I_PROFILE="1g.10gb",Hostname="n1",namespace="a",pod="x"} 0.5
DCGM_FI_DEV_FB_USED{gpu="0",GPU_I_ID="7",Hostname="n1"} 100
DCGM_FI_DEV_FB_FREE{gpu="0",GPU_I_ID="7",Hostname="n1"} 9000 1799582400000
DCGM_FI_DEV_XID_ERRORS{gpu="0",err_code="94",Hostname="n1"} 94
DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{gpu="0",Hostname="n1"} 1
DCGM_EXP_GPU_HEALTH_STATUS{gpu="1",health_watch="MEM",Hostname="n1"} 20"#,
    r#"amd_gpu_gfx_activity{gpu_id="0",gpu_partition_id="0",gpu_compute_partition_type="cpx",serial_number="1",hostname="n1"} 40
amd_gpu_gfx_busy_instantaneous{gpu_id="1",gpu_partition_id="1",xcc_index="0",serial_number="1",hostname="n1"} 80
amd_gpu_package_power{gpu_id="0",gpu_partition_id="0",serial_number="1",hostname="n1"} 410.5
amd_gpu_health{gpu_id="0",card_model="102-G30211",hostname="n1"} 0"#,
];

/// `check` is given the text and what was read of it.
fn fuzz_flag<T: FromStr<Err: Display> + 'static>(samples: &[&str], check: fn(&str, T)) {
    assert!(samples.iter().all(|sample| sample.parse::<T>().is_ok()));
    fuzz(64, damage::text(samples), move |text| match text.parse() {
        Ok(value) => check(&text, value),
        Err(error) => assert_fit_to_show(error),
    });
}

#[test]
fn durations() {
    fuzz_flag(&["1h30m", "0.5d", "90s 250ms"], |_, read: Duration| {
        assert_eq!(read.to_string().parse(), Ok(read));
    });
}

#[test]
fn arrays() {
    fuzz_flag(&["0-99%4", "1,3,10-20:2"], |_, read: Array| {
        assert_eq!(String::from(read.clone()).parse(), Ok(read));
    });
}

#[test]
fn nodes_of_a_model() {
    fuzz_flag(&["MI300X=4", "H100=2/7"], |_, read: ModelNodes| {
        assert!(!read.model.is_empty() && read.parts.is_none_or(|parts| parts > 1));
    });
}

#[test]
fn addresses() {
    let urls = ["https://127.0.0.1:8443/realms/a", "http://[::1]:5556"];
    fuzz_flag(&urls, |text, read: SecureUrl| {
        assert_eq!(read.as_str(), text);
        assert!(format!("east={text}").parse::<ClusterAddress>().is_ok());
    });
}

#[test]
fn profiles_of_parts() {
    let profiles = damage::text(&["1g.10gb+me", "1c.3g.40gb", "cpx_nps4"]);
    fuzz(64, profiles, |profile| {
        let slices = ["", "A30"].map(|card| parts::mig_slice(card, &profile));
        for part in slices
            .into_iter()
            .chain([parts::amd_partition("", &profile)])
            .flatten()
        {
            assert!(Gpus::ZERO < part.share && part.share <= Gpus::ONE);
        }
        assert_ne!(parts::mig_slice_bytes(&profile), Some(0));
    });
}

#[test]
fn exporters_replies() {
    assert!(SCRAPES.iter().all(|scrape| read_scrape(scrape).len() >= 2));
    fuzz(64, damage::text(&SCRAPES), |reply| {
        let cards = read_scrape(&reply);
        assert!(cards.len() <= reply.lines().count());
        for card in cards {
            assert!(
                card.believed_activity()
                    .is_none_or(|percent| percent <= 100)
            );
            assert!(
                card.watts
                    .is_none_or(|watts| watts.is_finite() && watts >= 0.0)
            );
        }
    });
}
