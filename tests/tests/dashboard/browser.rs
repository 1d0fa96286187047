//! Headless Chromium, driven through the few WebDriver calls that the tests need.
//!
//! `fantoccini` has no call for Chromium's mouse events, emulation or log, so those would still be written here. And it
//! would add 26 crates to every build.

use std::{
    cell::Cell,
    fs::metadata,
    time::{Duration, Instant},
};

use workrole_tests::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// A window. `chromedriver` must be on the `PATH`, and finds Chromium by itself.
pub struct Browser {
    agent: ureq::Agent,
    session: String,
    clicked: Cell<Option<Instant>>,
    _driver: Process,
    _folder: Project,
}

impl Browser {
    pub fn new() -> Self {
        let folder = Project::sqlite("");
        // The profile goes where the folder's removal takes it along.
        let driver = folder.spawn(command("chromedriver").arg("--port=0").env("TMPDIR", folder.folder()));
        let port = eventually_some(|| {
            Some(driver.stdout().split_once("started successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let mut args = vec![
            "--headless",
            "--window-size=1280,900",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium refuses to start as root with its sandbox on.
        if std::os::unix::fs::MetadataExt::uid(&metadata(folder.folder()).unwrap()) == 0 {
            args.push("--no-sandbox");
        }
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(2 * PATIENCE)).build().into();
        let mut browser = Self {
            agent,
            clicked: Cell::new(None),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _folder: folder,
        };
        let wanted = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn try_send(&self, path: &str, body: Value) -> Result<Value, Value> {
        let mut response = self.agent.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let value = serde_json::from_reader::<_, Value>(response.body_mut().as_reader()).unwrap()["value"].take();
        if response.status().is_success() { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn send(&self, path: &str, body: Value) -> Value {
        self.try_send(path, body).expect("WebDriver refused")
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, awaited.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until a JavaScript expression is truthy.
    #[track_caller]
    pub fn until(&self, expression: &str) {
        let script = json!({"script": format!("return Boolean({expression})"), "args": []});
        eventually(|| self.try_send("/execute/sync", script.clone()) == Ok(true.into()));
    }

    /// Waits until an element that the CSS selector matches shows this text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.until(&format!("[...document.querySelectorAll({selector})].some((e) => e.innerText.includes({text}))"));
    }

    fn find(&self, using: &str, value: &str) -> Option<Value> {
        self.try_send("/element", json!({"using": using, "value": value})).ok()
    }

    /// Acts on an element as soon as there is one that a user could act on.
    #[track_caller]
    fn on(&self, using: &str, value: &str, action: &str, body: Value) {
        eventually_some(|| {
            let found = self.find(using, value)?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.try_send(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    /// Waits until a click no longer counts as the second of a double one, or as meant for what stood there before.
    fn react(&self) {
        let since = self.clicked.get().map_or(Duration::MAX, |at| at.elapsed());
        std::thread::sleep(Duration::from_millis(600).saturating_sub(since));
    }

    /// Clicks the button, link or option with this label, and takes the mouse off the page.
    #[track_caller]
    pub fn click(&self, label: &str) {
        self.react();
        self.on("xpath", &labelled(label), "click", json!({}));
        self.clicked.set(Some(Instant::now()));
        self.mouse(json!({"type": "mouseMoved"}), &json!({"x": 0, "y": 0}));
    }

    fn mouse(&self, mut event: Value, place: &Value) {
        (event["x"], event["y"]) = (place["x"].clone(), place["y"].clone());
        self.send("/goog/cdp/execute", json!({"cmd": "Input.dispatchMouseEvent", "params": event}));
    }

    /// Moves the mouse there, and gives the place.
    #[track_caller]
    pub fn point_at(&self, label: &str) -> Value {
        let script = "arguments[0].scrollIntoView({block: 'center'});
                      const box = arguments[0].getBoundingClientRect();
                      return {x: box.x + box.width / 2, y: box.y + box.height / 2}";
        let place = eventually_some(|| {
            let element = self.find("xpath", &labelled(label))?;
            self.try_send("/execute/sync", json!({"script": script, "args": [element]})).ok()
        });
        for place in [&json!({"x": 0, "y": 0}), &place] {
            self.mouse(json!({"type": "mouseMoved"}), place);
        }
        place
    }

    /// `count` is 2 for the second click of a double one. The system says that, however slow this machine is.
    pub fn press_mouse(&self, place: &Value, count: u32) {
        for kind in ["mousePressed", "mouseReleased"] {
            self.mouse(json!({"type": kind, "button": "left", "clickCount": count}), place);
        }
        self.clicked.set(Some(Instant::now()));
    }

    /// A click of its own, with a mouse that has not moved since the last.
    pub fn click_again(&self, place: &Value) {
        self.react();
        self.press_mouse(place, 1);
    }

    #[track_caller]
    pub fn double_click(&self, label: &str, gap: u64) {
        self.react();
        let place = self.point_at(label);
        self.press_mouse(&place, 1);
        std::thread::sleep(Duration::from_millis(gap));
        self.press_mouse(&place, 2);
    }

    /// Replaces the text of the field with this name.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        let selector = format!("dialog [name={name}], body:not(:has(dialog)) [name={name}]");
        self.on("css selector", &selector, "clear", json!({}));
        self.on("css selector", &selector, "value", json!({"text": text}));
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.send("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    /// Sends one of the DevTools protocol's `Emulation` commands.
    pub fn emulate(&self, command: &str, params: Value) {
        self.send("/goog/cdp/execute", json!({"cmd": format!("Emulation.{command}"), "params": params}));
    }

    /// The console's errors since the last call: exceptions, failed requests, and what the security policy blocked.
    pub fn errors(&self) -> Vec<String> {
        let log = self.send("/se/log", json!({"type": "browser"}));
        let severe = log.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }
}

/// While a dialog is open, only its own count.
fn labelled(label: &str) -> String {
    let reachable = "ancestor::dialog or not(//dialog)";
    format!(
        "(//button[not(@disabled)] | //a | //option)[{reachable}][normalize-space() = '{label}' or @aria-label = '{label}']"
    )
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return location.href + '\\n' + document.body.innerText", "args": []});
            for (path, body) in [("/execute/sync", script), ("/se/log", json!({"type": "browser"}))] {
                let response = self.agent.post(format!("{}{path}", self.session)).send(body.to_string());
                eprintln!("--- browser\n{:?}", response.and_then(|mut response| response.body_mut().read_to_string()));
            }
        }
        _ = self.agent.delete(&self.session).call();
    }
}
