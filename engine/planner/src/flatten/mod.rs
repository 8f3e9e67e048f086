//! Flattening a logical plan into its inputs and lists of conditions on their columns.
//!
//! Selections, projections and joins make a *block*. A nested query in it is either an input of its
//! own, which is materialised beforehand, or a *stage*: an earlier block and what is done with its
//! groups.

mod outer_joins;
mod simplify;
mod substitute;
mod top;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, NullEquality, ScalarValue};
use datafusion::logical_expr::{
    Distinct, Expr, Join, JoinType, LogicalPlan, Operator, TableScan, binary_expr, cast, lit, when,
};
use dbo_executor::expr::{Input, InputSet, Inputs};
use dbo_executor::operator::gapply::{Order, StageKind, order_of, with_growing_frames};
use dbo_executor::plan::{Planned, unsupported};
use dbo_sql::tables::{ROWID, schema_with_rowid, stored_table};
use dbo_storage::{Table, stored_type};

pub(crate) use self::simplify::{simplifier, simplify_all};
pub(crate) use self::substitute::parameter;
use self::substitute::{OUTER, column, substitute};
pub(crate) use self::top::Top;

/// A flattened plan: the inputs, stages and conditions that make its tuples.
#[derive(Default)]
pub(crate) struct Body<'a> {
    pub inputs: Vec<Input>,
    /// For each input, the conditions of the outer join that makes it optional.
    pub outer_conditions: Vec<Vec<Expr>>,
    /// The inputs whose tables are still empty, each with the plan that fills it.
    pub materialised: Vec<(usize, &'a LogicalPlan)>,
    pub stages: Vec<FlatStage>,
    /// The last block, which follows all the stages.
    pub block: Block,
    /// The columns of the plan, in terms of the inputs.
    columns: Vec<Expr>,
    schema: Option<DFSchemaRef>,
    /// The nested queries that are still to become stages, the innermost first.
    inlined: Vec<&'a LogicalPlan>,
    is_on_optional_side: bool,
}

/// Inputs that are joined and filtered together, with no stage between them.
#[derive(Default)]
pub(crate) struct Block {
    /// The inputs that the block adds, and the output of the stage before it.
    pub inputs: InputSet,
    /// The conditions of WHERE and of inner joins.
    pub conditions: Vec<Expr>,
}

/// A stage before it is compiled: a block, and an operation on each group of its tuples.
pub(crate) struct FlatStage {
    pub block: Block,
    pub keys: Vec<Expr>,
    pub kind: StageKind,
    /// The aggregates or window functions that the stage computes, or the lists that it unnests.
    pub calls: Vec<Expr>,
    /// The order that the calls need within a group.
    pub order: Order,
    /// The computed input that has a column for each call.
    pub output: usize,
}

/// Returns the inputs of a node, each with whether it is optional, or `None` if the node cannot be
/// part of a block.
pub(crate) fn inputs_in_block(plan: &LogicalPlan) -> Option<Vec<(&LogicalPlan, bool)>> {
    let optional = match plan {
        LogicalPlan::TableScan(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_) => None,
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => None,
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner => None,
            JoinType::Left => Some(1),
            JoinType::Right => Some(0),
            _ => return None,
        },
        _ => return None,
    };
    Some(
        plan.inputs()
            .into_iter()
            .enumerate()
            .map(|(side, input)| (input, Some(side) == optional))
            .collect(),
    )
}

