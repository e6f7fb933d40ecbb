"""From DataFrames or CSV files to a graph, and from a model to DataFrames under the same ids."""

from pyg_danrl.checks import import_extra

import_extra("pandas", "tables")

from pyg_danrl.tables.reader import read_tables  # noqa: E402
from pyg_danrl.tables.results import (  # noqa: E402
    embeddings,
    most_similar,
    node_index,
    predict,
    recommend,
    write_csv,
)

__all__ = [
    "embeddings",
    "most_similar",
    "node_index",
    "predict",
    "read_tables",
    "recommend",
    "write_csv",
]
