import assert from "node:assert/strict";

import { times, timing } from "./events.js";
import { HOSTILE, LONG, alter, answerTo, becomes, cellsOf, csvOf, enter, fitsPhoneInBothThemes, follow, hasState, holdBack, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { date, shownDate, time } from "./stack.js";

const ROUTES = "#routes tbody a";
/** Every five minutes from 08:00 to 10:55. */
const SLOTS = times(36, (n) => `${String(8 + Math.floor((n - 1) / 12)).padStart(2, "0")}:${String(((n - 1) % 12) * 5).padStart(2, "0")}`);

setUp(`
  [latency]
  retention_days = 20
  detail_days = 9
  [latency.objectives.checkout]
  service = "shop"
  route = "/checkout"
  under_ms = 300
  target = 0.9`, () => stack.feed("replay", [
  ...SLOTS.flatMap((slot) => [
    timing("shop", "/checkout", slot === "09:30" ? 2000 : 100, time(slot)),
    timing("shop", "/cart", 40, time(slot)),
    timing("shop", "/cart", 40, time(slot)),
  ]),
  timing(HOSTILE, HOSTILE, 5, time("07:00")),
  timing(LONG.slice(0, 60), `/${LONG}`, 5, time("07:00")),
  timing("cache", "/hit", 0, time("06:00", 2)),
  timing("cache", "/hit", 50, time("07:00", 2)),
  ...times(100, (n) => timing("many", `/route-${n}`, n, time("07:00", 1))),
  ...[8, 14].map((daysAgo) => timing("shop", "/checkout", 100, time("09:00", daysAgo))),
  ...["a", "b", "c", "d", "e"].map((service) => timing(service, "/shared", 10, time("09:00", 9))),
  { ...timing("sampled", "/guess", 10, time("09:00", 9)), adjustedCount: 40 },
]));

pageTest("a click on a route's row shows the five minutes in which it was slow", async (page) => {
  await open(page, "view=latency");
  await page.locator("#routes tbody tr", { hasText: "/checkout" }).click();
  await shows(page, "#overview h2", "/checkout");
  await shows(page, "#overview .figures", /Requests\s+36\s/);
  await page.focus("#overview .plot");
  for (const key of ["Home", "PageUp", ...times(6, () => "ArrowRight")]) await page.keyboard.press(key);
  await shows(page, "#overview .legend", /09:30 · 1 request[^]*p99 2 s/);
  await page.keyboard.press("Enter");
  await shows(page, "#changes", /After: .*09:30 – 10:30/);
  await page.reload();
  await shows(page, "#overview h2", "/checkout");
  assert.match(await csvOf(page, "overview"), /T09:30:00.*,2000/);
});

pageTest("a click on a spike names the route behind it, with its curve", async (page) => {
  await open(page, "view=latency");
  const plot = page.locator("#overview .plot");
  const { width } = await plot.boundingBox();
  await plot.click({ position: { x: (width * 9.5) / 24 + 3, y: 20 } });
  await shows(page, "#changes .culprit", "/checkout");
  await shows(page, "#changes .legend", /09:30[^]*p99 2 s/);
  await page.selectOption("[name=window]", "5m");
  await shows(page, "#changes tbody tr:first-child", /\/checkout[^]*1\.9 s\s+100 ms → 2 s/);
  assert.match(await csvOf(page, "changes"), /\/checkout/);
  await fitsPhoneInBothThemes(page);
  await page.click("#changes tbody a");
  await shows(page, "#overview h2", /\/checkout\s+shop/);
});

pageTest("the curve of a change is of its own time, and says when it is partial or missing", async (page) => {
  await open(page, `view=latency&date=${date(2)}&step=1d&at=${date()}T09:30`);
  await shows(page, "#changes figcaption", /Every five minutes[^]*09:30[^]*p99 2 s/);
  const curve = /latency\/series.*route=/;
  await alter(page, curve, (series) => Object.assign(series, { complete: false, reasons: ["evicted"] }));
  await hasState(page, "changes", "partial");
  await page.route(curve, (route) => route.abort());
  await shows(page, "#changes", /Stale: last updated[^]*cannot be reached/);
});

pageTest("changes name a route that fails or is silent, and say when there is no baseline", async (page) => {
  await open(page, `view=latency&at=${date()}T09:30&baseline=7d`);
  await shows(page, "#changes", "Nothing to compare with. The baseline is empty");
  assert.doesNotMatch(await page.textContent("#changes tbody"), /new/);
  await alter(page, /latency\/changes/, ({ routes: [first, second] }) => {
    first.change = "failing";
    second.change = "silent";
  });
  await shows(page, "#changes tbody", /failing[^]*silent/);
});

pageTest("figures from sampled spans say that they are estimated, and the others do not", async (page) => {
  await open(page, `view=latency&date=${date(9)}&sort=count`);
  await shows(page, "#routes", "counted from sampled spans");
  const { routes } = await answerTo(`admin/latency/routes?date=${date(9)}&sort=count`);
  assert.deepEqual(routes.map(({ count, estimated }) => [count, estimated]), [[40, true], [5, false]]);
  await becomes(async () => (await cellsOf(page, "#routes")).map((cells) => cells[1]), ["≈40", "5"]);
  await shows(page, "#overview", /Estimated[^]*Requests\s+≈45[^]*≈45 requests/);
});

pageTest("the table of routes names their services", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#routes tbody tr:first-child td:first-child", /^\/checkout\s+shop$/);
  await open(page, `view=latency&date=${date(9)}&q=shared`);
  assert.deepEqual((await answerTo(`admin/latency/routes?date=${date(9)}&q=shared`)).routes[0].services, ["a", "b", "c", "d", "e"]);
  await lists(page, "#routes tbody small", ["a, b, c and 2 more"]);
});

