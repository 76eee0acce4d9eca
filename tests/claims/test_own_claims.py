"""Claims that users write."""

import json

import pytest

import v7xsim

SMALL = """
model.preset = "llama3.2-1b"
workload = { kind = "closed", requests = 1, concurrency = 1, prompt_tokens = 16, output_tokens = 8 }
"""
CLAIM = {"id": '"mine"', "scenario": '"small.toml"', "metric": '"tokens.output"', "comparison": '"="', "claimed": 8}


@pytest.fixture
def write(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "small.toml").write_text(SMALL)

    def write(**changes):
        keys = CLAIM | {"assumptions": "[]"} | changes
        lines = [f"{key} = {value}" for key, value in keys.items() if value is not None]
        (folder / "mine.toml").write_text("\n".join(["[[claim]]", *lines]), encoding="utf-8")
        return folder / "mine.toml"

    return write


@pytest.mark.parametrize(
    ("changes", "simulated", "verdict"),
    [
        ({"claimed": 8.8}, 8, "holds"),
        ({"claimed": 9}, 8, "refuted"),
        ({"claimed": 8.8, "tolerance": 0.01}, 8, "refuted"),
        ({"comparison": '"<"'}, 8, "refuted"),
        ({"comparison": '"<="', "claimed": 100}, 8, "holds"),
        ({"comparison": '">="', "claimed": 0.95, "unit": '"fraction"', "scale": 0.11}, 0.88, "refuted"),
        ({"against": "{ workload.output_tokens = 2 }", "claimed": 4}, 4, "holds"),
        ({"per": '"tokens.prompt"', "claimed": 0.5, "input": '"workload.output_tokens"'}, 0.5, "input"),
    ],
)
def test_comparisons_and_tolerances(changes, simulated, verdict, write):
    finding = v7xsim.claims("mine", files=write(**changes), working=False)["mine"]
    assert (finding.simulated, finding.verdict) == (pytest.approx(simulated), verdict)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": '"itl_ms.p999"'}, "Did you mean p99?"),
        ({"scenario": '"decoed"'}, "Did you mean decode?"),
        ({"scenario": '"gone.toml"'}, "Cannot read"),
        ({"scenario": '{ model.preset = "llama9" }'}, "no model"),
        ({"against": "{ hardware.hbm.bandwith = 1 }"}, "Unknown key"),
        ({"why": "1"}, "Unknown key why. The keys are scenario, against, "),
        ({"measure": '"rnu"'}, "Unknown measure"),
        ({"assumptions": '["hardware.hbm.nothing"]'}, "Unknown assumption"),
        ({"comparison": None}, "needs a comparison"),
        ({"claimed": "nan"}, "finite"),
        ({"tolerence": 0.1}, "Did you mean tolerance?"),
        ({"evidence.n": "{ above = 1 }"}, "evidence needs because"),
        ({"because": '"{tokns}"', "evidence.tokens": "{}"}, "Did you mean tokens?"),
        ({"because": '"{n"', "evidence.n": "{}"}, "lone brace"),
        ({"because": '"{n:.2f}"', "evidence.n": "{}"}, "takes a plain {n}"),
        ({"because": '"{0}"', "evidence.0": "{}"}, "needs a name"),
        ({"because": '"so"', "evidence.n": "{ above = 2, below = 1 }"}, "less than below"),
        ({"because": '"so"', "evidence.n": '{ metric = "tokens.promt" }'}, "Did you mean prompt?"),
        ({"because": '"so"', "evidence.n": '{ measure = "rnu" }'}, "Unknown measure"),
        ({"id": None}, "needs an id"),
        ({"id": '"own"'}, "choose another"),
        (
            {
                "scenario": '["small.toml", { workload.prompt_tokens = { kind = "uniform", min = 8, max = 16 } }]',
                "bound": '"token_latency"',
            },
            "requests of one length",
        ),
    ],
)
def test_a_mistake_is_named(changes, message, write, command):
    status, output, errors = command("--file", write(**changes), "--jobs", 1)
    assert (status, output) == (2, "") and message in errors


def test_a_revision_keeps_the_rest_of_a_bundled_claim(tmp_path):
    (file := tmp_path / "revised.toml").write_text('[[claim]]\nid = "car-latency"\nclaimed = 10')
    finding = v7xsim.claims("car-latency", files=file, working=False)["car-latency"]
    assert (finding.claimed, finding.simulated, finding.verdict) == (10, 12, "conditional")


