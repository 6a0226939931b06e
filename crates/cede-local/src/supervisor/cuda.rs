//! The calls of NVIDIA's driver that checkpoint another process, after "CUDA Checkpointing" in the
//! Driver API's manual. The library is loaded when it is needed, so none is needed to build.

#![allow(unsafe_code, reason = "the driver has only a C interface")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::time::Duration;

use libloading::Library;

/// `CUresult`, and those of its values that are told apart here.
type Status = c_int;
const SUCCESS: Status = 0;
const NOT_SUPPORTED: Status = 801;

/// Lock, checkpoint, restore and unlock each take a process's id and 64 bytes of arguments.
type Step = unsafe extern "C" fn(c_int, *mut c_void) -> Status;
const ARGUMENT_BYTES: usize = 64;

/// `CUcheckpointLockArgs`.
#[repr(C, align(8))]
struct LockArguments {
    timeout_ms: c_uint,
    reserved: [u8; ARGUMENT_BYTES - size_of::<c_uint>()],
}

/// `CUcheckpointRestoreArgs`.
#[repr(C, align(8))]
struct RestoreArguments {
    pairs: *const GpuPair,
    count: c_uint,
    reserved: [u8; ARGUMENT_BYTES - size_of::<usize>() - size_of::<c_uint>()],
}

/// `CUcheckpointCheckpointArgs` and `CUcheckpointUnlockArgs`, with no option set.
#[repr(C, align(8))]
struct NoArguments([u8; ARGUMENT_BYTES]);

/// `CUcheckpointGpuPair`: what was on the old card goes to the new one.
#[repr(C)]
pub struct GpuPair {
    old: [u8; 16],
    new: [u8; 16],
}

impl GpuPair {
    /// Takes UUIDs as NVML writes them: `GPU-` and 32 hexadecimal digits, with hyphens.
    pub fn new(old: &str, new: &str) -> Result<Self, String> {
        let bytes = |name: &str| {
            let digits = name.trim_start_matches("GPU-").replace('-', "");
            let number = u128::from_str_radix(&digits, 16);
            let number = number.map_err(|_| format!("{name} is not the UUID of a card"));
            number.map(u128::to_be_bytes)
        };
        Ok(Self {
            old: bytes(old)?,
            new: bytes(new)?,
        })
    }
}

/// `CUprocessState`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Locked,
    Checkpointed,
    /// It has failed, or was left in the middle of a step.
    Unusable,
}

pub struct Cuda(&'static Library);

impl Cuda {
    pub fn load() -> Result<Self, String> {
        // SAFETY: the driver's library is made to be loaded into any process.
        let library = unsafe { Library::new("libcuda.so.1") }
            .map_err(|error| format!("NVIDIA's driver cannot be loaded: {error}"))?;
        // The library starts threads, so it is never unloaded.
        let cuda = Self(Box::leak(Box::new(library)));
        // A restore needs this where the cards are not in persistence mode.
        // SAFETY: this is the signature of `cuInit`, whose flags must be 0.
        let status =
            unsafe { cuda.function::<unsafe extern "C" fn(c_uint) -> Status>("cuInit")?(0) };
        cuda.check("cuInit", status).map(|()| cuda)
    }

    /// # Safety
    ///
    /// `F` must be the type of the function.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol
            .map(|function| *function)
            .map_err(|_| format!("NVIDIA's driver is too old to have {name}"))
    }

    fn check(&self, call: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        let name = self.name_of(status);
        let name = name.unwrap_or_else(|| format!("error {status}"));
        Err(format!("{call} failed with {name}"))
    }

    fn name_of(&self, status: Status) -> Option<String> {
        type GetErrorName = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
        let mut name = ptr::null();
        // SAFETY: this is the signature of `cuGetErrorName`, which gives a static string or null.
        unsafe {
            self.function::<GetErrorName>("cuGetErrorName").ok()?(status, &raw mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    /// `None` for a process that does not use CUDA, for which the driver has no error of its own.
    pub fn state(&self, pid: i32) -> Result<Option<State>, String> {
        type GetState = unsafe extern "C" fn(c_int, *mut c_int) -> Status;
        let (call, mut state) = ("cuCheckpointProcessGetState", 0);
        // SAFETY: this is the call's signature, and `state` outlives it.
        let status = unsafe { self.function::<GetState>(call)?(pid, &raw mut state) };
        match (status, state) {
            (SUCCESS, 0) => Ok(Some(State::Running)),
            (SUCCESS, 1) => Ok(Some(State::Locked)),
            (SUCCESS, 2) => Ok(Some(State::Checkpointed)),
            (SUCCESS, _) => Ok(Some(State::Unusable)),
            (NOT_SUPPORTED, _) => self.check(call, status).map(|()| None),
            _ => Ok(None),
        }
    }

    /// # Safety
    ///
    /// `call` must be a [`Step`] whose arguments are an `A`.
    unsafe fn step<A>(&self, call: &str, pid: i32, mut arguments: A) -> Result<(), String> {
        const { assert!(size_of::<A>() == ARGUMENT_BYTES) };
        // SAFETY: the caller vouches for the types, and `arguments` outlives the call.
        let status = unsafe { self.function::<Step>(call)?(pid, (&raw mut arguments).cast()) };
        self.check(call, status)
    }

    /// Keeps the process from giving its cards more work, and waits for what it has given them.
    pub fn lock(&self, pid: i32, timeout: Duration) -> Result<(), String> {
        let arguments = LockArguments {
            timeout_ms: timeout.as_millis().try_into().unwrap_or(c_uint::MAX),
            reserved: [0; _],
        };
        // SAFETY: these are the call's arguments.
        unsafe { self.step("cuCheckpointProcessLock", pid, arguments) }
    }

    pub fn checkpoint(&self, pid: i32) -> Result<(), String> {
        // SAFETY: zeroes are valid arguments of the call.
        unsafe { self.step("cuCheckpointProcessCheckpoint", pid, NoArguments([0; _])) }
            .map_err(|why| format!("{why}; the driver cannot save managed (UVM) or IPC memory"))
    }

    /// With no pairs, the memory goes back to the cards that it came from.
    pub fn restore(&self, pid: i32, pairs: &[GpuPair]) -> Result<(), String> {
        let arguments = RestoreArguments {
            // Drivers that cannot remap want all the arguments to be zero.
            pairs: if pairs.is_empty() {
                ptr::null()
            } else {
                pairs.as_ptr()
            },
            count: pairs.len() as c_uint,
            reserved: [0; _],
        };
        // SAFETY: these are the call's arguments, and `pairs` outlives it.
        unsafe { self.step("cuCheckpointProcessRestore", pid, arguments) }
    }

    pub fn unlock(&self, pid: i32) -> Result<(), String> {
        // SAFETY: zeroes are valid arguments of the call.
        unsafe { self.step("cuCheckpointProcessUnlock", pid, NoArguments([0; _])) }
    }
}
