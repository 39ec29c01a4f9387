//! Expressions in the Common Expression Language.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::ast::Expr;
use cel::{ExecutionError, IdedExpr, Value};

use super::datum::Datum;
use super::functions::{ENVIRONMENT, ROOT, STEPS_LEFT};
use super::input::NotJson;
use super::kind::{ValueKind, kind_of};
pub use super::rewrite::BadExpression;
use super::rewrite::Rewriter;
use super::scope::{Names, Scope};

#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub text: Arc<str>,
    /// What it gives, if that is plain without a message.
    pub kind: Option<ValueKind>,
    parsed: Arc<IdedExpr>,
    /// The parts of one such as `payload.a.b`, as most columns are. It is empty for any other.
    path: Vec<String>,
}

/// No text here has a value from the message, since operators who may not read messages see them.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EvaluationError {
    #[error(transparent)]
    NotJson(NotJson),
    #[error("the payload is not UTF-8 text")]
    NotText,
    #[error("there is no field {0:.100}")]
    Missing(Arc<String>),
    #[error("a map or a list has nothing at the index")]
    Index,
    #[error("{0} does not take {1}")]
    Types(String, String),
    #[error("{0}() does not take the value that it was given")]
    Argument(String),
    #[error("it divides by zero")]
    DivisionByZero,
    #[error("its loops take more than {MAX_STEPS} steps")]
    TooCostly,
    #[error("it is neither true nor false")]
    NotCondition,
    #[error("a value has the wrong type or is out of range")]
    Other,
}

impl Expression {
    pub fn new(text: &str, names: &Names) -> Result<Self, BadExpression> {
        if text.len() > MAX_LENGTH {
            return Err(BadExpression::TooLong(MAX_LENGTH));
        }
        let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH).enable_ident_escape_syntax(true);
        let mut parsed = parser.parse(text).map_err(|errors| {
            let describe = |error: &cel::ParseError| {
                // The rest lists every token of the grammar.
                let cause = error.msg.trim_start_matches("Syntax error: ").split(" expecting {").next();
                let line =
                    if text.trim_end().contains('\n') { format!("its line {}, ", error.pos.0) } else { String::new() };
                format!("{line}column {}: {}", error.pos.1, cause.unwrap_or_default().replace("<EOF>", "the end"))
            };
            BadExpression::Syntax(errors.errors.first().map(describe).unwrap_or_default())
        })?;
        let (kind, path) = (kind_of(&parsed.expr, names), path_of(&parsed.expr).unwrap_or_default());
        Rewriter::new(names).visit(&mut parsed)?;
        Ok(Self { text: text.into(), kind, parsed: parsed.into(), path })
    }

    pub fn condition(text: &str, names: &Names) -> Result<Self, BadExpression> {
        let is_condition = |expression: &Self| expression.kind.is_none_or(|kind| kind == ValueKind::Bool);
        Some(Self::new(text, names)?).filter(is_condition).ok_or(BadExpression::NotCondition)
    }

    /// Hands `take` the result.
    pub fn evaluate<T>(&self, scope: &Scope<'_>, take: impl FnOnce(Datum<'_>) -> T) -> Result<T, EvaluationError> {
        match scope.plain_value(&self.path) {
            Some(value) => Ok(take(value)),
            None => self.interpret(scope, take),
        }
    }

    #[inline(never)]
    fn interpret<T>(&self, scope: &Scope<'_>, take: impl FnOnce(Datum<'_>) -> T) -> Result<T, EvaluationError> {
        let mut context = ROOT.new_inner_scope();
        context.set_variable_resolver(scope);
        STEPS_LEFT.set(MAX_STEPS);
        // The library changes nothing that outlives this call, so a fault in it need not stop the broker.
        let result = catch_unwind(AssertUnwindSafe(|| Value::resolve_val(&self.parsed, &context)));
        scope.input.add_steps(4 * (1 + MAX_STEPS - STEPS_LEFT.get()));
        match result {
            Ok(Ok(value)) => Ok(take(Datum::of(value.as_ref()))),
            Ok(Err(error)) => Err(EvaluationError::of(error, &self.text, scope)),
            Err(_) => Err(EvaluationError::Other),
        }
    }

    /// Like [`Self::evaluate`], with null if a field or an item is missing.
    pub fn evaluate_or_null<T>(
        &self,
        scope: &Scope<'_>,
        mut take: impl FnMut(Datum<'_>) -> T,
    ) -> Result<T, EvaluationError> {
        match self.evaluate(scope, &mut take) {
            Err(EvaluationError::Missing(_) | EvaluationError::Index) => Ok(take(Datum::Null)),
            result => result,
        }
    }

    pub fn holds(&self, scope: &Scope<'_>) -> Result<bool, EvaluationError> {
        let as_bool = |datum: Datum<'_>| if let Datum::Bool(value) = datum { Some(value) } else { None };
        self.evaluate(scope, as_bool)?.ok_or(EvaluationError::NotCondition)
    }
}

impl EvaluationError {
    #[cold]
    fn of(error: ExecutionError, expression: &str, scope: &Scope<'_>) -> Self {
        match error {
            ExecutionError::UndeclaredReference(name) if *name == "text" => Self::NotText,
            ExecutionError::UndeclaredReference(name) if *name == "payload" => {
                scope.input.json().err().cloned().map_or(Self::Other, Self::NotJson)
            }
            // A key that the expression does not have has come from the message.
            ExecutionError::NoSuchKey(name) if expression.contains(&**name) => Self::Missing(name),
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => Self::Index,
            ExecutionError::NoSuchOverload(overload) => {
                let function = overload.function().trim_start_matches('@').replace('_', "");
                Self::Types(function, overload.argument_types().join(" and "))
            }
            ExecutionError::FunctionError { function, .. } => Self::Argument(function),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => Self::DivisionByZero,
            ExecutionError::Interrupted => Self::TooCostly,
            _ => Self::Other,
        }
    }
}

fn path_of(parsed: &Expr) -> Option<Vec<String>> {
    match parsed {
        Expr::Ident(name) => Some(vec![name.clone()]),
        Expr::Select(select) if !select.test => {
            Some([path_of(&select.operand.expr)?, vec![select.field.clone()]].concat())
        }
        _ => None,
    }
}

const MAX_LENGTH: usize = 16 * 1024;
/// It keeps parsing and evaluation within a thread's stack.
const MAX_DEPTH: u16 = 64;
const MAX_STEPS: usize = 250_000;
