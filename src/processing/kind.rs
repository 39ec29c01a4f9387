//! What an expression gives, as far as that is plain without a message.

use cel::common::ast::{Expr, LiteralValue};

use super::scope::Names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Bool,
    Number,
    /// It may still spell a number or a time.
    Text,
    Topic,
    Bytes,
    Time,
    Map,
    List,
}

pub(super) fn kind_of(parsed: &Expr, names: &Names) -> Option<ValueKind> {
    Some(match parsed {
        Expr::Ident(name) if names.is_bound(name) => ValueKind::Text,
        Expr::Ident(name) => match &**name {
            "retain" => ValueKind::Bool,
            "qos" | "offset" => ValueKind::Number,
            "text" | "client" | "user" => ValueKind::Text,
            "topic" => ValueKind::Topic,
            "binary" => ValueKind::Bytes,
            "received" => ValueKind::Time,
            "properties" => ValueKind::Map,
            _ => return None,
        },
        Expr::Call(call) => match &*call.func_name {
            name if COMPARISONS.contains(&name) => ValueKind::Bool,
            "_&&_" | "_||_" | "!_" | "bool" => ValueKind::Bool,
            "_*_" | "_/_" | "_%_" | "int" | "uint" | "double" | "size" => ValueKind::Number,
            "string" => ValueKind::Text,
            "timestamp" | "timestampSeconds" | "timestampMillis" => ValueKind::Time,
            _ => return None,
        },
        Expr::Literal(LiteralValue::Boolean(_)) => ValueKind::Bool,
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => ValueKind::Number,
        Expr::Literal(LiteralValue::String(_)) => ValueKind::Text,
        Expr::Map(_) => ValueKind::Map,
        Expr::List(_) => ValueKind::List,
        _ => return None,
    })
}

pub(super) const COMPARISONS: [&str; 6] = ["_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"];
