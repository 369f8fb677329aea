"""The commands of the command line."""

import logging
import sys
from contextlib import redirect_stdout
from functools import reduce
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from ambiset import api
from ambiset.cli.explanation import build_explanation, format_explanation
from ambiset.cli.output import write_output
from ambiset.cli.plugin_listing import describe_components, format_components
from ambiset.cli.scaffold import (
    find_task,
    parse_source,
    read_example,
    suggest_spec,
    write_new_files,
)
from ambiset.errors import AmbisetError, SpecError, combine_errors
from ambiset.plugin.registry import load_registry
from ambiset.result.schema import build_result_schema
from ambiset.result.serialization import FORMAT, to_json
from ambiset.runner import prepare_run
from ambiset.runtime.threads import get_core_count
from ambiset.spec.document import Document
from ambiset.spec.schema import build_spec_schema
from ambiset.workflows.grid import list_variants
from ambiset.workflows.step_specs import list_steps
from ambiset.workflows.steps import check_step_specs
from ambiset.workflows.sweep_result import SweepResult

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

SpecPath = Annotated[
    Path | None, typer.Argument(help="A YAML spec. Default: the only one in this directory.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Log only errors; show no progress.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each step.")]


@app.callback(invoke_without_command=True)
def handle_global_options(
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Statistics that hold up when the data can't be fully trusted."""
    _log_to_stderr(logging.WARNING)
    if show_version:
        write_output(f"ambiset {version('ambiset')}\n")
        raise typer.Exit


@app.command("run")
def run_spec(
    spec: SpecPath = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, typer.Option(help="A directory for the result, tables and report.")
    ] = None,
    settings: Settings = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="A sweep's processes. Default: one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler, for a sweep.")
    ] = None,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> int:
    """Run a spec, and print its answer."""
    _log_to_stderr(logging.ERROR if quiet else logging.DEBUG if verbose else logging.WARNING)
    with redirect_stdout(sys.stderr):  # a plugin's prints must not corrupt the JSON
        document = _open_spec(spec, settings)
        result = api.run(document, out=out, jobs=jobs or get_core_count(), scheduler=scheduler)
    write_output(to_json(result.to_dict()) if as_json else f"{result}\n")
    if result.exit_status and (as_json or isinstance(result, SweepResult)):  # else just printed
        logging.getLogger("ambiset").error("\n".join(result.failures))
    return result.exit_status


@app.command("validate")
def validate_specs(
    specs: Annotated[list[Path], typer.Argument(help="YAML specs.")],
    as_json: Json = False,
    settings: Settings = None,
) -> None:
    """Check specs and their data, without solving."""
    errors: list[AmbisetError] = []
    for path in specs:
        spec_errors = _list_errors(path, settings)
        if not spec_errors and not as_json:
            write_output(f"{path}: valid\n")
        errors += spec_errors
    if errors:
        raise combine_errors(errors)
    if as_json:
        write_output(to_json({"format": FORMAT, "valid": specs}))


@app.command("explain")
def explain_spec(spec: SpecPath = None, as_json: Json = False, settings: Settings = None) -> None:
    """Show the resolved spec, the problem and the choice of solver."""
    documents = _list_runs(_open_spec(spec, settings))
    explanation = build_explanation(prepare_run(documents[0], load_registry()), len(documents))
    _write_document(explanation, None if as_json else format_explanation(explanation))


@app.command("plugins")
def list_plugins(as_json: Json = False) -> None:
    """List the installed components, with their options and origins."""
    components = describe_components(load_registry())
    _write_document({"components": components}, None if as_json else format_components(components))


@app.command("schema")
def print_schema(
    result: Annotated[
        bool, typer.Option("--result", help="The schema of results instead.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,  # always JSON
) -> None:
    """Print the JSON Schema of specs, for editors."""
    write_output(to_json(build_result_schema() if result else build_spec_schema(load_registry())))


@app.command("init")
def initialize_spec(
    task: Annotated[str, typer.Argument(help="A task, such as fit.")],
    data: Annotated[
        Path | None, typer.Option(help="Your own table, in place of the example's.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="With --data: the column to predict. Default: a guess.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="With --data: the table to compare it with.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="data.KEY=VALUE", help="How to read the table: a sheet, or a query."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The directory to write to.")] = Path(),
    as_json: Json = False,
) -> None:
    """Write a commented spec that runs, on your table or on example data."""
    registry = load_registry()
    if data or settings:
        source = parse_source(data, settings or (), registry)
        files = suggest_spec(find_task(task, registry), source, target, reference, out, registry)
    elif target or reference:
        raise SpecError("`--target` and `--reference` need `--data`")
    else:
        files = read_example(find_task(task, registry), registry)
    written = write_new_files(out, files)
    text = f"Wrote {', '.join(map(str, written))}.\nNext: ambiset run {written[0]}"
    _write_document({"spec": written[0], "files": written}, None if as_json else text)


def _open_spec(path: Path | None, settings: list[str] | None) -> Document:
    paths = [path] if path else [*Path().glob("*.yaml"), *Path().glob("*.yml")]
    if len(paths) != 1:
        raise SpecError(
            "name the spec, as in `ambiset run fit.yaml`; `ambiset init fit` writes one"
        )
    return reduce(Document.with_setting, settings or (), Document.open(paths[0]))


def _list_runs(document: Document) -> list[Document]:
    """Return the document of each run, except steps that need an earlier step's output."""
    if "steps" in document.entries:
        steps = list_steps(document, load_registry())
        check_step_specs(steps, load_registry(), {})
        return [run for step in steps if not step.references for run in _list_runs(step.document)]
    if not document.entries.get("sweep"):
        return [document]
    return [variant.document for variant in list_variants(document, load_registry())]


def _list_errors(path: Path, settings: list[str] | None) -> list[AmbisetError]:
    try:
        documents = _list_runs(_open_spec(path, settings))
    except AmbisetError as error:
        return [error]
    errors: list[AmbisetError] = []
    for document in documents:
        try:
            prepare_run(document, load_registry())
        except AmbisetError as error:
            errors += [_name_spec_file(part, path) for part in error.errors or [error]]
    return errors


def _name_spec_file(error: AmbisetError, path: Path) -> AmbisetError:
    if (error.location or "").startswith(f"{path}:"):
        return error
    return error.with_outer_location(str(path))


def _write_document(document: dict[str, Any], text: str | None) -> None:
    write_output(to_json({"format": FORMAT} | document) if text is None else f"{text}\n")


def _log_to_stderr(level: int) -> None:
    log = logging.getLogger("ambiset")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(level)
