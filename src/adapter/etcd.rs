//! etcd, reached through the API server's port-forward or directly, one client to a member.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, Channel, Client, SnapshotStreaming};
use futures::future::join_all;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::api_error::{ApiError, explain};
use super::cluster::Cluster;
use super::kubeadm::Kubeadm;
use super::log::Call;
use crate::domain::objects::{ETCD_NAMESPACE, Raw, SYSTEM_NAMESPACE, url_ip};
use crate::model::{Etcd, Fact, Kind, Member, MemberHash, MemberId, Node, NodeName, Scope, Uid};

pub(super) const PORT: u16 = 2379;
/// Without quorum a linearizable read fails only after 7 s.
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const FORWARD_DEADLINE: Duration = Duration::from_secs(4);
/// A request sent just as the leader dies hangs, where a new one would succeed.
const CHANGE_DEADLINE: Duration = Duration::from_secs(10);
/// A member reads all its data for it.
const HASH_DEADLINE: Duration = Duration::from_secs(120);
/// Allows a snapshot 160 MB/s over a round trip of 50 ms. A slow disk fills it, in memory.
const WINDOW: u32 = 8 << 20;

pub struct EtcdAccess {
    cluster: Cluster,
    direct: bool,
    scope: Option<Scope>,
    /// `None` if etcd does not run on the cluster's nodes.
    tls: OnceCell<Option<ClientTlsConfig>>,
    /// An open port-forward outlives an API outage; a new one would hang.
    clients: Mutex<HashMap<Uid, Client>>,
}

/// What one member said about itself and the rest.
struct Answer {
    id: MemberId,
    leader: MemberId,
    /// Empty from a learner, which answers no linearizable read.
    members: Vec<Member>,
    alarms: Vec<(String, MemberId)>,
}

pub fn describe(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) if status.message() == "transport error" => {
            "the connection was lost".into()
        }
        etcd_client::Error::GRpcStatus(status) => status.message().into(),
        other => explain(other),
    }
}

/// `name` is one that the member's certificate has.
pub(super) fn endpoint(ip: IpAddr, name: &str, tls: &ClientTlsConfig) -> Result<Endpoint, String> {
    Ok(
        Endpoint::from_shared(format!("https://{}", SocketAddr::new(ip, PORT)))
            .and_then(|endpoint| endpoint.tls_config(tls.clone().domain_name(name)))
            .map_err(|e| explain(&e))?
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            // Nothing else ends a stream from a member that has frozen.
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(20)),
    )
}

async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let timed = tokio::time::timeout(deadline, call).await;
    timed.unwrap_or_else(|_| Err(format!("no answer in {deadline:?}")))
}

fn member(listed: &etcd_client::Member) -> Member {
    Member {
        id: MemberId(listed.id()),
        name: Some(listed.name())
            .filter(|name| !name.is_empty())
            .map(NodeName::trusted),
        addresses: listed
            .peer_urls()
            .iter()
            .filter_map(|url| url_ip(url))
            .collect(),
        learner: listed.is_learner(),
        trouble: None,
    }
}

async fn ask(mut client: Client) -> Result<Answer, String> {
    let status = client.status().await.map_err(|e| describe(&e))?;
    // Every member reports every alarm, and still answers reads.
    let (alarmed, errors): (Vec<_>, Vec<_>) = status
        .errors()
        .iter()
        .partition(|error| error.contains("alarm:"));
    if let Some(error) = errors.first() {
        return Err((*error).clone());
    }
    let mut alarms = Vec::new();
    if !alarmed.is_empty() {
        let listed = client.alarm(AlarmAction::Get, AlarmType::None, None).await;
        let listed = listed.map_err(|e| describe(&e))?;
        alarms.extend(listed.alarms().iter().map(|entry| {
            (
                entry.alarm().as_str_name().into(),
                MemberId(entry.member_id()),
            )
        }));
    }
    let mut members = Vec::new();
    if !status.is_learner() {
        // The list is served without a quorum, so it is only as fresh as the read before it.
        client.get("health", None).await.map_err(|e| describe(&e))?;
        let list = client.member_list().await.map_err(|e| describe(&e))?;
        members = list.members().iter().map(member).collect();
        members.sort_by_key(|member| (member.name.clone(), member.id));
    }
    Ok(Answer {
        id: MemberId(status.header().map_or(0, |header| header.member_id())),
        leader: MemberId(status.leader()),
        members,
        alarms,
    })
}

impl EtcdAccess {
    pub fn new(cluster: Cluster, direct: bool, scope: Option<&Scope>) -> Self {
        Self {
            cluster,
            direct,
            scope: scope.cloned(),
            tls: OnceCell::new(),
            clients: Mutex::default(),
        }
    }