pageTest("a route's curve shows where its detail ends, and offers the days before", async (page) => {
  await open(page, `view=latency&route=/checkout&from=${date(15)}`);
  await shows(page, "#overview", `are not kept before ${shownDate(9)}`);
  // The figures above the curve are of the whole range.
  await shows(page, "#overview .figures", /Requests\s+38\s/);
  await hasState(page, "overview", "ok");
  // The range has 16 days, of which 6 are blank.
  assert.equal(await page.getAttribute("#overview .blank", "width"), "37.5%");
  await follow(page, "Show the curve day by day");
  await becomes(() => page.locator("#overview .p50 circle").count(), 3);
});

pageTest("while the server is slow, no figures stand under another route's title", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#overview .figures", /Requests\s+110\s/);
  const release = await holdBack(page, /route=/);
  await page.locator("#routes tbody tr", { hasText: "/checkout" }).click();
  await shows(page, "#overview h2", "/checkout");
  assert.doesNotMatch(await page.textContent("#overview"), /Requests/);
  release();
  await shows(page, "#overview .figures", /Requests\s+36\s/);
});

pageTest("changes that are cut short say so, and their CSV has the rest", async (page) => {
  await open(page, `view=latency&at=${date(1)}T07:00`);
  await shows(page, "#changes", "Only the 50 routes that changed most");
  assert.equal(await page.locator("#changes tbody tr").count(), 50);
  assert.equal((await csvOf(page, "changes")).trim().split("\n").length, 101);
});

pageTest("services, search and sorting narrow the routes, whose names stay text", async (page) => {
  await open(page, "view=latency");
  await page.locator("#services").getByRole("link", { name: HOSTILE }).click();
  await lists(page, ROUTES, [HOSTILE]);
  await page.click(ROUTES);
  await shows(page, "#overview .figures", /Requests\s+1\s/);
  await page.selectOption("[name=service]", "shop");
  await lists(page, ROUTES, ["/checkout", "/cart"]);
  await follow(page, "Requests");
  await lists(page, ROUTES, ["/cart", "/checkout"]);
  await enter(page, "q", "CHECK");
  await lists(page, ROUTES, ["/checkout"]);
  await enter(page, "q", "nothing");
  await shows(page, "#routes", "No route matches");
  await page.goBack();
  await becomes(() => page.inputValue("[name=q]"), "CHECK");
  assert.match(await csvOf(page, "services"), /shop/);
});

