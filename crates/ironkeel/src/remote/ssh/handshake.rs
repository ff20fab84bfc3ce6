//! From starting `ssh` to a running agent: root, the architecture, and the agent's copy.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ironkeel_core::base::digest;
use ironkeel_core::base::text::quoted;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::model::{Role, Ssh};
use ironkeel_wire::protocol::{MARKER, VERSION};
use ironkeel_wire::system::{CHUNK, held};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin};
use tokio::sync::{Semaphore, mpsc};

use super::agent_copies::AgentCopies;
use super::link::Link;
use super::{command, diagnose};
use crate::downloads::Downloads;
use crate::files::LocalFile;
use crate::project::{OPERATOR, Project};

/// Below sshd's default `MaxStartups`, which a shared jump host applies to all of them together.
const HANDSHAKES: usize = 8;
const ATTEMPTS: u32 = 8;
const TURN: Duration = Duration::from_secs(3);
/// Long enough to touch a hardware key.
const ANSWER: Duration = Duration::from_secs(40);

pub struct Dialer {
    project: Project,
    downloads: Arc<Downloads>,
    handshakes: Semaphore,
    copies: AgentCopies,
    /// Once a server has dropped a connection, handshakes also take this, and so go one at a time.
    single_file: Semaphore,
    crowded: AtomicBool,
    /// The nodes that refused their last connection.
    refusing: Mutex<BTreeSet<String>>,
}

/// Why an attempt ended.
enum Stop {
    /// `ssh` ended; its standard error says why.
    Closed(String),
    /// The copy arrived, and the node cannot run it.
    Unrunnable(String),
    Refused(Box<Finding>),
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Refused(Box::new(finding))
    }
}

impl Dialer {
    pub fn new(project: &Project, downloads: Arc<Downloads>) -> Self {
        Self {
            project: project.clone(),
            downloads,
            handshakes: Semaphore::new(HANDSHAKES),
            copies: AgentCopies::default(),
            single_file: Semaphore::new(1),
            crowded: AtomicBool::new(false),
            refusing: Mutex::default(),
        }
    }

    /// Whether the last dial of `node` failed because nothing listens on its SSH port.
    pub fn was_refused(&self, node: &str) -> bool {
        held(&self.refusing).contains(node)
    }

    /// Call it after dialling several nodes at once.
    pub async fn stop_sharing(&self) {
        self.copies.stop_sharing().await;
    }

    pub async fn dial(&self, node: &str, ssh: &Ssh) -> Result<Arc<Link>, Finding> {
        self.dial_with(node, ssh, &[]).await
    }

    /// To a live system, whose key is new at every boot. Its key is neither checked nor kept, so it
    /// is never sent a password. Also gives the fingerprint of the key that this connection saw.
    pub async fn dial_unpinned(
        &self,
        node: &str,
        ssh: &Ssh,
    ) -> Result<(Arc<Link>, String), Finding> {
        let seen = tempfile::NamedTempFile::new().map_err(|error| {
            Finding::error(Id::Failed, format!("cannot make a scratch file: {error}"))
        })?;
        let options = [
            "-oStrictHostKeyChecking=no",
            &format!("-oUserKnownHostsFile=\"{}\"", seen.path().display()),
            "-oGlobalKnownHostsFile=/dev/null",
            "-oUpdateHostKeys=no",
            "-oControlPath=none",
            "-oLogLevel=ERROR",
        ];
        let link =
            self.dial_with(node, &Ssh { sudo_password: None, ..ssh.clone() }, &options).await?;
        let listed =
            tokio::process::Command::new("ssh-keygen").arg("-lf").arg(seen.path()).output().await;
        let listed = listed.map(|output| output.stdout).unwrap_or_default();
        Ok((
            link,
            String::from_utf8_lossy(&listed).split(' ').nth(1).unwrap_or("unknown").to_owned(),
        ))
    }

