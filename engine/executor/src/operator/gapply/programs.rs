//! The vector functions of a stage.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::ordered::{Compiled, Run, Starts, Value};

use crate::expr::{Compiler, Tuples, Values};

pub struct VectorCall {
    function: VectorFunction,
    pub compiled: Arc<Compiled>,
    leaves: Vec<Values>,
}

impl VectorCall {
    /// `None` if `call` is of another function.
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

    pub fn read(&self, sorted: &Tuples) -> Result<Vec<ArrayRef>> {
        self.leaves.iter().map(|leaf| leaf.evaluate(sorted)).collect()
    }

    /// On what was [read](Self::read).
    pub fn run(&self, run: &mut Run, leaves: &[ArrayRef], starts: &Starts) -> Result<Value> {
        self.compiled.resume(run, &self.function.leaves(leaves, starts)?, starts)
    }
}
