"""What every saved page must do, and what happens to a folder that is used again."""

import io
import json
import re

import browsing
import pytest
from explain.small import ONE, PAGES, QUICK, save, scenario
from pypdf import PdfReader

import v7xsim
from v7xsim.output_files.checksums import LEDGER
from v7xsim.report.setup import what_was_run

RUN = "Workload: 1 request, Poisson arrivals at 0.5 per second, prompts of 1 token, outputs of 2 tokens."


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_reads_well_anywhere_and_says_what_was_run(name, saved_page, browser):
    page, printed = saved_page(name)
    with browsing.opened(browser, page) as tab:
        text = tab.inner_text("main")
        assert RUN in text or name in ("collective", "claims")
        assert (
            re.findall(r"(?<![\w.,–-])1 (?:request|step|token|chip|run|point|claim|seed|design)s\b", text + printed)
            == []
        )
        assert browsing.faults(tab) == []
        tab.emulate_media(color_scheme="dark")
        assert tab.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(20, 24, 31)"
        browsing.resize(tab, browsing.PHONE)
        # On a phone each plot is drawn for its width, and not shrunk until its text is lost.
        tab.wait_for_function("[...document.images].every((each) => each.width > 0.85 * each.naturalWidth)")
        if name == "compare":
            assert v7xsim.simulate(scenario({"hardware.preset": "h100"})).accuracy.sentence[:30] in text


@pytest.mark.parametrize("words", [["validate"], ["calibrate", "--fit", "hbm.efficiency"]], ids=lambda words: words[0])
def test_a_page_of_measurements_says_what_was_compared(words, tmp_path, browser):
    rows = [f"{second},16,4,5,20" for second in range(16)]
    (tmp_path / "served.csv").write_text("\n".join(["arrival_s,prompt_tokens,output_tokens,ttft_ms,e2e_ms", *rows]))
    save(tmp_path, *words, tmp_path / "served.csv", "--hardware", "h100", "--model", "llama3.2-1b")
    with browsing.opened(browser, tmp_path / "report.html") as tab:
        assert re.search(r"served.csv, simulated on h100.* llama3.2-1b", tab.inner_text(".answer + p"))
        assert "The serving software is left out" in tab.inner_text("main")
        assert browsing.faults(tab) == []


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ({"kind": "closed", "concurrency": 1, "duration_s": 5}, "5 s of requests, in a closed loop of 1 client"),
        ({"kind": "gamma", "load": 0.7}, "1,000 requests, gamma arrivals at 70% of what the node sustains"),
        (
            {"turns": 3, "prompt_tokens": {"kind": "uniform", "min": 2, "max": 9}},
            "2 to 9 tokens, outputs of 256 tokens, in sessions of 3 turns",
        ),
    ],
)
def test_a_workload_is_put_into_words(workload, words):
    assert words in what_was_run(scenario({"workload": workload}), "a model")


