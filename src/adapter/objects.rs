//! Reads and writes one object, or a list of them.

use std::time::Duration;

use futures::future::try_join_all;
use http::{Method, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api_error::ApiError;
use super::cluster::{Cluster, parse};
use super::query::Query;
use crate::domain::objects::patch::Patch;
use crate::domain::objects::{Parsed, Raw, resource};
use crate::model::{Fact, Kind, Target};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const WRITE_OPTIONS: &str = "fieldManager=replace-node&fieldValidation=Strict";

/// Its items stay text until each is looked at: as trees, a page of them takes megabytes.
#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: Value,
    /// May be null, but a reply without it is no list, and must not pass for an empty one.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Box<RawValue>>>,
}

/// What `view` makes of an object, or an error that names the object.
pub fn viewed<T>(
    kind: Kind,
    raw: &Value,
    view: impl Fn(&Value) -> Parsed<T>,
) -> Result<T, ApiError> {
    view(raw).map_err(|why| ApiError::Malformed(format!("{}: {why}", raw.meta().target(kind))))
}

fn encode(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, ESCAPED)
}

/// A failed read is Unknown.
pub fn fact<T>(result: Result<T, impl ToString>) -> Fact<T> {
    result.map_or_else(|error| Fact::Unknown(error.to_string()), Fact::Present)
}

impl Cluster {
    /// Asks who the user is, or what the user may do. It is a POST, but stores nothing.
    pub(super) async fn review(&self, kind: Kind, mut review: Value) -> Result<Value, ApiError> {
        (review["apiVersion"], review["kind"]) =
            (json!(resource(kind).api_version()), json!(kind.to_string()));
        let request = Request::post(resource(kind).path(""));
        self.send(
            request.header(header::CONTENT_TYPE, "application/json"),
            Some(&review),
            true,
        )
        .await
    }

    async fn write(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let media = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let uri = match method {
            Method::DELETE => path.into(),
            _ => format!("{path}?{WRITE_OPTIONS}"),
        };
        let request = Request::builder().method(method).uri(uri);
        self.send(
            request.header(header::CONTENT_TYPE, media),
            Some(body),
            false,
        )
        .await
    }

    /// A document that is not an object, such as `/version`.
    pub async fn raw(&self, path: &str) -> Result<Value, ApiError> {
        self.send(Request::get(path), None, true).await
    }

