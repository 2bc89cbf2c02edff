//! CSRs as OCM's agent writes them. No crate here can put both groups in one multi-valued RDN, as
//! Go does, so the DER is written out.

use anyhow::Result;
use fleet_tests::base64;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::{Value, json};

use super::{CLUSTER_LABEL, CSR};

pub const PREFIX: &str = "system:open-cluster-management";

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const OID: u8 = 0x06;
const PRINTABLE_STRING: u8 = 0x13;
const ORGANIZATION: [u8; 3] = [0x55, 4, 10];
const COMMON_NAME: [u8; 3] = [0x55, 4, 3];
const ECDSA_WITH_SHA256: [u8; 8] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];

/// The request of the agent `id` of `cluster`.
pub fn of_agent(cluster: &str, id: &str, key: &KeyPair) -> Result<Value> {
    let groups = [
        format!("{PREFIX}:{cluster}"),
        format!("{PREFIX}:managed-clusters"),
    ];
    with_subject(cluster, &format!("{PREFIX}:{cluster}:{id}"), &groups, key)
}

pub fn with_subject(cluster: &str, user: &str, groups: &[String], key: &KeyPair) -> Result<Value> {
    let attribute = |kind: &[u8], text: &str| {
        der(
            SEQUENCE,
            &[der(OID, kind), der(PRINTABLE_STRING, text.as_bytes())].concat(),
        )
    };
    let mut groups: Vec<_> = groups
        .iter()
        .map(|group| attribute(&ORGANIZATION, group))
        .collect();
    groups.sort();
    let subject = [
        der(SET, &groups.concat()),
        der(SET, &attribute(&COMMON_NAME, user)),
    ];
    let (version, no_attributes) = (der(0x02, &[0]), der(0xa0, &[]));
    let info = [
        version,
        der(SEQUENCE, &subject.concat()),
        key.subject_public_key_info(),
        no_attributes,
    ];
    let info = der(SEQUENCE, &info.concat());
    let signature = der(0x03, &[vec![0], key.sign(&info)?].concat());
    let request = [
        info,
        der(SEQUENCE, &der(OID, &ECDSA_WITH_SHA256)),
        signature,
    ];
    let pem = format!(
        "-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n",
        base64(der(SEQUENCE, &request.concat()))
    );
    Ok(json!({
        "apiVersion": CSR.0,
        "kind": CSR.1,
        "metadata": {"generateName": format!("{cluster}-"), "labels": {CLUSTER_LABEL: cluster}},
        "spec": {
            "request": base64(pem),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["digital signature", "key encipherment", "client auth"],
        },
    }))
}

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let header = match (contents.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, contents].concat()
}
