//! Simplifying expressions once they are in terms of the inputs.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use dbo_common::error::Error;
use dbo_sql::dialect::Simplifier;

pub(crate) fn simplify_all(exprs: &[Expr], simplifier: &Simplifier) -> Result<Vec<Expr>, Error> {
    exprs.iter().map(|expr| Ok(simplifier.simplify(expr.clone())?)).collect()
}

pub(crate) fn simplifier(schema: &DFSchemaRef, state: &SessionState) -> Simplifier {
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    Simplifier::new(context.build())
}