impl<'a> Body<'a> {
    /// Flattens `plan`. `inlined` lists the nested queries that become stages, each one inside the
    /// one before.
    pub fn new(plan: &'a LogicalPlan, inlined: &[&'a LogicalPlan]) -> Planned<Self> {
        Self { inlined: inlined.iter().rev().copied().collect(), ..Self::default() }.of(plan)
    }

    /// Flattens a correlated subquery. Its first input is computed, and has a column for each outer
    /// reference.
    pub fn with_parameters(plan: &'a LogicalPlan, references: &[Expr]) -> Planned<Self> {
        let fields = references.iter().filter_map(|reference| match reference {
            Expr::OuterReferenceColumn(field, name) => {
                Some(Field::new(parameter(name).name, field.data_type().clone(), true))
            }
            _ => None,
        });
        let mut body = Self::default();
        body.push(Input::computed(OUTER.into(), fields.collect()))?;
        body.of(plan)
    }

    fn of(mut self, plan: &'a LogicalPlan) -> Planned<Self> {
        self.columns = self.add(plan, None)?;
        self.schema = Some(plan.schema().clone());
        outer_joins::make_inner_where_possible(&mut self);
        Ok(self)
    }

    /// Rewrites an expression on the plan's columns in terms of the columns of the inputs.
    pub fn resolve(&self, expr: &Expr) -> Planned<Expr> {
        substitute(expr, self.schema.as_deref().unwrap_or(&DFSchema::empty()), &self.columns)
    }

    pub fn resolve_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Planned<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.resolve(expr)).collect()
    }

    /// Adds a stage that only puts all tuples in order.
    pub fn sort(&mut self, order: Order) -> Planned<()> {
        self.close_stage(Vec::new(), Vec::new(), Vec::new(), StageKind::Window)?;
        self.stages
            .last_mut()
            .into_iter()
            .zip([order])
            .for_each(|(stage, order)| stage.order = order);
        Ok(())
    }

    /// Takes in the inputs and conditions of `plan`, and gives its columns.
    fn add(&mut self, plan: &'a LogicalPlan, alias: Option<&str>) -> Planned<Vec<Expr>> {
        if self
            .inlined
            .pop_if(|next| std::ptr::eq(*next, plan) && !self.is_on_optional_side)
            .is_some()
        {
            return self.add_stages(plan);
        } else if inputs_in_block(plan).is_none() {
            return self.add_materialised(plan, alias);
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.add_scan(scan, alias),
            LogicalPlan::SubqueryAlias(named) => self.add(&named.input, Some(named.alias.table())),
            LogicalPlan::Projection(projection) => {
                let columns = self.add(&projection.input, alias)?;
                projection
                    .expr
                    .iter()
                    .map(|expr| substitute(expr, projection.input.schema(), &columns))
                    .collect()
            }
            // A filter on a materialised query, such as HAVING, is materialised with it, which
            // keeps the table small.
            LogicalPlan::Filter(filter)
                if self.needs_materialising(&filter.input)
                    && plan.all_out_ref_exprs().is_empty() =>
            {
                self.add_materialised(plan, alias)
            }
            LogicalPlan::Filter(filter) => {
                let columns = self.add(&filter.input, alias)?;
                self.block.conditions.push(substitute(
                    &filter.predicate,
                    filter.input.schema(),
                    &columns,
                )?);
                Ok(columns)
            }
            LogicalPlan::Join(join) => self.add_join(join),
            _ => self.add(plan.inputs()[0], alias),
        }
    }

    /// Whether `plan` can be neither part of a block nor the next stage.
    fn needs_materialising(&self, plan: &LogicalPlan) -> bool {
        inputs_in_block(plan).is_none()
            && !self.inlined.last().is_some_and(|next| std::ptr::eq(*next, plan))
    }

    /// Adds an input to the current block under a name that no other has, and returns its position.
    fn push(&mut self, mut input: Input) -> Planned<usize> {
        if self.inputs.len() == Inputs::MAX_LEN {
            return unsupported(format!("it joins more than {} tables", Inputs::MAX_LEN));
        }
        while self.inputs.iter().any(|other| other.name == input.name) {
            input.name.push('\'');
        }
        self.block.inputs |= 1 << self.inputs.len();
        self.inputs.push(input);
        self.outer_conditions.push(Vec::new());
        Ok(self.inputs.len() - 1)
    }

    fn columns_of(&self, input: usize) -> Vec<Expr> {
        let Input { name, table, .. } = &self.inputs[input];
        schema_with_rowid(table).fields().iter().map(|field| column(name, field.name())).collect()
    }

    fn add_scan(&mut self, scan: &TableScan, alias: Option<&str>) -> Planned<Vec<Expr>> {
        let Some(table) = stored_table(scan) else {
            return unsupported(format!("{} is not a stored table", scan.table_name));
        };
        let input = self.push(Input::stored(alias.unwrap_or(table.name()).to_owned(), table))?;
        if !scan.filters.is_empty() {
            let schema = DFSchema::try_from_qualified_schema(
                scan.table_name.clone(),
                &scan.source.schema(),
            )?;
            for condition in &scan.filters {
                self.block.conditions.push(substitute(
                    condition,
                    &schema,
                    &self.columns_of(input),
                )?);
            }
        }
        Ok(scan
            .projected_schema
            .fields()
            .iter()
            .map(|field| column(&self.inputs[input].name, field.name()))
            .collect())
    }

    /// Adds `plan` as one input, whose table stays empty until the plan is materialised.
    fn add_materialised(
        &mut self,
        plan: &'a LogicalPlan,
        alias: Option<&str>,
    ) -> Planned<Vec<Expr>> {
        if !plan.all_out_ref_exprs().is_empty() {
            return unsupported(format!("it has {} that refers to an outer query", describe(plan)));
        }
        let name = alias.unwrap_or("subquery");
        let input = self.push(Input::stored(name.into(), table_for(name, plan)?.into()))?;
        self.inputs[input].is_materialised = true;
        self.materialised.push((input, plan));
        let columns = self.columns_of(input).into_iter().zip(plan.schema().fields());
        let typed = columns.map(|(column, field)| match field.data_type() {
            DataType::Null => lit(ScalarValue::Null),
            own if own.is_nested() || stored_type(own).as_ref() == Some(own) => column,
            own => cast(column, own.clone()),
        });
        Ok(typed.collect())
    }

    /// Adds an aggregate, a window or an UNNEST as stages. A window takes one stage for each run of
    /// calls with the same partitions and order.
    fn add_stages(&mut self, plan: &'a LogicalPlan) -> Planned<Vec<Expr>> {
        let around = std::mem::take(&mut self.block);
        let input = plan.inputs()[0];
        let columns = self.add(input, None)?;
        let resolve = |exprs: &[Expr]| {
            exprs
                .iter()
                .map(|expr| substitute(expr, input.schema(), &columns))
                .collect::<Planned<Vec<_>>>()
        };
        let fields = |count: usize| &plan.schema().fields()[plan.schema().fields().len() - count..];
        let columns = match plan {
            LogicalPlan::Aggregate(aggregate) => {
                let keys = resolve(&aggregate.group_expr)?;
                let calls = resolve(&aggregate.aggr_expr)?;
                let fields = own_fields(fields(calls.len()).iter().map(AsRef::as_ref));
                [keys.clone(), self.close_stage(keys, calls, fields, StageKind::Aggregate)?]
                    .concat()
            }
            LogicalPlan::Window(window) => {
                let calls = with_growing_frames(&resolve(&window.window_expr)?);
                let mut all = columns.clone();
                let mut fields = fields(calls.len()).iter();
                let arrangement = |call: &Expr| match call {
                    Expr::WindowFunction(call) => {
                        (call.params.partition_by.clone(), call.params.order_by.clone())
                    }
                    _ => Default::default(),
                };
                for alike in calls.chunk_by(|a, b| arrangement(a) == arrangement(b)) {
                    let fields = own_fields(fields.by_ref().take(alike.len()).map(AsRef::as_ref));
                    all.extend(self.close_stage(
                        arrangement(&alike[0]).0,
                        alike.to_vec(),
                        fields,
                        StageKind::Window,
                    )?);
                }
                all
            }
            LogicalPlan::Unnest(unnest) => {
                let lists: Vec<_> =
                    unnest.list_type_columns.iter().map(|&(list, _)| list).collect();
                let fields =
                    own_fields(lists.iter().map(|&list| plan.schema().field(list).as_ref()));
                let elements = self.close_stage(
                    Vec::new(),
                    lists.iter().map(|&list| columns[list].clone()).collect(),
                    fields,
                    StageKind::Unnest,
                )?;
                let mut all = columns.clone();
                lists.into_iter().zip(elements).for_each(|(list, element)| all[list] = element);
                all
            }
            other => return unsupported(format!("it has {}", describe(other))),
        };
        self.block = Block { inputs: around.inputs | self.block.inputs, ..around };
        Ok(columns)
    }

    /// Ends the current block with a stage, and returns the columns of the stage's calls.
    fn close_stage(
        &mut self,
        keys: Vec<Expr>,
        calls: Vec<Expr>,
        fields: Vec<Field>,
        kind: StageKind,
    ) -> Planned<Vec<Expr>> {
        outer_joins::make_inner_where_possible(self);
        let block = std::mem::take(&mut self.block);
        let output =
            self.push(Input::computed(format!("stage {}", self.stages.len() + 1), fields))?;
        let columns = self.columns_of(output)[..calls.len()].to_vec();
        self.stages.push(FlatStage {
            order: calls.iter().map(order_of).find(|order| !order.is_empty()).unwrap_or_default(),
            block,
            keys,
            calls,
            kind,
            output,
        });
        Ok(columns)
    }

    fn add_join(&mut self, join: &'a Join) -> Planned<Vec<Expr>> {
        let mut columns = Vec::new();
        let mut optional = None;
        for (plan, keeps_other) in [(&join.left, JoinType::Right), (&join.right, JoinType::Left)] {
            if join.join_type != keeps_other {
                columns.extend(self.add(plan, None)?);
                continue;
            }
            let input = self.inputs.len();
            let earlier_conditions = self.block.conditions.len();
            self.is_on_optional_side = true;
            let side_columns = match plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
                true => self.add_materialised(plan, None)?,
                false => self.add(plan, None)?,
            };
            self.is_on_optional_side = false;
            self.inputs[input].is_optional = true;
            self.outer_conditions[input] = self.block.conditions.split_off(earlier_conditions);
            optional = Some((input, columns.len()..columns.len() + side_columns.len()));
            columns.extend(side_columns);
        }
        let equals = if join.null_equality == NullEquality::NullEqualsNull {
            Operator::IsNotDistinctFrom
        } else {
            Operator::Eq
        };
        let on =
            join.on.iter().map(|(left, right)| binary_expr(left.clone(), equals, right.clone()));
        let conditions = on
            .chain(join.filter.clone())
            .map(|condition| substitute(&condition, &join.schema, &columns));
        let conditions = conditions.collect::<Planned<Vec<_>>>()?;
        let Some((input, positions)) = optional else {
            self.block.conditions.extend(conditions);
            return Ok(columns);
        };
        self.outer_conditions[input].extend(conditions);
        // A computed column of the optional side, even a constant, is NULL where no row was found.
        let Input { name, table, .. } = &self.inputs[input];
        for computed in
            columns[positions].iter_mut().filter(|expr| !matches!(expr, Expr::Column(_)))
        {
            let schema = schema_with_rowid(table);
            let Some(witness) = schema.fields().iter().rfind(|field| !field.is_nullable()) else {
                return unsupported("the optional side of an outer join has computed columns");
            };
            *computed = when(column(name, witness.name()).is_not_null(), computed.clone()).end()?;
        }
        Ok(columns)
    }
}

