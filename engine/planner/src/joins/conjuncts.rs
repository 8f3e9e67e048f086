//! The conditions of a query as lists of conjuncts, together with the implied ones that a join can
//! use.

use datafusion::logical_expr::utils::{
    conjunction, disjunction, split_binary, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, InputSet, Inputs, calls_subquery};

/// One operand of the top-level AND of a condition, with the inputs that it uses.
#[derive(Clone)]
pub(crate) struct Conjunct {
    pub expr: Expr,
    pub inputs: InputSet,
}

/// The conjuncts of one block, sorted by where they may be tested.
pub(crate) struct Conjuncts {
    /// The conjuncts that every tuple must pass, apart from the costly ones.
    pub inner: Vec<Conjunct>,
    /// For each input, the conjuncts that decide whether its outer join finds a row.
    pub outer: Vec<Vec<Conjunct>>,
    /// The conjuncts of WHERE and of inner joins that run a subquery. They are tested where the
    /// fewest tuples are left.
    pub costly: Vec<Conjunct>,
}

impl Conjuncts {
    pub fn new(inner: Vec<Expr>, outer: Vec<Vec<Expr>>, compiler: &mut Compiler) -> Result<Self> {
        let inputs = compiler.inputs;
        let mut inner = split(inner, inputs);
        let costly = inner.extract_if(.., |conjunct| calls_subquery(&conjunct.expr)).collect();
        let mut implied = transitive_equalities(&inner, inputs);
        for conjunct in inner.iter().filter(|conjunct| conjunct.inputs.count_ones() > 1) {
            for expr in (0..inputs.list.len())
                .filter_map(|input| implied_by_or(&conjunct.expr, input, inputs))
            {
                // An implied condition must not be able to fail, as it also runs on rows from which
                // the rest of its branch would guard it.
                if compiler.predicate(&expr)?.is_infallible() {
                    implied.push(expr);
                }
            }
        }
        inner.extend(split(implied, inputs));
        Ok(Self {
            inner,
            costly,
            outer: outer.into_iter().map(|exprs| split(exprs, inputs)).collect(),
        })
    }

    /// The conjuncts that can be tested when `input` is joined to the inputs of `joined`. It is
    /// `None` if `input` is optional and must wait for more inputs.
    pub fn ready_for(
        &self,
        input: usize,
        joined: InputSet,
        inputs: &Inputs,
    ) -> Option<impl Iterator<Item = &Conjunct>> {
        let is_ready = move |conjunct: &&Conjunct| conjunct.inputs & !(joined | 1 << input) == 0;
        let conjuncts =
            if inputs.list[input].is_optional { &self.outer[input] } else { &self.inner };
        self.outer[input]
            .iter()
            .all(|conjunct| is_ready(&conjunct))
            .then(|| conjuncts.iter().filter(is_ready))
    }
}

impl Conjunct {
    /// Returns the probe side and the build side, if this is an equality between an expression on
    /// `input` alone and one on other inputs.
    pub fn key_for(&self, input: usize, inputs: &Inputs) -> Option<(&Expr, &Expr)> {
        let (left, right) = self.sides()?;
        let is_key = |(probe, build): &(&Expr, &Expr)| {
            let others = inputs.used_by(probe);
            inputs.used_by(build) == 1 << input && others != 0 && others & 1 << input == 0
        };
        [(left, right), (right, left)].into_iter().find(is_key)
    }

    fn sides(&self) -> Option<(&Expr, &Expr)> {
        match &self.expr {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((left, right)),
            _ => None,
        }
    }
}

fn split(exprs: Vec<Expr>, inputs: &Inputs) -> Vec<Conjunct> {
    let parts =
        exprs.into_iter().flat_map(split_conjunction_owned).filter(|expr| *expr != lit(true));
    parts.map(|expr| Conjunct { inputs: inputs.used_by(&expr), expr }).collect()
}

/// Returns `expr`, followed by the expressions that the `conditions` make equal to it.
pub(crate) fn equals_of(expr: &Expr, conditions: &[Expr], inputs: &Inputs) -> Vec<Expr> {
    let conjuncts = split(conditions.to_vec(), inputs);
    let mut equals = vec![expr.clone()];
    let pairs = || conjuncts.iter().filter_map(Conjunct::sides).flat_map(|(a, b)| [(a, b), (b, a)]);
    while let Some((_, other)) = pairs().find(|(a, b)| equals.contains(a) && !equals.contains(b)) {
        equals.push(other.clone());
    }
    equals
}

/// The columns of `input` that the `conditions` make equal to values of other inputs.
pub(crate) fn join_columns<'a>(
    input: usize,
    conditions: impl IntoIterator<Item = &'a Expr>,
    inputs: &Inputs,
) -> Vec<usize> {
    let conjuncts = split(conditions.into_iter().cloned().collect(), inputs);
    conjuncts
        .iter()
        .filter_map(|conjunct| inputs.position_of(conjunct.key_for(input, inputs)?.1))
        .collect()
}

/// Derives `a = c` wherever `a = b` and `b = c` join three inputs.
fn transitive_equalities(conjuncts: &[Conjunct], inputs: &Inputs) -> Vec<Expr> {
    let is_of_one_input = |side: &Expr| inputs.used_by(side).count_ones() == 1;
    let joining = conjuncts
        .iter()
        .filter(|conjunct| conjunct.inputs.count_ones() == 2)
        .filter_map(Conjunct::sides);
    let stated: Vec<_> =
        joining.filter(|(a, b)| is_of_one_input(a) && is_of_one_input(b)).collect();
    let mut classes: Vec<Vec<&Expr>> = Vec::new();
    for &(a, b) in &stated {
        let touched = classes.extract_if(.., |class| class.contains(&a) || class.contains(&b));
        let mut class: Vec<_> =
            touched.flatten().filter(|&member| member != a && member != b).collect();
        class.extend([a, b]);
        classes.push(class);
    }
    let mut implied = Vec::new();
    for class in classes {
        for (position, &a) in class.iter().enumerate() {
            let unstated = class[..position]
                .iter()
                .filter(|&&b| !stated.contains(&(a, b)) && !stated.contains(&(b, a)));
            implied.extend(unstated.map(|&b| a.clone().eq(b.clone())));
        }
    }
    implied
}

/// Derives the condition `a.x OR a.z`, on input `a` alone, from `(a.x AND b.y) OR (a.z AND b.w)`.
fn implied_by_or(expr: &Expr, input: usize, inputs: &Inputs) -> Option<Expr> {
    let branches = split_binary(expr, Operator::Or).into_iter().map(|branch| {
        conjunction(
            split_conjunction(branch)
                .into_iter()
                .filter(|part| inputs.used_by(part) == 1 << input)
                .cloned(),
        )
    });
    disjunction(branches.collect::<Option<Vec<_>>>()?)
}
