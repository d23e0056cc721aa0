//! The commands, which start the daemon, talk to it and end it.

use crate::{
    control::{self, Contact, Request},
    options::Options,
    process,
};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use serde_json::Value;
use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpStream},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

pub fn up(dir: &Path, options: &Options) -> Result<()> {
    options.check()?;
    let etcd = Command::new(process::tools()?.join("etcd"))
        .arg("--version")
        .output()?;
    if String::from_utf8_lossy(&etcd.stdout).contains("Version: 3.4.") {
        ensure!(
            std::env::var_os("CI").is_none(),
            "CI needs etcd 3.5, and this is 3.4"
        );
        eprintln!("lab: warning: etcd 3.4 refuses unsafe removals that 3.5 accepts");
    }
    if let Some(crds) = &options.crds {
        ensure!(crds.is_dir(), "--crds: {} is not a folder", crds.display());
    }
    if let Ok(old) = Contact::read(dir) {
        ensure!(
            process::of_lab(dir, old.pid).is_empty(),
            "a lab is up in {}; run `lab down` first",
            dir.display()
        );
        for stale in ["servers", "pki", "logs", "live", crate::hub::argo::FOLDER] {
            let _ = fs::remove_dir_all(dir.join(stale));
        }
        fs::remove_file(dir.join(control::CONTACT))?;
    }
    fs::create_dir_all(dir.join("logs"))?;
    let log_path = dir.join("logs/lab.log");
    let log = fs::File::create(&log_path)?;

    // The daemon takes the same arguments as this command.
    let mut args: Vec<_> = std::env::args_os().skip(1).collect();
    let verb = (0..args.len()).find(|&i| args[i] == "up" && (i == 0 || args[i - 1] != "--dir"));
    args[verb.context("no `up` among the arguments")?] = "daemon".into();
    let mut daemon = Command::new(std::env::current_exe()?)
        .args(args)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;

    while !Contact::read(dir).is_ok_and(|contact| contact.ready) {
        if daemon.try_wait()?.is_some() {
            process::end_lab(dir, daemon.id())?;
            let log = fs::read_to_string(&log_path)?;
            let cause = log
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("lab: ");
            bail!(
                "the lab did not come up: {cause} (see {})",
                dir.join("logs").display()
            );
        }
        sleep(Duration::from_millis(50));
    }
    eprintln!(
        "The lab is up. To use it: source {}",
        dir.join("env").display()
    );
    Ok(())
}

pub fn down(dir: &Path) -> Result<()> {
    let Ok(contact) = Contact::read(dir) else {
        return Ok(());
    };
    // The daemon goes first, as it can reap its children.
    if process::of_lab(dir, contact.pid).contains(&contact.pid) {
        process::signal(contact.pid, Signal::TERM);
        let asked = Instant::now();
        while process::group_of(contact.pid).is_some() && asked.elapsed() < Duration::from_secs(5) {
            sleep(Duration::from_millis(20));
        }
    }
    process::end_lab(dir, contact.pid)
}

/// Sends a request and reads the first line of the answer.
fn call(dir: &Path, request: Request) -> Result<(Value, BufReader<TcpStream>)> {
    let absent = || format!("no lab is up in {}", dir.display());
    let contact = Contact::read(dir).with_context(absent)?;
    let mut stream = TcpStream::connect((contact.ip, control::PORT)).with_context(absent)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    writeln!(
        stream,
        "{}",
        serde_json::to_string(&(contact.token, request))?
    )?;
    let mut reader = BufReader::new(stream);
    let mut line = String::new();
    reader.read_line(&mut line)?;
    let answer: Result<Value, String> = serde_json::from_str(&line).with_context(absent)?;
    Ok((answer.map_err(anyhow::Error::msg)?, reader))
}

pub fn ask(dir: &Path, mut request: Request) -> Result<()> {
    if let Request::Set(crate::knob::Knob::BmcPassword { file, .. }) = &mut request {
        *file = std::path::absolute(&file)?;
    }
    let (answer, _) = call(dir, request)?;
    if let Some(text) = answer.as_str() {
        writeln!(io::stdout(), "{text}")?;
    } else if !answer.is_null() {
        writeln!(io::stdout(), "{answer:#}")?;
    }
    Ok(())
}

pub fn tap(dir: &Path) -> Result<()> {
    let (ready, events) = call(dir, Request::Tap)?;
    writeln!(io::stdout(), "{ready}")?;
    events.get_ref().set_read_timeout(None)?;
    let mut verdicts = events.get_ref().try_clone()?;
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            if !matches!(line.trim(), "go" | "drop") {
                eprintln!("lab: a verdict is `go` or `drop`, not `{line}`");
            } else if writeln!(verdicts, "{}", line.trim()).is_err() {
                break;
            }
        }
        let _ = verdicts.shutdown(Shutdown::Write);
    });
    for event in events.lines() {
        writeln!(io::stdout(), "{}", event?)?;
    }
    Ok(())
}
