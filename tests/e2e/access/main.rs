//! Who holds which credential: teams' copies, leaks, backups, CA rotations, and the record of changes.
//!
//! Both programs run as `kubectl fleet install` left them, with only the shipped permissions.

mod backup;
mod backup_file;
mod ca;
mod drill;
mod leak;
mod record;
mod team;
mod world;
