//! The backup as a file: its keys, its format, and what is refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fleet_tests::{Cmd, kinds, programs, scratch};

use crate::world::*;

fn fixture(name: &str) -> PathBuf {
    programs::checkout()
        .join("tests/e2e/access/format")
        .join(name)
}

/// The file of a throw-away key, and its public half.
pub fn key() -> Result<(PathBuf, String)> {
    let text = fs::read_to_string(fixture("key.txt"))?;
    let public = text
        .split_whitespace()
        .find(|word| word.starts_with("age1"));
    Ok((
        fixture("key.txt"),
        public.context("it has no public key")?.to_owned(),
    ))
}

async fn refused(registry: &Registry, bytes: &[u8], identity: &Path, message: &str) -> Result<()> {
    let restore = registry
        .fleet("restore -y")
        .arg(scratch::file("backup", bytes)?);
    restore
        .arg("-i")
        .arg(identity)
        .fails(message)
        .await
        .map(drop)
}

#[tokio::test]
async fn bad_input_names_its_cause_and_writes_nothing() -> Result<()> {
    let (old, new, (identity, recipient)) =
        (Registry::joined().await?, Registry::new().await?, key()?);
    let (folder, other) = (
        scratch::folder("backup")?,
        scratch::file("notes.txt", "on kubectl-fleet.dev/backup")?,
    );
    let file = folder.join("fleet.age");
    for (path, words, code, message) in [
        (&file, "", 2, "no terminal"),
        (
            &file,
            "--recipient AGE-SECRET-KEY-1MISTAKE",
            2,
            "public key",
        ),
        (&folder, "--plaintext", 1, "not a regular file"),
        (
            &folder.join("missing/file"),
            "--plaintext",
            1,
            "cannot write in",
        ),
        (&other, "--plaintext", 1, "is no backup"),
    ] {
        let output = old.fleet("backup").arg(path).words(words).run().await?;
        output.exited(code)?.stderr_has(message)?.lacks("MISTAKE")?;
    }
    assert!(fs::read_dir(&folder)?.count() == 0 && fs::read(&other)?.starts_with(b"on "));

    old.fleet(format!("backup --recipient {recipient}"))
        .arg(&file)
        .ok()
        .await?;
    old.fleet("backup --plaintext")
        .arg(&file)
        .fails("pass -y")
        .await?;
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    let (encrypted, plain) = (fs::read(&file)?, fs::read_to_string(old.backup().await?)?);
    let mut flipped = encrypted.clone();
    flipped[encrypted.len() / 2] ^= 1;
    for (bytes, message) in [
        (&encrypted[..40], "cut short"),
        (&encrypted[..encrypted.len() - 1], "cut short"),
        (&flipped, "damaged"),
        (&plain.as_bytes()[..plain.len() / 2], "cut short"),
        (plain.replace("\"a\"", "\"b\"").as_bytes(), "edited"),
        (
            plain.replace("\"version\": 1", "\"version\": 2").as_bytes(),
            "upgrade the plugin",
        ),
        (new.hub.text()?.as_bytes(), "it is a kubeconfig"),
    ] {
        refused(&new, bytes, &identity, message).await?;
    }
    refused(
        &new,
        &encrypted,
        &fixture("other-key.txt"),
        "none of these keys",
    )
    .await?;
    refused(&new, &encrypted, &other, "no private key").await?;
    new.restore(&file, "")
        .await?
        .exited(1)?
        .stderr_has("--identity")?;
    let large = folder.join("large");
    fs::File::create(&large)?.set_len(1 << 30)?;
    new.restore(&large, "")
        .await?
        .exited(1)?
        .stderr_has("128 MiB")?;
    assert!(new.secrets().await?.is_empty());

    let as_windows_saves_it = format!(
        "\u{feff}{}",
        fs::read_to_string(&identity)?.replace('\n', "\r\n")
    );
    let identity = scratch::file("key.txt", as_windows_saves_it)?;
    new.restore(&file, &format!("-i {}", identity.display()))
        .await?
        .exited(0)
        .map(drop)
}

/// Debian's `age` made the encrypted file from the plain one.
#[tokio::test]
async fn a_backup_in_format_1_opens_whole() -> Result<()> {
    let saved: serde_json::Value = serde_json::from_slice(&fs::read(fixture("backup-1.json"))?)?;
    for name in ["backup-1.json", "backup-1.age"] {
        let registry = Registry::new().await?;
        let words = format!("a --no-verify -i {}", key()?.0.display());
        registry.restore(&fixture(name), &words).await?.exited(0)?;
        let secret = registry
            .hub
            .get(kinds::SECRET, &format!("{}/a", registry.namespace))
            .await?;
        let cluster = &saved["backup"]["clusters"][0];
        assert_eq!(
            (&secret["data"], &secret["metadata"]["labels"]),
            (&cluster["data"], &cluster["labels"])
        );
        for (key, value) in cluster["annotations"]
            .as_object()
            .context("it has no annotations")?
        {
            assert_eq!(secret["metadata"]["annotations"][key], *value, "{key}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs age and ssh-keygen on PATH"]
async fn age_opens_our_file_and_we_restore_one_that_it_encrypted() -> Result<()> {
    let (old, folder) = (Registry::joined().await?, scratch::folder("age")?);
    let run = |program: &str, words: &str| Cmd::new(program).words(words).current_dir(&folder);
    run("age-keygen", "-o native").ok().await?;
    let native = run("age-keygen", "-y native").ok().await?.stdout;
    run("ssh-keygen", "-q -t ed25519 -f ssh -N")
        .arg("")
        .ok()
        .await?;
    let ssh = fs::read_to_string(folder.join("ssh.pub"))?;
    let backup = old
        .fleet("backup ours.age")
        .args(["--recipient", &format!("{ssh}{native}")]);
    backup.current_dir(&folder).ok().await?;
    for (identity, recipient, armor) in [
        ("native", native.trim(), ""),
        ("ssh", ssh.trim(), "--armor"),
    ] {
        let plain = run("age", &format!("-d -i {identity} ours.age"))
            .ok()
            .await?;
        assert_eq!(plain.json()?["backup"]["clusters"][0]["name"], "a");
        let encrypt = run("age", &format!("{armor} -o theirs.age -r")).arg(recipient);
        encrypt.stdin(plain.stdout).ok().await?;
        let new = Registry::new().await?;
        new.fleet(format!("restore theirs.age -y -i {identity}"))
            .current_dir(&folder)
            .ok()
            .await?;
        new.fleet("probe a").ok().await?;
    }
    Ok(())
}