    pub fn kubeadm(&self) -> Option<Kubeadm<'_>> {
        Kubeadm::of(&self.cluster, self.scope.as_ref())
    }

    async fn tls(&self) -> Result<Option<&ClientTlsConfig>, String> {
        let read = async || match self.kubeadm() {
            Some(kubeadm) => kubeadm.etcd_tls().await,
            None => self.operator_tls().await.map(Some),
        };
        self.tls.get_or_try_init(read).await.map(Option::as_ref)
    }

    async fn operator_tls(&self) -> Result<ClientTlsConfig, String> {
        let read = async |kind, name: &str| {
            let found = self
                .cluster
                .get(kind, ETCD_NAMESPACE, name)
                .await
                .map_err(|e| e.to_string())?;
            found.ok_or_else(|| format!("{kind} {ETCD_NAMESPACE}/{name} does not exist"))
        };
        let (secret, bundle) = tokio::try_join!(
            read(Kind::Secret, "etcd-client"),
            read(Kind::ConfigMap, "etcd-ca-bundle")
        )?;
        let pair = secret
            .base64("/data/tls.crt")
            .zip(secret.base64("/data/tls.key"));
        let (certificate, key) = pair.ok_or("Secret etcd-client lacks tls.crt or tls.key")?;
        Ok(ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(bundle.text("/data/ca-bundle.crt")))
            .identity(Identity::from_pem(certificate, key)))
    }

    /// It takes several round trips, so it has a deadline apart from the call's.
    async fn connect(&self, node: &Node) -> Result<Client, String> {
        let tls = self
            .tls()
            .await?
            .ok_or("etcd does not run on the cluster's nodes")?;
        within(CONNECT_DEADLINE, self.dial(node, tls)).await
    }

    /// Where to dial kubeadm's member directly. It listens on one of its node's addresses only.
    async fn advertised(&self, node: &Node) -> Result<Option<IpAddr>, String> {
        if !self.direct || self.kubeadm().is_none() {
            return Ok(None);
        }
        let pod = self
            .cluster
            .get(
                Kind::Pod,
                SYSTEM_NAMESPACE,
                &format!("etcd-{}", node.meta.name),
            )
            .await;
        let pod = pod
            .map_err(|error| error.to_string())?
            .ok_or("it has no etcd pod")?
            .meta();
        Ok(pod
            .annotation("kubeadm.kubernetes.io/etcd.advertise-client-urls")
            .and_then(|urls| urls.split(',').find_map(url_ip)))
    }

    async fn dial(&self, node: &Node, tls: &ClientTlsConfig) -> Result<Client, String> {
        let ip = match self.advertised(node).await? {
            Some(ip) => ip,
            None => *node.addresses.first().ok_or("its Node has no InternalIP")?,
        };
        // kubeadm's certificate always has `localhost`, but need not have the Node's first address.
        let (namespace, name) = match self.kubeadm() {
            Some(_) => (SYSTEM_NAMESPACE, "localhost".into()),
            None => (ETCD_NAMESPACE, ip.to_string()),
        };
        let endpoint = endpoint(ip, &name, tls)?;
        let channel = if self.direct {
            endpoint.connect().await
        } else {
            let (cluster, pod) = (self.cluster.clone(), format!("etcd-{}", node.meta.name));
            let forward = tower::service_fn(move |_| {
                let (pods, pod) = (
                    Api::<Pod>::namespaced(cluster.client(), namespace),
                    pod.clone(),
                );
                let cluster = cluster.clone();
                async move {
                    let opened =
                        tokio::time::timeout(FORWARD_DEADLINE, pods.portforward(&pod, &[PORT]))
                            .await;
                    let opened = opened.inspect_err(|_| cluster.count_unanswered())?;
                    let mut forwarder = opened.map_err(|error| match ApiError::from(error) {
                        ApiError::NotFound(_) | ApiError::NotServed(_) => {
                            std::io::Error::other("it has no etcd pod")
                        }
                        other => std::io::Error::other(other),
                    })?;
                    let stream = forwarder.take_stream(PORT).map(TokioIo::new);
                    stream.ok_or_else(|| std::io::Error::other("the port-forward gave no stream"))
                }
            });
            endpoint.connect_with_connector(forward).await
        };
        let channel = channel.map_err(|error| match explain(&error) {
            why if why.contains("handshake eof") => "it is not listening".into(),
            why => why.trim_start_matches("transport error: ").to_string(),
        })?;
        Client::from_channel(Channel::Tonic(channel), None)
            .await
            .map_err(|e| describe(&e))
    }

    /// Runs `call` on the member on `node`, and forgets the connection if that fails.
    async fn on<T, F: Future<Output = Result<T, String>>>(
        &self,
        node: &Node,
        (what, deadline): (&str, Duration),
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, String> {
        let logged = Call::new("etcd", format!("{what} on {}", node.meta.name));
        let kept = self.clients.lock().remove(&node.meta.uid);
        let attempt = async {
            let client = match kept {
                Some(client) => client,
                None => self.connect(node).await?,
            };
            let result = within(deadline, call(client.clone())).await?;
            self.clients.lock().insert(node.meta.uid.clone(), client);
            Ok(result)
        };
        let result: Result<T, String> = attempt.await;
        logged.ended(result.as_ref().err().map_or("ok", String::as_str));
        result
    }

    /// Asks the member on each Ready control-plane node. One on any other node is not counted
    /// as healthy: its kubelet could not forward the call. An etcd that runs elsewhere is absent.
    pub async fn observe(&self, nodes: &[Node]) -> Fact<Etcd> {
        if self.kubeadm().is_some() {
            match self.tls().await {
                Ok(Some(_)) => {}
                Ok(None) => return Fact::Absent,
                Err(why) => return Fact::Unknown(why),
            }
        }
        let asked: Vec<_> = nodes
            .iter()
            .filter(|node| node.role.runs_etcd() && node.ready)
            .collect();
        let answers = join_all(
            asked
                .iter()
                .map(|node| self.on(node, ("Status, Range and MemberList", PROBE_DEADLINE), ask)),
        )
        .await;
        let answers: Vec<_> = asked.into_iter().zip(answers).collect();
        let confirmed = || {
            answers
                .iter()
                .filter_map(|(_, a)| a.as_ref().ok())
                .filter(|a| !a.members.is_empty())
        };
        let Some(first) = confirmed().next() else {
            let reasons = answers.iter().filter_map(|(node, answer)| {
                Some(format!("{}: {}", node.meta.name, answer.as_ref().err()?))
            });
            let reasons = reasons.collect::<Vec<_>>().join("; ");
            return Fact::Unknown(format!("no etcd member confirms a quorum ({reasons})"));
        };
        if confirmed().any(|other| other.members != first.members) {
            return Fact::Unknown("etcd's membership is changing".into());
        }
        let trouble = |member: &Member| {
            if confirmed().any(|answer| answer.id == member.id) {
                return None;
            }
            let own = answers
                .iter()
                .find(|(node, _)| member.is_of(&node.name(), &node.addresses));
            Some(match own {
                Some((_, Err(why))) => why.clone(),
                Some((_, Ok(answer))) if answer.id == member.id => "it is catching up".into(),
                Some((_, Ok(answer))) => format!("member {} answers in its place", answer.id),
                None => match nodes
                    .iter()
                    .find(|node| !node.ready && member.is_of(&node.name(), &node.addresses))
                {
                    Some(node) => format!("down: not Ready since {}", node.since),
                    None => "down: it has no Node".into(),
                },
            })
        };
        Fact::Present(Etcd {
            members: first
                .members
                .iter()
                .map(|m| Member {
                    trouble: trouble(m),
                    ..m.clone()
                })
                .collect(),
            leader: Some(first.leader).filter(|leader| leader.0 != 0),
            alarms: first.alarms.clone(),
        })
    }

    pub async fn remove(&self, via: &Node, id: MemberId) -> Result<(), String> {
        let remove = async |mut client: Client| match client.member_remove(id.0).await {
            Err(error) if !describe(&error).contains("member not found") => Err(describe(&error)),
            _ => Ok(()),
        };
        self.on(
            via,
            (&format!("MemberRemove {id}"), CHANGE_DEADLINE),
            remove,
        )
        .await
    }

    pub async fn move_leader(&self, leader: &Node, to: MemberId) -> Result<(), String> {
        let transfer = async |mut client: Client| {
            client
                .move_leader(to.0)
                .await
                .map(drop)
                .map_err(|e| describe(&e))
        };
        self.on(
            leader,
            (&format!("MoveLeader {to}"), CHANGE_DEADLINE),
            transfer,
        )
        .await
    }

    /// The hash of each of these nodes' members, all at one revision.
    pub async fn hashes(&self, nodes: &[&Node]) -> Result<Vec<MemberHash>, String> {
        let read =
            async |mut client: Client| client.get("health", None).await.map_err(|e| describe(&e));
        let now = self
            .on(
                nodes.first().ok_or("there is no member")?,
                ("Range", PROBE_DEADLINE),
                read,
            )
            .await?;
        let revision = now.header().map_or(0, |header| header.revision());
        let hash = async |node: &&Node| {
            let ask =
                async |mut client: Client| client.hash_kv(revision).await.map_err(|e| describe(&e));
            let answer = self.on(node, ("HashKV", HASH_DEADLINE), ask).await?;
            Ok(MemberHash {
                node: node.name(),
                compacted: answer.compact_version(),
                hash: answer.hash(),
            })
        };
        join_all(nodes.iter().map(hash)).await.into_iter().collect()
    }
    pub async fn snapshot(&self, node: &Node) -> Result<SnapshotStreaming, String> {
        let open = async |mut client: Client| client.snapshot().await.map_err(|e| describe(&e));
        self.on(node, ("Snapshot", CHANGE_DEADLINE), open).await
    }
}
