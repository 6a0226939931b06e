//! `cede top`: keeps a frame on the terminal until the user leaves.

use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;

use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue, style};
use futures::StreamExt;
use miette::{IntoDiagnostic, Result, WrapErr};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::frame::{Frame, Window, cut};
use crate::client::Socket;
use crate::output::{plain, print};

const REFRESH: Duration = Duration::from_secs(1);
/// The server works out a reason for each waiter that it sends, so only this many are asked for.
const MOST_WAITERS: usize = 100;
/// `q`, `Q`, Ctrl-C and Ctrl-D, which in raw mode are all only bytes.
const LEAVING_KEYS: [u8; 4] = [b'q', b'Q', 3, 4];

#[derive(clap::Args)]
pub struct Args {
    /// Print one frame and leave, as it does without a terminal.
    #[arg(long)]
    once: bool,
}

async fn fetch(socket: &Socket) -> Result<Frame> {
    let cards = super::list(socket).await.into_diagnostic()?;
    let path = format!("/workloads?waiting=true&limit={MOST_WAITERS}");
    let waiters = socket.ask(&path).await.into_diagnostic()?;
    Ok(Frame {
        at: jiff::Timestamp::now().into(),
        cards,
        waiters,
    })
}

pub async fn run(socket: Socket, args: &Args) -> Result<()> {
    let frame = fetch(&socket).await?;
    if args.once || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let mut bounds = Window::BOUNDLESS;
        if io::stdout().is_terminal() {
            bounds.width = window().width;
        }
        return print(&frame.lines(bounds).join("\n"));
    }
    let watched = watch(&socket, frame).await;
    (watched.into_diagnostic()).wrap_err("cannot draw on this terminal; try --once")
}

async fn watch(socket: &Socket, mut frame: Frame) -> io::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;
    let mut hung_up = signal(SignalKind::hangup())?;
    let (screen, mut left, mut problem) = (Screen::enter()?, await_leaving_key(), None);
    // A stream keeps its place, so neither a resize nor a server that hangs holds up the other.
    let mut frames = std::pin::pin!(futures::stream::repeat(()).then(|()| async {
        tokio::time::sleep(REFRESH).await;
        fetch(socket).await
    }));
    loop {
        screen.draw(&frame, problem.as_deref())?;
        tokio::select! {
            Some(next) = frames.next() => match next {
                Ok(next) => (frame, problem) = (next, None),
                Err(error) => problem = Some(error.to_string()),
            },
            _ = resized.recv() => {}
            _ = &mut left => return Ok(()),
            _ = terminated.recv() => return Ok(()),
            _ = interrupted.recv() => return Ok(()),
            _ = hung_up.recv() => return Ok(()),
        }
    }
}

/// The end of the input counts as such a key.
fn await_leaving_key() -> oneshot::Receiver<()> {
    let (sender, left) = oneshot::channel();
    // A read cannot be called off, and the runtime would wait for one of its own threads.
    std::thread::spawn(move || {
        let mut keys = io::stdin().lock().bytes().map_while(io::Result::ok);
        keys.find(|key| LEAVING_KEYS.contains(key));
        sender.send(())
    });
    left
}

fn window() -> Window {
    // A serial line, or a terminal that nobody has sized, says 0.
    let size = terminal::size()
        .ok()
        .filter(|size| size.0 > 0 && size.1 > 0);
    let (width, height) = size.unwrap_or((80, 24));
    Window {
        width: width.into(),
        height: height.into(),
    }
}

/// The whole terminal, which is put back as it was when this is dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    fn draw(&self, frame: &Frame, problem: Option<&str>) -> io::Result<()> {
        let mut window = window();
        window.height -= 1;
        let mut lines = frame.lines(window);
        lines.resize(window.height, String::new());
        let foot = match problem {
            Some(problem) => format!("Out of date, and trying again: {}", plain(problem)),
            None => "Press q to leave.".into(),
        };
        lines.push(cut(&foot, window.width));
        // One write, so that the terminal never shows half a frame.
        let mut bytes = Vec::new();
        for (row, line) in (0..=u16::MAX).zip(lines) {
            queue!(
                bytes,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                style::Print(line)
            )?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&bytes).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
