//! The vector programs of a stage.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::compact::with_own_text;
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::ordered::{Compiled, Starts, Value};

use crate::expr::{Compiler, Tuples, Values};

/// A call of a vector program, which takes the ordered values of a group as whole vectors.
pub struct VectorCall {
    function: VectorFunction,
    pub compiled: Arc<Compiled>,
    leaves: Vec<Values>,
}

impl VectorCall {
    /// Returns `None` if `call` is not a vector function.
    pub fn new(call: &Expr, compiler: &mut Compiler) -> Result<Option<Self>> {
        let Some((function, arguments)) = VectorFunction::of(call) else { return Ok(None) };
        let leaves = arguments[..function.program.leaves.len()]
            .iter()
            .map(|leaf| Values::new(leaf, compiler))
            .collect::<Result<Vec<_>>>()?;
        let compiled =
            function.compile(&leaves.iter().map(Values::data_type).collect::<Result<Vec<_>>>()?)?;
        Ok(Some(Self { function: function.clone(), compiled, leaves }))
    }

    /// The expression as it was written.
    pub fn text(&self) -> &str {
        &self.function.program.text
    }

    /// The values of the program's leaves.
    pub fn read(&self, sorted: &Tuples) -> Result<Vec<ArrayRef>> {
        self.leaves.iter().map(|leaf| leaf.evaluate(sorted)).collect()
    }

    /// Runs on whole groups, which lie between the `starts` and have their tuples in order.
    pub fn run(&self, sorted: &Tuples, starts: &Starts) -> Result<Value> {
        self.compiled.run(&self.function.leaves(&self.read(sorted)?, starts)?, starts)
    }

    /// The scalar or the list that the program gives for an empty group.
    pub fn of_nothing(&self) -> Result<ArrayRef> {
        let leaves = self.leaves.iter().map(|leaf| Ok(new_empty_array(&leaf.data_type()?)));
        let starts = [0, 0].into();
        let leaves = self.function.leaves(&leaves.collect::<Result<Vec<_>>>()?, &starts)?;
        self.compiled.run(&leaves, &starts)?.into_column()
    }

    /// Runs each of `calls`, and gives each group a scalar or a list of each.
    pub fn run_all(calls: &[&Self], sorted: &Tuples, starts: &Starts) -> Result<Vec<ArrayRef>> {
        // Copy the texts, or the few in the result would keep those of the whole slice alive.
        calls
            .iter()
            .map(|call| Ok(with_own_text(&call.run(sorted, starts)?.into_column()?)))
            .collect()
    }
}
