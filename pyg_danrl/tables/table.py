"""One table, and its columns as text, numbers or dates. Nothing ambiguous is guessed."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from pandas.tseries.api import guess_datetime_format
from torch import Tensor

MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?")
_NUMBER = r"[+-]?(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*)(?:{point}\d*)?(?:e[+-]?\d+)?"
_GROUPING = {".": "[,' ]", ",": "[.' ]"}  # What parts the thousands, for each decimal sign.


class Table:
    """A DataFrame or a CSV file, without its empty rows and with its header in lower case."""

    def __init__(self, source: Any, title: str, options: dict[str, Any]) -> None:
        self.options, self.separator = options, ","
        if isinstance(source, pd.DataFrame):
            self.title = title
            named = [name for name in source.index.names if name and name not in source]
            frame = source.reset_index(named) if named else source
            frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
        elif isinstance(source, str | os.PathLike):
            self.title = str(source)
            frame = self._read_csv(Path(source))
        else:
            raise TypeError(f"{title} must be a pandas DataFrame or a path (got {type(source)})")
        self.frame = frame.set_axis([keyword(name) for name in frame], axis=1)
        if self.frame.columns.has_duplicates or "" in self.frame:
            raise ValueError(
                f"{self.title}: each column needs a name of its own (got {list(frame)}): put the "
                "header in the first line, and write DataFrames with index=False"
            )
        if self.frame.empty:
            raise ValueError(f"{self.title} has no rows below its header {list(frame)}")

    def _read_csv(self, path: Path) -> pd.DataFrame:
        """Every cell is read as text, so that ids such as 007 and NA stay as they are."""
        read = partial(pd.read_csv, path, header=None, dtype=object, na_filter=False)
        read = partial(read, encoding=self.options["encoding"], skipinitialspace=True)
        try:
            self.separator = max(",;\t|", key=lambda sep: read(sep=sep, nrows=1).shape[1])
            frame = read(sep=self.separator).map(str.strip)
        except ValueError as error:
            raise ValueError(
                f"{path}: {str(error).strip()}. Save it as UTF-8 CSV (or pass encoding=) with the "
                "header in the first line, or read it yourself and pass the DataFrame"
            ) from error
        filled = frame.to_numpy() != ""
        frame = frame.set_axis(frame.index + 1).loc[filled.any(axis=1), filled.any(axis=0)]
        if frame.empty:
            raise ValueError(f"{path} has only empty cells")
        header, frame = frame.iloc[0], frame.iloc[1:].set_axis(frame.iloc[0], axis=1)
        first = frame.iloc[:, 0]
        self.refuse(first, (frame == header.to_numpy()).all(axis=1), "repeats the header")
        return frame

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.frame:
            raise ValueError(
                f"{self.title} has no column {name!r}, only {list(self.frame)}: put the header in "
                "the first line, and give read_tables() the columns' names"
            )
        return self.frame[name]

    def role(self, role: str) -> str | None:
        """The column that an option names, or else the one that has the option's own name."""
        if self.options[role]:
            return str(self[self.options[role]].name)
        return role if role in self.frame and role not in self.options["ignore"] else None

    def refuse(self, column: pd.Series, bad: pd.Series, problem: str) -> None:
        if bad.any():
            row = bad.idxmax()
            cell = as_text(column[[row]]).iloc[0]
            raise ValueError(f"{self.title}, row {row}: {column.name} {cell!r} {problem}")

    def filled(self, name: str) -> pd.Series:
        if self[name].dtype.kind == "f":
            rounded = self[name].abs() >= 2**53
            self.refuse(self[name], rounded, "has lost digits as a float: read the ids as text")
        text = as_text(self[name])
        self.refuse(text, text == "", "is empty: fill it in, or delete the row")
        return text

    def spelt_alike(
        self, text: pd.Series, known: Sequence[str] = (), fix: str = "rename it"
    ) -> pd.Series:
        """Refuse names that differ only as "Sales" and "sales." do. They may or may not be one."""
        usual = {keyword(name): name for name in known}
        for name in text.value_counts().index.difference(known, sort=False):
            if usual.setdefault(keyword(name), name) != name:
                problem = f"is also spelt {usual[keyword(name)]!r}: use one spelling, or {fix}"
                self.refuse(text, text == name, problem)
        return text

    def numbers(self, name: str, fix: str = "write it as 1234.5") -> pd.Series:
        """NaN stands for a missing value."""
        column, problem = self[name], f"is not a finite number: {fix}"
        if is_numeric_dtype(column):
            values = column.astype(float) if column.hasnans else column.infer_objects()
            self.refuse(column, np.isinf(values), problem)
            return values
        text = keywords(column)
        signs = [self.options["decimal"]] if self.options["decimal"] else [".", ","]
        if signs == [".", ","] and self.separator == "," and "," not in "".join(text.unique()):
            signs = ["."]  # Only a file with other separators may mean a thousand by 1.000.
        readings = {f"decimal={sign!r}": partial(to_numbers, decimal=sign) for sign in signs}
        return self._only_reading(text, readings, problem)

    def dates(self, name: str) -> pd.Series:
        """Seconds since 1970, with NaN for a missing value. Without a zone, a time is UTC."""
        if self[name].dtype.kind == "m":  # Durations.
            return self[name].dt.total_seconds()
        if self[name].dtype.kind == "M":
            return _to_seconds(self[name], None)
        text = as_text(self[name]).where(keywords(self[name]) != "", "")
        forms = _date_forms(text, self.options["date_format"])
        readings = {f"date_format={form!r}": partial(_to_seconds, form=form) for form in forms}
        problem = "cannot be read as a date: write all as 2024-01-31 13:00, or pass date_format="
        return self._only_reading(text, readings, problem)

    def _only_reading(
        self, text: pd.Series, readings: Mapping[str, Callable], problem: str
    ) -> pd.Series:
        """The reading that fits the whole column. If two fit, they must agree."""
        found = {option: each_distinct(text, read) for option, read in readings.items()}
        found = {option: values.where(np.isfinite(values)) for option, values in found.items()}
        best = max(found.values(), key=pd.Series.count)
        self.refuse(text, best.isna() & (text != ""), problem)
        for other in found.values():
            differs = (other != best) & best.notna() & (other.count() == best.count())
            self.refuse(text, differs, f"can be read in two ways: pass {' or '.join(found)}")
        return best


