//! Runs one program in a pod.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tokio::io::AsyncReadExt;

use super::api_error::ApiError;
use super::cluster::Cluster;
use crate::model::Target;

const OUTPUT_LIMIT: u64 = 256 << 20;

/// The program's output, or its complaint if it exited with another status than 0.
pub type Ended = Result<Vec<u8>, String>;

impl Cluster {
    /// Runs `command` on the node's own file system, which `container` has mounted at `root`.
    pub(super) async fn exec_on_host(
        &self,
        pod: &Target,
        (container, root): (&str, &str),
        command: &[&str],
    ) -> Result<Ended, String> {
        let pods = Api::<Pod>::namespaced(self.client(), &pod.namespace);
        let argv = [&["chroot", root], command].concat();
        let params = AttachParams::default()
            .container(container)
            .max_stdout_buf_size(1 << 20);
        let mut process = (pods.exec(&pod.name, argv, &params).await)
            .map_err(|error| ApiError::from(error).to_string())?;
        let streams = process
            .stdout()
            .zip(process.stderr())
            .zip(process.take_status());
        let ((stdout, stderr), status) = streams.ok_or("the exec gave no streams")?;
        let (mut stdout, mut stderr) = (stdout.take(OUTPUT_LIMIT), stderr.take(1 << 20));
        let (mut output, mut complaint) = (Vec::new(), Vec::new());
        tokio::try_join!(
            stdout.read_to_end(&mut output),
            stderr.read_to_end(&mut complaint)
        )
        .map_err(|e| e.to_string())?;
        // The streams end in the same way whether it worked or not; only the status tells.
        let status = status.await.ok_or("the connection was lost")?;
        let message = status.message.unwrap_or_default();
        match (status.status.as_deref(), status.reason.as_deref()) {
            (Some("Success"), _) => Ok(Ok(output)),
            (_, Some("NonZeroExitCode")) => Ok(Err(format!(
                "{message} {}",
                String::from_utf8_lossy(&complaint).trim()
            ))),
            _ => Err(message),
        }
    }
}
