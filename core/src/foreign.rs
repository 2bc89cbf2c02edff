//! The parts from which other systems' objects are modelled, with only the fields that we use.
//!
//! The types leave out all other fields, so change such an object by a patch, never by replacing it.

mod condition;
mod guarded;

// For `foreign_resource!`, so that its callers need not depend on the crate.
#[doc(hidden)]
pub use kube_core;
use kube_core::{ApiResource, GroupVersionKind};

pub use self::{
    condition::{Condition, Conditions, ConditionsStatus},
    guarded::Guarded,
};

/// A custom resource that a controller can use.
#[derive(Clone, Copy, Debug)]
pub struct Crd {
    pub group: &'static str,
    pub plural: &'static str,
    pub kind: &'static str,
    /// The versions that the controller understands, best first. The storage version wins if it is
    /// one of them, since it alone is whole without a conversion webhook.
    pub versions: &'static [&'static str],
}

impl Crd {
    pub fn at(&self, version: &str) -> ApiResource {
        named(self.group, version, self.kind, self.plural)
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}

/// A resource from its group, version, kind and plural.
pub fn named(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

/// Makes a struct with a `metadata` field usable with `kube::Api`.
///
/// kube's derive wants to own the CRD, and cannot guard `spec` and `status`.
///
/// ```
/// #[derive(Clone, Debug, serde::Deserialize)]
/// struct Widget {
///     metadata: kube_core::ObjectMeta,
/// }
/// fleet_core::foreign_resource!(Widget, "example.com", "v1", "widgets", ClusterResourceScope);
/// ```
#[macro_export]
macro_rules! foreign_resource {
    ($kind:ident, $group:expr, $version:expr, $plural:expr, $scope:ident) => {
        impl $crate::foreign::kube_core::Resource for $kind {
            type DynamicType = ();
            type Scope = $crate::foreign::kube_core::$scope;

            fn kind(_: &()) -> ::std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }
            fn group(_: &()) -> ::std::borrow::Cow<'_, str> {
                $group.into()
            }
            fn version(_: &()) -> ::std::borrow::Cow<'_, str> {
                $version.into()
            }
            fn plural(_: &()) -> ::std::borrow::Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &$crate::foreign::kube_core::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut $crate::foreign::kube_core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
