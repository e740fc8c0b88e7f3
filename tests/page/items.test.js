import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { times } from "./events.js";
import { HOSTILE, LONG, alter, answerTo, becomes, cellsOf, enter, find, fitsPhoneInBothThemes, follow, hasState, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { BINARY, date, shownDate, time } from "./stack.js";

const NAMES = "#board tbody a";
const CATALOG = `
  [catalogs.products]
  id = "/sku"
  label = "/title"
  fields = { category = "/category", price = "/price", tags = "/tags", image = "/image" }
  listed = { "/hidden" = { exists = false } }`;

setUp(`${CATALOG}
  [rankings.orders]
  id = "/order"
  version = "/revision"
  time = "/at"
  lines = "/lines"
  item = "line:/sku"
  weight = "line:/amount"
  decimals = 2
  where = { "/status" = "PAID" }
  retract = { "/status" = "REFUNDED" }
  segments = { country = "/country" }
  catalog = "products"
  periods = ["day", "week", "7d"]
  retention_days = 10
  [rankings.ratings]
  item = "/sku"
  time = "/at"
  weight = "/stars"
  score = "average"
  periods = ["all"]
  [rankings.laps]
  item = "/player"
  id = "/lap"
  time = "/at"
  weight = "/seconds"
  decimals = 1
  score = "min"
  ties = "first"
  where = { "/mode" = { not = "practice" } }
  periods = ["7d", "day"]
  [rankings.huge]
  item = "/sku"
  time = "/at"
  weight = "/amount"
  decimals = 3
  periods = ["all"]
  [rankings.hourly]
  item = "/sku"
  id = "/id"
  time = "/at"
  min_count = 2
  periods = ["hour", "all"]
  [rankings.regional]
  item = "/sku"
  time = "/at"
  segments = { shop = "/shop" }
  max_segments = 1
  periods = ["day"]`, async () => {
  const products = [
    { sku: "table", title: "Walnut table", category: "Furniture", price: "PRICE", tags: ["wood", "large"], image: `${stack.url}healthz?picture.png` },
    { sku: "bowl", title: "Walnut bowl", category: "Kitchen", price: 9 },
    { sku: "7", title: "Teaspoon", category: "Kitchen" },
    { sku: "gone", title: "Walnut shelf", hidden: true },
    { sku: "odd", title: HOSTILE, category: HOSTILE, tags: [LONG], image: "javascript:document.title='broken'" },
    ...times(60, (n) => ({ sku: `${n}07`, title: `Chair ${n}`, category: "Furniture" })),
  ];
  // JavaScript would write the price without its last zero.
  writeFileSync(join(stack.folder, "products.jsonl"), products.map((each) => JSON.stringify(each).replace('"PRICE"', "120.50")).join("\n"));
  await stack.run(BINARY, ["replay", "products.jsonl", "--catalog", "products"]);

  const order = (id, country, lines, more) =>
    ({ order: id, revision: 1, status: "PAID", at: time("09:00"), country, lines: Object.entries(lines).map(([sku, amount]) => ({ sku, amount })), ...more });
  await stack.feed("replay", [
    ...times(60, (n) => order(`chair-${n}`, "FR", { [`${n}07`]: 500 + n })),
    order("mixed", "JP", { table: 120.5, bowl: 18, 7: 1.25, gone: 5, odd: 2, unknown: 1 }),
    order("earlier", "JP", { table: 241 }, { at: time("09:00", 1) }),
    order("earliest", "FR", { table: 60, bowl: 70 }, { at: time("09:00", 3) }),
    order("reopened", "FR", { table: 1 }), order("reopened", "FR", { table: 1 }, { revision: 2, status: "PENDING" }),
    order("refunded", "FR", { table: 1 }), order("refunded", "FR", {}, { revision: 2, status: "REFUNDED" }),
  ], "--ranking", "orders");

  const ratings = (sku, ...stars) => stars.map((each) => ({ sku, stars: each, at: time("09:00") }));
  await stack.feed("replay", [...ratings("mug", 5, 4, 5), ...ratings("pot", 3)], "--ranking", "ratings");
  const lap = (id, player, seconds, at) => ({ lap: id, player, seconds, at });
  await stack.feed("replay", [
    lap(1, "ada", 81.5, time("10:00")), lap(2, "ada", 83, time("11:00")), lap(3, "bo", 81.5, time("08:30", 2)), lap(4, "bo", 82, time("09:00")),
    { ...lap("warm-up", "ada", 70, time("07:00")), mode: "practice" },
  ], "--ranking", "laps");
  await stack.feed("replay", [...times(9, () => "999999999999.999"), "0.002"].map((amount) => ({ sku: "all", amount, at: time("09:00") })), "--ranking", "huge");
  await stack.feed("replay", times(3, (n) => ({ sku: "cup", shop: `shop-${n}`, at: time("09:00") })), "--ranking", "regional");
  await stack.feed("replay", times(2, (id) => ({ id, sku: "cup", at: time("09:30") })), "--ranking", "hourly");
});

pageTest("a product is found by its name, far below the first page", async (page) => {
  await open(page, "ranking=orders");
  await find(page, "walnut TABLE");
  await shows(page, "main", "Rank 61 of 65");
  await shows(page, "#item h2", /Walnut table\s+id table/);

  await find(page, "walnut");
  const { items } = await answerTo("rankings/orders?q=walnut");
  assert.deepEqual(items.map(({ label }) => label), ["Walnut table", "Walnut bowl"]);
  await lists(page, "#search tbody a", items.map(({ label }) => label));
  await lists(page, "#search tbody td:first-child", items.map(({ rank }) => String(rank)));
  await lists(page, "#search .score", items.map(({ score }) => score.toFixed(2)));
  assert.equal(await page.locator("#item").count(), 0);
  await page.locator("#search").getByRole("link", { name: "Walnut bowl" }).click();
  await shows(page, "#item", "Rank 62 of 65");
  await page.reload();
  await shows(page, "#item", "Rank 62 of 65");
  await fitsPhoneInBothThemes(page);
  await follow(page, "Close");
  await becomes(() => page.locator("#item, #history").count(), 0);
});

pageTest("the item whose id is typed comes before the items that only hold the text", async (page) => {
  await open(page, "ranking=orders");
  await find(page, "7");
  await lists(page, "#search tbody tr:nth-child(-n+2) a", ["Teaspoon", "Chair 60"]);
  await shows(page, "#item h2", "Teaspoon");
  await page.locator("#search").getByRole("link", { name: "Next" }).click();
  await lists(page, "#search tbody tr:first-child a", ["Chair 52"]);
});

pageTest("an item that sold elsewhere has no score in this segment", async (page) => {
  await open(page, "ranking=orders&segment=country:FR");
  await find(page, "bowl");
  await shows(page, "main", /No score in this segment\s+Walnut bowl has no score in country:FR\. Overall it has rank 62/);
  await follow(page, "Show the overall board");
  await shows(page, "#item", "Rank 62 of 65");
  await open(page, "ranking=orders&segment=country:FR&item=bowl");
  await shows(page, "#item", "No score in this segment");
  await find(page, "shelf");
  await shows(page, "#search", /Nothing on this board matches[^]*no score in this segment in this period.*hidden by the catalog/);
});

pageTest("a seller is told nothing of other segments", async (page) => {
  const refused = [];
  page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
  await open(page, "ranking=orders&q=bowl", await stack.token("rankings:orders/country:FR"));
  await shows(page, "#search", "no score in this segment");
  await find(page, "Chair 60");
  await hasState(page, "history", "ok");
  assert.deepEqual(refused, []);
});

pageTest("filters rank the items of a catalog's value, as the API does", async (page) => {
  await open(page, "ranking=orders");
  await page.click(".filters summary");
  await becomes(() => page.locator("#suggestions-category option").evaluateAll((all) => all.map(({ value }) => value)), [HOSTILE, "Furniture", "Kitchen"]);
  await enter(page, '"filter.category"', "Kitchen");
  const { items, total } = await answerTo("rankings/orders?filter=category:Kitchen");
  assert.equal(total, 2);
  await lists(page, NAMES, items.map(({ label }) => label));
  await lists(page, "#board .score", items.map(({ score }) => score.toFixed(2)));
  await shows(page, "#board", /Only category:Kitchen[^]*1–2 of 2/);
  await enter(page, '"filter.price"', "9");
  await lists(page, NAMES, ["Walnut bowl"]);
  await fitsPhoneInBothThemes(page);

  await find(page, "Walnut table");
  await shows(page, "#search", /Left out by the filters\s+Walnut table has rank 61 without them/);
  await follow(page, "Clear filters");
  await page.locator("#item .details").getByRole("link", { name: "120.50" }).click();
  await lists(page, NAMES, ["Walnut table"]);
  await open(page, "ranking=orders&filter.category=kitchen");
  await shows(page, "#board", "letter case included");
});

pageTest("a catalog's details stay text, and its address is fetched only when Open is pressed", async (page) => {
  const fetched = [];
  page.context().on("request", (request) => request.url().includes("picture") && fetched.push(request.url()));
  await open(page, "ranking=orders&item=odd");
  await lists(page, "#item .details dd", [HOSTILE, "javascript:document.title='broken'", LONG]);
  assert.equal(await page.locator("#item [data-open]").count(), 0);
  await fitsPhoneInBothThemes(page);
  await open(page, "ranking=orders&item=unknown");
  await shows(page, "#item", "The catalog has no entry");

  await open(page, "ranking=orders&item=table");
  const { standing: { details } } = await answerTo("rankings/orders/items/table");
  await lists(page, "#item .details dt", Object.keys(details));
  await lists(page, "#item .details .name", [details.category, details.image, "120.50", ...details.tags]);
  await page.hover("[data-open]");
  assert.equal(await page.locator("main a:not([href^='#'])").count(), 0);
  assert.deepEqual(fetched, []);
  const [tab] = await Promise.all([page.context().waitForEvent("page"), page.click("[data-open]")]);
  await becomes(() => tab.url(), details.image);
  await tab.close();
});

pageTest("an item's history is the API's, and a point leads to its board", async (page) => {
  await open(page, "ranking=orders&period=7d&item=table");
  const { points } = await answerTo("rankings/orders/items/table/history?period=day");
  const kept = points.filter(({ complete }) => complete).reverse();
  assert.deepEqual(kept.slice(0, 4).map(({ score }) => score), [120.5, 241, null, 60]);
  await page.click("#history summary");
  await becomes(() => cellsOf(page, "#history"), kept.map(({ score, rank }, i) => [i ? shownDate(i) : `${shownDate()}, so far`, String(rank ?? "—"), score?.toFixed(2) ?? "no score"]));
  await shows(page, "#history", "Earlier periods are no longer kept");

  // The day without a score is blank, and the line to the day that has not ended is dashed.
  const paths = await page.locator("#history path").evaluateAll((all) => all.map((path) => path.getAttribute("d")).join(""));
  const heights = [...paths.matchAll(/([ML])[\d.]+ ([\d.]+)/g)].map(([, step, y]) => [step, 100 - y]);
  assert.equal(await page.locator("#history path.open").count(), 1);
  const top = Number(await page.locator("#history .values text").last().textContent());
  assert.deepEqual(heights.map(([step, height]) => [step, Math.round(height * top) / 100]), [["M", 60], ["M", 241], ["M", 241], ["L", 120.5]]);

  await page.focus("#history .plot");
  await page.keyboard.press("ArrowLeft");
  await shows(page, "#history .legend", "241.00 · rank 1");
  await page.keyboard.press("Enter");
  await lists(page, NAMES, ["Walnut table"]);
  assert.equal(await page.inputValue("[name=date]"), date(1));
  await page.selectOption("[name=segment]", "country:JP");
  await shows(page, "#history .legend", "241.00 · rank 1");
  await page.click("#history summary");
  await becomes(async () => (await cellsOf(page, "#history")).slice(0, 4).map((cells) => cells[2]), ["120.50", "241.00", "no score", "no score"]);
});

pageTest("an earlier history without scores names its last period too", async (page) => {
  await open(page, `ranking=laps&period=day&date=${date(32)}&item=ada`);
  await shows(page, "#history", new RegExp(`not listed in any period from .* to ${shownDate(32)}`));
});

pageTest("a line leads to no hour that may not be its own, and a sum's count is no second total", async (page) => {
  await open(page, "ranking=hourly&id=1");
  await page.click("#explain a");
  await shows(page, "#item", /Rank 1 of 1\s+All time/);
  await lists(page, "#board .count", ["from 2 values"]);
});

pageTest("the keyboard stays in its panel when the link that it followed is gone", async (page) => {
  await open(page, "ranking=orders&filter.category=Kitchen");
  await page.getByRole("link", { name: "Clear filters" }).press("Enter");
  await shows(page, "#board", "1–20 of 65");
  assert.equal(await page.evaluate(() => document.activeElement.id), "board");
});

pageTest("boards that are too large for a long history give a short one, and no outage", async (page) => {
  await page.route(/history\?period=day$/, (route) => route.fulfill({ status: 503, json: { code: "BOARDS_TOO_LARGE", detail: "too large" } }));
  await open(page, "ranking=orders&item=table");
  await becomes(() => page.locator("#history tbody tr").count(), 5);
  await shows(page, "#history", "too large for a longer history");
  await lists(page, "#live .bad", []);
  await page.fill("[name=date]", date(3));
  await shows(page, "#history .legend", `${shownDate(3)}\n60.00`);
});

pageTest("a catalog's database that is down is not called Redis", async (page) => {
  await alter(page, /rankings\/orders\?.*offset/, (board) => Object.assign(board, { state: "unavailable", reasons: ["database-down"], items: [] }));
  await open(page, "ranking=orders");
  await shows(page, "#board", /Unavailable since[^]*The database cannot be reached/);
});

pageTest("an average has its count, and a ranking without ids or dates offers no question about them", async (page) => {
  await open(page, "ranking=ratings&item=mug");
  const { items } = await answerTo("rankings/ratings");
  await becomes(async () => (await cellsOf(page, "#board")).map((cells) => cells[3]), items.map(({ score, count }) => `${score.toFixed(2)} average of ${count}`));
  await shows(page, "#board", /highest first[^]*Average[^]*4\.67/);
  await shows(page, "#item", "Rank 1 of 2");
  assert.equal(await page.locator("#explain, #history").count(), 0);
});

pageTest("a best result has its time, and the lowest comes first", async (page) => {
  await open(page, "ranking=laps&item=ada");
  const { items } = await answerTo("rankings/laps");
  assert.deepEqual(items.map(({ reachedAt }) => Date.parse(reachedAt)), [time("08:30", 2), time("10:00")].map(Date.parse));
  await becomes(async () => (await cellsOf(page, "#board")).map((cells) => cells[3]), [`81.5 ${shownDate(2)}, 08:30:00`, `81.5 ${shownDate()}, 10:00:00`]);
  await shows(page, "#board h2", "Each item’s lowest value, lowest first. Of equal scores, the earlier ranks higher.");
  await shows(page, "#history", "Lowest, by day");
  await fitsPhoneInBothThemes(page);
});

pageTest("a score keeps every digit", async (page) => {
  await open(page, "ranking=huge");
  await lists(page, "#board .score", ["8,999,999,999,999.993"]);
});

pageTest("an order shows all its lines", async (page) => {
  await open(page, "ranking=orders&id=mixed");
  const { lines } = await answerTo("admin/rankings/orders/ids/mixed");
  assert.equal(lines.length, 6);
  const labels = { 7: "Teaspoon", bowl: "Walnut bowl", odd: HOSTILE, table: "Walnut table" };
  await becomes(() => cellsOf(page, "#explain"), lines.map(({ item, weight, segments }) =>
    [labels[item] ? `${labels[item]} id ${item} · ${segments}` : `${item} ${segments}`, shownDate(), weight.toFixed(2)]));
  await shows(page, "#explain", /Counted, with 6 lines[^]*Decided by the greatest version, version 1, record 61 of events\.jsonl/);
  await fitsPhoneInBothThemes(page);
  await page.locator("#explain").getByRole("link", { name: "bowl" }).click();
  await shows(page, "#item h2", "Walnut bowl");
});

pageTest("a record that where ignored is not counted, for one of several reasons", async (page) => {
  await open(page, "ranking=laps&id=warm-up");
  await shows(page, "#explain", /Not counted[^]*where[^]*rejected[^]*not arrived[^]*expired/);
  await open(page, "ranking=orders&id=reopened");
  await shows(page, "#explain", /Not counted\. Its newest record does not meet[^]*version 2/);
  await enter(page, "id", "refunded");
  await shows(page, "#explain", "Not counted. It was retracted");
});

pageTest("a partial board says why", async (page) => {
  const { segments: [{ segment: kept }] } = await answerTo("rankings/regional/segments");
  await open(page, `ranking=regional&segment=${kept === "shop:shop-1" ? "shop:shop-2" : "shop:shop-1"}`);
  await hasState(page, "board", "partial");
  await shows(page, "#board", "Partial. There are more segments than max_segments allows");
});

pageTest("a board says that it is stale because of its catalog or its declaration, and from when a period is whole", async (page) => {
  await stack.tallyd.stop("SIGKILL");
  stack.tables = stack.tables.replace('label = "/title"', 'label = "/name"').replace('weight = "/stars"', 'weight = "/points"').replace('["7d", "day"]', '["7d", "day", "month"]');
  await stack.startTallyd();
  await open(page, "ranking=orders");
  await shows(page, "#board", "Stale. The catalog’s entries were read under other settings");
  await open(page, "ranking=ratings");
  await shows(page, "#board", "Stale. The ranking’s declaration has changed");
  await open(page, "view=pipeline");
  await shows(page, "#health .command", /tallyd replay --rebuild --only rankings\.ratings .*--ranking ratings/);
  await stack.feed("replay", [{ lap: 5, player: "cy", seconds: 90, at: time("11:00") }], "--ranking", "laps");
  await open(page, "ranking=laps&period=month&item=cy");
  await shows(page, "#board", /Partial\. Events from before .* may be missing/);
  await shows(page, "#history", "A hollow point");
  assert.equal(await page.locator("#history .hollow").count(), 1);
});