pageTest("any range can be chosen, and one without requests shows no figures", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#overview .figures", /Requests\s+110\s/);
  await page.fill("[name=from]", `${date()}T09:00`);
  await enter(page, "to", `${date()}T09:10`);
  await shows(page, "#overview", /09:00 – 09:10[^]*Requests\s+6\s/);
  await follow(page, "7 days");
  await shows(page, "#overview", /Requests\s+212\s[^]*Every hour/);
  await follow(page, "Last hour");
  await hasState(page, "overview", "empty");
  assert.doesNotMatch(await page.innerText("#overview"), /0 ms/);
  await open(page, `view=latency&from=${date(30)}`);
  await hasState(page, "overview", "partial");
  await shows(page, "#overview", "Partial. The earlier part of this time is no longer kept.");
});

pageTest("a slot of 0 ms lies on a gridline that reads 0 ms", async (page) => {
  await open(page, `view=latency&date=${date(2)}`);
  await page.waitForSelector("#overview .plot");
  const gridlines = await page.locator("#overview .values g").evaluateAll((all) =>
    Object.fromEntries(all.map((each) => [each.textContent, parseFloat(each.querySelector("line").getAttribute("y1"))])));
  const [zero, fifty] = await page.locator("#overview .p50 circle").evaluateAll((all) => all.map((each) => parseFloat(each.getAttribute("cy"))));
  assert.equal(zero, gridlines["0 ms"]);
  assert.ok(Math.abs(fifty - gridlines["50 ms"]) < 2);
});

pageTest("Show more is offered just while there are more, and survives a reload", async (page) => {
  await open(page, `view=latency&date=${date(1)}`);
  await shows(page, "#routes", "25 of 100 routes");
  assert.equal((await csvOf(page, "routes")).trim().split("\n").length, 101);
  await follow(page, "Show more");
  await lists(page, "#routes .pager a", ["Show fewer"]);
  await page.reload();
  await becomes(() => page.locator(ROUTES).count(), 100);
  await follow(page, "Show fewer");
  await becomes(() => page.locator(ROUTES).count(), 25);
});

pageTest("long names are cut to two lines, and keep their whole text", async (page) => {
  await open(page, `view=latency&service=${LONG.slice(0, 60)}&route=/${LONG}`);
  await becomes(() => page.getAttribute(`${ROUTES} .name`, "title"), `/${LONG}`);
  assert.ok(await page.locator("#routes .scroller").evaluate((box) => box.scrollWidth <= box.clientWidth));
  await fitsPhoneInBothThemes(page);
});

pageTest("an objective shows its budget", async (page) => {
  await stack.feed("send", times(20, (n) => timing("shop", "/checkout", n === 1 ? 900 : 100, new Date().toISOString())));
  await open(page, "view=latency");
  await shows(page, "#objectives", /checkout[^]*Budget left\s+\d+\.\d%[^]*Burn, 1 h\s+0\.5×/);
  assert.match(await csvOf(page, "objectives"), /budgetLeft/);
});

pageTest("an objective says which requests it covers and how fast they must be, and leads to them", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#objectives", "90% of the requests to /checkout in shop are to succeed within 300 ms, over 7 days.");
  const { objectives: [{ good, total }] } = await answerTo("admin/latency/objectives");
  await shows(page, "#objectives", `${good} of ${total} were good`);
  await page.click("#objectives .promise a");
  await shows(page, "#overview h2", /\/checkout\s+shop/);
});