    async fn dial_with(
        &self,
        node: &str,
        ssh: &Ssh,
        options: &[&str],
    ) -> Result<Arc<Link>, Finding> {
        tracing::debug!("{node}: connecting to {}", ssh.host);
        held(&self.refusing).remove(node);
        let mut own_refused = None;
        let mut attempt = 0;
        loop {
            attempt += 1;
            match self.attempt(node, ssh, options, own_refused.as_deref()).await {
                Ok(link) => return Ok(link),
                Err(Stop::Closed(stderr))
                    if diagnose::is_overload(&stderr) && attempt < ATTEMPTS =>
                {
                    self.crowded.store(true, Ordering::Relaxed);
                    let jitter = RandomState::new().hash_one(node) % 500;
                    tokio::time::sleep(Duration::from_millis(u64::from(attempt) * (250 + jitter)))
                        .await;
                }
                Err(Stop::Closed(stderr)) => {
                    held(&self.refusing)
                        .extend(diagnose::is_refusal(&stderr).then(|| node.to_owned()));
                    return Err(diagnose::with_fingerprints(
                        diagnose::explain(node, ssh, &stderr),
                        &stderr,
                    )
                    .await);
                }
                Err(Stop::Unrunnable(why)) if own_refused.is_none() => own_refused = Some(why),
                Err(Stop::Unrunnable(why)) => {
                    return Err(Finding::error(
                        Id::AgentUnrunnable,
                        format!("{node} cannot run the agent"),
                    )
                    .on(node)
                    .cause(why));
                }
                Err(Stop::Refused(finding)) => return Err(finding.on(node)),
            }
        }
    }

