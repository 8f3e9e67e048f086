//! The tables of a query, and reading their columns for tuples.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{nullif, take};
use arrow::datatypes::{Field, FieldRef, Metadata, Schema};
use datafusion::common::{Column as ColumnName, DFSchema, DFSchemaRef, TableReference};
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::mask::WordRange;
use dbo_kernels::vector::Vector;
use dbo_sql::tables::schema_with_rowid;
use dbo_storage::{Column, PackedSlice, Rows, Table, array_to_words, split_rows};
use hashbrown::HashMap;

use super::compile::type_range;
use super::{NO_ROW, Tuples, Words};

/// One use of a table.
#[derive(Clone)]
pub struct Input {
    /// The name is unique in the query, and qualifies the input's columns in expressions.
    pub name: String,
    pub table: Arc<Table>,
    /// Whether the input is the side of an outer join that may have no row.
    pub is_optional: bool,
    /// Whether the input's values travel with the tuples. Its table is then empty, and only gives
    /// the schema.
    pub is_computed: bool,
    /// Whether the table holds the result of a subquery.
    pub is_materialised: bool,
}

impl Input {
    pub fn stored(name: String, table: Arc<Table>) -> Self {
        Self { name, table, is_optional: false, is_computed: false, is_materialised: false }
    }

    pub fn computed(name: String, fields: Vec<Field>) -> Self {
        let table = Table::empty(&name, Schema::new(fields).into()).into();
        Self { is_computed: true, ..Self::stored(name, table) }
    }
}

/// A set of inputs, with a bit for each.
pub type InputSet = u64;

pub fn members(set: InputSet) -> impl Iterator<Item = usize> {
    (0..Inputs::MAX_LEN).filter(move |input| set & 1 << input != 0)
}

/// The inputs of a pipeline, and one schema of all their columns.
pub struct Inputs {
    pub list: Vec<Input>,
    pub schema: DFSchemaRef,
    /// For each field of the schema, its input and its position there.
    origins: Vec<(usize, usize)>,
    /// The number of each field by its name, as the schema would search them one by one.
    numbers: HashMap<ColumnName, usize>,
}

impl Inputs {
    pub const MAX_LEN: usize = InputSet::BITS as usize;

    pub fn new(list: Vec<Input>) -> Result<Self> {
        let (mut fields, mut origins) = (Vec::new(), Vec::new());
        for (number, input) in list.iter().enumerate() {
            let qualifier = TableReference::bare(input.name.as_str());
            for (position, field) in schema_with_rowid(&input.table).fields().iter().enumerate() {
                let field =
                    field.as_ref().clone().with_nullable(field.is_nullable() || input.is_optional);
                fields.push((Some(qualifier.clone()), Arc::new(field)));
                origins.push((number, position));
            }
        }
        let schema = Arc::new(DFSchema::new_with_metadata(fields, Metadata::default())?);
        let numbers = schema.columns().into_iter().zip(0..).collect();
        Ok(Self { list, schema, origins, numbers })
    }

    /// The position of a column in the schema.
    fn number_of(&self, name: &ColumnName) -> Option<usize> {
        self.numbers.get(name).copied().or_else(|| self.schema.maybe_index_of_column(name))
    }

    fn known_number_of(&self, name: &ColumnName) -> Result<usize> {
        Ok(self.number_of(name).map_or_else(|| self.schema.index_of_column(name), Ok)?)
    }

    pub fn field(&self, name: &ColumnName) -> Result<&FieldRef> {
        Ok(self.schema.field(self.known_number_of(name)?))
    }

    /// The inputs whose columns `expr` reads.
    pub fn used_by(&self, expr: &Expr) -> InputSet {
        let fields = expr.column_refs().into_iter().filter_map(|name| self.number_of(name));
        fields.fold(0, |set, field| set | 1 << self.origins[field].0)
    }

    /// The position of the column in its table, if `expr` is a column.
    pub fn position_of(&self, expr: &Expr) -> Option<usize> {
        Some(self.origins[self.number_of(expr.try_as_col()?)?].1)
    }

