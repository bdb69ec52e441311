//! The attributes `#[tickonce::job]` and `#[tickonce::task]`. Use them through the `tickonce` crate.
//!
//! Their keys are what stays. The code that they write works only with the same
//! release of `tickonce`, and may change in any.

mod function;
mod job;
mod syntax;
mod task;
#[cfg(test)]
mod tests;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;

/// The keys are checked at compile time, by the same code as those of a jobs file.
#[proc_macro_attribute]
pub fn job(
    keys: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    beside(item.into(), |item| expand(keys.into(), item)).into()
}

/// The keys are checked at compile time, by the same code as those of a job.
#[proc_macro_attribute]
pub fn task(
    keys: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    beside(item.into(), |item| task::expand(keys.into(), item)).into()
}

/// The fn, and what `expand` adds to it. It stays even after a mistake, so that its callers add no errors of their own.
fn beside(
    item: TokenStream,
    expand: impl FnOnce(&syn::ItemFn) -> syn::Result<TokenStream>,
) -> TokenStream {
    let added = parse(item.clone())
        .and_then(|item| expand(&item))
        .unwrap_or_else(syn::Error::into_compile_error);
    quote!(#item #added)
}

fn parse(item: TokenStream) -> syn::Result<syn::ItemFn> {
    syn::parse2(item)
        .map_err(|error| syn::Error::new(error.span(), "this attribute goes on an async fn"))
}

/// What goes beside a job's fn.
fn expand(keys: TokenStream, item: &syn::ItemFn) -> syn::Result<TokenStream> {
    let (visibility, ident) = (&item.vis, &item.sig.ident);
    let (runs, _) = function::runs(&item.sig, false)?;

    let (name, job) = job::read(keys, &ident.unraw().to_string())?;

    let doc = format!("Stands for the job `{name}` in `SchedulerBuilder::register`.");
    // A type and a fn may have one name, so the fn is left as it was written.
    Ok(quote! {
        #[doc = #doc]
        #[allow(non_camel_case_types)]
        #visibility enum #ident {}

        impl #ident {
            /// The job as its attribute describes it.
            #visibility fn job() -> ::tickonce::Result<::tickonce::Job> {
                let job = #job;
                ::core::result::Result::Ok(job)
            }
        }

        #runs
    })
}
