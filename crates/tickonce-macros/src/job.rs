//! The attribute's job. It is read at compile time by the jobs file's rules, and embedded in its stored form.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;
use tickonce_core::Timestamp;
use tickonce_core::keys::{self, Fields, Group, Kind, Report, Value};

use crate::syntax::Attribute;

/// The job's name, which is that of its `function` by default, and an expression that gives the job.
pub(crate) fn read(tokens: TokenStream, function: &str) -> Result<(String, TokenStream)> {
    let (attribute, table) = Attribute::parse(tokens)?;
    let known = (keys::all().iter())
        .filter(|key| key.group != Group::Work && !matches!(key.kind, Kind::JsonText(_)));
    let known = Vec::from_iter(known.map(|key| key.name).chain(["name", "payload"]));
    let advice = |_: &str| format!("use one of {}", known.join(", "));

    let mut report = Report::default();
    let mut fields = Fields::new((0, &table), &known, &mut report, advice);
    let name = fields.get("name", name).unwrap_or(function);
    let no_calendars = |_: &str| Err(String::new());
    let mut job = keys::read(name, &mut fields, &no_calendars, Timestamp::UNIX_EPOCH);
    refuse_mistakes(&attribute, &report)?;

    // The expressions take the place of their stand-ins.
    job.terms.except.clear();
    let topic = job.terms.event.take().map(|event| event.topic);
    let (pointers, allowed): (Vec<_>, Vec<_>) = attribute.conditions.into_iter().unzip();
    let event = topic.map(|topic| {
        // One call for each, since they need not be of one type.
        quote!(.event(::tickonce::Subscription::to(#topic) #(.when(#pointers, [#allowed]))*))
    });
    let (calendars, payload) = (attribute.calendars, attribute.payload.into_iter());
    let stored = serde_json::to_string(&job).expect("a job's maps have text keys");
    let code = quote! {
        ::tickonce::Job::from_stored(#stored)? #event #(.except(#calendars))* #(.payload(#payload))*
    };
    Ok((name.into(), code))
}

/// Refuses every key that is not `known`.
pub(crate) fn refuse_unknown(tokens: TokenStream, known: &[&'static str]) -> Result<()> {
    let ((attribute, table), mut report) = (Attribute::parse(tokens)?, Report::default());
    Fields::new((0, &table), known, &mut report, |_: &str| {
        format!("use one of {}", known.join(", "))
    });
    refuse_mistakes(&attribute, &report)
}

fn refuse_mistakes(attribute: &Attribute, report: &Report) -> Result<()> {
    let mut errors = (report.mistakes.iter()).map(|note| attribute.error(note.exactly_at, note));
    errors.next().map_or(Ok(()), |mut first| {
        first.extend(errors);
        Err(first)
    })
}

fn name(value: &Value) -> std::result::Result<&str, String> {
    let name = value.text()?;
    tickonce_core::limits::check_name("job", name).map_err(|error| error.to_string())?;
    Ok(name)
}
