"""`mtml demo`."""

import hashlib
import json
import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

import mtml
from mtml.cli.flags import MOST_FOLDS, option
from mtml.core.text import format_table
from mtml.io.atomic import replacing

_TABLE, _NEW, _REPORT = "made_up_patients.csv", "new_patient.csv", "report.html"
_RECORD = ".mtml-demo.json"  # digests of what the demo wrote, which is all that it may replace
_LABEL, _TASK, _ID = "readmitted", "clinic", "patient"
_PER_CLINIC, _SHOWN_ROWS = 30, 3
_NEW_PATIENT = (
    "patient,clinic,age,sex,smoker,blood_pressure,glucose,cholesterol,pulse,weight\n"
    "new,Hill,68,female,current,146,7.0,,71,68.5\n"
)


def demo(
    context: typer.Context,
    folder: Annotated[Path, "Where to write; mtml-demo by default."] = Path("mtml-demo"),
    splits: Annotated[int, option("Folds of the test; 4 by default.", min=2, max=MOST_FOLDS)] = 4,
    seed: Annotated[int, option("The seed of the table and of the folds.", min=0)] = 0,
) -> None:
    """Try mtml on a made-up table of patients.

    It tests the model, explains a prediction, and writes the table and a report to a folder.
    $ mtml demo
    """
    _check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # A path that starts with a dash would be read as a flag.
    folder = folder.absolute() if str(folder).startswith("-") else folder
    table = mtml.datasets.make_patients(n_per_clinic=_PER_CLINIC, random_state=seed)
    data, model_file = folder / _TABLE, folder / "patients.mtml"
    columns = ["--label", _LABEL, "--task", _TASK, "--id", _ID]
    compare = ["compare", data, *columns, "--folds", splits, "--seed", seed % 2**32]
    compare += ["--report", folder / _REPORT]
    try:
        for name, text in ((_TABLE, table.to_csv(index=False)), (_NEW, _NEW_PATIENT)):
            with replacing(folder / name) as file:
                file.write(text.encode())
        _tell(
            f"This table is made up: {len(table)} patients at {table[_TASK].nunique()} clinics, "
            "with words and empty cells. Who will be readmitted? Each clinic has only "
            f"{_PER_CLINIC} patients to learn from, but all follow much the same rule. Part of it:"
        )
        sample = table.iloc[[0, table["cholesterol"].iloc[1:].isna().argmax() + 1, -1]]
        _print_rows(sample.drop(columns=["pulse", "weight"]))  # so that it fits a terminal
        _tell("1. Is a model any good, and does it help to learn the clinics together?")
        # The command itself runs, so the line that is printed below cannot give another result.
        context.find_root().command.main(list(map(str, compare)), "mtml", standalone_mode=False)
    finally:
        (folder / _RECORD).write_text(json.dumps(sorted(_digests(folder).items())))
    typer.echo()
    _tell("2. What does it predict for a new patient, and why?")
    _explain(table, mtml.read_table(folder / _NEW))
    _tell(f"The report is {folder / _REPORT}. To repeat all this, or adapt it to your own table:")
    for command in (
        compare,
        ["fit", data, *columns, "-o", model_file],
        ["predict", model_file, folder / _NEW],
        ["explain", model_file, folder / _NEW, "-k", _SHOWN_ROWS],
    ):
        typer.echo(f"  mtml {shlex.join(map(str, command))}")


def _explain(table: Any, new: Any) -> None:
    """Print the prediction for the new patient, and the patients that weigh most in it."""
    known = table.set_index(_ID)
    model = mtml.AutoClassifier(task_column=_TASK)
    model.fit(known.drop(columns=_LABEL), known[_LABEL], ids=known.index)
    lines = model.explain(new, _SHOWN_ROWS)
    alike = [name for name in known if any(name in names for names in lines["columns"])]
    _print_rows(new.drop(columns=_ID))
    _tell(
        f"Readmitted: {model.predict(new)[0]}, with a probability of "
        f"{min(model.predict_proba(new).max(), 0.99):.0%}. That rests on every clinic's patients, "
        "so a few may disagree. Of this clinic's, these count most, and are alike in these columns:"
    )
    _print_rows(known.loc[lines["id"], [_TASK, *alike, _LABEL]].reset_index(names=_ID))


def _tell(sentences: str) -> None:
    typer.echo(textwrap.fill(sentences, 88, break_long_words=False, break_on_hyphens=False) + "\n")


def _print_rows(rows: Any) -> None:
    cells = rows.astype(object).where(rows.notna(), "").to_numpy().tolist()
    typer.echo(format_table([list(rows), *cells]) + "\n")


def _digests(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in (_TABLE, _NEW, _REPORT))
    return {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in paths if p.exists()}


def _check_folder(folder: Path) -> None:
    """Refuse to replace a file that the demo did not write, or that has changed since."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder with --folder.")
    written: Any = json.loads((folder / _RECORD).read_text()) if (folder / _RECORD).exists() else []
    for name, digest in _digests(folder).items():
        if [name, digest] not in written:
            raise ValueError(
                f"The demo would overwrite {folder / name}, which is not as it left it. Remove "
                "that file, or name another folder with --folder."
            )
