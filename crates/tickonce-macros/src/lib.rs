//! The `#[tickonce::job]` attribute. Use it through the `tickonce` crate.
//!
//! Its keys are what stays. The code that it writes works only with the same
//! release of `tickonce`, and may change in any.

mod function;
mod job;
mod syntax;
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
    let item = TokenStream::from(item);
    // The fn stays even after a mistake, so that its callers add no errors of their own.
    let added = expand(keys.into(), item.clone()).unwrap_or_else(syn::Error::into_compile_error);
    quote!(#item #added).into()
}

/// What goes beside the fn.
fn expand(keys: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let item: syn::ItemFn = syn::parse2(item)
        .map_err(|error| syn::Error::new(error.span(), "this attribute goes on an async fn"))?;
    let (visibility, ident) = (&item.vis, &item.sig.ident);
    let runs = function::runs(&item.sig)?;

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
