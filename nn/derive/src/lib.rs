//! `#[derive(Module)]`. Use it through `demitasse::nn` or `demitasse_nn`.

#![forbid(unsafe_code)]

mod fields;

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{DeriveInput, GenericParam, Generics, Lifetime, Path, parse_quote};

use fields::{Field, Variant};

/// Implements `Module` for a struct or an enum, field by field. The trait lists the attributes.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    derive(input, parse_quote!(::demitasse_nn))
}

/// Implements `Module` for a struct or an enum, field by field. The trait lists the attributes.
// A derive macro has no `$crate`, so each crate that exports it has a copy that knows its path.
#[proc_macro_derive(DemitasseModule, attributes(module))]
pub fn derive_demitasse_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    derive(input, parse_quote!(::demitasse::nn))
}

fn derive(input: proc_macro::TokenStream, home: Path) -> proc_macro::TokenStream {
    syn::parse(input)
        .and_then(|input| implement(&input, home))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

fn implement(input: &DeriveInput, default_home: Path) -> syn::Result<TokenStream> {
    let nn = named_home(input)?.unwrap_or(default_home);
    let variants = fields::variants(input)?;
    let (generics, context) = bounded_generics(&input.generics, &variants, &nn);
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let (type_name, type_generics) = (&input.ident, input.generics.split_for_impl().1);

    let walk = |method| {
        each_field(&variants, |field| {
            let (method, name) = (field.method(method), field.name());
            quote!(#method(#name, visitor)?;)
        })
    };
    let [walk, walk_mut, walk_generators] = ["walk", "walk_mut", "walk_generators"].map(walk);
    let set_training = each_field(&variants, |field| {
        let method = field.method("set_training");
        quote!(#method(training);)
    });
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #impl_generics #nn::Module<#context> for #type_name #type_generics #where_clause {
            fn walk(
                &self,
                name: &#nn::Name<'_>,
                visitor: &mut #nn::Visitor<'_, #context>,
            ) -> #nn::derive::Result {
                #walk
                ::core::result::Result::Ok(())
            }

            fn walk_mut(
                &mut self,
                name: &#nn::Name<'_>,
                visitor: &mut #nn::VisitorMut<'_, #context>,
            ) -> #nn::derive::Result {
                #walk_mut
                ::core::result::Result::Ok(())
            }

            fn walk_generators(
                &self,
                name: &#nn::Name<'_>,
                visitor: &mut #nn::GeneratorVisitor<'_>,
            ) -> #nn::derive::Result {
                #walk_generators
                ::core::result::Result::Ok(())
            }

            fn set_training(&self, training: bool) {
                #set_training
            }
        }
    })
}

/// The path in `#[module(crate = path)]`.
fn named_home(input: &DeriveInput) -> syn::Result<Option<Path>> {
    let mut home = None;
    fields::parse_attributes(&input.attrs, |meta| {
        if !meta.path.is_ident("crate") {
            return Err(meta.error("expected `crate = path`; the other options go on fields"));
        }
        home = Some(meta.value()?.parse()?);
        Ok(())
    })?;
    Ok(home)
}

fn each_field(variants: &[Variant], statement: impl Fn(&Field) -> TokenStream) -> TokenStream {
    let arms = variants.iter().map(|Variant { path, fields }| {
        let members = fields.iter().map(|field| &field.member);
        let bindings = fields.iter().map(|field| &field.binding);
        let statements = fields.iter().map(&statement);
        quote!(#path { #(#members: #bindings,)* .. } => { #(#statements)* })
    });
    quote!(match self { #(#arms)* })
}

/// The generics of the `impl`, and the context's lifetime: `'c`, or else the first, or else a new
/// one. A type parameter must be a module if a visited field mentions it.
fn bounded_generics(generics: &Generics, variants: &[Variant], nn: &Path) -> (Generics, Lifetime) {
    let lifetimes = || generics.lifetimes().map(|param| &param.lifetime);
    let own = lifetimes()
        .find(|lifetime| lifetime.ident == "c")
        .or(lifetimes().next());
    let context = own.cloned().unwrap_or_else(|| parse_quote!('c));

    let mut bounded = generics.clone();
    if own.is_none() {
        let param = GenericParam::Lifetime(parse_quote!(#context));
        bounded.params.insert(0, param);
    }
    for param in generics.type_params().map(|param| &param.ident) {
        let mut fields = variants.iter().flat_map(|variant| &variant.fields);
        if fields.any(|field| mentions(field.ty.to_token_stream(), param)) {
            let bound = parse_quote!(#param: #nn::Module<#context>);
            bounded.make_where_clause().predicates.push(bound);
        }
    }
    (bounded, context)
}

fn mentions(tokens: TokenStream, param: &syn::Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *param,
        TokenTree::Group(group) => mentions(group.stream(), param),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misuse_is_explained() {
        let refusals = [
            (quote!(union U { a: u8 }), "a struct or an enum"),
            (
                quote!(
                    struct S {
                        #[module(bufer)]
                        a: T,
                    }
                ),
                "expected `skip`",
            ),
            (
                quote!(
                    #[module(skip)]
                    struct S;
                ),
                "go on fields",
            ),
            (
                quote!(
                    enum E {
                        #[module(skip)]
                        A(T),
                    }
                ),
                "go on fields",
            ),
            (
                quote!(
                    struct S {
                        #[module(rename = "b")]
                        a: T,
                        b: T,
                    }
                ),
                "named `b`",
            ),
        ];
        for (source, expected) in refusals {
            let refusal = implement(&syn::parse2(source).unwrap(), parse_quote!(nn)).unwrap_err();
            assert!(refusal.to_string().contains(expected), "{refusal}");
        }
    }
}