/// Makes an empty table that could hold the rows of `plan`.
pub(crate) fn table_for(name: &str, plan: &LogicalPlan) -> Planned<Table> {
    let mut fields = own_fields(plan.schema().fields().iter().map(AsRef::as_ref));
    if fields.is_empty() {
        // A table counts its rows by its columns.
        fields.push(Field::new("nothing", DataType::Boolean, true));
    }
    for field in &mut fields {
        let Some(stored) = stored_type(field.data_type()) else {
            return unsupported(format!("a subquery gives values of type {}", field.data_type()));
        };
        field.set_data_type(stored);
    }
    Ok(Table::empty(name, Schema::new(fields).into()))
}

/// Copies `fields` as nullable fields with distinct lower-case names.
fn own_fields<'f>(fields: impl Iterator<Item = &'f Field>) -> Vec<Field> {
    let mut own: Vec<Field> = Vec::new();
    for field in fields {
        let mut name = field.name().to_lowercase();
        while name == ROWID || own.iter().any(|other| *other.name() == name) {
            name.push('\'');
        }
        own.push(Field::new(name, field.data_type().clone(), true));
    }
    own
}

/// Names the kind of a nested query, to complete the refusal "it has ...".
pub(crate) fn describe(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Filter(filter) => describe(&filter.input),
        LogicalPlan::Aggregate(_) => "an inner aggregate",
        LogicalPlan::Window(_) => {
            "a window function with no partition key that whole groups could be read by"
        }
        LogicalPlan::Union(_) => "a UNION",
        LogicalPlan::Distinct(Distinct::All(_)) => "an inner DISTINCT",
        LogicalPlan::Distinct(_) => "DISTINCT ON",
        LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => "an inner LIMIT",
        LogicalPlan::Join(_) => "a FULL join",
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => "a list of values",
        LogicalPlan::Unnest(_) => "UNNEST",
        _ => "a nested query",
    }
}
