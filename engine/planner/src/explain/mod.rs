//! EXPLAIN: a physical plan as lines of text, with what a run has measured of each operator.

mod pipeline;

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_executor::context::{QueryContext, Resolved};
use dbo_executor::conventional;
use dbo_executor::plan::{
    Apply, ApplyStrategy, Dependency, Form, Materialise, Plan, PlanError, Planned, Sort,
};
use dbo_executor::profile::{Meters, Operator};
use dbo_sql::inspect::list;
use dbo_storage::Table;
use hashbrown::HashSet;

/// Describes the plan that `make_plan` gives, and then each of its dependencies. It runs nothing:
/// where a dependency has not been run, what follows is planned with a placeholder for its result.
pub fn explain(
    make_plan: impl Fn() -> Planned<Plan>,
    context: &QueryContext,
) -> Result<Vec<String>> {
    let mut explainer = Explainer {
        context,
        dependencies: Vec::new(),
        ids: HashSet::new(),
        placeholders: Vec::new(),
        is_dependency: false,
    };
    let plan = loop {
        match make_plan() {
            Err(PlanError::Needs(dependencies)) => explainer.note(&dependencies),
            outcome => break outcome.map_err(PlanError::into_error)?,
        }
    };
    let mut lines = explainer.plan(&plan)?;
    // Describing one dependency can add further ones.
    let mut described = 0;
    explainer.is_dependency = true;
    while let Some(dependency) = explainer.dependencies.get(described).cloned() {
        lines.extend(match dependency {
            Dependency::Materialise(node) => explainer.materialise(&node)?,
            Dependency::Apply(node) => explainer.apply(&node),
        });
        described += 1;
    }
    Ok(lines)
}

/// Describes plans, and collects the dependencies that it meets on the way.
struct Explainer<'a> {
    context: &'a QueryContext,
    /// The dependencies met so far, each listed once.
    dependencies: Vec<Dependency>,
    ids: HashSet<usize>,
    /// The empty tables that stand for results which have not been computed.
    placeholders: Vec<Arc<Table>>,
    /// Whether the plan being described belongs to a dependency, which is never estimated.
    is_dependency: bool,
}

impl Explainer<'_> {
    /// Queues each new dependency to be described, and lets planning go on without its result.
    fn note(&mut self, dependencies: &[Dependency]) {
        for dependency in dependencies.iter().filter(|dependency| self.ids.insert(dependency.id()))
        {
            self.context.results.insert(dependency.id(), Resolved::NotRun);
            if let Dependency::Materialise(node) = dependency
                && let Form::Table { empty, .. } = &node.form
            {
                self.placeholders.push(empty.clone());
            }
            self.dependencies.push(dependency.clone());
        }
    }

    fn plan(&mut self, plan: &Plan) -> Result<Vec<String>> {
        let QueryContext { profile, planner, .. } = self.context;
        match plan {
            Plan::Pipeline(pipeline) => Ok(self.pipeline(pipeline)),
            Plan::Union(union) => {
                let mut lines = vec![format!("UNION ALL of {} branches", union.branches.len())];
                for branch in &union.branches {
                    lines.extend(indented(self.plan(branch)?));
                }
                lines.extend(describe_sort(&union.sort));
                Ok(lines)
            }
            Plan::Deferred(node) => {
                self.note(&node.dependencies);
                self.plan(&profile.plan_of(node).map_or_else(|| planner.plan(&node.query), Ok)?)
            }
            Plan::Conventional(node) => {
                let operators = conventional::describe(node.query.clone(), self.context)?;
                let note =
                    node.note().map(|note| measured(note, &profile.meters(node), Operator::Sink));
                Ok(note.into_iter().chain(operators.lines().map(str::to_owned)).collect())
            }
        }
    }

    fn materialise(&mut self, node: &Arc<Materialise>) -> Result<Vec<String>> {
        let form = match &node.form {
            Form::Table { key: None, .. } => "a scratch table".to_owned(),
            Form::Table { empty, key: Some(key) } => {
                format!("a scratch table with an index on {}", empty.schema().field(*key).name())
            }
            Form::Values => "a constant".to_owned(),
        };
        let heading = format!("{} is computed once, beforehand, into {form}", node.name);
        let heading = measured(heading, &self.context.profile.meters(node), Operator::Sink);
        Ok([heading].into_iter().chain(indented(self.plan(&node.input)?)).collect())
    }

    fn apply(&self, node: &Arc<Apply>) -> Vec<String> {
        let profile = &self.context.profile;
        let heading = match &node.keys[..] {
            [] => format!("{} runs for each outer row", node.name),
            keys => format!(
                "{} is groupwise on {}, and looks up each outer row's group",
                node.name,
                list(keys, ", ")
            ),
        };
        let joins = |strategy: &Arc<ApplyStrategy>| {
            self.joins(&strategy.joins, &strategy.inputs, "", &profile.meters(strategy), |_| None)
        };
        let mut lines = vec![measured(heading, &profile.meters(node), Operator::Sink)];
        lines.extend(joins(&node.strategy));
        if let Some(Resolved::Apply(state)) = self.context.results.get(node.id)
            && let Some(strategy) = state.decorrelated_strategy()
        {
            lines.push("  and then, once the groups of all keys were computed:".to_owned());
            lines.extend(joins(strategy));
        }
        lines
    }
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

/// Appends an operator's rows and time to its `line`, if those were measured.
fn measured(line: String, meters: &Meters, operator: Operator) -> String {
    match meters.of(operator).reading() {
        Some((rows, time)) => {
            format!("{line}  [rows: {rows}, time: {:.2} ms]", time.as_secs_f64() * 1e3)
        }
        None => line,
    }
}

fn describe_sort(sort: &Sort) -> impl Iterator<Item = String> {
    let order = (!sort.keys.is_empty()).then(|| format!("  sort by {} key(s)", sort.keys.len()));
    order
        .into_iter()
        .chain(sort.fetch.map(|_| format!("  keep the first {} rows", sort.candidates())))
}
