//! Rewrites that keep the time to bind and plan a statement in proportion to its text.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, CteAsMaterialized, Expr, Query, SetExpr, SetOperator, SetQuantifier, TableFactor,
    VisitMut, VisitorMut,
};

use super::build;
use crate::dialect::MAX_CASE_LEVELS;

/// A chain of UNIONs with more branches than this becomes a balanced tree.
const MAX_CHAINED_BRANCHES: usize = 8;
/// A WITH query that stands for more SELECTs than this is not written out for each of several uses.
const MAX_COPIED_SELECTS: usize = 32;

/// Balances each long chain of UNIONs. The parser makes a tree as deep as the chain is long, and
/// most passes over a tree take time in proportion to its size times its depth.
pub(crate) fn balance_unions(statement: &mut ast::Statement) {
    struct Balancer;

    impl VisitorMut for Balancer {
        type Break = ();

        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            // The last UNION stays on top, as it parts the recursive term of a WITH query from the
            // rest.
            if let SetExpr::SetOperation { left, .. } = &mut *query.body {
                balance(left);
            }
            ControlFlow::Continue(())
        }
    }

    let _ = statement.visit(&mut Balancer);
}

fn balance(body: &mut SetExpr) {
    let SetExpr::SetOperation { op, set_quantifier, left, .. } = body else { return };
    let quantifier = *set_quantifier;
    if *op != SetOperator::Union
        || !matches!(quantifier, SetQuantifier::All | SetQuantifier::None | SetQuantifier::Distinct)
    {
        return balance(left);
    }
    let mut first = Box::new(std::mem::replace(body, build::no_body()));
    let mut branches = Vec::new();
    while let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } = &*first
        && *set_quantifier == quantifier
        && let SetExpr::SetOperation { left, right, .. } = *first
    {
        branches.push(right);
        first = left;
    }
    balance(&mut first);
    branches.push(first);
    branches.reverse();
    *body = *united(branches, quantifier);
}

/// The UNION of one or more `branches`, in their order.
#[expect(clippy::vec_box, reason = "the syntax tree has them in boxes")]
pub(super) fn united(
    mut branches: Vec<Box<SetExpr>>,
    set_quantifier: SetQuantifier,
) -> Box<SetExpr> {
    let len = branches.len();
    if len == 1 {
        return branches.remove(0);
    }
    let later = branches.split_off(if len > MAX_CHAINED_BRANCHES { len / 2 } else { len - 1 });
    Box::new(SetExpr::SetOperation {
        left: united(branches, set_quantifier),
        op: SetOperator::Union,
        set_quantifier,
        right: united(later, set_quantifier),
    })
}

/// Marks as MATERIALIZED each large WITH query that is used more than once. Any other is written
/// out where it is used, so a chain of queries that each use the one before twice would double at
/// each link.
///
/// The names of `query` must be in lower case. Queries of the same name share their counts, which
/// can only mark more.
pub(crate) fn share_large_with_queries(query: &mut Query) {
    let mut uses = HashMap::<String, usize>::new();
    let _ = ast::visit_relations(query, |name| {
        if let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] {
            *uses.entry(name.value.clone()).or_default() += 1;
        }
        ControlFlow::<()>::Continue(())
    });
    let _ =
        query.visit(&mut WithQueries { uses, sizes: HashMap::new(), selects: 0, open: Vec::new() });
}

struct WithQueries {
    uses: HashMap<String, usize>,
    /// The SELECTs that a use of each WITH query stands for.
    sizes: HashMap<String, usize>,
    /// The SELECTs so far, with all uses of WITH queries written out.
    selects: usize,
    /// The WITH clauses of the enclosing queries, which are visited apart from them.
    open: Vec<Option<ast::With>>,
}

impl VisitorMut for WithQueries {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let mut with = query.with.take();
        for definition in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let outside = std::mem::take(&mut self.selects);
            definition.query.visit(self)?;
            let mut size = std::mem::replace(&mut self.selects, outside);
            let name = &definition.alias.name.value;
            // The order of a materialised query would not reach the windows that use it.
            let may_share = definition.query.order_by.is_none();
            if may_share
                && size > MAX_COPIED_SELECTS
                && self.uses.get(name).is_some_and(|&uses| uses > 1)
            {
                definition.materialized = Some(CteAsMaterialized::Materialized);
                size = 0;
            }
            self.sizes.insert(name.clone(), size);
        }
        self.open.push(with);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        query.with = self.open.pop().flatten();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, _: &mut ast::Select) -> ControlFlow<()> {
        self.selects += 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, .. } = factor
            && let [ast::ObjectNamePart::Identifier(name)] = &name.0[..]
        {
            self.selects += self.sizes.get(&name.value).unwrap_or(&0);
        }
        ControlFlow::Continue(())
    }
}

/// Follows a walk over expressions, and makes each CASE of more than [`MAX_CASE_LEVELS`] opaque.
/// The dialect's `nested_cases` says what that is, and why.
#[derive(Default)]
pub(super) struct NestedCases(Vec<InnerLevels>);

/// The levels of the CASEs inside one that is being walked.
#[derive(Default)]
struct InnerLevels {
    latest: usize,
    /// The most levels of those before the latest.
    earlier: usize,
}

impl NestedCases {
    pub fn enter(&mut self, expr: &Expr) {
        if matches!(expr, Expr::Case { .. }) {
            self.0.push(InnerLevels::default());
        }
    }

    pub fn leave(&mut self, expr: &mut Expr) {
        let Expr::Case { operand, conditions, else_result, .. } = expr else { return };
        let inner = self.0.pop().unwrap_or_default();
        let ends_in_case = matches!(else_result.as_deref(), Some(Expr::Case { .. }));
        let levels = (inner.earlier + 1).max(inner.latest + usize::from(!ends_in_case));
        if let Some(outer) = self.0.last_mut() {
            *outer = InnerLevels { latest: levels, earlier: outer.earlier.max(outer.latest) };
        }
        if levels <= MAX_CASE_LEVELS {
            return;
        }
        if operand.is_none() {
            *operand = Some(Expr::value(ast::Value::Boolean(true)).into());
            for branch in conditions.iter_mut() {
                branch.condition =
                    build::cast(build::take(&mut branch.condition), ast::DataType::Boolean);
            }
        }
        conditions.insert(0, ast::CaseWhen { condition: build::null(), result: build::null() });
    }
}
