//! Checking the names in a parsed expression, and making it keep to its budget.
//!
//! Outside of loops, each part of an expression runs once, in time that is linear in the message. So only loops are
//! charged: for what they go through, and for each value that their bodies read.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::functions::{ARITHMETIC, CHARGE, ENVIRONMENT, add_pattern};
use super::kind::{COMPARISONS, ValueKind, kind_of};
use super::scope::Names;

/// Why an expression is refused. It is worded to follow the expression's key.
#[derive(Debug, thiserror::Error)]
pub enum BadExpression {
    #[error("is not valid CEL, at {0}")]
    Syntax(String),
    #[error("is longer than {0} bytes")]
    TooLong(usize),
    #[error("uses the unknown name {0}; text needs quotes of its own, and the known names are {1}")]
    UnknownName(String, String),
    #[error("calls the unknown function {0}")]
    UnknownFunction(String),
    #[error("must give {0} its {1} as text in quotes, since a client could otherwise make it slow")]
    NotLiteral(String, &'static str),
    #[error("has a pattern that is not valid: {}", .0.to_string().lines().last().unwrap_or_default())]
    Pattern(#[from] regex::Error),
    #[error("builds a Protocol Buffers message, of which none are known")]
    Message,
    #[error("must be a condition, which is true or false")]
    NotCondition,
    #[error("compares text with a number, which is never equal; put the number in quotes, or the text in int()")]
    TextAgainstNumber,
}

pub(super) struct Rewriter<'a> {
    names: &'a Names,
    /// The variables of the loops around the part at hand.
    locals: Vec<String>,
}

impl<'a> Rewriter<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { names, locals: Vec::new() }
    }

    pub fn visit(&mut self, part: &mut IdedExpr) -> Result<(), BadExpression> {
        if let Some(variable) = path_root(part) {
            // A name with @ is a macro's own.
            if !variable.starts_with('@') && self.check_name(variable)? && !self.locals.is_empty() {
                wrap_in_charge(part);
            }
            return Ok(());
        }
        match &mut part.expr {
            Expr::Select(select) => match path_root(&select.operand) {
                Some(variable) => self.check_name(variable).map(drop),
                None => self.visit(&mut select.operand),
            },
            Expr::Call(call) => self.visit_call(call),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value)),
                EntryExpr::StructField(_) => Err(BadExpression::Message),
            }),
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                wrap_in_charge(&mut each.iter_range);
                self.visit(&mut each.accu_init)?;
                let outer = self.locals.len();
                self.locals.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
                let body = [&mut each.loop_cond, &mut each.loop_step, &mut each.result];
                body.into_iter().try_for_each(|part| self.visit(part))?;
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Literal(_) | Expr::Ident(_) => Ok(()),
            _ => Err(BadExpression::Message),
        }
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<(), BadExpression> {
        let kinds = Vec::from_iter(call.args.iter().filter_map(|argument| kind_of(&argument.expr, self.names)));
        let is_mixed = kinds.contains(&ValueKind::Text) && kinds.contains(&ValueKind::Number);
        // A loop's variable may hide a name.
        if is_mixed && self.locals.is_empty() && COMPARISONS.contains(&&*call.func_name) {
            return Err(BadExpression::TextAgainstNumber);
        }
        let is_known = |name: &str| ENVIRONMENT.function(name).is_some();
        let namespace = call.target.as_deref().and_then(path_root);
        // The library would look for `math.abs` in the namespace first too.
        if !namespace.is_some_and(|namespace| is_known(&format!("{namespace}.{}", call.func_name))) {
            let is_operator = !call.func_name.starts_with(char::is_alphabetic) || call.func_name.contains('@');
            if !is_operator && !is_known(&call.func_name) {
                return Err(BadExpression::UnknownFunction(call.func_name.clone()));
            }
            check_literals(call)?;
            call.target.as_deref_mut().map_or(Ok(()), |target| self.visit(target))?;
        }
        // The library appends to a macro's result in place only if it finds its own operator.
        let accumulates = call.args.first().and_then(path_root).is_some_and(|name| name.starts_with('@'));
        if let Some((_, function)) = ARITHMETIC.iter().find(|(operator, _)| *operator == call.func_name && !accumulates)
        {
            call.func_name = (*function).into();
        }
        call.args.iter_mut().try_for_each(|argument| self.visit(argument))
    }

    /// Returns whether it is a variable, and not a type.
    fn check_name(&self, name: &str) -> Result<bool, BadExpression> {
        let is_variable = self.names.all().chain(self.locals.iter().map(String::as_str)).any(|known| known == name);
        if is_variable || ENVIRONMENT.types().find_type(name).is_some() {
            return Ok(is_variable);
        }
        Err(BadExpression::UnknownName(name.into(), Vec::from_iter(self.names.all()).join(", ")))
    }
}

/// These functions cost the product of two of their arguments' lengths.
fn check_literals(call: &CallExpr) -> Result<(), BadExpression> {
    let (argument, role) = match &*call.func_name {
        "matches" => (call.args.last(), "pattern"),
        "replace" => (call.args.get(1), "replacement"),
        "join" => (call.args.first(), "separator"),
        "indexOf" | "lastIndexOf" => (call.args.first(), "search"),
        "format" => (call.target.as_deref(), "format"),
        _ => return Ok(()),
    };
    match argument.map(|argument| &argument.expr) {
        Some(Expr::Literal(LiteralValue::String(pattern))) if call.func_name == "matches" => {
            Ok(add_pattern(pattern.inner())?)
        }
        Some(Expr::Literal(_)) | None => Ok(()),
        Some(_) => Err(BadExpression::NotLiteral(call.func_name.clone(), role)),
    }
}

/// The variable that a path such as `payload.a.b` starts with, if `part` is one.
fn path_root(part: &IdedExpr) -> Option<&str> {
    match &part.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) if !select.test => path_root(&select.operand),
        _ => None,
    }
}

fn wrap_in_charge(part: &mut IdedExpr) {
    let args = vec![std::mem::take(part)];
    part.expr = Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args });
}
