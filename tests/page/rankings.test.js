import assert from "node:assert/strict";

import { accommodation, reservation, times } from "./events.js";
import { HOSTILE, LONG, alter, answerTo, becomes, cellsOf, csvOf, enter, find, fitsPhoneInBothThemes, follow, hasState, holdBack, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { INGEST_TOKEN, OFFSET, ZONE, date, eventually, shownDate, time } from "./stack.js";

const NAMES = "#board tbody a";

setUp(`
  [ranking]
  list_unknown = true
  periods = ["day", "week", "month", "hour", "24h"]
  [rankings.sales]
  item = "/sku"
  label = "/title"
  id = "/id"
  time = "/at"
  weight = "/amount"
  decimals = 2
  segments = { country = "/country" }
  periods = ["day", "7d", "all"]
  [rankings.laps]
  item = "/player"
  time = "/at"
  weight = "/seconds"
  score = "min"
  min_count = 2
  periods = ["all", "day"]
  time_zone = "Asia/Kolkata"
  day_starts = "05:00"`, async () => {
  await stack.feed("replay", [
    accommodation(1, HOSTILE, "Seoul"), accommodation(2, LONG, "Busan"), accommodation(3, "=1+1", "Busan"),
    ...times(4, (n) => reservation(`a${n}`, 1)), ...times(3, (n) => reservation(`b${n}`, 2)), ...times(2, (n) => reservation(`c${n}`, 3)),
    ...times(2, (n) => reservation(`old${n}`, 2, 1)), reservation("old", 1, 1),
    { type: "reservation.cancelled", reservationId: "gone" },
    ...times(25, (n) => times(2, (m) => reservation(`filler-${n}-${m}`, `1-filler-${n}`))),
  ]);
  const sale = (n) => ({ id: `sale-${n}`, sku: `sku-${n}`, title: `Item ${n}`, amount: 100.5 - n, at: time("09:00"), country: n % 2 ? "France" : HOSTILE });
  await stack.feed("replay", [...times(45, sale), { ...sale(46), sku: HOSTILE, title: HOSTILE }], "--ranking", "sales");
  const laps = (player, ...seconds) => seconds.map((each) => ({ player, seconds: each, at: time("09:00") }));
  await stack.feed("replay", [...laps("slow", 90, 95, 99), ...laps("fast", 85, 80), ...laps("once", 70)], "--ranking", "laps");
});

pageTest("a board shows names as text, scores and movement, without a token", async (page) => {
  await open(page, "", "");
  await lists(page, `#board tbody tr:nth-child(-n+3) a`, [HOSTILE, LONG, "=1+1"]);
  await lists(page, "#board tr:nth-child(-n+3) .score", ["4", "3", "2"]);
  await lists(page, "#board tr:nth-child(-n+3) .move", ["▲ 1", "▼ 1", "new"]);
  await lists(page, ".chips a", ["Popular accommodations"]);
  await lists(page, "#board .tabs a", ["Day", "Week", "Month", "Hour", "24h"]);
  await hasState(page, "explain", "locked");
  await enter(page, "segment", "Busan");
  await lists(page, NAMES, [LONG, "=1+1"]);
  assert.match(await csvOf(page, "board"), /'=1\+1/);
  await fitsPhoneInBothThemes(page);
});

pageTest("a chosen date and period survive reload and Back", async (page) => {
  await open(page, "", "");
  await page.fill("[name=date]", date(1));
  await lists(page, NAMES, [LONG, HOSTILE]);
  await page.reload();
  await lists(page, NAMES, [LONG, HOSTILE]);
  await follow(page, "Hour");
  await page.fill("[name=date][type=datetime-local]", `${date(1)}T03:00`);
  await shows(page, "#board", /, 03:00 – 04:00[^]*Nothing to rank/);
  await page.goBack();
  await page.goBack();
  await lists(page, NAMES, [LONG, HOSTILE]);
  await becomes(() => page.inputValue("[name=date]"), date(1));
  await page.goBack();
  await becomes(() => page.inputValue("[name=date]"), date());
  await shows(page, "#board", "=1+1");
  await follow(page, "24h");
  await shows(page, "#board .caption", /^24 hours up to .*, 1[34]:00/);
});

pageTest("a private ranking has pages, segments, windows and a CSV of the whole board", async (page) => {
  await open(page, "");
  await follow(page, "sales");
  await shows(page, "#board", /99\.50[^]*1–20 of 46/);
  await follow(page, "Next");
  await shows(page, "#board", "21–40 of 46");
  await follow(page, "Next");
  await shows(page, "#board", "41–46 of 46");
  await lists(page, "#board .pager a", ["Previous"]);
  assert.equal((await csvOf(page, "board")).trim().split("\n").length, 47);
  await page.selectOption("[name=segment]", `country:${HOSTILE}`);
  await shows(page, "#board", /Item 2\n[^]*1–20 of 23/);
  await follow(page, "All");
  await shows(page, "#board", /All time[^]*1–20 of 23/);
  assert.equal(await page.locator("[name=date]").count(), 0);
});

pageTest("an item is found among its neighbours, and an id is explained", async (page) => {
  await open(page, "ranking=sales");
  await find(page, "sku-30");
  await lists(page, "#item tbody a", times(7, (n) => `Item ${26 + n}`));
  await shows(page, "#item", "Rank 30 of 46");
  await enter(page, "id", "sale-46");
  await shows(page, "#explain", /Counted[^]*54\.50/);
  await page.click("#explain a");
  await lists(page, "#item [aria-current] a", [HOSTILE]);
  await fitsPhoneInBothThemes(page);
  await open(page, "ranking=sales&item=nothing");
  await shows(page, "#item", "Not on this board");
  await open(page, "ranking=sales&item=..");
  await shows(page, "#item", "cannot put this id in a URL");
  await open(page, "id=gone");
  await shows(page, "#explain", "Not counted. It was cancelled");
  await enter(page, "id", "never");
  await shows(page, "#explain", "Nothing is stored under this id");
});

pageTest("a board of least times has counts, no bars, and its own calendar", async (page) => {
  await open(page, "ranking=laps");
  await lists(page, NAMES, ["fast", "slow"]);
  await lists(page, "#board .score", ["80", "90"]);
  await lists(page, "#board .count", ["lowest of 2", "lowest of 3"]);
  assert.equal(await page.locator("#board .bar").count(), 0);
  await shows(page, "#board", /lowest first\. An item needs 2 values[^]*Times are in this ranking's zone, now UTC\+05:30/);
  await shows(page, "footer", `${ZONE} (UTC${OFFSET})`);
  await fitsPhoneInBothThemes(page);

  await follow(page, "Day");
  await shows(page, "#board .caption", /, 05:00 – .*, 05:00/);
  // 05:00 in Kolkata is half an hour before midnight in UTC.
  const rankingDate = () => new Date(Date.now() + 30 * 60_000).toISOString().slice(0, 10);
  await eventually(async () => assert.equal(await page.inputValue("[name=date]"), rankingDate()));
});

pageTest("the README's reservation can be found, below the first page too", async (page) => {
  await open(page, "");
  await find(page, "my-hotel");
  await shows(page, "#search", "Nothing on this board matches");
  const body = JSON.stringify({ type: "reservation.created", reservationId: "r-1", accommodationId: "my-hotel", reservedAt: Math.floor(Date.now() / 1000) });
  const receipt = await fetch(`${stack.url}api/v1/events`, { method: "POST", headers: { Authorization: `Bearer ${INGEST_TOKEN}` }, body });
  assert.equal((await receipt.json()).accepted, 1);
  await shows(page, "#item", "Rank 29 of 29");
  await shows(page, "#item [aria-current]", /my-hotel[^]*1/);
  await enter(page, "id", "r-1");
  await shows(page, "#explain", /Counted[^]*my-hotel/);
});

pageTest("an item keeps its rank while the board around it is of another moment", async (page) => {
  await alter(page, /standing/, (standing) => (standing.rank = 25));
  await open(page, "item=1");
  await shows(page, "#item", "Rank 25 of");
  await lists(page, "#item .score", ["4"]);
});

pageTest("a row that moves up keeps the focus", async (page) => {
  await open(page, "ranking=sales");
  await page.getByRole("link", { name: "Item 3", exact: true }).focus();
  await page.evaluate(() => getSelection().removeAllRanges());
  await alter(page, /rankings\/sales\?/, ({ items }) => items.unshift(...items.splice(2, 1)));
  await lists(page, "#board tbody tr:first-child a", ["Item 3"]);
  await lists(page, ":focus", ["Item 3"]);
});

pageTest("while the server is slow, no figures stand under another ranking's title or another period", async (page) => {
  await open(page, "ranking=sales&item=sku-2");
  await shows(page, "#board", "99.50");
  await shows(page, "#item", "Rank 2 of 46");
  const release = await holdBack(page, /rankings\/(laps|sales.*period=all)/);
  await follow(page, "All");
  await hasState(page, "board", "loading");
  assert.doesNotMatch(await page.textContent("main"), /99\.50|Rank 2/);
  await follow(page, "Day");
  await shows(page, "#board", "99.50");

  await follow(page, "laps");
  await shows(page, "#board h2", "laps");
  assert.doesNotMatch(await page.textContent("main"), /99\.50|Item 1/);
  release();
  await lists(page, NAMES, ["fast", "slow"]);
});

pageTest("an accommodation is found by its name, with its history, and not in another region", async (page) => {
  await open(page, "", "");
  await find(page, "LONGlong");
  await shows(page, "#item", "Rank 2 of");
  await page.click("#history summary");
  const { points } = await answerTo("accommodations/2/history");
  assert.deepEqual(points.slice(-2).map(({ rank, score }) => [rank, score]), [[1, 2], [2, 3]]);
  await becomes(async () => (await cellsOf(page, "#history")).slice(0, 2), [[`${shownDate()}, so far`, "2", "3"], [shownDate(1), "1", "2"]]);
  await enter(page, "segment", "Seoul");
  await shows(page, "#search", /Not in this region[^]*is not in Seoul\. Overall it has rank 2/);
});

pageTest("the time zone is named", async (page) => {
  await open(page, "", "");
  await shows(page, "footer", `${ZONE} (UTC${OFFSET})`);
});

pageTest("today turns with the server's clock, even while a cached week says otherwise", async (page) => {
  await open(page, "period=week", "");
  await becomes(() => page.inputValue("[name=date]"), date());
  // The binary's clock cannot be set, so its answers are stamped just after midnight on their way.
  await page.route("**/api/**", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, headers: { ...response.headers(), date: new Date(time("00:01", -1)).toUTCString() } });
  });
  await becomes(() => page.inputValue("[name=date]"), date(-1));
});

pageTest("a link with nonsense in it says what is wrong", async (page) => {
  await open(page, `view=nowhere&offset=-1&date=${encodeURIComponent(HOSTILE)}`);
  await hasState(page, "board", "error");
  await open(page, "date=2001-01-01");
  await shows(page, "#board", "No longer kept");
  await open(page, "ranking=%");
  await shows(page, "#board", "No such ranking");
});

pageTest("the keyboard alone pages a board, and a refresh disturbs neither focus nor typing", async (page) => {
  await open(page, "ranking=sales");
  await shows(page, "#board", "1–20 of 46");
  const focused = () => page.evaluate(() => document.activeElement.name || document.activeElement.textContent);
  for (let presses = 0; (await focused()) !== "Next"; presses++) {
    assert.ok(presses < 60);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
  await shows(page, "#board", "21–40 of 46");
  assert.equal(await focused(), "Next");
  await page.keyboard.press("Tab");
  await page.keyboard.type("sku");
  await page.waitForResponse(/rankings\/sales\?/);
  await page.evaluate(() => new Promise(requestAnimationFrame));
  await page.keyboard.type("-7\n");
  await shows(page, "#item", "Rank 7 of 46");
});