def test_text_stays_text_in_every_output(write, command, tmp_path):
    file = write(statement='"<b>bold</b> \\u001b[2J"', name='"<i>\\u0007"')
    status, output, _ = command("mine", "--file", file, "--out", "results")
    page = (tmp_path / "results/report.html").read_text(encoding="utf-8")
    assert status == 0 and "\x1b" not in output and "&lt;b&gt;bold" in page and "<i>" not in page
    (finding,) = json.loads((tmp_path / "results/claims.json").read_text(encoding="utf-8"))["claims"]
    assert {"id", "verdict", "basis", "claimed", "simulated", "bound", "unit", "reason", "parts"} <= set(finding)
    assert "&lt;i&gt;" in v7xsim.claims("mine", files=file, working=False)._repr_html_()


def test_a_figure_without_a_name_goes_by_its_metric(write):
    finding = v7xsim.claims("mine", files=write())["mine"]
    assert finding.reason == "tokens.output is 8, which meets the claim (8)."
    assert finding.working.method == ["tokens.output of a run."]


def test_evidence_fills_the_explanation_in_or_leaves_it_out(write):
    evidence = '{ metric = "groups.0.tensor", unit = "chips", above = 1, below = 8 }'
    file = write(because='"it runs on {size} {{sic}}"', **{"evidence.size": evidence})
    one, four, eight = (
        v7xsim.claims("mine", files=file, overrides={"parallel.tensor": chips})["mine"] for chips in (1, 4, 8)
    )
    assert four.reason == "tokens.output is 8, which meets the claim (8): it runs on 4 chips {sic}."
    assert one.reason == eight.reason == "tokens.output is 8, which meets the claim (8)."
    assert "size (groups.0.tensor) is 8 chips, and not above 1 chip and below 8 chips" in eight.working.arithmetic[-1]
    assert not any("left out" in line for line in four.working.arithmetic)


def test_a_plain_explanation_is_text_and_is_given_on_the_documented_design_only(write):
    file = write(because='"of {this"')
    assert v7xsim.claims("mine", files=file, working=False)["mine"].reason.endswith(": of {this.")
    variant = v7xsim.claims("mine", files=file, overrides={"hardware.car.hop_ns": 2}, working=False)
    assert variant["mine"].reason.endswith("meets the claim (8).")


@pytest.mark.parametrize(("line", "ending"), [("", "200 ns)."), ('because = "I say {so}"', "200 ns): I say {so}.")])
def test_a_revision_drops_the_bundled_explanation_and_its_evidence(line, ending, tmp_path):
    (file := tmp_path / "revised.toml").write_text(f'[[claim]]\nid = "health-check-cost"\n{line}')
    assert v7xsim.claims("own", files=file, working=False).claims[0].reason.endswith(ending)


def test_own_stands_for_the_claims_of_the_files(write, command):
    status, output, _ = command("own", "--file", write(), "--require", "own", "--json")
    assert (status, [(each["id"], each["working"]) for each in json.loads(output)["claims"]]) == (0, [("mine", None)])
    assert command("own", "--file", write(claimed=9), "--require", "own")[0] == 1


def test_a_claim_deleted_from_the_file_differs_from_the_baseline(write, tmp_path):
    file, baseline = write(), tmp_path / "base.json"
    kept = file.read_text()
    file.write_text(f"{kept}\n{kept.replace('mine', 'other')}")
    v7xsim.claims("own,car-latency", files=file, record=baseline)
    result = v7xsim.claims("own", files=write(), baseline=baseline)
    assert [(failure.id, failure.kind) for failure in result.failures] == [("other", "baseline")]
    assert result.baseline.not_checked == ["car-latency"]


@pytest.mark.parametrize("name", ["own", "mine"])
def test_a_forgotten_file_is_pointed_out(name, command):
    status, _, errors = command(name)
    assert status == 2 and "--file CLAIMS" in errors


def test_a_file_of_another_kind_is_said_to_hold_no_claims(command, tmp_path):
    (tmp_path / "chip.toml").write_text('format = 1\npreset = "v7x"')
    status, _, errors = command("--file", "chip.toml")
    assert status == 2 and "chip.toml holds no claims" in errors
