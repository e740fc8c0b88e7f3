import assert from "node:assert/strict";

import { accommodation, form, reservation, times, timing } from "./events.js";
import { HOSTILE, becomes, csvOf, enter, fileOf, hasState, holdBack, lists, open, pageTest, savedFiles, setUp, shows, stack } from "./harness.js";
import { date, time } from "./stack.js";

const ITEMS = 5000;

setUp(`
  [ranking]
  list_unknown = true
  [rankings.large]
  item = "/sku"
  time = "/at"
  weight = "/amount"
  catalog = "products"
  [rankings.codes]
  item = "/sku"
  time = "/at"
  segments = { country = "/country" }
  catalog = "products"
  [catalogs.products]
  id = "/sku"
  label = "/title"
  fields = { barcode = "/barcode", note = "/note" }`, async () => {
  await stack.feed("replay", times(ITEMS, (n) => ({ sku: `sku-${n}`, amount: 10_000 - n, at: time("09:00") })), "--ranking", "large");
  await stack.feed("replay", ["00123", "12345678901234567890", "42", "=1", "'=1"].map((sku) => ({ sku, country: "Côte d’Ivoire", at: time("09:00", 1) })), "--ranking", "codes");
  await stack.feed("replay", [
    { sku: "sku-4000", title: `two\r\nlines, "quoted"`, barcode: "0042" },
    { sku: "42", title: HOSTILE, barcode: "007", note: "=1+1" },
  ], "--catalog", "products");
  await stack.feed("replay", [
    accommodation(1, "Inn"), ...times(250, (n) => reservation(`r${n}`, n)),
    ...times(600, (n) => form(String(n), `Club ${n}`)),
    timing("shop", "/cart", 5, time("09:00", 1)),
  ]);
});

/** The first cells of each row that starts with a rank. */
const ranksAndItems = (csv) => [...csv.matchAll(/^(\d+),([^,]+),/gm)].map(([, rank, item]) => `${rank} ${item}`);

pageTest("a board of 5,000 items is saved whole, from any of its pages", async (page) => {
  await open(page, "ranking=large&offset=1200");
  await shows(page, "#board", "of 5,000");
  const csv = await csvOf(page, "board");
  assert.equal(ranksAndItems(csv).length, ITEMS);
  assert.deepEqual(ranksAndItems(csv), times(ITEMS, (n) => `${n} sku-${n}`));
  assert.equal(csv.match(/rank,item/g).length, 1);
  // Only one page has an item that the catalog knows, and so the catalog's columns.
  assert.match(csv, /^\ufeffrank,item,label,score,.*details\.barcode/);
  assert.match(csv, /\n4000,sku-4000,"two\r\nlines, ""quoted""",6000,.*"=""0042"""/);
  await lists(page, "#message .notice", []);

  await open(page, "ranking=reservations");
  await shows(page, "#board", "of 250");
  assert.equal(ranksAndItems(await csvOf(page, "board")).length, 250);
});

pageTest("a board that moves between its pages is read again, and the page says if it never held still", async (page) => {
  await open(page, "ranking=large");
  await shows(page, "#board", "of 5,000");
  let movesLeft = 1;
  // An item of the second page has risen to the first, which was read before, and has pushed another item down.
  await page.route(/rankings\/large.*offset=1000&limit=1000/, async (route) => {
    const response = await route.fetch();
    const csv = await response.text();
    const moved = movesLeft-- > 0 ? csv.replace(`,sku-${1500 + movesLeft},`, ",sku-1000,") : csv;
    await route.fulfill({ response, body: moved });
  });
  assert.deepEqual(ranksAndItems(await csvOf(page, "board")), times(ITEMS, (n) => `${n} sku-${n}`));
  await lists(page, "#message .notice", []);

  movesLeft = 3;
  const items = ranksAndItems(await csvOf(page, "board")).map((row) => row.split(" ")[1]);
  assert.deepEqual(items.sort(), times(ITEMS, (n) => `sku-${n}`).sort());
  await shows(page, "#message", "Saved, but not of one moment");
});

pageTest("a slow download says that it is saving, and holds no other back", async (page) => {
  await open(page, "ranking=large");
  const release = await holdBack(page, /rankings\/large.*format=/);
  await page.click("#board [data-csv]");
  await lists(page, "#board [data-csv]", ["Saving…"]);
  await open(page, `ranking=codes&date=${date(1)}`);
  await shows(page, "#board", "1–5 of 5");
  assert.match((await fileOf(page, "board")).name, /^codes/);
  release();
  await becomes(() => savedFiles().length, 1);
});

pageTest("ids and a catalog's fields stay text in a spreadsheet", async (page) => {
  await open(page, `ranking=codes&date=${date(1)}`);
  await shows(page, "#board", "1–5 of 5");
  const csv = await csvOf(page, "board");
  assert.deepEqual(ranksAndItems(csv), ["1 '=1", "1 42", '1 "=""12345678901234567890"""', '1 "=""00123"""', "1 ''=1"]);
  assert.match(csv, /,"=""007""",'=1\+1,/);
});

pageTest("a file's name has its period, segment, filter, service and range", async (page) => {
  await open(page, `ranking=codes&date=${date(1)}&segment=country:Côte d’Ivoire`);
  await shows(page, "#board", "1–5 of 5");
  assert.equal((await fileOf(page, "board")).name, `codes_day_${date(1)}_country-Côte-d-Ivoire.csv`);
  await open(page, `ranking=codes&date=${date(1)}&filter.barcode=007`);
  await shows(page, "#board", "1–1 of 1");
  assert.equal((await fileOf(page, "board")).name, `codes_day_${date(1)}_barcode-007.csv`);

  await open(page, `view=latency&service=shop&route=/cart&from=${date(2)}&to=${date(1)}`);
  await hasState(page, "overview", "ok");
  const range = `${date(2)}-to-${date(1)}`;
  assert.equal((await fileOf(page, "overview")).name, `response-times_${range}_5m_shop_cart.csv`);
  assert.equal((await fileOf(page, "routes")).name, `routes_${range}_shop.csv`);
  assert.equal((await fileOf(page, "services")).name, `services_${range}.csv`);
});

pageTest("a search for 7 among 600 forms has form 7 first, and all the forms are saved", async (page) => {
  await open(page, "view=forms");
  await enter(page, "q", "7");
  await lists(page, ".choices li:nth-child(-n+2) a > .name", ["Club 7", "Club 107"]);
  await shows(page, "#form-title", /Club 7\s+id 7/);
  await page.fill("[name=q]", "");
  await lists(page, ".choices li:first-child a > .name", ["Club 1"]);
  const ids = [...(await csvOf(page, "form-list")).matchAll(/^(\d+),Club/gm)].map(([, id]) => id);
  assert.deepEqual(ids, times(600, String).sort());
});

pageTest("while Redis is down there is a message, and no file", async (page) => {
  await stack.redis.stop();
  for (const [address, id] of [["ranking=large&period=week", "board"], ["ranking=reservations", "board"], ["view=latency", "routes"]]) {
    await open(page, address);
    await hasState(page, id, "unavailable");
    await page.click(`#${id} [data-csv]`);
    await shows(page, "#message", "The download failed. Redis cannot be reached");
    await page.click("[data-dismiss]");
  }
  assert.deepEqual(savedFiles(), []);
});
