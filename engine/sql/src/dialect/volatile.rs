//! `random()` and `uuid()`, whose values are drawn once and repeat under a seed.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, Float64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Gives each call in a statement a generator of its own.
pub struct Generators {
    seed: Option<u64>,
    made: u64,
}

impl Generators {
    pub fn new(seed: Option<u64>) -> Self {
        Self { seed, made: 0 }
    }

    /// Whether the statement must run on one thread, so that its rows meet the same values in each
    /// run.
    pub fn must_repeat(&self) -> bool {
        self.seed.is_some() && self.made > 0
    }

    /// Gives each call in `plan` its generator. The plan must be fresh from DataFusion's binder,
    /// when all uses of a WITH query still share their nodes. Those uses get the same generators,
    /// so they stay equal to one another and to nothing else.
    pub fn attach(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.attach_once(plan.clone(), &mut HashMap::new())
    }

    fn attach_once(
        &mut self,
        plan: LogicalPlan,
        done: &mut HashMap<*const LogicalPlan, LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let shared = match &plan {
            LogicalPlan::SubqueryAlias(named) => Some(Arc::as_ptr(&named.input)),
            _ => None,
        };
        if let Some(known) = shared.and_then(|shared| done.get(&shared)) {
            return Ok(known.clone());
        }
        let mut recurse = |input| self.attach_once(input, done).map(Transformed::yes);
        let plan = plan.map_children(&mut recurse)?.data.map_subqueries(recurse)?.data;
        let plan =
            plan.map_expressions(|expr| expr.transform_up(|part| Ok(self.replace(part)))).data()?;
        done.extend(shared.map(|shared| (shared, plan.clone())));
        Ok(plan)
    }

    fn replace(&mut self, mut part: Expr) -> Transformed<Expr> {
        let Expr::ScalarFunction(call) = &mut part else { return Transformed::no(part) };
        if !["random", "uuid"].contains(&call.name()) || call.func.inner().is::<Draws>() {
            return Transformed::no(part);
        }
        self.made += 1;
        let seed = self.seed.unwrap_or_else(rand::random);
        let generator = StdRng::from_seed(bytemuck::cast([seed, self.made, 0, 0])).into();
        call.func =
            Arc::new(Draws { real: call.func.clone(), number: self.made, generator }.into());
        Transformed::yes(part)
    }
}

/// Whether a plan or any of its subqueries calls `random()` or `uuid()`.
pub fn draws_values(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            found = expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if ["random", "uuid"].contains(&call.name()))))?;
            Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    })?;
    Ok(found)
}

/// One call of `random()` or `uuid()`, with its own generator.
#[derive(Debug)]
struct Draws {
    real: Arc<ScalarUDF>,
    /// This number tells the calls of one statement apart.
    number: u64,
    generator: Mutex<StdRng>,
}

impl ScalarUDFImpl for Draws {
    fn name(&self) -> &str {
        self.real.name()
    }

    fn signature(&self) -> &Signature {
        self.real.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.real.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut generator = self.generator.lock().unwrap_or_else(PoisonError::into_inner);
        let rows = 0..call.number_rows;
        let values: ArrayRef = match call.return_type() {
            DataType::Float64 => {
                Arc::new(Float64Array::from_iter_values(rows.map(|_| generator.random())))
            }
            text => {
                cast(&StringArray::from_iter_values(rows.map(|_| uuid(generator.random()))), text)?
            }
        };
        Ok(values.into())
    }
}

/// A UUID of version 4, in which six bits are fixed.
fn uuid(bits: u128) -> String {
    let hex = format!("{:032x}", bits & !(0xf << 76 | 0x3 << 62) | (0x4 << 76 | 0x2 << 62));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl PartialEq for Draws {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Draws {}

impl Hash for Draws {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}
