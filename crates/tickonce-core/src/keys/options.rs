//! The macros by which one entry in the description gives all that there is to an option.

/// For each entry, declares the field in `Options`, its member of the stored JSON and its `Key`.
///
/// An entry ends in `builder(TYPE)` to have `Job`'s method of its name written too, or in
/// `read_as(TYPE)` if that is written by hand. Either way the key is read through that
/// method. With neither, `read.rs` reads it. `as "MODULE"` names the serde module that stores it.
macro_rules! options {
    ($(
        $(#[$doc:meta])*
        $name:ident: $type:ty $(as $stored_as:literal)?
            = key($group:expr, $kind:expr, $help:literal) $(.$more:ident($($with:expr),*))*
            $(, builder($argument:ty))? $(, read_as($read:ty))?;
    )*) => {
        /// What most jobs leave at its default.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Options {
            pub handler: Option<String>,
            $(pub $name: $type,)*
            /// The stored text of the declaration, if `edits` stand in for some of its keys.
            pub overrides: Option<Arc<str>>,
            pub edits: Vec<Override>,
            /// The parents that were declared beside it as renamed, with their former names.
            pub renamed_parents: BTreeMap<Arc<str>, Arc<str>>,
            /// Why the payload could not be taken, kept for `validate`. Such a job is never stored.
            pub(crate) payload_fault: Option<String>,
        }

        options! { @stored
            [$($(#[serde(with = $stored_as)])? $name: $type,)*]
            [anchored: bool, #[serde(with = "millis")] forget_after: Option<Duration>, undeclared: bool, in_worker: bool,]
            [overrides: Option<Arc<str>>, edits: Vec<Override>, renamed_parents: BTreeMap<Arc<str>, Arc<str>>,]
        }

        impl Job {
            $(options! { @builder $name($($argument)?), $help $(#[$doc])* })*
        }

        fn options() -> Vec<Key> {
            vec![$(key(stringify!($name), $group, $kind, $help)$(.$more($($with),*))*.kept_in(Field {
                add: options!(@add $name($($argument)? $($read)?)),
                ..field!($name)
            }),)*]
        }
    };

    (@add $name:ident()) => { None };
    (@add $name:ident($type:ty)) => {
        Some(|job, value, key| Ok(job.$name(<$type>::read(value, key)?)))
    };

    (@builder $name:ident(), $($unused:tt)*) => {};
    (@builder $name:ident($type:ty), $help:literal $(#[$doc:meta])*) => {
        #[doc = $help]
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.terms.$name = $name.as_stored().into();
            self
        }
    };

    (@stored
        [$($(#[$first_as:meta])? $first:ident: $first_type:ty,)*]
        [$($(#[$inline_as:meta])? $inline:ident: $inline_type:ty,)*]
        [$($last:ident: $last_type:ty,)*]
    ) => {
        /// `Terms` as stores keep it. A default is left out, so that a new option changes no
        /// old text. An unknown key is a policy that this version would fail to honour, so it
        /// makes the job unreadable.
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Stored {
            name: Arc<str>,
            schedule: Schedule,
            #[serde(default, skip_serializing_if = "is_default")]
            handler: Option<String>,
            #[serde(default, skip_serializing_if = "is_default")]
            payload: Payload,
            $(#[serde(default, skip_serializing_if = "is_default")] $(#[$first_as])? $first: $first_type,)*
            $(#[serde(default, skip_serializing_if = "is_default")] $(#[$inline_as])? $inline: $inline_type,)*
            $(#[serde(default, skip_serializing_if = "is_default")] $last: $last_type,)*
        }

        impl From<Terms> for Stored {
            fn from(terms: Terms) -> Self {
                let Options { handler, $($first,)* $($last,)* .. } = Options::clone(&terms);
                let Terms { name, schedule, payload, $($inline,)* .. } = terms;
                Self { name, schedule, handler, payload, $($first,)* $($inline,)* $($last,)* }
            }
        }

        impl From<Stored> for Terms {
            fn from(Stored { name, schedule, handler, payload, $($first,)* $($inline,)* $($last,)* }: Stored) -> Self {
                let options = Options { handler, $($first,)* $($last,)* payload_fault: None };
                let options = (!is_default(&options)).then(|| Arc::new(options));
                Self { name, schedule, payload, $($inline,)* options }
            }
        }
    };
}

/// The `Field` of a key that `Terms` has under its name.
macro_rules! field {
    ($name:ident) => {
        Field {
            add: None,
            write: |terms| terms.$name.write(),
            check: |terms, key| terms.$name.check(key),
            is_same: |one, other| one.$name == other.$name,
        }
    };
}

/// The `Field` of a key in a table such as `lock`, whose type checks its own limits.
/// It is read through the method of its name, unless it is `given` to the constructor.
macro_rules! part {
    (given $table:ident.$name:ident) => {
        Field {
            add: None,
            write: |terms| (terms.$table.as_ref()).map_or(Json::Null, |table| table.$name.write()),
            check: |_, _| Ok(()),
            is_same: |one, other| {
                let [one, other] = [one, other].map(|terms| Some(&terms.$table.as_ref()?.$name));
                one == other
            },
        }
    };
    ($table:ident.$name:ident $(as $type:ty)?) => {
        Field {
            add: Some(|mut job, value, key| {
                let value$(: $type)? = Read::read(value, key)?;
                let table = job.terms.$table.take();
                job.terms.$table = table.map(|table| Box::new(table.$name(value)));
                Ok(job)
            }),
            ..part!(given $table.$name)
        }
    };
}

pub(super) use {field, options, part};
