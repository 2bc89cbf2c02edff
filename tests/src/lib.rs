//! The sandbox: real control planes on loopback, for the tests, the demo and the benchmarks.
//!
//! Whatever it starts or writes goes when its owner is dropped, and at the latest when the process
//! ends, however that happens. It never reads the user's kubeconfig.
//!
//! ```no_run
//! use anyhow::Result;
//! use fleet_tests::{ControlPlane, Pod, Shared, crds, eventually, fixtures, kinds, unique};
//!
//! struct Fleet { hub: ControlPlane, member: ControlPlane, webhook: Pod }
//!
//! // An API server is costly, so a suite shares them and each test uses names of its own.
//! async fn fleet() -> Result<&'static Fleet> {
//!     static FLEET: Shared<Fleet> = Shared::new();
//!     FLEET.get(async || {
//!         let (hub, member) = tokio::try_join!(
//!             ControlPlane::start("hub"),
//!             ControlPlane::builder("member").controller_manager().start(),
//!         )?;
//!         hub.install_crds(crds::KUBEVELA).await?;
//!         hub.install("").await?;
//!         let webhook = hub.webhook().start().await?;
//!         Ok(Fleet { hub, member, webhook })
//!     }).await
//! }
//!
//! async fn a_cluster_in_use_stays() -> Result<()> {
//!     let Fleet { hub, member, webhook } = fleet().await?;
//!     let name = unique("prod");
//!     hub.fleet(format!("join {member} --name {name}")).ok().await?.lacks(member.token()?)?;
//!     hub.apply(&fixtures::application("default", &name, &[&name])).await?;
//!     hub.kubectl(format!("delete secret -n vela-system {name}")).fails("in use").await?;
//!     let secret = format!("vela-system/{name}");
//!     eventually("the Secret", || async { hub.get(kinds::SECRET, &secret).await }).await?;
//!     assert!(!webhook.logs().contains(member.token()?));
//!     Ok(())
//! }
//! ```
//!
//! | For | See |
//! |---|---|
//! | An API server: flags, restart, compaction, its CA | [`ControlPlane`], which is also its administrator's [`Kubeconfig`] |
//! | Other identities | [`Kubeconfig::user`], [`Kubeconfig::service_account`], [`Kubeconfig::with_token`], [`ControlPlane::certificate_user`], [`pki`] |
//! | Objects as JSON, or a typed client | [`objects`], [`kinds`], [`fixtures`], [`Kubeconfig::request`], [`Kubeconfig::client`] |
//! | CRDs | [`Kubeconfig::install_crds`]; add one by putting a file in `tests/crds` |
//! | `kubectl`, `kubectl fleet` and other commands | [`Kubeconfig::kubectl`], [`Kubeconfig::fleet`], [`Cmd`], [`Output`] |
//! | The webhook and the controllers | [`Kubeconfig::install`], [`Kubeconfig::webhook`], [`Kubeconfig::controllers`], [`Pod`], [`Balancer`] |
//! | What `make sandbox` runs, and the manual is written for | [`tutorial`] |
//! | A database | [`postgres`] |
//! | Counting, cutting off, delaying, ordering and routing requests | [`Proxy`] |
//! | Ports, dead and hung members, servers of a test's own | [`net`], [`web`], [`FileServer`] |
//! | Other programs, files and folders | [`programs`], [`Process`], [`scratch`] |

pub mod background;
mod balancer;
pub mod cmd;
pub mod control_plane;
pub mod crds;
mod file_server;
pub mod fixtures;
mod kubeconfig;
pub mod net;
pub mod objects;
pub mod pki;
pub mod pod;
pub mod postgres;
mod process;
pub mod programs;
pub mod proxy;
mod rbac;
pub mod scratch;
pub mod tutorial;
mod wait;
pub mod web;

pub use background::Shared;
pub use balancer::Balancer;
pub use cmd::{Cmd, Output};
pub use control_plane::ControlPlane;
pub use file_server::FileServer;
pub use kubeconfig::{Kubeconfig, base64, unbase64};
pub use objects::{Kind, kinds};
pub use pod::Pod;
pub use process::Process;
pub use proxy::Proxy;
pub use scratch::unique;
pub use wait::{PATIENCE, eventually, within};
