"""Spells out symbols such as µ and ± for a stream whose encoding lacks them, as a pipe on Windows may."""

import codecs

SPELL_OUT = "v7xsim.spell_out"  # the name of the handler, for the `errors` of a stream or of `str.encode`
_IN_ASCII = {
    **{"×": "x", "÷": "/", "±": "+/-", "−": "-", "√": "sqrt ", "²": "^2", "⁹": "^9", "·": "*", "→": "->"},
    **{"µ": "u", "μ": "u", "°": "", "ε": "epsilon", "§": "section "},
    **{"–": "-", "─": "-", "…": "...", "“": '"', "”": '"', "’": "'"},
}


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_IN_ASCII.get(symbol, "?") for symbol in error.object[error.start : error.end]), error.end


codecs.register_error(SPELL_OUT, _spell_out)
