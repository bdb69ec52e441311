//! The attribute's policy for tasks, and the typed ways to make a task or a job for the fn.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{ItemFn, Result};
use tickonce_core::job::task;

use crate::{function, job};

/// What goes beside the fn.
pub(crate) fn expand(keys: TokenStream, item: &ItemFn) -> Result<TokenStream> {
    let (visibility, ident) = (&item.vis, &item.sig.ident);
    let (runs, payload) = function::runs(&item.sig, true)?;
    let known = Vec::from_iter(task::KEYS.into_iter().chain(["name"]));
    // Read first as it was written, so that a key which is only for jobs is refused at its place.
    job::refuse_unknown(keys.clone(), &known)?;
    let (name, policy) = job::read(quote!(on_demand, #keys), &ident.unraw().to_string())?;
    task::check_handler(&name).map_err(|error| syn::Error::new_spanned(ident, error))?;
    let doc = format!(
        "Stands for the handler `{name}` in `SchedulerBuilder::register`, and makes its tasks."
    );
    Ok(quote! {
        #[doc = #doc]
        #[allow(non_camel_case_types)]
        #visibility enum #ident {}

        #[allow(dead_code, clippy::ptr_arg)]
        impl #ident {
            /// The handler's name.
            #visibility const NAME: &'static str = #name;

            /// A task for the handler.
            #visibility fn task(payload: &#payload) -> ::tickonce::Task {
                static POLICY: ::std::sync::LazyLock<::tickonce::Result<::tickonce::Job>> = ::std::sync::LazyLock::new(#ident::policy);
                ::tickonce::Task::with_policy(#name, &POLICY, payload)
            }

            /// A job that calls the handler on a schedule, with its tasks' policy and within their limits.
            #visibility fn job(name: &str, schedule: ::tickonce::Schedule, payload: &#payload) -> ::tickonce::Result<::tickonce::Job> {
                ::core::result::Result::Ok(Self::policy()?.for_handler(name, schedule).payload(payload))
            }

            fn policy() -> ::tickonce::Result<::tickonce::Job> {
                let policy = #policy;
                ::core::result::Result::Ok(policy)
            }
        }

        #runs
    })
}