    /// The columns that `exprs` read, each by its input and its position there.
    pub fn columns_of<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<(usize, usize)> {
        let names = exprs.into_iter().flat_map(Expr::column_refs);
        let fields = names.filter_map(|name| self.number_of(name));
        let mut columns: Vec<_> = fields.map(|field| self.origins[field]).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// About the bytes that these `columns` take for one tuple, once they are read.
    pub fn row_bytes(&self, columns: &[(usize, usize)]) -> Result<usize> {
        let bytes = |&(input, position): &(usize, usize)| {
            Ok(self.list[input].table.column(position)?.mean_value_bytes())
        };
        columns.iter().map(bytes).sum()
    }

    /// How many of the first `tuples` fit in `max_bytes` of each input's `columns`, but at least
    /// one. The mean size would not tell, as the longest values of a table lie together in its
    /// head.
    pub fn tuples_within(
        &self,
        columns: &[(usize, usize)],
        tuples: &Tuples,
        max_bytes: usize,
    ) -> Result<usize> {
        let mut len = tuples.len();
        for own in columns.chunk_by(|a, b| a.0 == b.0) {
            let input = own[0].0;
            let Input { table, is_computed, is_optional, .. } = &self.list[input];
            let rows = tuples.rows(input);
            if *is_computed
                || *is_optional && matches!(rows, Rows::List(list) if list.contains(&NO_ROW))
            {
                continue;
            }
            let stored = own.iter().map(|&(_, position)| table.column(position).map(AsRef::as_ref));
            let batches = split_rows(stored.collect::<Result<Vec<_>, _>>()?, &rows, max_bytes)?;
            len = batches.first().map_or(len, |first| len.min(first.len()));
        }
        Ok(len)
    }

    /// Whether `expr` reads any computed input.
    pub fn is_computed(&self, expr: &Expr) -> bool {
        members(self.used_by(expr)).any(|input| self.list[input].is_computed)
    }

    pub fn reader(&self, name: &ColumnName) -> Result<ColumnReader> {
        let (input, position) = self.origins[self.known_number_of(name)?];
        let Input { table, is_optional, is_computed, .. } = &self.list[input];
        Ok(ColumnReader {
            input,
            position,
            is_optional: *is_optional,
            computed: is_computed.then(|| table.schema().fields()[position].clone()),
            column: table.column(position)?.clone(),
        })
    }
}

/// Reads one column of one input for tuples, as words or as an Arrow array.
pub struct ColumnReader {
    pub input: usize,
    pub position: usize,
    is_optional: bool,
    /// The column's field, if its input is computed.
    computed: Option<FieldRef>,
    pub column: Arc<Column>,
}

impl ColumnReader {
    pub fn is_nullable(&self) -> bool {
        self.is_optional
            || self.column.has_nulls()
            || self.computed.as_ref().is_some_and(|field| field.is_nullable())
    }

    pub fn word_range(&self) -> Option<WordRange> {
        self.column.word_range().map(|range| match &self.computed {
            Some(field) => type_range(field.data_type()),
            None => WordRange { low: *range.start(), high: *range.end() },
        })
    }

    /// The words as they lie in the file, if the tuples are consecutive rows and none is NULL.
    pub fn packed(&self, tuples: &Tuples) -> Result<Option<PackedSlice<'_>>> {
        match tuples.rows(self.input) {
            Rows::Range(range) if !self.column.has_nulls() && self.computed.is_none() => {
                let packed = self.column.packed(range)?;
                if packed.is_some() {
                    self.prefetch(tuples);
                }
                Ok(packed)
            }
            _ => Ok(None),
        }
    }

    pub fn words(&self, tuples: &Tuples, range: WordRange) -> Result<Words> {
        if self.computed.is_some() {
            return Ok(Words::from_array(&array_to_words(&self.array(tuples)?)?, range.low));
        }
        self.prefetch(tuples);
        let read = |rows: &Rows| -> Result<Words> {
            let mut words = Words { values: Vector::unset(rows.len()), valid: None };
            if self.column.has_nulls() {
                self.column.read_nulls(rows, &mut words.values)?;
                words.valid =
                    Some(words.values.iter().map(|&is_null| u8::from(is_null == 0)).collect());
            }
            self.column.read_words(rows, &mut words.values)?;
            Ok(words)
        };
        Ok(match self.found_rows(tuples) {
            FoundRows::All(rows) => read(&rows)?,
            FoundRows::None => Words::constant(None, range, tuples.len()),
            FoundRows::Some { stand_ins, is_found } => {
                read(&Rows::List(&stand_ins))?.null_unless(Some(&is_found))
            }
        })
    }

    pub fn array(&self, tuples: &Tuples) -> Result<ArrayRef> {
        Ok(match self.found_rows(tuples) {
            FoundRows::All(rows) if self.computed.is_some() => {
                let values = tuples.computed_column(self.input, self.position);
                match rows {
                    Rows::Range(range) => values.slice(range.start as usize, range.len()),
                    Rows::List(list) => take(values, &UInt32Array::from(list.to_vec()), None)?,
                }
            }
            FoundRows::All(rows) => self.column.read(&rows)?,
            FoundRows::None => new_null_array(self.column.data_type(), tuples.len()),
            FoundRows::Some { stand_ins, is_found } => {
                let is_missing: BooleanArray = is_found.iter().map(|&found| found == 0).collect();
                nullif(&self.column.read(&Rows::List(&stand_ins))?, &is_missing)?
            }
        })
    }

    /// Starts to fetch the words that a scan will need after these `tuples`.
    fn prefetch(&self, tuples: &Tuples) {
        if let Some(rows) = tuples.upcoming(self.input).filter(|rows| !rows.is_empty()) {
            self.column.prefetch(rows);
        }
    }

    fn found_rows<'a>(&self, tuples: &'a Tuples) -> FoundRows<'a> {
        match tuples.rows(self.input) {
            Rows::List(rows) if self.is_optional && rows.contains(&NO_ROW) => {
                let Some(&any) = rows.iter().find(|&&row| row != NO_ROW) else {
                    return FoundRows::None;
                };
                FoundRows::Some {
                    stand_ins: rows
                        .iter()
                        .map(|&row| if row == NO_ROW { any } else { row })
                        .collect(),
                    is_found: rows.iter().map(|&row| u8::from(row != NO_ROW)).collect(),
                }
            }
            rows => FoundRows::All(rows),
        }
    }
}

/// The rows of an input for some tuples, by how many of them an outer join found.
enum FoundRows<'a> {
    All(Rows<'a>),
    /// A row that was found stands in for each that was not.
    Some {
        stand_ins: Vec<u32>,
        is_found: Vec<u8>,
    },
    None,
}
