"""Statistics that must be computed, beside a plain SELECT of the same rows."""

import json
import os
import random
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from ..bench import Bench
from ..clients import get
from ..processes import Failure
from ..tallyd import Tallyd
from .reads import FORM, STATISTICS, Event, applications, load, require_applicants

QUESTIONS = 10
OPTIONS = ["Strongly agree", "Agree", "Neutral", "Disagree", "Strongly disagree"]
# The default of statistics.round_to. Each public count is lower by at most this much.
ROUND_TO = 5
COLUMNS = "id, gender, faculty, admission_year, submitted_at, withdrawn_at, answers"
SELECT = f"select {COLUMNS} from tallyd_applications where form_id = '{FORM}'"


def cold(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    for database in ("SQLite", "PostgreSQL"):
        few = measure(bench, database, bench.scaled(100_000), QUESTIONS)
        measure(bench, database, bench.scaled(1_000_000), 0)
        many = measure(bench, database, bench.scaled(1_000_000), QUESTIONS)
        bench.report.compare(f"{database}: the API's memory with ten times the applicants", [many], [few], at_most=1.2)


def measure(bench: Bench, database: str, applicants: int, questions: int) -> float:
    """Returns the API's memory."""
    file = bench.folder / f"{bench.fresh_name('forms')}.db" if database == "SQLite" else None
    tallyd = Tallyd(bench, database=f"sqlite://{file}" if file else None)
    tallyd.reset()
    seconds = load(tallyd, with_questions(applications(bench, applicants), questions))
    if not file:
        bench.postgres.psql(tallyd.namespace, "vacuum analyze")
    with tallyd.serving() as address:
        measures: dict[str, Callable[[], float]] = {
            "tallyd": partial(cold_ms, tallyd, address, applicants, questions),
            "select": partial(sqlite_ms, file) if file else partial(postgres_ms, bench, tallyd.namespace),
        }
        times, memory = bench.take_turns(measures), tallyd.server.resident_bytes()
    what = f"{database}, {applicants:,} applicants, {questions} questions"
    bench.report.figure(f"{what}: tallyd", times["tallyd"], "ms")
    bench.report.figure(f"{what}: a plain SELECT", times["select"], "ms")
    bench.report.figure(f"{what}: storing them", [applicants / seconds], "applications/s")
    bench.report.compare(f"{what}: tallyd's time over the SELECT's", times["tallyd"], times["select"], at_most=1)
    return memory


def with_questions(events: Iterator[Event], count: int) -> Iterator[Event]:
    """Every fifth takes several answers."""
    rng, numbers = random.Random(2), range(count)
    questions = [{"key": f"q{n}", "options": OPTIONS, "multiple": n % 5 == 4, "public": True} for n in numbers]
    yield next(events) | {"questions": questions}
    for event in events:
        answers = {f"q{n}": rng.sample(OPTIONS, 2) if n % 5 == 4 else rng.choice(OPTIONS) for n in numbers}
        yield event | {"answers": answers}


def cold_ms(tallyd: Tallyd, address: str, applicants: int, questions: int) -> float:
    before = json.loads(get(address, STATISTICS))["calculatedAt"]
    tallyd.bench.redis.call("DEL", f"{tallyd.namespace}:{{forms}}:statistics:v1:{FORM}")
    time.sleep(1.2)  # The API keeps an answer in its own memory for a second.
    start = time.perf_counter()
    body = get(address, STATISTICS)
    elapsed = time.perf_counter() - start
    require_applicants(body, applicants)
    answer = json.loads(body)
    if len(answer["questions"]) != questions:
        raise Failure(f"the answer has {len(answer['questions'])} questions")
    for number, question in enumerate(answer["questions"]):
        given = answer["breakdownSize"] * (2 if number % 5 == 4 else 1)
        shown = sum(bucket["count"] for bucket in question["buckets"])
        if not given - ROUND_TO * len(question["buckets"]) <= shown <= given:
            raise Failure(f"question {number} adds up to {shown} of {given} answers")
    if answer["calculatedAt"] == before:
        raise Failure("the answer came from a cache")
    return elapsed * 1000


def sqlite_ms(file: Path) -> float:
    """Into a count, so that no row is turned into Python's objects."""
    lengths = " + ".join(f"length(coalesce({column}, ''))" for column in COLUMNS.split(", "))
    with closing(sqlite3.connect(file)) as connection:
        start = time.perf_counter()
        connection.execute(f"select sum({lengths}) from ({SELECT})").fetchall()
        return (time.perf_counter() - start) * 1000


def postgres_ms(bench: Bench, database: str) -> float:
    """The second of two on one connection, as tallyd's pooled connections are warm too."""
    output = bench.postgres.psql(database, rf"\o {os.devnull}", r"\timing on", SELECT, SELECT)
    return float(re.findall(r"Time: ([\d.]+) ms", output)[-1])
