//! Work inside one of the lab's networks, which only a thread of its own can enter.

use std::fs::File;
use std::path::PathBuf;
use std::thread::JoinHandle;

use nix::sched::{CloneFlags, setns};

use super::Run;

/// By the path of its namespace.
pub struct Network(pub PathBuf);

impl Network {
    /// One that `ip netns add` has made on the host whose network this is.
    pub fn named(&self, name: &str) -> Self {
        let init = self.0.ancestors().nth(2).expect("a host's network");
        Self(init.join("root/run/netns").join(name))
    }

    /// A program of this machine.
    pub fn command(&self, words: &str) -> Run {
        Run::new("nsenter").arg(format!("--net={}", self.0.display())).words(words)
    }

    /// The threads and programs that `work` starts, and its sockets, stay in this network.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            let namespace = File::open(&self.0).expect("a network namespace");
            setns(namespace, CloneFlags::CLONE_NEWNET).expect("a way into the network");
            work()
        };
        let ended = std::thread::scope(|scope| scope.spawn(inside).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub fn block_on<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        self.run(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(work)
        })
    }

    pub fn spawn<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        std::thread::spawn(move || self.block_on(work))
    }
}
