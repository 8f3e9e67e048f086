//! The sliding skyline.

use dbo_engine::skyline::{Criteria, Scalar, SlidingSkyline, Window};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::{Error, raised};

#[pyclass(module = "dbo._native")]
pub(crate) struct Skyline {
    #[pyo3(get)]
    dimensions: Vec<String>,
    skyline: SlidingSkyline<Scalar, Py<PyAny>>,
}

/// A window as the package hands it over: a number of rows, a pair of such numbers, or a tuple that
/// holds only a time in nanoseconds.
#[derive(FromPyObject)]
enum Given {
    Last(u64),
    Between(u64, u64),
    Within((u128,)),
}

impl From<Given> for Window {
    fn from(given: Given) -> Self {
        match given {
            Given::Last(rows) => Self::Last(rows),
            Given::Between(n1, n2) => Self::Between(n1, n2),
            Given::Within((nanoseconds,)) => Self::Within(nanoseconds),
        }
    }
}

/// A change to a skyline: the number of the subscription, whether the row was added, and the row.
type Change = (usize, bool, Py<PyAny>);

fn scalar(value: &Bound<PyAny>) -> PyResult<Scalar> {
    if value.is_none() {
        return Ok(Scalar::NULL);
    } else if let Ok(text) = value.cast::<PyString>() {
        return Ok(Scalar::text(&text.to_cow()?));
    }
    let text = value.str()?;
    Scalar::number(&text.to_cow()?)
        .ok_or_else(|| Error::new_err(format!("{text} is no number, time or text")))
}

#[pymethods]
impl Skyline {
    #[new]
    fn new(of: &str, reach: Vec<Given>) -> PyResult<Self> {
        let criteria: Criteria = of.parse().map_err(raised)?;
        let reach: Vec<_> = reach.into_iter().map(Window::from).collect();
        let skyline = SlidingSkyline::new(&criteria, &reach).map_err(raised)?;
        Ok(Self {
            dimensions: criteria.dimensions.into_iter().map(|(name, _)| name).collect(),
            skyline,
        })
    }

    fn push(
        &mut self,
        py: Python,
        values: Vec<Bound<PyAny>>,
        time: Option<i128>,
        row: Py<PyAny>,
    ) -> PyResult<Vec<Change>> {
        let values = values.iter().map(scalar).collect::<PyResult<Vec<_>>>()?;
        match time {
            Some(time) => self.skyline.push_at(time, &values, row),
            None => self.skyline.push(&values, row),
        }
        .map_err(raised)?;
        Ok(self
            .skyline
            .changes()
            .map(|change| (change.subscription, change.is_added, change.row.clone_ref(py)))
            .collect())
    }

    fn skyline(&self, py: Python, window: Given) -> PyResult<Vec<Py<PyAny>>> {
        Ok(self
            .skyline
            .skyline(window.into())
            .map_err(raised)?
            .into_iter()
            .map(|(_, row)| row.clone_ref(py))
            .collect())
    }

    fn subscribe(&mut self, window: Given) -> PyResult<usize> {
        self.skyline.subscribe(window.into()).map_err(raised)
    }

    fn arrivals(&self) -> u64 {
        self.skyline.arrivals()
    }

    fn kept(&self) -> usize {
        self.skyline.kept()
    }
}
