//! A backup on disk: encrypted by age unless asked otherwise, and written whole or not at all.

pub mod keys;

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use age::{DecryptError, Decryptor, Encryptor, armor::ArmoredReader};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::yaml;
use fleet_registry::backup::{Backup, BadBackup, KIND, MAX_BYTES};
use tempfile::NamedTempFile;

use crate::ui;

const AGE_HEAD: &str = "age-encryption.org/";
const ARMOR_HEAD: &str = "-----BEGIN AGE ENCRYPTED FILE";

/// A place that a backup may be written to.
pub struct Destination(PathBuf);

impl Destination {
    /// Refuses a place that cannot be written, or that holds anything but an earlier backup. Of an
    /// encrypted file only the user can tell, unless `may_replace` answers for them.
    pub fn check(path: &Path, may_replace: bool) -> Result<Self> {
        ensure!(
            path != "-",
            "a backup goes to a file, which can be made private and whole; name one"
        );
        let place = Self(match fs::canonicalize(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => std::path::absolute(path)?,
            existing => {
                let existing = existing?;
                ensure!(existing.is_file(), "it is not a regular file; name one");
                let head = read_up_to(File::open(&existing)?, 256)?;
                let head = String::from_utf8_lossy(&head).replace(char::is_whitespace, "");
                if [AGE_HEAD, "-----BEGINAGE"]
                    .iter()
                    .any(|it| head.starts_with(it))
                {
                    let question = "The file exists and is encrypted, so nothing shows that it is a backup. Replace it?";
                    ensure!(
                        may_replace || ui::ask(question) == Some(true),
                        "it exists and is encrypted; if it is an earlier backup, pass -y to replace it"
                    );
                } else {
                    let is_backup =
                        head.is_empty() || head.starts_with(&format!(r#"{{"kind":"{KIND}""#));
                    ensure!(
                        is_backup,
                        "it exists and is no backup, so it is not replaced; name another file"
                    );
                }
                existing
            }
        });
        place.temporary_file()?;
        Ok(place)
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    /// It has mode 600.
    fn temporary_file(&self) -> Result<NamedTempFile> {
        let made = tempfile::Builder::new()
            .prefix(".fleet-backup-")
            .tempfile_in(self.folder());
        made.map_err(|error| {
            anyhow!(
                "cannot write in {}: {}",
                self.folder().display(),
                error.kind()
            )
        })
    }

    /// Without `encryptor`, as plain text.
    pub fn write(&self, backup: &Backup, encryptor: Option<Encryptor>) -> Result<()> {
        let mut bytes = backup.to_bytes()?;
        if let Some(encryptor) = encryptor {
            let mut encrypted = encryptor.wrap_output(Vec::new())?;
            encrypted.write_all(&bytes)?;
            bytes = encrypted.finish()?;
        }
        ensure!(bytes.len() <= MAX_BYTES, BadBackup::TooLarge);
        let mut file = self.temporary_file()?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        file.persist(&self.0)?;
        #[cfg(unix)]
        File::open(self.folder())?.sync_all()?;
        Ok(())
    }
}

/// `-` is standard input. `identities` are the files of the keys that may open it.
pub fn read(path: &Path, identities: &[PathBuf]) -> Result<Backup> {
    let bytes = if path == "-" {
        read_up_to(io::stdin(), MAX_BYTES + 1)?
    } else {
        let file = File::open(path)?;
        ensure!(
            file.metadata()?.len() <= MAX_BYTES as u64,
            BadBackup::TooLarge
        );
        read_up_to(file, MAX_BYTES + 1)?
    };
    ensure!(bytes.len() <= MAX_BYTES, BadBackup::TooLarge);
    if bytes.starts_with(AGE_HEAD.as_bytes()) {
        return Ok(Backup::parse(&decrypt(&bytes, identities)?)?);
    }
    Ok(match yaml::decode(&bytes) {
        Ok(text) if text.trim_start().starts_with(ARMOR_HEAD) => {
            Backup::parse(&decrypt(text.trim().as_bytes(), identities)?)?
        }
        _ => Backup::parse(&bytes)?,
    })
}

fn decrypt(bytes: &[u8], identities: &[PathBuf]) -> Result<Vec<u8>> {
    let decryptor = match Decryptor::new_buffered(ArmoredReader::new(bytes)) {
        Err(DecryptError::UnknownFormat) => {
            bail!("it is in a newer format of age; upgrade the plugin, or open it with `age -d`")
        }
        other => other.map_err(|_| BadBackup::Damaged)?,
    };
    let has_passphrase = decryptor.is_scrypt();
    let keys = if has_passphrase {
        vec![keys::passphrase_identity()?]
    } else {
        keys::identities(identities)?
    };
    let plain = match decryptor.decrypt(keys.iter().map(|key| &**key)) {
        Err(DecryptError::DecryptionFailed | DecryptError::KeyDecryptionFailed) => {
            bail!("the passphrase is wrong, or the file is damaged")
        }
        Err(DecryptError::NoMatchingKeys) => {
            bail!("none of these keys opens it; give --identity the key of one of its recipients")
        }
        Err(DecryptError::ExcessiveWork { .. }) => {
            bail!("its passphrase would take too much work to try; open it with `age -d`")
        }
        other => other.map_err(|_| BadBackup::Damaged)?,
    };
    read_up_to(plain, MAX_BYTES + 1)
        .ok()
        .context(BadBackup::Damaged)
}

fn read_up_to(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
