//! The vector functions by name, and how a call of one looks while the plan is bound.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::vectors::element_type;
use super::{neighbours, running};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Product,
    Mean,
    Least,
    Greatest,
    Variance,
    Deviation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Running(Statistic),
    Range,
    Deltas,
    Ratios,
    Fills,
    Prev,
    Next,
    First,
    Last,
    Drop,
    Index,
    /// `x[i]`.
    At,
    /// In EACH, a column as a vector if it holds lists.
    Elements,
    /// An ordinary aggregate. Its last argument is the condition of its FILTER.
    Aggregate {
        function: Arc<AggregateUDF>,
        is_distinct: bool,
    },
}

const NAMED: [(&str, Function, &str); 17] = [
    ("sums", Function::Running(Statistic::Sum), "[w,] x"),
    ("prds", Function::Running(Statistic::Product), "[w,] x"),
    ("avgs", Function::Running(Statistic::Mean), "[w,] x"),
    ("mins", Function::Running(Statistic::Least), "[w,] x"),
    ("maxs", Function::Running(Statistic::Greatest), "[w,] x"),
    ("vars", Function::Running(Statistic::Variance), "[w,] x"),
    ("stddevs", Function::Running(Statistic::Deviation), "[w,] x"),
    ("range", Function::Range, "d, t"),
    ("deltas", Function::Deltas, "x"),
    ("ratios", Function::Ratios, "x"),
    ("fills", Function::Fills, "x"),
    ("prev", Function::Prev, "[n,] x"),
    ("next", Function::Next, "[n,] x"),
    ("first", Function::First, "[n,] x"),
    ("last", Function::Last, "[n,] x"),
    ("drop", Function::Drop, "n, x"),
    ("index", Function::Index, "b"),
];

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        NAMED.into_iter().find(|(own, ..)| *own == name).map(|(_, function, _)| function)
    }

    /// The function's name and its arguments, as the manual gives them.
    fn form(&self) -> (&str, &'static str) {
        match self {
            Self::Aggregate { function, .. } => (function.name(), ""),
            Self::Elements => ("elements", "x"),
            _ => NAMED
                .iter()
                .find(|(_, function, _)| function == self)
                .map_or(("at", "x, i"), |&(name, _, arguments)| (name, arguments)),
        }
    }

    pub fn name(&self) -> &str {
        self.form().0
    }

    pub fn call(self, arguments: Vec<Expr>) -> Result<Expr> {
        let (name, form) = self.form();
        let most = form.split(' ').count();
        if !form.is_empty()
            && !(most - usize::from(form.starts_with('['))..=most).contains(&arguments.len())
        {
            return plan_err!("write {name}({form})");
        }
        Ok(ScalarUDF::from(Call {
            function: self,
            signature: Signature::variadic_any(Volatility::Volatile),
        })
        .call(arguments))
    }

    /// The type of one element of the function's result.
    pub(super) fn data_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let last = &arguments[arguments.len() - 1];
        let known = match self {
            Self::Running(statistic) => running::data_type(*statistic, last),
            Self::Range => (last.is_numeric() || last.is_temporal()).then_some(DataType::Int64),
            Self::Deltas => neighbours::difference_type(last),
            Self::Ratios => last.is_numeric().then_some(DataType::Float64),
            Self::Index => {
                matches!(last, DataType::Boolean | DataType::Null).then_some(DataType::Int64)
            }
            Self::At => last.is_integer().then(|| arguments[0].clone()),
            Self::Elements => Some(element_type(last).unwrap_or(last).clone()),
            Self::Aggregate { function, .. } => {
                let nulls = arguments[..arguments.len() - 1]
                    .iter()
                    .map(|data_type| ScalarValue::try_from(data_type).map(lit));
                return function.call(nulls.collect::<Result<_>>()?).get_type(&DFSchema::empty());
            }
            _ => Some(last.clone()),
        };
        known.map_or_else(
            || {
                plan_err!(
                    "{} does not take values of type {}",
                    self.name(),
                    dbo_storage::type_name(last)
                )
            },
            Ok,
        )
    }
}

/// A call of a vector function while the plan is bound. It never runs, but becomes part of a
/// [`Program`](super::Program).
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Call {
    function: Function,
    signature: Signature,
}

impl Call {
    /// The function and its arguments, if `expr` calls one.
    pub fn of(expr: &Expr) -> Option<(&Function, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((&call.func.inner().downcast_ref::<Self>()?.function, &call.args))
    }

    /// Whether `expr` calls a vector function anywhere.
    pub fn is_in(expr: &Expr) -> bool {
        expr.exists(|part| Ok(Self::of(part).is_some())).unwrap_or(false)
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.data_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> =
            arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable =
            self.function != Function::Deltas || arguments.arg_fields[0].is_nullable();
        Ok(Field::new(self.name(), self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("{} cannot be used here", self.name())
    }
}