    async fn attempt(
        &self,
        node: &str,
        ssh: &Ssh,
        options: &[&str],
        own_refused: Option<&str>,
    ) -> Result<Arc<Link>, Stop> {
        let refuse = |id: Id, message: String, fix: &str| {
            Stop::from(Finding::error(id, message).fix(diagnose::fill(fix, ssh)))
        };
        let cluster = &self.project.cluster;
        let is_controller = cluster.node(node).is_some_and(|it| it.is(Role::Controller));
        let mut undecided = is_controller.then(|| self.copies.expect_answer());
        let mut permit = self.handshakes.acquire().await.ok().map(|permit| (permit, None));
        if let Some((_, turn)) = permit.as_mut().filter(|_| self.crowded.load(Ordering::Relaxed)) {
            // A dead host that holds the turn must not make each of the others wait out its time limit.
            *turn = tokio::time::timeout(TURN, self.single_file.acquire()).await.ok();
        }
        let arguments =
            options.iter().map(Into::into).chain(command::arguments(&self.project, ssh));
        let child = command::session(&Vec::from_iter(arguments)).await.spawn();
        let mut talk = Talk::new(
            node,
            child.map_err(|error| {
                refuse(Id::NoSsh, format!("cannot run ssh: {error}"), "install the OpenSSH client")
            })?,
        )?;
        // `ssh` logs in meanwhile. A failure shows once a node needs it.
        let mut agent = self.downloads.own_executable().await.ok();
        talk.write(script(agent.as_ref().map_or("", |it| &it.digest)).as_bytes()).await?;

        let (mut password_sent, mut is_read_only) = (false, false);
        let mut copy = None;
        loop {
            let line = talk.next().await?;
            permit.take();
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["nosudo"] => {
                    return Err(refuse(
                        Id::SudoMissing,
                        format!("the user on {node} is not root, and there is no sudo"),
                        "set `ssh.user: root`, or install sudo",
                    ));
                }
                // A second try would count towards locking the account.
                ["password"] if password_sent => {
                    return Err(refuse(
                        Id::SudoPassword,
                        format!("sudo on {node} refused the password"),
                        "correct `ssh.sudoPassword`",
                    ));
                }
                ["password"] => {
                    let fix =
                        format!("set `ssh.sudoPassword: {{env: NAME}}`; or {}", diagnose::SUDOERS);
                    let source = ssh.sudo_password.as_ref().ok_or_else(|| {
                        refuse(Id::SudoPassword, format!("sudo on {node} wants a password"), &fix)
                    })?;
                    let password = self.project.secret(source).map_err(|why| {
                        refuse(
                            Id::SudoPassword,
                            format!("no sudo password for {node}: {why}"),
                            "correct `ssh.sudoPassword`",
                        )
                    })?;
                    talk.write(format!("{}\n", password.expose()).as_bytes()).await?;
                    password_sent = true;
                }
                ["host", machine, "systemd"] => {
                    let arch = Arch::from_machine(machine).ok_or_else(|| {
                        refuse(
                            Id::Architecture,
                            format!("{node} is {machine}"),
                            "use amd64 or arm64 machines",
                        )
                    })?;
                    let local: &LocalFile = agent.insert(
                        self.downloads.agent(node, arch, own_refused).await.map_err(Stop::from)?,
                    );
                    let name = digest::short(&local.digest);
                    talk.write(format!("{} {name} {}\n", local.digest, local.size).as_bytes())
                        .await?;
                }
                ["read-only", machine, build] => {
                    let arch = Arch::from_machine(machine).unwrap_or_default();
                    let is_it = async |own_refused| {
                        let agent = self.downloads.agent(node, arch, own_refused).await;
                        agent.is_ok_and(|it| digest::short(&it.digest) == build)
                    };
                    // A node that cannot run this executable was given a static one.
                    if !is_it(None).await && !is_it(Some("")).await {
                        return Err(refuse(
                            Id::ReadOnly,
                            format!(
                                "the read-only account on {node} runs another build of Ironkeel"
                            ),
                            "use the build that last ran `apply`, or run `apply` with this one",
                        ));
                    }
                    (is_read_only, agent) = (true, None);
                    talk.write(format!("{MARKER} begin {}\n", *OPERATOR).as_bytes()).await?;
                }
                ["host", ..] => {
                    return Err(refuse(
                        Id::NoSystemd,
                        format!("{node} does not run systemd"),
                        "use a Linux that does",
                    ));
                }
                ["send", ref means @ ..] if let Some(agent) = &agent => {
                    // A second request says that the last source has failed.
                    drop((undecided.take(), copy.take()));
                    let (claim, holder) =
                        self.copies.claim(cluster, node, agent, means.contains(&"fetch")).await;
                    copy = Some(claim);
                    match holder {
                        Some(at) => {
                            talk.write(format!("fetch {} {}\n", at.ip(), at.port()).as_bytes())
                                .await?
                        }
                        None => {
                            tracing::debug!("{node}: the agent goes from this machine");
                            self.upload(&mut talk, agent, means.contains(&"gzip")).await?
                        }
                    }
                }
                ["unrunnable"] => {
                    return Err(Stop::Unrunnable(talk.last_words().await.trim().to_owned()));
                }
                ["ready", VERSION] => {
                    tracing::debug!("{node}: connected to {}", ssh.host);
                    ironkeel_wire::protocol::widen_pipe(&talk.stdin);
                    let Talk { mut child, stdin, stdout, .. } = talk;
                    let mut link =
                        Link::new(node, stdin, stdout, async move { drop(child.wait().await) });
                    link.is_read_only = is_read_only;
                    let link = Arc::new(link);
                    agent.inspect(|agent| self.copies.note_running(node, agent, &link));
                    copy.iter_mut().for_each(|claim| claim.arrived = true);
                    return Ok(link);
                }
                _ => {
                    return Err(refuse(
                        Id::AgentVersion,
                        format!("the agent on {node} said `{line}`"),
                        &format!("provide the agent of Ironkeel {VERSION}"),
                    ));
                }
            }
        }
    }

    async fn upload(&self, talk: &mut Talk, agent: &LocalFile, has_gzip: bool) -> Result<(), Stop> {
        let (form, bytes) = match has_gzip {
            true => ("gzip", self.copies.gzipped(agent).await),
            false => ("plain", tokio::fs::read(&agent.path).await.map(Arc::new)),
        };
        let bytes = bytes.map_err(|error| {
            Finding::error(Id::AgentUnreadable, format!("cannot read the agent: {error}"))
        })?;
        talk.write(format!("{form} {}\n", bytes.len()).as_bytes()).await?;
        for chunk in bytes.chunks(CHUNK) {
            talk.write(chunk).await?;
        }
        Ok(())
    }
}

