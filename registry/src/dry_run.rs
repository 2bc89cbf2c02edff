//! Dry runs, and the request parameters that follow from one.

use fleet_core::keys;
use kube::api::{DeleteParams, PatchParams, PostParams};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DryRun {
    #[default]
    Off,
    /// Nothing is sent.
    Client,
    /// Each write is sent for the API server to judge, but not to store.
    Server,
}

impl DryRun {
    pub fn is_on(self) -> bool {
        self != Self::Off
    }

    /// Awaits `write`, unless this is a client dry run. Give the write this value's parameters.
    pub async fn send<T>(
        self,
        write: impl Future<Output = kube::Result<T>>,
    ) -> kube::Result<Option<T>> {
        if self == Self::Client {
            Ok(None)
        } else {
            write.await.map(Some)
        }
    }

    pub fn post(self) -> PostParams {
        PostParams {
            dry_run: self.is_on(),
            field_manager: Some(keys::MANAGER.to_owned()),
        }
    }

    pub fn patch(self) -> PatchParams {
        PatchParams {
            dry_run: self.is_on(),
            ..PatchParams::apply(keys::MANAGER)
        }
    }

    pub fn delete(self) -> DeleteParams {
        DeleteParams {
            dry_run: self.is_on(),
            ..DeleteParams::default()
        }
    }
}
