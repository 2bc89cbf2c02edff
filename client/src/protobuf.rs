//! The API server's protobuf: the envelope around each object, and the `Status` of an error.

use bytes::Bytes;
use kube::core::Status;
use prost::Message;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// What every answer of that type begins with.
const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
#[prost(skip_debug)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    object: Bytes,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Failure {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
}

/// The object in an answer, or `None` if that is not protobuf.
pub fn decode<T: Message + Default>(body: &Bytes) -> Option<T> {
    let envelope = body.starts_with(MAGIC).then(|| body.slice(MAGIC.len()..))?;
    T::decode(Envelope::decode(envelope).ok()?.object).ok()
}

pub(super) fn status(body: &Bytes) -> Option<Status> {
    decode(body).map(|Failure { message, reason }| Status::failure(&message, &reason))
}
