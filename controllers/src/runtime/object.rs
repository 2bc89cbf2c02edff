//! Other systems' objects, with the fields that we use, in whichever version the server has.
//!
//! [`fleet_core::foreign_resource`] fixes a kind's version at compile time, and kube's `Object`
//! fails a whole list if one `spec` cannot be decoded. This type does neither.

use std::borrow::Cow;

use fleet_core::foreign::Guarded;
use fleet_tools::capi;
use kube::Resource;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// It is not `Serialize`, since writing it back would drop every other field. Use a patch.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    bound = "Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default"
)]
pub struct CustomObject<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Guarded<Spec>,
    pub status: Guarded<Status>,
}

/// Cluster API's `Cluster`, which several controllers read.
pub type CapiCluster = CustomObject<capi::Spec, capi::Status>;

impl<Spec, Status> Resource for CustomObject<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::core::ObjectList;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_that_cannot_be_decoded_fails_neither_its_object_nor_the_list() {
        let list = json!({"metadata": {}, "items": [
            {"metadata": {"name": "bad"}, "spec": "seven", "status": true},
            {"metadata": {"name": "good"}, "spec": 7},
        ]});
        let list: ObjectList<CustomObject<u8, bool>> = serde_json::from_value(list).unwrap();
        let parts: Vec<_> = list
            .iter()
            .map(|object| (object.spec.get().ok(), object.status.get().ok()))
            .collect();
        assert_eq!(parts, [(None, Some(&true)), (Some(&7), Some(&false))]);
    }
}
