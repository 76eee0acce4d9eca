"""A quiz as two Markdown sheets: the problems, and the answer key."""

from v7xsim.teach.quiz import Quiz


def problem_sheet(quiz: Quiz) -> str:
    return "\n".join(
        [
            f"# Four-phase dispatch: problem set {quiz.seed}\n",
            "## The node\n",
            *(f"- {fact}" for fact in quiz.facts),
            "\n## Problems\n",
            *(f"{number}. {problem.question}\n" for number, problem in enumerate(quiz.problems, 1)),
        ]
    )


def answer_key(quiz: Quiz) -> str:
    lines = [f"# Four-phase dispatch: answers to problem set {quiz.seed}\n"]
    for number, problem in enumerate(quiz.problems, 1):
        lines += [f"{number}. {problem.question}\n", f"   **{problem.answer}**\n"]
        lines += [*(f"   - {line}" for line in problem.working), ""]
    return "\n".join(lines)