    async fn locate(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<(&Self, String), ApiError> {
        let (cluster, resource) = self.route(kind, namespace).await?;
        Ok((
            cluster,
            format!("{}/{}", resource.path(namespace), encode(name)),
        ))
    }

    /// The object, or `None` if the API server says that it does not exist.
    pub async fn get(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        let (cluster, path) = self.locate(kind, namespace, name).await?;
        cluster.object_at(&path).await
    }

    /// The same, but never from the management cluster.
    pub async fn get_own(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        self.object_at(&format!(
            "{}/{}",
            resource(kind).path(namespace),
            encode(name)
        ))
        .await
    }

    async fn object_at(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.raw(path).await {
            Ok(object) => Ok(Some(object)),
            Err(ApiError::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// That very object, or `None` if it is gone or has a successor.
    pub async fn current(&self, target: &Target) -> Result<Option<Value>, ApiError> {
        let raw = self.get(target.kind, &target.namespace, &target.name);
        let is_it = |raw: &Value| raw.text("/metadata/uid") == target.uid.as_str();
        Ok(raw.await?.filter(is_it))
    }

    /// Lists page by page, keeping only what `view` makes of each object.
    pub async fn list<T>(
        &self,
        query: &Query,
        view: impl Fn(&Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        // A list that has to be current waits up to 100 ms for the API server's cache; a get does not.
        if let Some(names) = query.names.as_ref().filter(|_| !query.metadata_only) {
            let gets = names
                .iter()
                .map(|name| self.get(query.kind, &query.namespace, name));
            return Ok(try_join_all(gets)
                .await?
                .iter()
                .flatten()
                .map(view)
                .collect());
        }
        let parts = query.split();
        let lists =
            try_join_all(parts.iter().map(|part| self.pages(part, &view, |_| false))).await?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// The first thing that `view` finds. No page after that one is read.
    pub async fn find<T>(
        &self,
        query: &Query,
        view: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let views = self
            .pages(query, &view, |views| views.iter().any(Option::is_some))
            .await?;
        Ok(views.into_iter().flatten().next())
    }

    async fn pages<T>(
        &self,
        query: &Query,
        view: &impl Fn(&Value) -> T,
        is_enough: fn(&[T]) -> bool,
    ) -> Result<Vec<T>, ApiError> {
        let accept = if query.metadata_only {
            METADATA_ONLY
        } else {
            "application/json"
        };
        let (cluster, resource) = self.route(query.kind, &query.namespace).await?;
        let first = format!(
            "{}?limit={}&labelSelector={}&fieldSelector={}",
            resource.path(&query.namespace),
            query.page,
            encode(&query.labels),
            encode(&query.fields),
        );
        let mut views = Vec::new();
        let mut uri = first.clone();
        loop {
            let page: Page = cluster
                .send(Request::get(uri).header(header::ACCEPT, accept), None, true)
                .await?;
            for item in page.items.into_iter().flatten() {
                views.push(view(&parse(item.get())?));
            }
            match page.metadata.text("/continue") {
                token if token.is_empty() || is_enough(&views) => return Ok(views),
                token => uri = format!("{first}&continue={}", encode(token)),
            }
        }
    }

    /// As [`Cluster::list`], for a view that can fail. One such object fails the whole list.
    pub async fn read<T>(
        &self,
        query: &Query,
        view: impl Fn(&Value) -> Parsed<T>,
    ) -> Result<Vec<T>, ApiError> {
        let listed = self
            .list(query, |raw| viewed(query.kind, raw, &view))
            .await?;
        listed.into_iter().collect()
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value, ApiError> {
        let namespace = object.text("/metadata/namespace");
        let (cluster, resource) = self.route(kind, namespace).await?;
        cluster
            .write(Method::POST, &resource.path(namespace), object)
            .await
    }

    /// Lets admission judge `object`, and stores nothing.
    pub async fn rehearse_create(&self, kind: Kind, object: &Value) -> Result<Value, ApiError> {
        let namespace = object.text("/metadata/namespace");
        let (cluster, resource) = self.route(kind, namespace).await?;
        let request = Request::post(format!("{}?dryRun=All", resource.path(namespace)));
        cluster
            .send(
                request.header(header::CONTENT_TYPE, "application/json"),
                Some(object),
                false,
            )
            .await
    }

    /// Replaces an object, if its `resourceVersion` is still the stored one.
    pub async fn replace(&self, kind: Kind, object: &Value) -> Result<Value, ApiError> {
        let (cluster, path) = self
            .locate(
                kind,
                object.text("/metadata/namespace"),
                object.text("/metadata/name"),
            )
            .await?;
        cluster.write(Method::PUT, &path, object).await
    }

    /// Reads `target` and applies the merge patch that `edit` makes from it, only if the
    /// object is still that one and has not changed in between.
    pub async fn edit(
        &self,
        target: &Target,
        subresource: Option<&str>,
        edit: impl Fn(&Value) -> Patch,
    ) -> Result<Value, ApiError> {
        let (cluster, mut path) = self
            .locate(target.kind, &target.namespace, &target.name)
            .await?;
        path.extend(subresource.map(|name| format!("/{name}")));
        let mut tries = 0;
        loop {
            let raw = self.current(target).await?;
            let raw = raw.ok_or_else(|| ApiError::NotFound(format!("{target} is gone")))?;
            let mut patch =
                edit(&raw).map_err(|why| ApiError::Conflict(format!("{target}: {why}")))?;
            patch["metadata"]["resourceVersion"] = raw.at("/metadata/resourceVersion").clone();
            tries += 1;
            match cluster.write(Method::PATCH, &path, &patch).await {
                Err(ApiError::Conflict(_)) if tries < 4 => {}
                result => return result,
            }
        }
    }

    /// Deletes exactly `target`. That it is gone already, or has a successor, is no error.
    pub async fn delete(
        &self,
        target: &Target,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        let (cluster, path) = self
            .locate(target.kind, &target.namespace, &target.name)
            .await?;
        gone(
            cluster
                .write(
                    Method::DELETE,
                    &path,
                    &delete_options(target, grace_seconds),
                )
                .await,
        )
    }

    /// Deletes an object, if it has not changed since it was `seen`.
    pub async fn delete_unchanged(&self, kind: Kind, seen: &Value) -> Result<(), ApiError> {
        let target = seen.meta().target(kind);
        let (cluster, path) = self.locate(kind, &target.namespace, &target.name).await?;
        let mut options = delete_options(&target, None);
        options["preconditions"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        cluster
            .write(Method::DELETE, &path, &options)
            .await
            .map(drop)
    }

    /// Deletes a Secret of our own, if it exists.
    pub async fn delete_secret(&self, namespace: &str, name: &str) -> Result<(), ApiError> {
        match self.get(Kind::Secret, namespace, name).await? {
            Some(raw) => self.delete(&raw.meta().target(Kind::Secret), None).await,
            None => Ok(()),
        }
    }

    /// Asks for exactly this pod's eviction. A disruption budget answers `Throttled`.
    pub async fn evict(&self, pod: &Target, grace_seconds: Option<u32>) -> Result<(), ApiError> {
        let path = self.locate(Kind::Pod, &pod.namespace, &pod.name).await?.1 + "/eviction";
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": delete_options(pod, grace_seconds),
        });
        gone(self.write(Method::POST, &path, &eviction).await)
    }

    /// The user's name as the cluster knows it, or else as the kubeconfig does.
    pub async fn user(&self) -> String {
        // OpenShift's user API is aggregated, and may hang while a master is down.
        let asked =
            tokio::time::timeout(Duration::from_secs(2), self.get(Kind::User, "", "~")).await;
        if let Ok(Ok(Some(user))) = asked {
            return user.text("/metadata/name").into();
        }
        // From Kubernetes 1.28, the API server itself says who has logged in.
        let asked = tokio::time::timeout(
            Duration::from_secs(2),
            self.review(Kind::SelfSubjectReview, json!({})),
        )
        .await;
        let name = asked
            .ok()
            .and_then(|reply| reply.ok()?.some_text("/status/userInfo/username"));
        name.unwrap_or_else(|| format!("kubeconfig user {}", self.kubeconfig_user()))
    }
}

fn delete_options(target: &Target, grace_seconds: Option<u32>) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "gracePeriodSeconds": grace_seconds,
        "preconditions": {"uid": target.uid},
        // By default a Job's pods are left running.
        "propagationPolicy": (target.kind == Kind::Job).then_some("Background"),
    })
}

fn gone(result: Result<Value, ApiError>) -> Result<(), ApiError> {
    match result {
        Ok(_) | Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