def test_another_study_removes_the_earlier_plots_and_nothing_else(tmp_path):
    save(tmp_path, *PAGES["search"])
    save(tmp_path, *PAGES["sweep"], "--plot-format", "pdf")
    assert not (tmp_path / "pareto.png").exists()
    fonts = PdfReader(tmp_path / "pareto.pdf").pages[0]["/Resources"]["/Font"].values()
    assert all("/FontFile2" in font["/DescendantFonts"][0]["/FontDescriptor"] for font in fonts) and fonts

    (tmp_path / "interactivity.pdf").write_bytes(b"retouched")
    (tmp_path / "for-the-paper.pdf").write_bytes((tmp_path / "pareto.pdf").read_bytes())
    for name in ("pareto.svg", "nearest.toml", "notes.txt"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    save(tmp_path, *PAGES["solve"])
    after = contents(tmp_path)
    assert before.keys() - after.keys() == {"pareto.pdf", "curves-itl_ms-p99.pdf"}
    assert {name for name in before.keys() & after.keys() if before[name] != after[name]} == {"report.html", LEDGER}

    save(tmp_path, *PAGES["search"])
    assert (tmp_path / "nearest.toml").read_text() == "mine"


@pytest.mark.parametrize("ledger", ["{", "[]", '["mine.png"]', '{"mine.png": 1}', '{"mine.png": ["sweep", "0"]}'])
def test_a_spoilt_ledger_deletes_nothing(tmp_path, ledger, blank_plots):
    (tmp_path / LEDGER).write_text(ledger)
    (tmp_path / "mine.png").write_text("mine")
    save(tmp_path, *PAGES["diagnose"])
    assert set(contents(tmp_path)) == {"mine.png", "report.html", "diagnosis.json", LEDGER}


def test_a_plot_saved_from_python_has_no_type_3_font():
    pdf = io.BytesIO()
    v7xsim.plot(v7xsim.simulate(scenario({"parallel.tensor": 1})), "tail").savefig(pdf, format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()


def test_control_characters_are_spelled_out_in_pages_and_tables(tmp_path):
    (tmp_path / "trace.csv").write_text("time,prompt_tokens,output_tokens,tenant\n0,1,2,a\x1b[31m\u202eb", "utf-8")
    trace = ["--trace", tmp_path / "trace.csv", *ONE[:4]]
    save(tmp_path / "out", "run", *trace)
    save(tmp_path / "out", "sweep", "--vary", 'name="a\\u001b[31m\\u202eb",c', "--metric", "mfu", *trace, *QUICK)
    for name in ("report.html", "requests.csv", "sweep.html", "sweep.csv"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert "a\\x1b[31m\\u202eb" in text and not {"\x1b", "\u202e"} & set(text), name


def test_a_claim_can_be_checked_from_the_page_which_one_claim_leaves_alone(tmp_path, browser):
    own = tmp_path / "own.toml"
    own.write_text(
        'format = 1\n[[claim]]\nid = "quick"\nsection = "7.2"\nmetric = "itl_ms.p99"\nclaimed = 5\n'
        'comparison = "<"\nunit = "ms"\nassumptions = []\n'
        'scenario = { model.preset = "llama3.2-1b", parallel.tensor = 1, '
        "workload = { requests = 1, prompt_tokens = 1, output_tokens = 2 } }\n"
    )
    folder = tmp_path / "out"
    save(folder, "claims", "own", "car-latency", "--file", own, "--seed", "3")
    with browsing.opened(browser, folder / "report.html") as tab:
        tab.get_by_role("row").get_by_role("link", name="quick").click()
        assert tab.inner_text(":target") == "quick"
        verdict, _, text = tab.inner_text("main").partition("(§7.2)")
    assert "To be met, " in text and "must be under 5 ms" in text
    # 2.47 GB of weights take 19 ms through one bank, and 2.4 ms through eight.
    assert "Remedy with no new hardware: hardware.hbm.placement=striped" in verdict
    assert f'v7xsim claims quick --file "{own}" --set seed=3\n' in text

    before = {name: data for name, data in contents(folder).items() if name != LEDGER}
    assert f"Saved: {folder / 'claims-car-latency.html'}" in save(folder, "claims", "car-latency", "--brief").stderr
    assert before.items() <= contents(folder).items()
    assert [each["id"] for each in json.loads((folder / "claims-car-latency.json").read_text())["claims"]] == [
        "car-latency"
    ]


def test_a_run_replaces_a_scenario_that_it_saved_and_never_a_written_one(tmp_path, blank_plots):
    for seed in (1, 2):
        v7xsim.simulate(v7xsim.load_scenario(scenario(), {"seed": seed}), out=tmp_path)
    own = tmp_path / "scenario.toml"
    assert v7xsim.load_scenario(own).seed == 2
    own.write_text("seed = 3  # mine")
    with pytest.raises(v7xsim.InputError, match="your own"):
        v7xsim.simulate(scenario(), out=tmp_path)
    assert own.read_text() == "seed = 3  # mine"
