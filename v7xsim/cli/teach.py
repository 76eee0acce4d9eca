"""The command `teach`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from v7xsim.cli import options
from v7xsim.cli.command import command
from v7xsim.cli.options import overrides_from, scenario_from
from v7xsim.cli.output import emit, warn
from v7xsim.errors import InputError

if TYPE_CHECKING:
    from v7xsim.config.scenario import Scenario

commands = typer.Typer()


@command(commands, "v7xsim teach 1 --svg lesson.svg")
def teach(
    lesson: Annotated[
        str | None,
        typer.Argument(metavar="LESSON", help="A lesson's name or number, or a TOML file with your own descriptors."),
    ] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Waits for a key between events.")] = False,
    src_bank: Annotated[
        int | None, typer.Option(metavar="N", help="The memory bank that the first descriptor (D0) reads.")
    ] = None,
    dst_bank: Annotated[
        int | None, typer.Option(metavar="N", help="The memory bank that the first descriptor (D0) writes.")
    ] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="The number of descriptors in a packet.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="CELSIUS", help="The temperature of the chips.")] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Saves the diagram, for slides.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Saves all lessons as one offline page.")
    ] = None,
    quiz: Annotated[
        bool, typer.Option("--quiz", help="Saves a problem set and its answers. --seed chooses the problems.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the files of --quiz; by default the current one.")
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="The scenario whose hardware the lessons use.")
    ] = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Teach the four-phase dispatch protocol.

    Without LESSON, it plays the first lesson and lists the others.
    """
    from v7xsim.api import teaching
    from v7xsim.api.reporting import file_of_kind
    from v7xsim.output_files import Outputs
    from v7xsim.report.document import Document, Text
    from v7xsim.report.terminal import show
    from v7xsim.teach import catalogue
    from v7xsim.teach.pages.svg import sequence_svg
    from v7xsim.teach.pages.text import contents, show_lesson
    from v7xsim.teach.play import play_with_alternatives

    chosen = {
        catalogue.SRC_BANK: src_bank,
        catalogue.DST_BANK: dst_bank,
        catalogue.BATCH: batch,
        catalogue.TEMPERATURE: temperature,
    }
    resolved = scenario_from(scenario, hardware, model, seed, settings, plugins)
    overrides = overrides_from(settings=settings)
    if quiz:
        if pause or any(value is not None for value in (lesson, svg, html, *chosen.values())):
            raise InputError("--quiz covers all lessons and draws its own figures. It takes --seed, --out and --set.")
        _quiz(resolved, overrides, out or Path(), force, as_json)
        return
    if out:
        raise InputError("--out goes with --quiz. Save a lesson with --svg FILE or --html FILE.")
    outputs = Outputs(resolved, force=force)
    if svg:
        outputs.expect_file(file_of_kind(svg, ".svg"), "diagram")
    if html:
        outputs.expect_file(file_of_kind(html, ".html"), "page")

    titles = {name: plan.title for name, plan in catalogue.plans(resolved.hardware).items()}
    if lesson and lesson not in titles and (lesson.lower().endswith(".toml") or Path(lesson).is_file()):
        setup = teaching.own_setup(lesson, resolved, overrides, chosen)
    else:
        setup = teaching.lesson_setup(lesson or "1", resolved, overrides, chosen)
    record = play_with_alternatives(setup)
    if svg:
        outputs.write(svg, sequence_svg(record), "diagram")
        warn(str(svg), "Saved")
    if html:
        outputs.write(html, teaching.course_page(setup, overrides), "page")

    if as_json or html:
        hint = Text("Open it in a browser. It needs no network.")
        data = record.model_dump(mode="json") | {"lessons": list(titles)}
        emit(as_json, data, lambda: Document(f"Saved the lessons to {html}.", [hint]))
        return
    show_lesson(record, _next_key if pause else lambda: True)
    if lesson is None:
        show(contents(titles))


def _quiz(scenario: "Scenario", overrides: dict[str, Any], folder: Path, force: bool, as_json: bool) -> None:
    from v7xsim.api.teaching import save_quiz
    from v7xsim.report.document import Document, Text

    quiz, paths = save_quiz(scenario, overrides, folder, force)
    data = quiz.model_dump(mode="json", exclude={"problems": {"__all__": {"answer", "working"}}})
    saved = f"Saved the problems to {paths['problems_page']} and the key to {paths['answers_page']}."
    hint = Text("Open them in a browser to print them. A Markdown copy is saved beside each.")
    files = {kind: str(path) for kind, path in paths.items()}
    emit(as_json, data | files, lambda: Document(saved, [hint]))


def _next_key() -> bool:
    """Waits for a key, and returns False for q. On a pipe, each line is a key, and after its end nothing waits."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().strip().lower() != "q"
    prompt = "Press a key for the next event, or q to stop."
    print(prompt, end="\r", file=sys.stderr, flush=True)
    try:
        return typer.getchar().lower() != "q"
    except EOFError:
        return False
    finally:
        print(" " * len(prompt), end="\r", file=sys.stderr, flush=True)
