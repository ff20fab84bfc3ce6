//! Child processes. Each has a time limit, and a failed expectation shows all that it printed.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

const LIMIT: Duration = Duration::from_secs(300);

#[must_use]
pub struct Run {
    command: Command,
    input: Vec<u8>,
    input_file: Option<File>,
    limit: Duration,
}

/// A child that is ended, with its process group, when this is dropped.
pub struct Running {
    child: Child,
    command: String,
    started: Instant,
    limit: Duration,
    // Files, since a daemon that inherits a pipe would keep its reader waiting.
    stdout: File,
    stderr: File,
}

pub struct Ran {
    command: String,
    /// Absent if a signal or the time limit ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { command: Command::new(program), input: Vec::new(), input_file: None, limit: LIMIT }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds the arguments that spaces separate. One that holds a space needs [`Self::arg`].
    pub fn words(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Leaves only `PATH`, so that no proxy, SSH agent or kubeconfig of the developer's is used.
    pub fn bare_env(mut self) -> Self {
        self.command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        self
    }

    pub fn in_dir(mut self, dir: impl AsRef<std::path::Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn input_from(self, path: &std::path::Path) -> Self {
        Self { input_file: Some(File::open(path).expect("the input")), ..self }
    }

    /// Expects success, and keeps standard output as it is.
    pub fn output_to(mut self, path: &std::path::Path) {
        if let Some(input) = self.input_file.take() {
            self.command.stdin(input);
        }
        let ended =
            self.command.stdout(File::create(path).expect("a file")).output().expect("a start");
        assert!(
            ended.status.success(),
            "{:?}: {}",
            self.command,
            String::from_utf8_lossy(&ended.stderr)
        );
    }

    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let scratch = || tempfile::tempfile().expect("a scratch file");
        let share = |file: &File| file.try_clone().expect("a second descriptor");
        let (mut stdin, stdout, stderr) = (scratch(), scratch(), scratch());
        stdin.write_all(&self.input).and_then(|()| stdin.rewind()).expect("room for the input");
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let command = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let stdin = self.input_file.take().unwrap_or(stdin);
        self.command.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr)).process_group(0);
        match self.command.spawn() {
            Ok(child) => Running {
                child,
                command,
                started: Instant::now(),
                limit: self.limit,
                stdout,
                stderr,
            },
            Err(error) => panic!("cannot start `{command}`: {error}"),
        }
    }

    #[track_caller]
    pub fn run(self) -> Ran {
        self.spawn().finish()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        let ran = self.run();
        assert!(ran.code == Some(code), "expected the exit status {code}\n{ran}");
        ran
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    /// Expects it to end by itself, with any status but 0.
    #[track_caller]
    pub fn fails(self) -> Ran {
        let ran = self.run();
        assert!(ran.code.is_some_and(|code| code != 0), "expected a failure\n{ran}");
        ran
    }

    /// Expects success, and returns standard output without its last line break.
    #[track_caller]
    pub fn out(self) -> String {
        self.ok().stdout.trim_end().to_owned()
    }

    /// Like [`Self::out`], for use in [`super::eventually`].
    #[track_caller]
    pub fn attempt(self) -> Result<String, String> {
        let ran = self.run();
        if ran.code == Some(0) { Ok(ran.stdout.trim_end().into()) } else { Err(ran.to_string()) }
    }
}

impl Running {
    /// All that it has printed so far.
    pub fn printed(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits for the first line of JSON with this `event`.
    #[track_caller]
    pub fn await_event(&self, name: &str) -> Value {
        super::eventually(&format!("the event {name}"), super::PATIENCE, || {
            let printed = self.printed();
            let mut events =
                printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            events.find(|event| event["event"] == name).ok_or(printed.clone())
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn is_overdue(&self) -> bool {
        self.started.elapsed() > self.limit
    }

    pub fn finish(mut self) -> Ran {
        while self.is_running() && !self.is_overdue() {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ran {
            command: std::mem::take(&mut self.command),
            code: self.child.try_wait().ok().flatten().and_then(|status| status.code()),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
            took: self.started.elapsed(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = killpg(Pid::from_raw(self.id().cast_signed()), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Leaves the offset alone, which the child shares.
fn read(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |meta| meta.len() as usize)];
    file.read_exact_at(&mut bytes, 0).expect("a readable scratch file");
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Ran {
    /// Expects the text on either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.mentions(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.mentions(text), "did not expect {text:?}\n{self}");
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON: {error}\n{self}"),
        }
    }

    /// Standard output as one JSON value a line.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        match self.stdout.lines().map(serde_json::from_str).collect() {
            Ok(events) => events,
            Err(error) => panic!("not lines of JSON: {error}\n{self}"),
        }
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let end = self.code.map_or("was killed".to_owned(), |code| format!("exited with {code}"));
        writeln!(f, "`{}` {end} after {:.1?}", self.command, self.took)?;
        write!(f, "--- stdout\n{}--- stderr\n{}---", self.stdout, self.stderr)
    }
}
