//! A file for each command: its flags, its help and its run.

pub mod alias;
pub mod backup;
pub mod completion;
pub mod describe;
pub mod detach;
pub mod doctor;
pub mod each;
pub mod endpoint;
pub mod export_config;
pub mod import;
pub mod install;
pub mod join;
pub mod label;
pub mod labels;
pub mod list;
pub mod options;
pub mod probe;
pub mod protect;
pub mod publish;
pub mod rename;
pub mod restore;
pub mod rotate;
pub mod status;
pub mod uninstall;
pub mod unpublish;
pub mod version;
