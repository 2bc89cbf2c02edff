//! What a backup is encrypted to, and opened with: age keys, SSH keys or a passphrase. No error
//! quotes a key, since a private one may have been given by mistake.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use age::{Encryptor, Identity, IdentityFile, Recipient, scrypt, ssh, x25519};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{text::shown_path, yaml};

use super::read_up_to;
use crate::{exit::Misuse, ui};

/// age's own, as a power of two. A slow machine must not make a backup weaker, or unreadable.
const WORK_FACTOR: u8 = 18;
const MOST_WORK_FACTOR: u8 = 22;
const MAX_KEY_FILE_BYTES: usize = 1 << 20;

/// To the `recipients`, or without any to a passphrase that the user types.
pub fn encryptor(recipients: &[String]) -> Result<Encryptor> {
    let recipients = match recipients {
        [] => vec![passphrase_recipient()?],
        keys => (keys.iter().flat_map(|text| text.lines()).map(str::trim))
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(recipient)
            .collect::<Result<_>>()?,
    };
    Ok(Encryptor::with_recipients(
        recipients.iter().map(|it| &**it),
    )?)
}

#[expect(
    deprecated,
    reason = "the crate prefers post-quantum keys, but most users have none"
)]
fn recipient(key: &str) -> Result<Box<dyn Recipient>> {
    if let Ok(key) = key.parse::<age::pq::Recipient>() {
        return Ok(Box::new(key));
    }
    if let Ok(key) = key.parse::<x25519::Recipient>() {
        return Ok(Box::new(key));
    }
    let key = key.parse::<ssh::Recipient>().map_err(|_| {
        Misuse("--recipient takes the text of a public key, which begins with age1, ssh-ed25519 or ssh-rsa; for a file, write --recipient \"$(cat key.pub)\"")
    })?;
    Ok(Box::new(key))
}

fn passphrase_recipient() -> Result<Box<dyn Recipient>> {
    let ask = |question| {
        ui::ask_secretly(question).context(Misuse(
            "there is no terminal to ask for a passphrase on; pass --recipient KEY, or --plaintext",
        ))
    };
    let passphrase = ask("Passphrase for the backup")?;
    ensure!(
        !passphrase.is_empty(),
        "the passphrase is empty; type one, or pass --plaintext"
    );
    ensure!(
        ask("Once more")? == passphrase,
        "the two passphrases differ; try again"
    );
    let mut recipient = scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(WORK_FACTOR);
    Ok(Box::new(recipient))
}

pub(super) fn passphrase_identity() -> Result<Box<dyn Identity>> {
    let passphrase = ui::ask_secretly("Passphrase of the backup");
    let passphrase = passphrase
        .context("it has a passphrase, and there is no terminal to ask on; run this in one")?;
    let mut identity = scrypt::Identity::new(passphrase.into());
    identity.set_max_work_factor(MOST_WORK_FACTOR);
    Ok(Box::new(identity))
}

pub(super) fn identities(files: &[PathBuf]) -> Result<Vec<Box<dyn Identity>>> {
    ensure!(
        !files.is_empty(),
        "it is encrypted; give the file of a private key with --identity"
    );
    let mut all = Vec::new();
    for path in files {
        let name = if path.to_string_lossy().contains("AGE-SECRET-KEY") {
            "that is named by a key's text".into()
        } else {
            shown_path(path)
        };
        all.extend(identities_in(path).with_context(|| format!("cannot use the key file {name}"))?);
    }
    Ok(all)
}

fn identities_in(path: &Path) -> Result<Vec<Box<dyn Identity>>> {
    const NO_KEY: &str =
        "it holds no private key of age or SSH; if it is itself encrypted, write -i <(age -d FILE)";
    let bytes = read_up_to(File::open(path)?, MAX_KEY_FILE_BYTES)?;
    let text = yaml::decode(&bytes).ok().context(NO_KEY)?;
    let text = String::from_iter(text.trim().lines().flat_map(|line| [line.trim(), "\n"]));
    match ssh::Identity::from_buffer(text.as_bytes(), None) {
        Ok(ssh::Identity::Unsupported(_)) => {
            bail!("of SSH keys, age takes only Ed25519 and RSA in OpenSSH's format")
        }
        Ok(ssh::Identity::Encrypted(key)) => {
            let passphrase = ui::ask_secretly(format_args!("Passphrase of {}", shown_path(path)));
            let passphrase =
                passphrase.context("it has a passphrase, and there is no terminal to ask on")?;
            let key = key
                .decrypt(passphrase.into())
                .ok()
                .context("the passphrase is wrong")?;
            return Ok(vec![Box::new(ssh::Identity::from(key))]);
        }
        Ok(key) => return Ok(vec![Box::new(key)]),
        Err(_) => {}
    }
    let keys = IdentityFile::from_buffer(text.as_bytes()).map_err(|_| anyhow!(NO_KEY))?;
    let keys = keys
        .into_identities()
        .ok()
        .filter(|it| !it.is_empty())
        .context(NO_KEY)?;
    Ok(keys
        .into_iter()
        .map(|key| key as Box<dyn Identity>)
        .collect())
}
