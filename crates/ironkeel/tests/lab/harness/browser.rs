//! A real browser, through WebDriver, used as a person would: by labels and the text of buttons.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Run, Running, eventually, items, require, text};

const BRIEF: Duration = Duration::from_secs(60);
/// It looks up no name, so nothing leaves this machine.
const FLAGS: [&str; 11] = [
    "--headless",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
const GRAVE: &str = "return axe.run().then(found => found.violations \
    .filter(it => ['serious', 'critical'].includes(it.impact)) \
    .flatMap(it => it.nodes.map(node => `${it.id}: ${node.html} ${node.failureSummary}`)))";

/// A running `ironkeel ui`.
pub struct Served {
    pub url: String,
    process: Running,
}

impl Served {
    pub fn by(command: Run) -> Self {
        let process = command.spawn();
        let url = eventually("the page is served", BRIEF, || {
            let printed = process.printed();
            printed.split_once('\n').map(|(url, _)| url.to_owned()).ok_or(printed)
        });
        assert!(url.starts_with("http://127.0.0.1:"), "{url}");
        Self { url, process }
    }

    pub fn signal(&self, name: &str) {
        Run::new("kill").words(&format!("-{name} {}", self.process.id())).ok();
    }

    /// The URL of a call.
    pub fn api(&self, call: &str) -> String {
        format!("{}/api/{call}", self.url.replace("?token=", ""))
    }
}

pub struct Browser {
    session: String,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
    is_chromium: bool,
    _driver: Running,
    home: TempDir,
}

impl Browser {
    /// Chromium.
    pub fn start() -> Self {
        // It refuses to start as root with its sandbox.
        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let options = json!({"args": Vec::from_iter(FLAGS.into_iter().chain(as_root))});
        let wanted = |_: &Path| json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let browser = Self::driven("chromedriver", "successfully on port ", wanted);
        browser.screen(1280, "light");
        browser
    }

    /// Only for a lab's sealed network, since it calls its maker. It has no DevTools protocol.
    pub fn firefox() -> Self {
        let mut browser = Self::driven("geckodriver", "Listening on 127.0.0.1:", |home| {
            let prefs = json!({"browser.download.folderList": 2, "browser.download.dir": home.join("Downloads")});
            let binary =
                std::env::var("IRONKEEL_TEST_FIREFOX").expect("as scripts/test --all sets it");
            json!({"moz:firefoxOptions": {"binary": binary, "args": ["-headless"], "prefs": prefs}})
        });
        browser.is_chromium = false;
        browser
    }

    fn driven(program: &str, before_port: &str, wanted: impl Fn(&Path) -> Value) -> Self {
        let home = tempfile::tempdir().expect("a directory");
        let driver = Run::new(program).arg("--port=0").bare_env();
        let driver = driver.env("HOME", home.path()).env("TMPDIR", home.path()).spawn();
        let port = eventually("the driver listens", BRIEF, || {
            let printed = driver.printed();
            let rest =
                printed.split_once(before_port).and_then(|(_, it)| it.split_once(['.', '\n']));
            rest.map(|(port, _)| port.to_owned()).ok_or(printed)
        });
        let wanted = wanted(home.path());
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(BRIEF);
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            client: client.build().expect("a client"),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("a runtime"),
            is_chromium: true,
            _driver: driver,
            home,
        };
        let made = browser.ask("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", text(&made["sessionId"]));
        browser
    }

    fn attempt(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = self.client.post(format!("{}{path}", self.session)).json(&body);
        let answer = self.runtime.block_on(async { request.send().await?.json::<Value>().await });
        let value = answer.map_err(|error| error.to_string())?["value"].take();
        require(value.get("error").is_none(), &value["message"]).map(|()| value)
    }

    #[track_caller]
    fn ask(&self, path: &str, body: Value) -> Value {
        self.attempt(path, body).unwrap_or_else(|why| panic!("{path}: {why}"))
    }

    #[track_caller]
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.ask("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, url: &str) {
        self.ask("/url", json!({"url": "about:blank"}));
        self.ask("/url", json!({"url": url}));
    }

    pub fn back(&self) {
        self.ask("/back", json!({}));
    }

    /// Makes every reply of the server come so much later.
    pub fn delay_replies(&self, milliseconds: u32) {
        self.devtools("Network.enable", json!({}));
        let link = json!({"offline": false, "latency": milliseconds, "downloadThroughput": -1, "uploadThroughput": -1});
        self.devtools("Network.emulateNetworkConditions", link);
    }

    pub fn reload(&self) {
        self.ask("/refresh", json!({}));
    }

    #[track_caller]
    pub fn script(&self, script: &str) -> Value {
        self.ask("/execute/sync", json!({"script": script, "args": []}))
    }

    /// Does `what` to the last match, which is in the topmost dialog if that has one.
    #[track_caller]
    fn act(&self, xpath: &str, what: &str, body: Value) {
        eventually(&format!("{xpath} takes {what}"), BRIEF, || {
            let found = self.attempt(
                "/element",
                json!({"using": "xpath", "value": format!("({xpath})[last()]")}),
            );
            let found = found.map_err(|why| format!("{why}\n{}", self.text("body")))?;
            let id = found.as_object().and_then(|it| it.values().next()).map_or("", text);
            self.attempt(&format!("/element/{id}/{what}"), body.clone())
        });
    }

    /// With the keyboard, so that whatever is pressed is known to work without a mouse.
    #[track_caller]
    pub fn press(&self, name: &str) {
        let xpath =
            format!("//*[self::button or self::a][text()='{name}' or @aria-label='{name}']");
        self.act(&xpath, "value", json!({"text": "\u{e007}"}));
    }

    #[track_caller]
    pub fn tick(&self, label: &str) {
        self.act(&format!("//label[contains(., '{label}')]/input"), "value", json!({"text": " "}));
    }

    /// Types over what the field holds.
    #[track_caller]
    pub fn enter(&self, label: &str, typed: &str) {
        const SELECT_ALL: &str = "\u{e009}a\u{e000}";
        if self.is_chromium {
            return self.append(label, &format!("{SELECT_ALL}\u{e003}{typed}"));
        }
        // Firefox's driver holds Control until the end of the call.
        self.append(label, SELECT_ALL);
        self.append(label, &format!("\u{e003}{typed}"));
    }

    #[track_caller]
    pub fn append(&self, label: &str, typed: &str) {
        self.act(&format!("//*[@id=//label[.=\"{label}\"]/@for]"), "value", json!({"text": typed}));
    }

    /// What the elements that match a CSS selector show.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        text(&self.script(&format!("return {all}.map(it => it.tagName === 'TEXTAREA' ? it.value : it.innerText).join('\\n')")))
            .to_owned()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, wanted: &str) {
        self.await_text_within(selector, wanted, BRIEF);
    }

    #[track_caller]
    pub fn await_text_within(&self, selector: &str, wanted: &str, limit: Duration) {
        eventually(&format!("{selector} says {wanted:?}"), limit, || {
            require(self.text(selector).contains(wanted), self.text("body, #yaml"))
        });
    }

    #[track_caller]
    pub fn downloaded(&self, name: &str) -> PathBuf {
        let path = self.home.path().join("Downloads").join(name);
        eventually("the download", BRIEF, || {
            require(path.metadata().is_ok_and(|it| it.len() > 0), self.text("body"))
        });
        path
    }

    pub fn screen(&self, width: u32, scheme: &str) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    /// Dark on a phone and light on a desk: nothing overflows, axe finds nothing serious, and no
    /// script has failed. `IRONKEEL_SCREENSHOTS` names a folder for pictures.
    #[track_caller]
    pub fn audit(&self, name: &str) {
        let modules = std::env::var_os("NODE_PATH").expect("NODE_PATH, as scripts/test sets it");
        let axe = std::fs::read_to_string(Path::new(&modules).join("axe-core/axe.min.js"))
            .expect("axe-core");
        self.script(&format!("if (!window.axe) {{ {axe} }}"));
        if !self.is_chromium {
            return assert_eq!(self.script(GRAVE), json!([]), "{name}");
        }
        for (width, scheme) in [(375, "dark"), (1280, "light")] {
            self.screen(width, scheme);
            if let Some(folder) = std::env::var_os("IRONKEEL_SCREENSHOTS") {
                let shot =
                    self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
                let picture = BASE64_STANDARD.decode(text(&shot["data"])).expect("a picture");
                std::fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), picture)
                    .expect("room");
            }
            assert_eq!(self.script(GRAVE), json!([]), "{name}, {scheme}");
            let needed = self.script("return document.documentElement.scrollWidth");
            assert!(
                needed.as_u64() <= Some(width.into()),
                "{name} needs {needed} pixels of {width}"
            );
        }
        let logged = self.ask("/se/log", json!({"type": "browser"}));
        // A refused call is logged too, and is the page's to show.
        let failures = Vec::from_iter(items(&logged).iter().filter(|it| it["source"] != "network"));
        assert!(failures.is_empty(), "{name}: {failures:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { self.client.delete(&self.session).send().await });
    }
}
