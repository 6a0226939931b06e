//! What the last XID error of an NVIDIA card says about the card.
//!
//! Codes are classed by the immediate action that NVIDIA's Xid catalogue gives for each, up to code
//! 172: <https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html>.

use crate::Fault;

/// An uncorrectable memory error that the card kept to the one application that met it.
pub const CONTAINED_MEMORY_ERROR: u64 = 94;

pub fn fault(code: u64) -> Option<Fault> {
    let failed = || Some(Fault::failed(format!("fatal XID {code}")));
    let degraded = || Some(Fault::degraded(format!("XID {code}")));
    match code {
        // There has been no error.
        0 => None,
        // The action is to ignore it.
        14
        | 37
        | 38
        | 43
        | 44
        | 63
        | 66
        | 67
        | 92
        | 93
        | 106..=108
        | 121
        | 137
        | 141
        | 152
        | 153
        | 157
        | 160
        | 161 => None,
        // The action is to restart the application, which leaves the card fit for the next one.
        8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 60 | 68..=72 | 75..=77 | 80 | 82..=86 | 88 | 89 => {
            None
        }
        CONTAINED_MEMORY_ERROR | 96..=105 | 126..=135 | 139 => None,
        // The driver cleaned up after an application that was ended, or gave news of its power
        // smoothing.
        45 | 162..=165 => None,

        // The action is to reset the card, or to restart its machine.
        46 | 62 | 64 | 79 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143 | 151 | 155 | 156
        | 158 => failed(),
        // A double-bit memory error, the two codes that add detail to one, and a broken NVLink.
        48 | 171 | 172 | 74 => failed(),

        // The action is a check by a person (54, 78, 142, 159), depends on details that only the
        // kernel's log has (144 to 150, 154), or is not given (166 to 170).
        54 | 78 | 142 | 159 | 144..=150 | 154 | 166..=170 => degraded(),
        // A code that the catalogue calls unused, or that is newer than this table, is no proof of
        // health and none of failure. The card takes no new work, and what runs on it is
        // left alone.
        _ => degraded(),
    }
}
