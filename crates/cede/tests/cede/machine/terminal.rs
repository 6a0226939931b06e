//! A `cede` command on a pseudo-terminal, as a person at a keyboard has it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::fs::OFlags;
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::{Lab, signal};
use crate::harness::{command, wait_until};

pub struct Terminal {
    child: Child,
    /// `None` once it has hung up.
    keyboard: Option<File>,
    terminal: File,
    written: Vec<u8>,
}

impl Terminal {
    /// It has 120 columns and 20 rows.
    pub fn start(lab: &Lab, uid: u32, args: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = pty::openpt(flags).unwrap();
        pty::unlockpt(&keyboard).unwrap();
        rustix::fs::fcntl_setfl(&keyboard, OFlags::NONBLOCK).unwrap();
        let terminal = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        resize(&terminal, 120, 20);
        // As its controlling terminal, this one sends it the signals of a resize and of a hang-up.
        let mut command = lab.as_user(uid, command("setsid"));
        command
            .args(["--ctty", env!("CARGO_BIN_EXE_cede")])
            .args(args);
        let end = || terminal.try_clone().unwrap();
        Self {
            child: command
                .stdin(end())
                .stdout(end())
                .stderr(end())
                .spawn()
                .unwrap(),
            keyboard: Some(keyboard.into()),
            terminal,
            written: Vec::new(),
        }
    }

    /// All that it has shown so far.
    pub fn read(&mut self) -> String {
        // The read ends with an error once there is nothing more for now.
        let _ = self
            .keyboard
            .as_ref()
            .unwrap()
            .read_to_end(&mut self.written);
        String::from_utf8_lossy(&self.written).into_owned()
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        wait_until(&format!("the terminal shows {text:?}"), || {
            let shown = self.read();
            if shown.contains(text) {
                Ok(())
            } else {
                Err(shown)
            }
        });
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard
            .as_ref()
            .unwrap()
            .write_all(keys.as_bytes())
            .unwrap();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        resize(&self.terminal, columns, rows);
    }

    pub fn signal(&self, which: Signal) {
        signal(&self.child.id().to_string(), which);
    }

    /// As when its window is closed, or its connection is lost.
    pub fn hang_up(&mut self) {
        self.keyboard = None;
    }

    /// Waits for its end, and asserts that it has left the terminal as it found it.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let status = wait_until("it has exited", || {
            let shown = self.read();
            self.child.try_wait().unwrap().ok_or(shown)
        });
        let modes = termios::tcgetattr(&self.terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG));
        status.code().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn resize(terminal: &File, ws_col: u16, ws_row: u16) {
    let (ws_xpixel, ws_ypixel) = (0, 0);
    termios::tcsetwinsize(
        terminal,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel,
            ws_ypixel,
        },
    )
    .unwrap();
}
