"""The forms in which a program may hold the rows of a Spark DataFrame."""

import numpy as np
import pandas as pd
import pyarrow as pa


def forms_of(df, dates=(), digits=()):
    """By name: rows that ``take`` can pick from.

    Some forms parse the text in the columns ``dates`` and ``digits``, as readers of CSV do.
    The first of ``dates`` has no time of day.
    """
    rows, frame = df.collect(), df.toPandas()
    records = [row.asDict() for row in rows]
    lists = {name: [record[name] for record in records] for name in df.columns}
    cells = {name: frame[name] for name, kind in df.dtypes if kind == "vector"}
    plain = [name for name in df.columns if name not in cells]
    arrow = pa.table({name: lists[name] for name in plain})
    floats = {name: "float32[pyarrow]" for name, kind in df.dtypes if kind == "float"}
    parsed = frame.assign(
        **{name: pd.to_datetime(frame[name]) for name in dates},
        **{name: pd.to_numeric(frame[name]) for name in digits},
    )
    decimals = {name: float for name, kind in df.dtypes if kind.startswith("decimal")}
    frames = {
        "toPandas": frame,
        "convert_dtypes": frame.convert_dtypes(),
        "converted to Arrow": frame.convert_dtypes(dtype_backend="pyarrow"),
        "from Arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype).astype(floats).assign(**cells),
        "categories": frame.astype(dict.fromkeys(plain, "category")),
        "objects": frame.astype(object),
        "from records": pd.DataFrame(records),
        "parsed": parsed,
        "parsed and converted": parsed.convert_dtypes(),
        "parsed to days": parsed.assign(**{name: parsed[name].dt.date for name in dates[:1]}),
    }
    forms = {
        "Rows": rows,
        "records": records,
        "lists": lists,
        "tuples": list(map(tuple, rows)),
        "masked arrays": {name: masked(parsed[name]) for name in parsed},
        "shuffled index": frame.set_axis(frame.index[::-1]).iloc[:, ::-1],
        "upper case": frame.rename(columns=str.upper),
    }
    if decimals:
        frames["decimals as floats"] = frame.astype(decimals)
    for name, each in frames.items():
        forms |= {
            name: each,
            f"{name}, records": each.to_dict("records"),
            f"{name}, lists": each.to_dict("list"),
            f"{name}, Series": each.to_dict("series"),
            f"{name}, arrays": {column: each[column].to_numpy() for column in each},
            f"{name}, named tuples": list(each.itertuples(index=False)),
            f"{name}, iterrows": [row for _, row in each.iterrows()],
            f"{name}, structured": each.to_records(index=False),
            f"{name}, NumPy records": list(each.to_records(index=False)),
            f"{name}, 2-D": each[df.columns].to_numpy(),
        }
    return forms


def masked(column):
    values, nulls = column.to_numpy(copy=True), column.isna().to_numpy()
    values[nulls] = values[~nulls][0]  # What lies under the mask must not count.
    return np.ma.array(values, mask=nulls)


def take(form, places):
    if isinstance(form, dict):
        return {name: take(column, places) for name, column in form.items()}
    if isinstance(form, list):
        return [form[place] for place in places]
    return getattr(form, "iloc", form)[places]
