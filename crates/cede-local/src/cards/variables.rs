//! The variables that show a program its cards and no others.
//!
//! Ray refuses ROCr's variable without HIP's, and both Ray and vLLM refuse a HIP variable that
//! differs from CUDA's. Many releases of vLLM read CUDA's as numbers, and give those to NVML.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use cede_engine::Vendor;

use super::Cards;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";

fn joined(all: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(all.map(|one| one.to_string())).join(",")
}

impl Cards {
    pub(crate) fn make_visible(
        &self,
        names: &[String],
        environment: &mut BTreeMap<String, String>,
    ) {
        // The submitter's own values are about other cards.
        for variable in [CUDA, ROCR, HIP] {
            environment.remove(variable);
        }
        let mut set = |variable: &str, value: &str| {
            environment.insert(variable.into(), value.into());
        };
        let mut list = names.join(",");
        match self.vendor_of(names) {
            // HIP counts within what ROCr shows, and takes CUDA's variable for its own.
            Some(Vendor::Amd) => {
                set(ROCR, &list);
                set(HIP, &joined(0..names.len()));
            }
            None if !self.are_real() => [CUDA, ROCR, HIP].iter().for_each(|one| set(one, &list)),
            vendor => {
                if vendor.is_some() && self.is_numbered_alike.load(Ordering::Relaxed) {
                    let gpus = names.iter().filter_map(|name| self.named(name));
                    list = joined(gpus.map(|gpu| gpu.index));
                    set(CUDA_ORDER, "PCI_BUS_ID");
                }
                set(CUDA, &list);
                if self.vendors.contains(&Some(Vendor::Amd)) {
                    set(ROCR, "");
                    set(HIP, &list);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cards::Gpu;

    fn variables(vendors: &[Vendor], is_numbered_alike: bool, names: &[&str]) -> String {
        let gpu = |vendor, index: u32| {
            let prefix = if vendor == Vendor::Amd { "" } else { "GPU-" };
            Gpu::whole(format!("{prefix}{index}"), Some(vendor), index, "A".into())
        };
        let gpus = vendors
            .iter()
            .flat_map(|vendor| (0..4).map(|index| gpu(*vendor, index)));
        let cards = Cards::of(gpus.collect());
        (cards.is_numbered_alike).store(is_numbered_alike, Ordering::Relaxed);
        let mut environment = [CUDA, ROCR, HIP].map(|one| (one.into(), "7".into())).into();
        cards.make_visible(
            &Vec::from_iter(names.iter().map(ToString::to_string)),
            &mut environment,
        );
        let short = |(name, value): (String, String)| {
            format!("{}={value}", name.replace("_VISIBLE_DEVICES", ""))
        };
        Vec::from_iter(environment.into_iter().map(short)).join(" ")
    }

    #[test]
    fn hips_variable_never_differs_from_cudas_and_rocrs_never_comes_alone() {
        let (amd, nvidia) = (&[Vendor::Amd], &[Vendor::Nvidia]);
        let both = &[Vendor::Amd, Vendor::Nvidia];
        let pair = &["GPU-2", "GPU-3"];
        assert_eq!(
            variables(nvidia, true, pair),
            "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA=2,3"
        );
        assert_eq!(variables(nvidia, false, pair), "CUDA=GPU-2,GPU-3");
        assert_eq!(variables(nvidia, true, &[]), "CUDA=");
        assert_eq!(variables(amd, false, &["2", "3"]), "HIP=0,1 ROCR=2,3");
        assert_eq!(variables(amd, false, &[]), "CUDA= HIP= ROCR=");
        assert_eq!(variables(both, true, &["3"]), "HIP=0 ROCR=3");
        assert_eq!(
            variables(both, true, pair),
            "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA=2,3 HIP=2,3 ROCR="
        );
    }
}
