"""The read API: warm answers under load."""

import json
import random
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

from ..backlog import SEOUL, Backlog, Board, Workload, board, require_items
from ..bench import CONTENDERS, Bench
from ..clients import get
from ..peers import Spring
from ..processes import Child, Failure, run
from ..report import say
from ..tallyd import BINARIES, Declared, Tallyd
from .rankings import BOOKED

RESERVATIONS = Workload("reservations", 100_000)
FORM = "7"
STATISTICS = f"/api/v1/forms/{FORM}/statistics"
FACULTIES = ["Engineering", "Business", "Humanities", "Natural Sciences", "Social Sciences", "Medicine", "Law", "Arts"]

Event = dict[str, object]


@dataclass(frozen=True)
class Endpoint:
    name: str
    path: str
    body: bytes
    spring_key: str = ""
    share_of_bare: float = 0.9  # the target


def warm(bench: Bench) -> None:
    builds = {name: Tallyd(bench, name) for name in BINARIES if name == "tallyd" or name in bench.only}
    for tallyd in builds.values():  # All before any is loaded, since this empties Redis.
        tallyd.reset()
    with bench.file(RESERVATIONS) as reservations:
        for tallyd in builds.values():
            load(tallyd, accommodations(bench))
            load(tallyd, applications(bench, 2000))
            tallyd.replay(reservations.source)

    with ExitStack() as running:
        addresses = {name: running.enter_context(tallyd.serving()) for name, tallyd in builds.items()}
        endpoints = {
            name: [ranking(bench, address, reservations), statistics(address, 2000)]
            for name, address in addresses.items()
        }
        spring = None
        if "spring-plain" in bench.only:
            with bench.attempt("spring-plain"):
                spring = running.enter_context(Spring(bench, "plain"))
        for endpoint in endpoints["tallyd"]:
            race(bench, endpoint, addresses, spring)


def declared(bench: Bench) -> None:
    if "tallyd" not in bench.only:
        return
    tallyd = Declared(bench, BOOKED)
    tallyd.reset()
    with bench.file(RESERVATIONS) as reservations:
        tallyd.replay(reservations.source, "--ranking", BOOKED.name)
    day, expected = last_week(bench, reservations)
    path = f"/api/v1/rankings/{BOOKED.name}?period=week&at={day}"
    with tallyd.serving() as address:
        body = get(address, path)
        require_items(body, "item", expected)
        race(bench, Endpoint("declared ranking", path, body), {"tallyd": address}, None)


def race(bench: Bench, endpoint: Endpoint, addresses: dict[str, str], spring: Spring | None) -> None:
    """The bare limit and Spring answer with as many bytes as tallyd. The baseline gives its own answer."""
    command = bench.tool_command("serve", size=len(endpoint.body))
    with Child(command, bench.folder / "bare-server.log", talks=True) as bare:
        urls = {name: f"http://{address}{endpoint.path}" for name, address in addresses.items()}
        urls["bare"] = f"http://{bare.read_line()}/"
        if spring:
            with bench.attempt("spring-plain"):
                say("warming up spring-plain")
                bench.redis.call("SET", endpoint.spring_key, endpoint.body.decode())
                if get(spring.address, endpoint.path) != endpoint.body:
                    raise Failure("Spring's answer is not tallyd's")
                wrk(f"http://{spring.address}{endpoint.path}", 10, bench.seconds(15))
                urls["spring-plain"] = f"http://{spring.address}{endpoint.path}"

        for connections in (10, 64):
            measures = {name: partial(wrk, url, connections, bench.seconds(3)) for name, url in urls.items()}
            rates = bench.take_turns({name: measure for name, measure in measures.items() if name in bench.only})
            what = f"{endpoint.name} ({len(endpoint.body):,} bytes), {connections} connections"
            for name, runs in rates.items():
                bench.report.figure(f"{what}: {CONTENDERS[name]}", runs, "requests/s")
            for name, target in (("baseline", None), ("bare", endpoint.share_of_bare), ("spring-plain", None)):
                ratio = rates.get("tallyd", []), rates.get(name, [])
                bench.report.compare(f"{what}: tallyd over {CONTENDERS[name]}", *ratio, at_least=target)


