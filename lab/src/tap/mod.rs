//! The tap: a test sees each write before and after it commits, and may drop it at either point.

pub mod grpc;
pub mod proxy;

use crate::world::Lab;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::sync::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::{mpsc, oneshot},
};

/// An event, and where to say whether it may go on.
type Question = (Value, oneshot::Sender<bool>);

#[derive(Default)]
pub struct Tap {
    listener: Mutex<Option<mpsc::UnboundedSender<Question>>>,
    /// Keeps a write's two events together.
    turn: tokio::sync::Mutex<()>,
}

pub struct Write {
    pub target: &'static str,
    pub method: String,
    pub path: String,
    pub body: Value,
    pub server: Option<String>,
}

pub struct Attachment(mpsc::UnboundedReceiver<Question>);

impl Tap {
    fn listener(&self) -> MutexGuard<'_, Option<mpsc::UnboundedSender<Question>>> {
        self.listener.lock().expect("no panic holds the tap")
    }

    pub fn attached(&self) -> bool {
        self.listener()
            .as_ref()
            .is_some_and(|listener| !listener.is_closed())
    }

    pub fn attach(&self) -> Result<Attachment> {
        let mut listener = self.listener();
        ensure!(
            listener.as_ref().is_none_or(|old| old.is_closed()),
            "another tap is attached"
        );
        let (sender, receiver) = mpsc::unbounded_channel();
        *listener = Some(sender);
        Ok(Attachment(receiver))
    }

    /// Whether to go on. With nobody to ask, the answer is yes.
    async fn ask(&self, event: Value) -> bool {
        let (reply, verdict) = oneshot::channel();
        if let Some(listener) = self.listener().clone() {
            let _ = listener.send((event, reply));
        }
        verdict.await.unwrap_or(true)
    }
}

impl Attachment {
    /// Carries events to `lab tap` and verdicts back, until it hangs up.
    pub async fn relay(mut self, stream: BufReader<TcpStream>) -> Result<()> {
        let mut lines = stream.lines();
        lines
            .get_mut()
            .write_all(b"{\"Ok\":{\"ready\":true}}\n")
            .await?;
        let mut verdicts = std::collections::VecDeque::new();
        let mut waiting: Option<oneshot::Sender<bool>> = None;
        loop {
            tokio::select! {
                Some((event, reply)) = self.0.recv(), if waiting.is_none() => {
                    lines.get_mut().write_all(format!("{event}\n").as_bytes()).await?;
                    waiting = Some(reply);
                }
                line = lines.next_line() => match line? {
                    Some(line) => verdicts.push_back(line == "go"),
                    None => {
                        self.0.close();
                        return Ok(());
                    }
                },
            }
            if waiting.is_some()
                && let Some(go) = verdicts.pop_front()
            {
                let _ = waiting.take().map(|reply| reply.send(go));
            }
        }
    }
}

/// Performs a write under the tap's eye. An error means: close the connection with no reply.
pub async fn intercept<T: Send + 'static>(
    lab: Lab,
    write: Write,
    perform: impl Future<Output = Result<(u16, T)>> + Send + 'static,
) -> Result<T> {
    // A task of its own, so that the write outlives a client that dies meanwhile.
    let task = tokio::spawn(async move {
        if !lab.tap.attached() {
            return Ok(perform.await?.1);
        }
        let _turn = lab.tap.turn.lock().await;
        let mut event = json!({"when": "before", "target": write.target, "method": write.method, "path": write.path, "body": write.body});
        if let Some(server) = write.server {
            event["server"] = json!(server);
        }
        ensure!(lab.tap.ask(event.clone()).await, "the request was dropped");
        let outcome = tokio::time::timeout(std::time::Duration::from_secs(60), perform).await;
        let outcome = outcome.unwrap_or_else(|late| Err(late.into()));
        event["when"] = json!("after");
        event["status"] = json!(outcome.as_ref().map_or(502, |(status, _)| *status));
        ensure!(lab.tap.ask(event).await, "the reply was dropped");
        Ok(outcome?.1)
    });
    task.await?
}
