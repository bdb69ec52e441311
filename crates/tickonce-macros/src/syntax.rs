//! The attribute's syntax, `key`, `key = value` and `key(…)`, as the table that the core reads a job from.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};
use tickonce_core::keys::{self, Content, Entry, Key, Kind, Value};

/// One key as it was written.
struct Written {
    word: String,
    span: Span,
    form: Form,
}

enum Form {
    Alone,
    Is(Box<Expr>),
    Table(TokenStream),
}

impl Parse for Written {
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
        let form = if input.parse::<Option<Token![=]>>()?.is_some() {
            Form::Is(input.parse()?)
        } else if input.peek(syn::token::Paren) {
            let inside;
            syn::parenthesized!(inside in input);
            Form::Table(inside.parse()?)
        } else {
            Form::Alone
        };
        Ok(Self { word, span, form })
    }
}

impl Written {
    fn list(tokens: TokenStream) -> Result<Punctuated<Self, Token![,]>> {
        Punctuated::parse_terminated.parse2(tokens)
    }

    fn expression(&self) -> Result<&Expr> {
        match &self.form {
            Form::Is(value) => Ok(bare(value)),
            _ => Err(self.refuse(&format!("write `{} = …`", self.word))),
        }
    }

    /// The items of an array, or the one value.
    fn expressions(&self) -> Result<Vec<Expr>> {
        match self.expression()? {
            Expr::Array(array) if array.elems.is_empty() => Err(Error::new_spanned(
                array,
                "the list is empty; fill it in, or remove it",
            )),
            Expr::Array(array) => Ok(array.elems.iter().cloned().collect()),
            one => Ok(vec![one.clone()]),
        }
    }

    fn refuse(&self, cause: &str) -> Error {
        Error::new(self.span, format_args!("`{}`: {cause}", self.word))
    }
}

/// What a `macro_rules!` passes on comes in invisible brackets.
fn bare(mut value: &Expr) -> &Expr {
    while let Expr::Group(group) = value {
        value = &group.expr;
    }
    value
}

/// Makes the table, and keeps what a table cannot hold.
#[derive(Default)]
pub(crate) struct Attribute {
    /// A place in the table is an index into these. 0 is the attribute as a whole.
    places: Vec<TokenStream>,
    // These keys take any expression, so their values are known only at run time.
    pub(crate) payload: Option<Expr>,
    pub(crate) calendars: Vec<Expr>,
    /// Each pointer of `when`, with one value that is allowed there.
    pub(crate) conditions: Vec<(String, Expr)>,
}

impl Attribute {
    pub(crate) fn parse(tokens: TokenStream) -> Result<(Self, Value)> {
        let mut attribute = Self::default();
        let at = attribute.place(TokenStream::new());
        let content = attribute.table(tokens, keys::all())?;
        Ok((attribute, Value { at, content }))
    }

    pub(crate) fn error(&self, at: usize, message: impl std::fmt::Display) -> Error {
        Error::new_spanned(&self.places[at], message)
    }

    fn place(&mut self, tokens: impl ToTokens) -> usize {
        self.places.push(tokens.into_token_stream());
        self.places.len() - 1
    }

    fn entry(
        &mut self,
        written: &Written,
        read: impl FnOnce(&mut Self) -> Result<Content>,
    ) -> Result<Entry> {
        let at = self.place(quote_spanned!(written.span=> key));
        let value = Value {
            at: match &written.form {
                Form::Is(value) => self.place(value),
                _ => at,
            },
            content: read(self)?,
        };
        let name = written.word.clone();
        Ok(Entry { name, at, value })
    }

    fn table(&mut self, tokens: TokenStream, known: &[Key]) -> Result<Content> {
        let entries = Written::list(tokens)?.into_iter().map(|written| {
            let key = keys::find(known, &written.word);
            self.entry(&written, |this| this.content(&written, key))
        });
        entries.collect::<Result<_>>().map(Content::Table)
    }

    /// An expression leaves a stand-in, so that what its key needs is still checked.
    fn content(&mut self, written: &Written, key: Option<&Key>) -> Result<Content> {
        let set = || Content::bare(true.into());
        // `name` is the attribute's own key, and the reader refuses any other.
        let Some(key) = key else {
            return match keys::same_word(&written.word, "name") {
                true => self.literal(written.expression()?),
                false => Ok(set()),
            };
        };
        match (key.name, &written.form) {
            ("payload", _) => self.payload = Some(written.expression()?.clone()),
            ("except", _) => {
                self.calendars = written.expressions()?;
                return Ok(Content::Table(Vec::new()));
            }
            ("when", Form::Table(tokens)) => {
                let entries = Written::list(tokens.clone())?.into_iter().map(|condition| {
                    let allowed = condition.expressions()?.into_iter();
                    (self.conditions).extend(allowed.map(|one| (condition.word.clone(), one)));
                    self.entry(&condition, |_| Ok(set()))
                });
                return entries.collect::<Result<_>>().map(Content::Table);
            }
            ("when", _) => {
                return Err(written.refuse(r#"write it as in `when("/country" = ["DE", "FR"])`"#));
            }
            (_, Form::Table(tokens)) if !key.keys.is_empty() => {
                return self.table(tokens.clone(), &key.keys);
            }
            _ if key.kind == Kind::Table => {
                let fix = format!("write it as in `{}({} = …)`", key.name, key.keys[0].name);
                return Err(written.refuse(&fix));
            }
            (_, Form::Alone) if matches!(key.kind, Kind::Flag | Kind::Lock) => {}
            _ => return self.literal(written.expression()?),
        }
        Ok(set())
    }

    fn literal(&mut self, value: &Expr) -> Result<Content> {
        let tokens = value.to_token_stream();
        Ok(match bare(value) {
            Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            }) => Content::Text(text.value()),
            Expr::Lit(ExprLit {
                lit: Lit::Bool(flag),
                ..
            }) => Content::bare(flag.value.into()),
            Expr::Array(array) => {
                let items = array.elems.iter().map(|item| {
                    let (at, content) = (self.place(item), self.literal(item)?);
                    Ok(Value { at, content })
                });
                Content::List(items.collect::<Result<_>>()?)
            }
            _ => match syn::parse2::<syn::LitInt>(tokens) {
                Ok(number) => Content::Text(number.base10_digits().into()),
                Err(_) => {
                    let expected = "expected text in quotes, a whole number, true or false";
                    return Err(Error::new_spanned(value, expected));
                }
            },
        })
    }
}