def wrk(url: str, connections: int, seconds: int) -> float:
    # A JVM's first answers can take longer than wrk's default of 2 s.
    output = run(["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", url], timeout=seconds + 30)
    if errors := re.search(r"Non-2xx.*|Socket errors.*", output):
        raise Failure(f"wrk: {errors[0]}")
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", output)[0])


def ranking(bench: Bench, address: str, reservations: Backlog) -> Endpoint:
    """Last week's ranking, once it has proved right."""
    day, expected = last_week(bench, reservations)
    path = f"/api/v1/accommodations/popular?period=WEEKLY&date={day}"
    body = get(address, path)
    require_items(body, "accommodationId", expected)
    return Endpoint("ranking", path, body, f"cache:popular:WEEKLY:{day}")


def last_week(bench: Bench, reservations: Backlog) -> tuple[date, Board]:
    """A day of it, and its top ten."""
    day = datetime.fromtimestamp(bench.now, SEOUL).date() - timedelta(days=7)
    monday = day - timedelta(days=day.weekday())
    week = tuple(str(monday + timedelta(days=offset)) for offset in range(7))
    return day, board({key: count for key, count in reservations.exact.items() if key.startswith(week)})[:10]


def statistics(address: str, applicants: int) -> Endpoint:
    body = get(address, STATISTICS)
    require_applicants(body, applicants)
    return Endpoint("statistics", STATISTICS, body, f"cache:statistics:{FORM}")


def require_applicants(body: bytes, applicants: int) -> None:
    answer = json.loads(body)
    # A baseline may be of a release without `withheld`.
    sums = [sum(each["count"] for each in result["buckets"]) + result.get("withheld", 0) for result in answer["results"]]
    if answer["totalApplicants"] != applicants or sums != [answer["breakdownSize"]] * 3 + [applicants]:
        raise Failure(f"the statistics do not add up to {applicants:,} applicants: {body[:500]!r}")


def write_events(bench: Bench, events: Iterable[Event]) -> Path:
    file = bench.folder / f"{bench.fresh_name('rows')}.jsonl"
    with file.open("w") as lines:
        lines.writelines(f"{json.dumps(event)}\n" for event in events)
    return file


def load(tallyd: Tallyd, events: Iterable[Event], *options: str) -> float:
    """Returns the seconds that `replay` took."""
    file = write_events(tallyd.bench, events)
    start = time.perf_counter()
    tallyd.replay(file, *options)
    file.unlink()
    return time.perf_counter() - start


def days_ago(bench: Bench, days: float) -> str:
    return datetime.fromtimestamp(bench.now - days * 86_400, SEOUL).isoformat(timespec="milliseconds")


def accommodations(bench: Bench) -> Iterator[Event]:
    for number in range(1, 5001):
        yield {
            "type": "accommodation.changed",
            "accommodationId": number,
            "name": f"Hanok Stay {number}",
            "status": "ACTIVE",
            "imageUrl": f"https://images.example.com/{number}.jpg",
            "price": 50_000 + number % 20 * 10_000,
            "address": f"{number} Bukchon-ro, Seoul",
            "occurredAt": days_ago(bench, 30),
        }


def applications(bench: Bench, applicants: int) -> Iterator[Event]:
    """A form that has been open for two weeks."""
    rng = random.Random(1)
    year = datetime.fromtimestamp(bench.now, SEOUL).year
    yield {"type": "form.changed", "formId": FORM, "opensAt": days_ago(bench, 14), "occurredAt": days_ago(bench, 15)}
    for number in range(applicants):
        yield {
            "type": "application.submitted",
            "formId": FORM,
            "applicationId": number + 1,
            "gender": rng.choice(["FEMALE", "MALE"]),
            "faculty": rng.choice(FACULTIES),
            "admissionYear": year - rng.randrange(1, 9),
            "submittedAt": days_ago(bench, 14 * (1 - number / applicants)),
        }
