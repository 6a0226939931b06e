//! Which exporters there are, and whose work each card is doing.

use cede_engine::{CardPart, Gpus};
use cede_telemetry::{Card, Holder, Source, Tenancy};

use crate::Index;
use crate::translate::Key;

impl Index {
    /// Each exporter's own pod, since a Service shows one node at a time.
    pub fn exporters(&self) -> Vec<Source> {
        let exporters = self.read(|cluster| cluster.exporters());
        let source = |one: crate::translate::Exporter| {
            Some(Source::Exporter {
                url: format!("http://{}", one.address).parse().ok()?,
                node: Some(one.node),
            })
        };
        exporters.into_iter().filter_map(source).collect()
    }
}

impl Tenancy for Index {
    fn node(&self, card: &Card) -> Option<String> {
        self.read(|cluster| {
            let is_node = |name: &&String| cluster.has(&Key::new("", "Node", "", name));
            let of_host = || cluster.node_of_exporter(card.host.as_ref()?);
            let of_holder = || {
                card.pods
                    .iter()
                    .find_map(|pod| cluster.pod(&pod.namespace, &pod.name)?.node)
            };
            card.node
                .iter()
                .chain(&card.host)
                .find(is_node)
                .cloned()
                .or_else(of_host)
                .or_else(of_holder)
        })
    }

    fn holders(&self, node: &str, card: &Card) -> Vec<Holder> {
        let holder = |name: &cede_telemetry::PodName| {
            let pod = self.read(|cluster| cluster.pod(&name.namespace, &name.name))?;
            let holds = pod.gpus > 0
                && pod.node.as_deref() == Some(node)
                && name.uid.as_ref().is_none_or(|uid| *uid == pod.uid);
            if !holds {
                return None;
            }
            Some(Holder {
                workload: pod.workload?,
                since: pod.started?,
            })
        };
        card.pods.iter().filter_map(holder).collect()
    }

    fn is_shared(&self, node: &str, card: &Card) -> bool {
        let is_of_card = card.id.partition.is_none();
        let shares = |part: &CardPart| part.is_shared || is_of_card && part.share < Gpus::ONE;
        self.read(|cluster| {
            let mut pods = card
                .pods
                .iter()
                .map(|pod| Key::new("", "Pod", &pod.namespace, &pod.name));
            pods.any(|pod| cluster.parts_held(&pod, node).into_iter().any(shares))
        })
    }
}
