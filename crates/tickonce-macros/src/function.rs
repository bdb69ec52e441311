//! The annotated fn: what it takes and how it is called.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Result, ReturnType, Signature, Type};

/// The `impl` by which the fn's state, and no other type, can run it. With the type of its payload, if it `is_for_tasks`.
pub(crate) fn runs(
    signature: &Signature,
    is_for_tasks: bool,
) -> Result<(TokenStream, Option<&Type>)> {
    let ident = &signature.ident;
    if signature.asyncness.is_none() {
        let fix =
            "a job is an `async fn`; for code that blocks, use `SchedulerBuilder::blocking_job`";
        return Err(Error::new_spanned(signature.fn_token, fix));
    }
    if !signature.generics.params.is_empty() {
        let fix = "a job cannot be generic; name the types";
        return Err(Error::new_spanned(&signature.generics, fix));
    }

    // Hygienic, in case the fn itself is called `cx`.
    let cx = Ident::new("cx", Span::mixed_site());
    let (mut arguments, mut state, mut payload) = (Vec::new(), None, None);
    for input in &signature.inputs {
        let FnArg::Typed(parameter) = input else {
            let fix = "a job is a free fn; take the value as its state, not as `self`";
            return Err(Error::new_spanned(input, fix));
        };
        let fix = match &*parameter.ty {
            kind if is_context(kind) => {
                arguments.push(quote!(::core::clone::Clone::clone(&#cx)));
                continue;
            }
            Type::Reference(to) if to.lifetime.is_none() => {
                "a job owns its arguments; leave out the `&`, and put state that is not `Clone` in an `Arc`"
            }
            Type::ImplTrait(_) => "a job cannot be generic; name the type",
            kind if is_for_tasks && payload.is_none() => {
                payload = Some(kind);
                arguments.push(quote!(#cx.payload()?));
                continue;
            }
            _ if state.is_some() => {
                "a job takes a `RunContext` and one state at most; put the rest in the state"
            }
            kind => {
                state = Some(quote!(#kind));
                arguments.push(quote!(self));
                continue;
            }
        };
        return Err(Error::new_spanned(&parameter.ty, fix));
    }

    if is_for_tasks && payload.is_none() {
        let fix = "a handler of tasks takes its payload first, as in `(user: u64)`; for none, take `_: ()`";
        return Err(Error::new_spanned(ident, fix));
    }
    let describe = if is_for_tasks {
        quote!(policy)
    } else {
        quote!(job)
    };
    let state = state.unwrap_or(quote!(()));
    let call = quote!(#ident(#(#arguments),*).await);
    let body = match &signature.output {
        ReturnType::Default => quote!(#call; ::core::result::Result::Ok(())),
        ReturnType::Type(_, kind) => quote_spanned! {kind.span()=>
            ::core::result::Result::map_or_else(
                #call,
                |error| ::core::result::Result::Err(::core::convert::Into::into(error)),
                |result| #cx.set_result(result),
            )
        },
    };
    let runs = quote! {
        #[automatically_derived]
        impl ::tickonce::StateOf<#ident> for #state {
            const IS_FOR_TASKS: bool = #is_for_tasks;

            fn job() -> ::tickonce::Result<::tickonce::Job> {
                #ident::#describe()
            }

            async fn run(
                self,
                #cx: ::tickonce::RunContext,
            ) -> ::core::result::Result<(), ::tickonce::JobError> {
                #body
            }
        }
    };
    Ok((runs, payload))
}

fn is_context(kind: &Type) -> bool {
    match kind {
        Type::Path(kind) => {
            (kind.path.segments.last()).is_some_and(|last| last.ident == "RunContext")
        }
        Type::Group(group) => is_context(&group.elem),
        _ => false,
    }
}
