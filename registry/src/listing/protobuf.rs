//! Listing Secrets as protobuf, which costs the API server and us a fraction of what JSON does.
//!
//! Only the fields that a listing shows are read. These Secrets must never be written back.

use std::collections::BTreeMap;

use fleet_client::protobuf::{MEDIA_TYPE, decode};
use http::{StatusCode, header::ACCEPT};
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, api::ListParams, client::Body, core::Request};
use prost::{DecodeError, Message, bytes::Bytes};

#[derive(Message)]
#[prost(skip_debug)]
struct List {
    /// Each an [`Item`].
    #[prost(bytes = "bytes", repeated, tag = "2")]
    items: Vec<Bytes>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Item {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(message, optional, tag = "8")]
    created: Option<Moment>,
    #[prost(message, optional, tag = "9")]
    deleted: Option<Moment>,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct Moment {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

impl From<Item> for Secret {
    fn from(Item { metadata, data }: Item) -> Self {
        let time = |moment: Option<Moment>| Timestamp::from_second(moment?.seconds).ok().map(Time);
        let data = data.into_iter();
        Self {
            metadata: ObjectMeta {
                name: Some(metadata.name),
                uid: Some(metadata.uid),
                creation_timestamp: time(metadata.created),
                deletion_timestamp: time(metadata.deleted),
                labels: Some(metadata.labels),
                annotations: Some(metadata.annotations),
                ..ObjectMeta::default()
            },
            data: Some(data.map(|(key, value)| (key, ByteString(value))).collect()),
            ..Self::default()
        }
    }
}

/// A Secret that is yet to be read, so that all cores can do that, and none need keep it.
pub struct Encoded(Bytes);

impl Encoded {
    pub fn decode(&self) -> Result<Secret, DecodeError> {
        Item::decode(&self.0[..]).map(Secret::from)
    }
}

/// `None` if the server, or a proxy before it, has no protobuf to give.
pub async fn list(api: &Api<Secret>, params: &ListParams) -> kube::Result<Option<Vec<Encoded>>> {
    let request = Request::new(api.resource_url()).list(params);
    let mut request = request.map_err(kube::Error::BuildRequest)?.map(Body::from);
    let media_type = http::HeaderValue::from_static(MEDIA_TYPE);
    request.headers_mut().insert(ACCEPT, media_type);
    let answer = api.clone().into_client().send(request).await?;
    let (status, mut frames, mut body) = (answer.status(), answer.into_body(), Vec::new());
    // Collecting the frames first would hold the answer twice.
    while let Some(frame) = frames.frame().await {
        body.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    if status == StatusCode::NOT_ACCEPTABLE {
        return Ok(None);
    }
    if !status.is_success() {
        // Our transport gives every failure as a `Status` in JSON.
        let failure = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
        return Err(kube::Error::Api(failure));
    }
    Ok(decode(&body.into()).map(|List { items }| items.into_iter().map(Encoded).collect()))
}
