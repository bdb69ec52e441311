//! The attribute's syntax: `key`, `key = value` and `key(…)`, and reading a
//! value as what its key calls for. Each error is at the tokens that caused it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Lit, LitBool, LitStr, Result, Token};

use tickonce_core::{limits, parse_duration};

pub(crate) struct Keys(Vec<Key>);

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) word: String,
    span: Span,
    pub(crate) value: Value,
}

#[derive(Clone)]
pub(crate) enum Value {
    Bare,
    Is(Box<Expr>),
    Table(TokenStream),
}

impl Parse for Key {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (word, span) = if input.peek(Ident::peek_any) {
            let ident = Ident::parse_any(input)?;
            (ident.to_string(), ident.span())
        } else if input.peek(LitStr) {
            let text: LitStr = input.parse()?;
            (text.value(), text.span())
        } else {
            return Err(input.error("expected a key, as in `timeout = \"15m\"`"));
        };
        let value = if input.parse::<Option<Token![=]>>()?.is_some() {
            Value::Is(input.parse()?)
        } else if input.peek(syn::token::Paren) {
            let inside;
            syn::parenthesized!(inside in input);
            Value::Table(inside.parse()?)
        } else {
            Value::Bare
        };
        Ok(Self { word, span, value })
    }
}

impl Keys {
    pub(crate) fn parse(tokens: TokenStream, known: &[&str]) -> Result<Self> {
        let keys = list(tokens)?;
        match keys.iter().find(|key| !known.contains(&&*key.word)) {
            Some(key) => Err(Error::new(key.span, unknown("key", &key.word, known))),
            None => Ok(Self(keys)),
        }
    }

    /// In the order in which they were written.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter()
    }

    pub(crate) fn find(&self, word: &str) -> Option<&Key> {
        self.iter().find(|key| key.word == word)
    }

    pub(crate) fn get<T>(&self, word: &str, read: impl Fn(&Key) -> Result<T>) -> Result<Option<T>> {
        self.find(word).map(read).transpose()
    }

    /// `.word(value)` if the key is there: the builders' methods are named as the keys are.
    pub(crate) fn call<T: ToTokens>(
        &self,
        word: &str,
        read: impl Fn(&Key) -> Result<T>,
    ) -> Result<TokenStream> {
        let method = Ident::new(word, Span::call_site());
        let value = self.get(word, read)?.into_iter();
        Ok(quote!(#(.#method(#value))*))
    }
}

fn list(tokens: TokenStream) -> Result<Vec<Key>> {
    let keys = Punctuated::<Key, Token![,]>::parse_terminated.parse2(tokens)?;
    let keys: Vec<Key> = keys.into_iter().collect();
    for (place, key) in keys.iter().enumerate() {
        if keys[..place].iter().any(|other| other.word == key.word) {
            return Err(key.refuse("it is given twice; keep one"));
        }
    }
    Ok(keys)
}

fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let distance = |known: &&&str| strsim::osa_distance(&word.to_lowercase(), known);
    match known
        .iter()
        .min_by_key(distance)
        .filter(|near| distance(near) <= 2)
    {
        Some(near) => format!("unknown {what} `{word}`; did you mean `{near}`?"),
        None => format!("unknown {what} `{word}`; use one of {}", known.join(", ")),
    }
}

impl Key {
    /// An error at the key.
    pub(crate) fn refuse(&self, cause: impl Display) -> Error {
        Error::new(self.span, format_args!("`{}`: {cause}", self.word))
    }

    /// An error at the value.
    pub(crate) fn error(&self, cause: impl Display) -> Error {
        match &self.value {
            Value::Is(value) => Error::new_spanned(value, format_args!("`{}`: {cause}", self.word)),
            _ => self.refuse(cause),
        }
    }

    pub(crate) fn expression(&self) -> Result<Expr> {
        let Value::Is(value) = &self.value else {
            return Err(self.refuse(format_args!("write `{} = …`", self.word)));
        };
        // What a `macro_rules!` passes on comes in invisible brackets.
        let mut value = &**value;
        while let Expr::Group(group) = value {
            value = &group.expr;
        }
        Ok(value.clone())
    }

    /// The items of an array, or the one value, each under this key.
    pub(crate) fn each<T>(&self, read: impl Fn(&Key) -> Result<T>) -> Result<Vec<T>> {
        let Expr::Array(array) = self.expression()? else {
            return Ok(vec![read(self)?]);
        };
        if array.elems.is_empty() {
            return Err(self.error("the list is empty; fill it in, or remove it"));
        }
        let item = |item| Self {
            word: self.word.clone(),
            span: self.span,
            value: Value::Is(Box::new(item)),
        };
        array
            .elems
            .into_iter()
            .map(|one| read(&item(one)))
            .collect()
    }

    /// What is in the parentheses after the key.
    pub(crate) fn entries(&self, example: &str) -> Result<Vec<Key>> {
        match &self.value {
            Value::Table(tokens) => list(tokens.clone()),
            _ => Err(self.refuse(format_args!("write it as in `{example}`"))),
        }
    }

    pub(crate) fn text(&self) -> Result<String> {
        match self.expression()? {
            Expr::Lit(syn::ExprLit {
                lit: Lit::Str(text),
                ..
            }) => Ok(text.value()),
            _ => Err(self.error("expected text in quotes")),
        }
    }

    pub(crate) fn parsed<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(&self.text()?).map_err(|cause| self.error(cause))
    }

    pub(crate) fn name(&self) -> Result<String> {
        self.parsed(|name| limits::check_name("given", name).map(|()| name.to_owned()))
    }

    /// A `Duration` of at least `least` milliseconds.
    pub(crate) fn duration(&self, least: u64) -> Result<TokenStream> {
        let duration = self.parsed(parse_duration)?;
        limits::check_duration("it", duration, Duration::from_millis(least))
            .map_err(|cause| self.error(cause))?;
        let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
        Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
    }

    pub(crate) fn number<T>(&self, range: RangeInclusive<T>) -> Result<T>
    where
        T: std::str::FromStr<Err: Display> + PartialOrd + Display,
    {
        let literal = syn::parse2::<syn::LitInt>(self.expression()?.into_token_stream());
        let number = literal.and_then(|literal| literal.base10_parse()).ok();
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                self.error(format_args!(
                    "expected a whole number from {least} to {most}"
                ))
            })
    }

    /// A key on its own is true.
    pub(crate) fn flag(&self) -> Result<bool> {
        if let Value::Bare = self.value {
            return Ok(true);
        }
        let flag = syn::parse2::<LitBool>(self.expression()?.into_token_stream());
        flag.map(|flag| flag.value)
            .map_err(|_| self.error("write true or false"))
    }

    /// In any letter case, and with `-`, `_` or neither between words.
    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let fold = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
        self.parsed(|text| {
            let chosen = choices.iter().find(|(word, _)| fold(word) == fold(text));
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            chosen
                .map(|(_, value)| *value)
                .ok_or_else(|| unknown("value", text, &words))
        })
    }

    /// The variant of the enum `of` that is paired with the chosen word.
    pub(crate) fn variant(&self, of: TokenStream, choices: &[(&str, &str)]) -> Result<TokenStream> {
        let variant = Ident::new(self.choice(choices)?, Span::call_site());
        Ok(quote!(#of::#variant))
    }
}
