"""dbo shows estimates with confidence bounds within milliseconds, and tightens them until exact.

db = dbo.connect("dbo-data")
db.load("trips", "trips/*.parquet")
db.sql("SELECT borough, avg(fare) FROM trips GROUP BY 1", error=0.01).df()
"""

from ._connection import Connection, connect
from ._native import VERSION, Error, OutOfMemoryError, SettingError, SqlError, tpch_query
from ._results import Result, Rows, Snapshot
from ._skyline import Change, SlidingSkyline

__version__ = VERSION
__all__ = [
    "Change",
    "Connection",
    "Error",
    "OutOfMemoryError",
    "Result",
    "Rows",
    "SettingError",
    "SlidingSkyline",
    "Snapshot",
    "SqlError",
    "connect",
    "tpch_query",
]
