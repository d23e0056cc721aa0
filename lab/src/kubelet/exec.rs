//! Exec of `chroot FOLDER PROGRAM`, played by running the real program on the server's folder
//! (framing as in kubernetes/kubelet, `pkg/cri/streaming/remotecommand`).

use super::endpoint::{close, frame};
use crate::{object::Object, server::Server, world::Lab};
use anyhow::Result;
use axum::extract::ws::WebSocket;
use serde_json::{Value, json};
use std::{process::Stdio, sync::Arc};

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;

/// An exit code and what goes to stderr with it.
type Failure = (i32, String);

pub async fn run(
    lab: Lab,
    server: &Server,
    pod: Arc<Value>,
    container: String,
    command: Vec<String>,
    mut socket: WebSocket,
) -> Result<()> {
    socket.send(frame(STDOUT, &[])).await?;
    let (code, stdout, stderr) = match execute(lab, server, &pod, &container, &command).await {
        Ok(output) => output,
        Err((code, message)) => (code, Vec::new(), format!("{message}\n").into_bytes()),
    };
    for (channel, bytes) in [(STDOUT, stdout), (STDERR, stderr)] {
        for chunk in bytes.chunks(32 << 10) {
            socket.send(frame(channel, chunk)).await?;
        }
    }
    let status = match code {
        0 => json!({"metadata": {}, "status": "Success"}),
        _ => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: exit status {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
    };
    socket
        .send(frame(STATUS, status.to_string().as_bytes()))
        .await?;
    close(socket).await
}

/// Whether the container may write to the host's root, which it must have at `folder`.
fn host_mount(pod: &Value, container: &str, folder: &str) -> Result<bool, Failure> {
    let spec = pod
        .items("spec.containers")
        .iter()
        .find(|spec| spec["name"] == container)
        .unwrap_or(&Value::Null);
    let is_root = |mount: &&Value| {
        mount["mountPath"] == folder
            && pod
                .items("spec.volumes")
                .iter()
                .any(|v| v["name"] == mount["name"] && v.text("hostPath.path") == "/")
    };
    let refusal = |why| {
        (
            125,
            format!("chroot: cannot change root directory to '{folder}': {why}"),
        )
    };
    let mount = spec
        .items("volumeMounts")
        .iter()
        .find(is_root)
        .ok_or_else(|| refusal("No such file or directory"))?;
    if !spec.flag("securityContext.privileged") {
        return Err(refusal("Operation not permitted"));
    }
    Ok(!mount.flag("readOnly"))
}

async fn execute(
    lab: Lab,
    server: &Server,
    pod: &Value,
    container: &str,
    command: &[String],
) -> Result<(i32, Vec<u8>, Vec<u8>), Failure> {
    let words: Vec<&str> = command.iter().map(String::as_str).collect();
    let ["chroot", folder, program, args @ ..] = words.as_slice() else {
        return Err((127, "the lab runs only `chroot FOLDER PROGRAM`".into()));
    };
    let writable = host_mount(pod, container, folder)?;
    let program = program
        .trim_start_matches("/usr")
        .trim_start_matches("/bin/");
    if let Some(output) = super::programs::output(lab, server, program, args) {
        return Ok((0, output.into_bytes(), Vec::new()));
    }
    let root = server.root.to_string_lossy();
    if args
        .iter()
        .any(|arg| arg.split(['/', '=']).any(|part| part.ends_with("..")))
    {
        return Err((2, format!("{program}: the lab does not follow `..`")));
    }
    let args = match program {
        "mv" | "mkdir" | "ln" if !writable => {
            return Err((1, format!("{program}: Read-only file system")));
        }
        "cat" | "ls" | "grep" | "test" | "mv" | "mkdir" | "ln" => {
            args.iter().map(|arg| under(&root, arg)).collect()
        }
        // Its other options delete files or run programs.
        "find" if matches!(args, ["-L", _, "-samefile", _, "-printf", _]) => {
            args.iter().map(|arg| under(&root, arg)).collect()
        }
        "tar" => tar_arguments(&root, args)?,
        _ => {
            return Err((
                127,
                format!("chroot: failed to run command '{program}': No such file or directory"),
            ));
        }
    };
    let output = tokio::process::Command::new(program)
        .args(args)
        .current_dir(&server.root)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| (126, format!("{program}: {error}")))?;
    let unmapped = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .replace(&*root, "")
            .into_bytes()
    };
    let stdout = if matches!(program, "ls" | "grep") {
        unmapped(&output.stdout)
    } else {
        output.stdout
    };
    Ok((
        output.status.code().unwrap_or(137),
        stdout,
        unmapped(&output.stderr),
    ))
}

/// Maps an absolute path, alone or attached to an option, into the server's folder.
fn under(root: &str, arg: &str) -> String {
    match arg.find('/') {
        Some(0) => format!("{root}{arg}"),
        Some(at) if arg.starts_with('-') => format!("{}{root}{}", &arg[..at], &arg[at..]),
        _ => arg.into(),
    }
}

/// Allows only an archive written to stdout, as tar's other options write files or run programs.
fn tar_arguments(root: &str, args: &[&str]) -> Result<Vec<String>, Failure> {
    const LONG: [&str; 9] = [
        "--",
        "--create",
        "--gzip",
        "--file=-",
        "--directory",
        "--exclude",
        "--numeric-owner",
        "--preserve-permissions",
        "--warning",
    ];
    let refusal = |arg| {
        (
            2,
            format!("tar: the lab only creates archives on stdout, and does not take `{arg}`"),
        )
    };
    let mut mapped = Vec::new();
    let mut rest = args.iter().copied();
    while let Some(arg) = rest.next() {
        if arg.starts_with("--") && arg != "--file" {
            if !LONG.contains(&arg) && !LONG.contains(&arg.split('=').next().unwrap_or_default()) {
                return Err(refusal(arg));
            }
            mapped.push(under(root, arg));
            if arg == "--directory" {
                mapped.extend(rest.next().map(|dir| under(root, dir)));
            }
        } else if arg.starts_with('-') || mapped.is_empty() {
            let letters = if arg == "--file" {
                "f"
            } else {
                arg.trim_start_matches('-')
            };
            mapped.push(arg.into());
            for letter in letters.chars() {
                match letter {
                    'c' | 'z' | 'p' | 'v' => {}
                    'f' if rest.next() == Some("-") => mapped.push("-".into()),
                    'C' => mapped.extend(rest.next().map(|dir| under(root, dir))),
                    _ => return Err(refusal(arg)),
                }
            }
        } else if arg.starts_with('/') {
            // tar stores an absolute name without its leading slash.
            mapped.extend([
                "-C".into(),
                root.into(),
                format!("--add-file={}", arg.trim_start_matches('/')),
            ]);
        } else {
            mapped.push(arg.into());
        }
    }
    Ok(mapped)
}
