//! `/mutate-helm-persistent-storage`: claims use the cluster's internal storage class.

use super::names::nvca;
use super::{Context, Result};
use crate::admission::Request;
use crate::json::Value;
use crate::object::{Object, edit_each};

pub const STORAGE_CLASS: &str = nvca!("storage-internalpersistentstorage-storage-class-name");

pub fn has_claims(request: &Request) -> bool {
    request.is("", "PersistentVolumeClaim") || request.is("apps", "StatefulSet")
}

/// Older agents ignore the key in the config file, though their operators write it. An agent
/// writes this annotation only when it has the feature on, so no version need be known.
fn is_on_by_metadata(context: &Context) -> Result<bool> {
    context.facts.metadata.get()?;
    let metadata = context.facts.usable_metadata();
    let class = metadata.and_then(|metadata| metadata.pod_annotations.get(STORAGE_CLASS));
    Ok(class.is_some_and(|class| !class.is_empty()))
}

pub fn mutate<'a>(context: &Context<'a>, object: &mut Object<'a>) -> Result {
    let Some(configured) = &context.settings.nvca.storage_class else {
        return Ok(());
    };
    if context.settings.nvca.storage_needs_metadata && !is_on_by_metadata(context)? {
        return Ok(());
    }
    let set_class = |claim: &mut Value<'a>, class: Value<'a>| {
        claim.edit(&["spec"], |spec| spec.set("storageClassName", class))
    };
    if context.request.is("", "PersistentVolumeClaim") {
        let named = object.annotation(STORAGE_CLASS)?;
        if let Some(class) = named.filter(|class| !class.is_empty()) {
            set_class(&mut object.0, class.into())?;
        }
    } else if context.request.is("apps", "StatefulSet") {
        object
            .0
            .edit(&["spec", "volumeClaimTemplates"], |templates| {
                edit_each(templates, |template| {
                    set_class(template, (&**configured).into())
                })
            })?;
    }
    Ok(())
}
