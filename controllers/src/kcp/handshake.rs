//! Proving that a webhook can be called before every write is made to depend on it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fleet_client::{explain, tls};
use fleet_core::Trust;
use fleet_core::connection::CaBundle;
use rustls::CertificateError;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::inputs::{Address, Inputs};
use super::outcome::ApplyError;
use crate::certificate_error;

/// As long as kcp will wait for the webhook.
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn check(inputs: &Inputs) -> Result<(), ApplyError> {
    let check = async |address: &Address| {
        let attempt = tokio::time::timeout(TIMEOUT, handshake(address, &inputs.ca)).await;
        attempt
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|error| {
                let (role, cause) = (address.role, diagnose(&error, address));
                ApplyError::Unreachable(format!(
                    "no TLS handshake with the {role} webhook at https://{address}: {cause}"
                ))
            })
    };
    // In a fixed order, so that the message does not depend on which fails first.
    let (registration, work) = tokio::join!(check(&inputs.registration), check(&inputs.work));
    registration.and(work)
}

async fn handshake(address: &Address, ca: &CaBundle) -> io::Result<()> {
    let config = tls::config(&Trust::Ca(ca.clone()), None).map_err(io::Error::other)?;
    let name = address.host.0.clone();
    let stream = TcpStream::connect((&*name.to_str(), address.port.get())).await?;
    let mut stream = TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await?;
    // Only a courtesy: servers log a connection that ends without it.
    let _ = stream.shutdown().await;
    Ok(())
}

/// The cause and the next step.
fn diagnose(error: &io::Error, address: &Address) -> String {
    use CertificateError::*;
    let Some(fault) = certificate_error::find(error) else {
        return format!(
            "{}; if only kcp can reach it, set --skip-webhook-check",
            explain(error)
        );
    };
    match fault {
        NotValidForName | NotValidForNameContext { .. } => format!(
            "its certificate does not name {}; OCM's own names only <service>.<namespace>.svc, so set --{}-webhook-host to a name that it has, or serve another",
            address.host, address.role
        ),
        UnknownIssuer | BadSignature => "its certificate is not signed by the CA bundle; restart the webhook if the CA has changed".to_owned(),
        Expired | NotValidYet => {
            "its certificate has expired or is not valid yet; renew it, or check the clocks".to_owned()
        }
        _ => explain(error),
    }
}