/// One compound command, so that `sh` has read all of it before anything else reads its input.
/// `own` is the digest of this executable.
fn script(own: &str) -> String {
    let preamble = include_str!("preamble.sh");
    let arguments = [own, digest::short(own), &OPERATOR.to_string()].map(quoted).join(" ");
    format!(
        "{{ s='{preamble}'\n\
         set -- sh -c \"$s\" sh {arguments}\n\
         if [ \"$(id -u)\" = 0 ]; then exec \"$@\"\n\
         elif ! command -v sudo >/dev/null; then echo; echo '{MARKER} nosudo'\n\
         elif sudo -n true 2>/dev/null; then exec sudo -n \"$@\"\n\
         else exec sudo -S -p '\n{MARKER} password\n' \"$@\"; fi; }}\n"
    )
}

/// The lines that come before the frames.
struct Talk {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<tokio::process::ChildStdout>,
    /// A line of standard output that has partly arrived.
    line: Vec<u8>,
    /// Marked lines of standard error, which is where sudo prompts.
    prompts: mpsc::UnboundedReceiver<String>,
    stderr: Arc<Mutex<String>>,
}

fn marked(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line).strip_prefix(MARKER)?.trim().to_owned())
}

impl Talk {
    fn new(node: &str, mut child: Child) -> Result<Self, Stop> {
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), errors) =
            pipes.ok_or_else(|| Stop::Closed("ssh has no pipes".to_owned()))?;
        let (sender, prompts) = mpsc::unbounded_channel();
        let stderr = Arc::new(Mutex::new(String::new()));
        let (collected, node) = (stderr.clone(), node.to_owned());
        tokio::spawn(async move {
            let mut lines = BufReader::new(errors).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                if let Some(prompt) = marked(&line) {
                    let _ = sender.send(prompt);
                    continue;
                }
                // What ssh says, and later the agent's events and panics.
                let line = String::from_utf8_lossy(&line).trim_end().to_owned();
                tracing::debug!("{node} says: {line}");
                let mut text = held(&collected);
                if text.len() < 64 * 1024 {
                    *text += &(line + "\n");
                }
            }
        });
        Ok(Self { child, stdin, stdout: BufReader::new(stdout), line: Vec::new(), prompts, stderr })
    }

    /// Standard error, once it has ended or been given a moment to.
    async fn last_words(&mut self) -> String {
        let _ = tokio::time::timeout(Duration::from_secs(1), async {
            while self.prompts.recv().await.is_some() {}
        })
        .await;
        held(&self.stderr).clone()
    }

    async fn next(&mut self) -> Result<String, Stop> {
        let deadline = tokio::time::Instant::now() + ANSWER;
        loop {
            tokio::select! {
                Some(prompt) = self.prompts.recv() => return Ok(prompt),
                read = self.stdout.read_until(b'\n', &mut self.line) => match (read, marked(&std::mem::take(&mut self.line))) {
                    (Ok(1..), Some(line)) => return Ok(line),
                    (Ok(1..), None) => {}
                    _ => return Err(Stop::Closed(self.last_words().await)),
                },
                () = tokio::time::sleep_until(deadline) => return Err(Stop::Closed(format!("the login timed out after {} s", ANSWER.as_secs()))),
            }
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        match tokio::time::timeout(ANSWER, self.stdin.write_all(bytes)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(Stop::Closed(self.last_words().await)),
            Err(_) => Err(Stop::Closed("sending the agent timed out".to_owned())),
        }
    }
}

#[test]
fn the_preamble_fits_inside_single_quotes() {
    assert!(!include_str!("preamble.sh").contains('\''));
}