def each_distinct(column: pd.Series, function: Callable[[pd.Series], Any]) -> pd.Series:
    """``function(column)``, at the cost of its distinct values."""
    try:
        codes, values = column.factorize(use_na_sentinel=False)
    except TypeError as error:
        raise ValueError(
            f"The column {column.name!r} holds lists or arrays: give each number a column of its "
            "own, or join the words into one text"
        ) from error
    result = pd.Series(function(pd.Series(values, dtype=object)))
    return result.take(codes).set_axis(column.index).rename(column.name)


def to_tensor(column: pd.Series, dtype: torch.dtype | None = None) -> Tensor:
    """A copy, since pandas may give a view that is read-only or runs backwards."""
    return torch.as_tensor(column.to_numpy().copy(), dtype=dtype)


def as_text(column: pd.Series) -> pd.Series:
    """A missing cell is empty, and 7.0 is 7, since pandas makes floats of integers with a gap."""

    def text(cell: Any) -> str:
        cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        return unicodedata.normalize("NFC", str(cell)).replace("\0", "").strip()

    return each_distinct(
        column, lambda cells: cells.map(text).astype(object).mask(cells.isna(), "")
    )


def keyword(name: Any) -> str:
    """The form in which two spellings of a column's or a category's name are equal."""
    return unicodedata.normalize("NFKC", str(name)).lower().strip().rstrip(".")


def keywords(column: pd.Series) -> pd.Series:
    """Each cell's ``keyword()``, or an empty text where it stands for a missing value."""
    words = each_distinct(as_text(column), lambda cells: cells.map(keyword).astype(object))
    return words.mask(words.isin(MISSING), "")


def to_numbers(text: pd.Series, decimal: str) -> pd.Series:
    valid = text.str.fullmatch(_NUMBER.format(group=_GROUPING[decimal], point=re.escape(decimal)))
    plain = text.str.replace(_GROUPING[decimal], "", regex=True).str.replace(decimal, ".")
    return pd.to_numeric(plain.where(valid), errors="coerce")


def _to_seconds(cells: pd.Series, form: str | None) -> pd.Series:
    dates = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    return (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()


def _date_forms(text: pd.Series, given: str | None) -> list[str]:
    """The form of the first date, with the day before the month and after it."""
    first = next(filter(None, text), "")
    is_iso = re.match(r"\d{4}-", first)
    if given and (given.startswith("%Y") or not is_iso):  # It may be meant for another column.
        return [given]
    with warnings.catch_warnings(action="ignore"):  # That the day comes first.
        form = None if is_iso else guess_datetime_format(first)
    if form is None or form.startswith("%Y"):
        return [form or "ISO8601"]
    swapped = re.sub("%[dm]", lambda part: {"%d": "%m", "%m": "%d"}[part[0]], form)
    return [form, swapped] if "%m" in form and "%d" in form else [form]
