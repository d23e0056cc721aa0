//! The questions, answered through a pseudo-terminal as a person would.

use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use pty_process::blocking::Pty;

use crate::support::{Lab, MACHINE_API, eventually};

const DOWN: &str = "\x1b[B";

struct Terminal {
    child: Child,
    keys: Arc<Pty>,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been answered.
    seen: usize,
}

impl Terminal {
    fn start(command: &Command) -> Self {
        let (pty, side) = pty_process::blocking::open().unwrap();
        pty.resize(pty_process::Size::new(50, 200)).unwrap();
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        let on_terminal =
            pty_process::blocking::Command::new(command.get_program()).args(command.get_args());
        let child = on_terminal
            .env_clear()
            .envs(variables)
            .env("TERM", "xterm")
            .spawn(side)
            .unwrap();
        let (keys, screen) = (Arc::new(pty), Arc::new(Mutex::new(Vec::new())));
        let (output, shown) = (keys.clone(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = (&*output).read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self {
            child,
            keys,
            screen,
            seen: 0,
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into()
    }

    #[track_caller]
    fn shows(&mut self, phrase: &str) -> &mut Self {
        let mut patience = 0..150;
        self.seen += eventually(phrase, || {
            let text = self.text();
            assert!(patience.next().is_some(), "no {phrase:?} in:\n{text}");
            Some(text[self.seen..].find(phrase)? + phrase.len())
        });
        self
    }

    #[track_caller]
    fn answer(&mut self, question: &str, keys: &str) -> &mut Self {
        self.shows(question);
        // A prompt prints first, and then sets the terminal up, which drops what was typed.
        eventually("the echo to go off", || (!self.echoes()).then_some(()));
        write!(&*self.keys, "{keys}\r").unwrap();
        self
    }

    fn echoes(&self) -> bool {
        let modes = rustix::termios::tcgetattr(&*self.keys).unwrap().local_modes;
        modes.contains(rustix::termios::LocalModes::ECHO)
    }

    #[track_caller]
    fn ends(&mut self, code: i32, phrase: &str) {
        self.shows(phrase);
        let status = eventually("its end", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.text());
        assert!(!self.text().contains("lab-secret-"), "a password was shown");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_person_is_asked_for_what_the_cluster_does_not_know() {
    let lab = Lab::up(&["--scenario=assisted", "--workers=1"]);
    let node = "cu-worker1";
    let [address, user, password] =
        ["bmc_address", "bmc_username", "bmc_password"].map(|c| lab.inventory(node, c));
    let start = |args: &[&str]| Terminal::start(&lab.command(args));
    let old = lab.get(&["node", node])["metadata"]["uid"].take();
    lab.fault("kill", node);

    let untouched = lab.writes();
    start(&[node])
        .answer("Its address", "127.0.0.1:1")
        .answer("Username for", &user)
        .answer("Password", &password)
        .answer("What now", &DOWN.repeat(3))
        .ends(3, "nothing was changed");
    start(&[node, "--root-device=serial=NONE"])
        .answer("Its address", "not an address")
        .answer("Its address", &address)
        .answer("Username for", &user)
        .answer("Password", &password)
        .answer("without verifying BMC certificates", "y")
        .answer("Disk to overwrite", &DOWN.repeat(2))
        .shows("irreversible")
        .answer("Type cu-worker1 to continue", "cu-master1")
        .ends(3, "that is not cu-worker1");
    assert_eq!(lab.writes(), untouched);

    start(&["onboard", node])
        .answer("BMC of cu-worker1", &address)
        .answer("Username for", &user)
        .answer("Password", "mistyped")
        .answer("Continue unverified", "y")
        .answer("Type another?", "y")
        .answer("Username for", &user)
        .answer("Password", &password)
        .answer("Write these settings", "y")
        .ends(0, "1 onboarded");
    assert!(lab.get(&[MACHINE_API, "baremetalhost", node])["spec"]["bmc"]["address"].is_string());

    start(&[node, "--before-hook=/bin/false"])
        .answer("to continue", node)
        .ends(1, "to continue");
    start(&["abort"])
        .answer("Abort it?", "")
        .ends(3, "not confirmed");
    start(&[
        "resume",
        "--before-hook=/bin/true",
        "--after-hook=/bin/false",
    ])
    .shows("--after-hook will not be called")
    .answer("Resume it?", "y")
    .ends(0, "Done: replace cu-worker1");
    assert_ne!(lab.get(&["node", node])["metadata"]["uid"], old);
}
