"""Redis's bytes for an item, a line and a value under each score, in one day's period."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from uuid import UUID

from ..backlog import SEOUL, Backlog
from ..bench import Bench
from ..drain import empty
from ..processes import Failure
from ..tallyd import Declared, Ranking, pending_keys

LINES = 200_000
FEW_LINES = 10

COMMON = ('item = "/player"', 'time = "/playedAt"', 'periods = ["day"]')
WEIGHT = 'weight = "/points"'
ID = 'id = "/gameId"'


@dataclass(frozen=True)
class Score:
    name: str
    settings: Sequence[str]
    of: Callable[[list[int]], int]  # an item's published score, from its points in time order


def mean_in_hundredths(points: list[int]) -> int:
    """A half is rounded up."""
    return (200 * sum(points) + len(points)) // (2 * len(points))


SUM = Score("sum", [WEIGHT], sum)
MAX = Score("max", [WEIGHT, 'score = "max"'], max)
MAX_FIRST = Score('max with `ties = "first"`', [*MAX.settings, 'ties = "first"'], max)
AVERAGE = Score("average", [WEIGHT, 'score = "average"'], mean_in_hundredths)
LATEST = Score("latest", [WEIGHT, 'score = "latest"'], lambda points: points[-1])
# Each line has an opponent of its own.
DISTINCT = Score("distinct", ['distinct = "/opponent"'], len)


@dataclass(frozen=True)
class Games:
    file: Path
    count: int
    points: dict[str, list[int]]  # by `<date>|<player>`


def by_score(bench: Bench) -> None:
    """Sizes hardly vary, so each is measured once. A line's or a value's bytes include its share of the board."""
    if "tallyd" not in bench.only:
        return
    count = bench.scaled(LINES)

    games = write_games(bench, count, players=count)
    for score in (SUM, MAX, MAX_FIRST, AVERAGE, LATEST):
        measure(bench, f"an item, {score.name}, without ids", games, score)

    depths = {f"{FEW_LINES} to an item": count // FEW_LINES, f"{count:,} to an item": 1}
    for depth, players in depths.items():
        games = write_games(bench, count, players)
        for score in (SUM, MAX, MAX_FIRST, AVERAGE, LATEST):
            measure(bench, f"a line with its id, {score.name}, {depth}", games, score, ID)
        measure(bench, f"a distinct value, without ids, {depth}", games, DISTINCT)
        measure(bench, f"a distinct value with its id, {depth}", games, DISTINCT, ID)
    games.file.unlink()


def measure(bench: Bench, what: str, games: Games, score: Score, *settings: str) -> None:
    with bench.attempt(what):
        ranking = Ranking("sized", (*COMMON, *score.settings, *settings))
        tallyd = Declared(bench, ranking)
        tallyd.reset()
        tallyd.replay(games.file, "--ranking", ranking.name)

        (prefix,) = tallyd.prefixes("games")
        if bench.redis.call("EXISTS", *pending_keys(prefix)):
            raise Failure("the replay left records that are not on the boards")
        board = {key: score.of(points) for key, points in games.points.items()}
        tallyd.check(Backlog("games", str(games.file), boards={"day": board}))

        # Only a replay stores these: the file's fingerprint, and which of its lines were counted.
        for key in (*bench.redis.call("KEYS", f"{prefix}files:*"), *bench.redis.call("KEYS", f"{prefix}counted:*")):
            bench.redis.call("DEL", key)
        bench.report.figure(what, [empty(bench.redis) / games.count], "bytes")


def write_games(bench: Bench, count: int, players: int) -> Games:
    """The players take turns, all through yesterday."""
    rng = random.Random(1)
    midnight = datetime.fromtimestamp(bench.now, SEOUL).replace(hour=0, minute=0, second=0, microsecond=0)
    day = timedelta(days=1)
    file = bench.folder / "games.jsonl"

    points_by_player: defaultdict[str, list[int]] = defaultdict(list)
    with file.open("w") as records:
        for number in range(count):
            at = midnight - day + day * number / count
            player = f"player-{number % players}"
            points = rng.randint(1, 1_000_000)
            record = {
                "gameId": str(UUID(int=rng.getrandbits(128), version=4)),
                "player": player,
                "opponent": f"opponent-{number}",
                "points": points,
                "playedAt": at.isoformat(timespec="milliseconds"),
            }
            records.write(f"{json.dumps(record)}\n")
            points_by_player[f"{at.date()}|{player}"].append(points)
    return Games(file, count, points_by_player)
